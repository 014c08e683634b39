"""Files that only their owner can read."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from tokenglass.core.errors import StoreError

OTHERS = stat.S_IRWXG | stat.S_IRWXO


def create_private(file: Path) -> None:
    """Create an empty private file, or make the one that is there private."""
    try:
        file.touch(0o600, exist_ok=False)
    except FileExistsError:
        make_private(file)


def make_private(file: Path) -> None:
    with suppress(OSError):  # it may be missing, or on a disk that has no modes
        if (mode := stat.S_IMODE(file.stat().st_mode)) & OTHERS:
            file.chmod(mode & ~OTHERS)


def write_private(file: Path, text: str) -> None:
    """Write a file whole, or not at all."""
    partial = file.with_suffix(".partial")
    try:
        create_private(partial)
        with partial.open("w", encoding="utf-8", errors="backslashreplace") as stream:
            stream.write(text or "\n")  # an empty file is taken for a damaged one
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
    except OSError as error:
        raise StoreError(f"{file} can't be saved: {error.strerror}.") from error
