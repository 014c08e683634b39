"""Facts about this installation, for a user to read or to put in a bug report."""

import platform
from importlib import metadata

from tokenglass import __version__
from tokenglass.backends.heavy_imports import import_engine
from tokenglass.paths import cache_folder, home_folder

LIBRARIES = ("torch", "transformers", "numba", "triton", "PySide6-Essentials")


def diagnostics() -> dict[str, str]:
    import_engine()
    from huggingface_hub import constants

    from tokenglass.engine.diagnosis import diagnose

    return {
        "Tokenglass": __version__,
        "System": platform.platform(),
        "Python": platform.python_version(),
        **{library: _version(library) for library in LIBRARIES},
        **diagnose(),
        "Chats and settings": str(home_folder()),
        "Prepared weights": str(cache_folder()),
        "Downloads": constants.HF_HUB_CACHE,
    }


def _version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "not installed"
