"""Downloads that have begun. Their files stay apart until all have arrived and been verified."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

from tokenglass.core.errors import ModelError
from tokenglass.models.hub_cache import HubName, cache_root

NAME_FILE = "name"


def staging_folder(name: HubName) -> Path:
    return name.folder / f"tokenglass-{hashlib.sha256(str(name).encode()).hexdigest()[:12]}"


def begun_bytes(name: HubName) -> int:
    with suppress(OSError):
        return sum(
            file.stat().st_size for file in staging_folder(name).iterdir() if file.name != NAME_FILE
        )
    return 0


def unfinished_downloads() -> list[HubName]:
    names = []
    for file in sorted(cache_root().glob(f"models--*/tokenglass-*/{NAME_FILE}")):
        with suppress(OSError, ValueError, ModelError):
            names.append(HubName.parse(file.read_text(encoding="utf-8")))
    return names


def discard_download(name: HubName) -> None:
    shutil.rmtree(staging_folder(name), ignore_errors=True)
    with suppress(OSError):
        name.folder.rmdir()
