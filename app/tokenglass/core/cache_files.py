"""Names, checks and trims the files in the cache folder."""

import hashlib
import os
import time
import zlib
from contextlib import suppress
from pathlib import Path

from tokenglass.core.paths import cache_folder

ABANDONED_AFTER_S = 600
CHECKSUM_BYTES = 4


def digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:24]


def cache_file(chat_id: str, kind: str) -> Path:
    """Name a chat's KV cache file. `kind` says all that it depends on, besides the tokens."""
    return cache_folder() / "kv" / f"{digest(chat_id)}-{digest(kind)}.kv"


def cache_files_of(chat_id: str) -> list[Path]:
    return [*(cache_folder() / "kv").glob(f"{digest(chat_id)}-*.kv")]


def delete_cache_files(*chat_ids: str) -> None:
    names = set(map(digest, chat_ids))
    for file in (cache_folder() / "kv").glob("*"):
        if file.name.partition("-")[0] in names:
            with suppress(OSError):
                file.unlink()


def trim_cache_files(room: int) -> None:
    trim_folder(cache_folder() / "kv", ".kv", room)


def trim_folder(folder: Path, suffix: str, room: int) -> None:
    """Delete the oldest files with this suffix until the rest fit `room`.

    Another process may be at work on any file.
    """
    found = []
    for file in folder.glob("*"):
        with suppress(OSError):
            found.append((file.stat().st_mtime, file.stat().st_size, file))
    for written, size, file in sorted(found, reverse=True):
        if file.suffix == suffix:
            room -= size
        is_abandoned = file.suffix == ".partial" and time.time() - written > ABANDONED_AFTER_S
        if is_abandoned or (file.suffix == suffix and room < 0):
            with suppress(OSError):
                file.unlink()


def write_checked(file: Path, data: bytes) -> None:
    """Save data behind its checksum. A failure is ignored: the data can be made again."""
    partial = file.with_suffix(f".{os.getpid()}.partial")
    with suppress(OSError):
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(_checksum(data) + data)
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)


def read_checked(file: Path) -> bytes | None:
    """Return what `write_checked` saved, or None if it is missing or damaged."""
    try:
        with file.open("rb") as stream:
            checksum = stream.read(CHECKSUM_BYTES)
            data = stream.read()
    except OSError:
        return None
    if not data or checksum != _checksum(data):
        return None
    if file.is_relative_to(cache_folder()):  # the installer's own files are left alone
        with suppress(OSError):
            os.utime(file)  # the least recently used are trimmed first
    return data


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(CHECKSUM_BYTES)
