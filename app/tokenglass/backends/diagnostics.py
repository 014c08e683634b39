"""Facts about this installation, for a user to read or to put in a bug report."""

import platform
from importlib import metadata

from tokenglass import __version__
from tokenglass.backends.llama_server import find_server
from tokenglass.core.heavy_imports import importing_torch
from tokenglass.core.keys import keyring_name
from tokenglass.core.logs import log_file
from tokenglass.core.paths import cache_folder, home_folder

LIBRARIES = ("torch", "transformers", "numba", "PySide6-Essentials")


def diagnostics(families: bool = False) -> dict[str, str]:
    with importing_torch():
        from huggingface_hub import constants

        from tokenglass.engine.diagnosis import diagnose, loadable_families

    return {
        "Tokenglass": __version__,
        "System": platform.platform(),
        "Python": platform.python_version(),
        **{library: _version(library) for library in LIBRARIES},
        **diagnose(),
        **({"Model families": loadable_families()} if families else {}),
        "llama-server": find_server() or "not found; only the runner llama.cpp needs it",
        "Keyring": keyring_name(),
        "Chats and settings": str(home_folder()),
        "Prepared weights": str(cache_folder()),
        "Log": str(log_file()),
        "Downloads": constants.HF_HUB_CACHE,
    }


def as_table(facts: dict[str, str]) -> str:
    width = max(map(len, facts)) + 2
    return "\n".join(f"{name:<{width}}{fact}" for name, fact in facts.items())


def _version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "not installed"
