"""The KV caches of chats that the model is not working on: in memory, and then on disk."""

import logging
import os
import shutil
from contextlib import suppress
from pathlib import Path

from tokenglass.core.cache_files import cache_file, delete_cache_files, trim_cache_files
from tokenglass.core.events import Origin
from tokenglass.core.settings import CacheLimits
from tokenglass.engine.cache.snapshot_files import read_snapshot, write_snapshot
from tokenglass.runners.cache import Snapshot

log = logging.getLogger(__name__)

VERSION = 4  # raise it when a cache's snapshot, or what a runner computes, changes
DISK_LEFT_FREE = 2**30  # chats matter more than their caches


class KVStore:
    """A cache can always be made again, so any fault with a file only means a slower reply."""

    def __init__(self, identity: str) -> None:
        self.identity = f"{VERSION} {identity}"
        self._held: dict[tuple[str, str], Snapshot] = {}  # by chat and format, oldest first
        self.limits = CacheLimits()

    def put(self, chat_id: str, kv: str, snapshot: Snapshot) -> None:
        self._held.pop((chat_id, kv), None)
        self._held[chat_id, kv] = snapshot

    def take(self, chat_id: str, kv: str) -> tuple[Snapshot, Origin] | None:
        if snapshot := self._held.pop((chat_id, kv), None):
            return snapshot, "memory"
        snapshot = self.read(self._file(chat_id, kv))
        return (snapshot, "disk") if snapshot else None

    def read(self, file: Path) -> Snapshot | None:
        """Return None if the file is missing. A damaged one is deleted."""
        try:
            return read_snapshot(file, file.name)
        except FileNotFoundError:
            return None
        except Exception:  # a damaged file can raise anything
            log.info("A saved KV cache was damaged, and is not used")
        with suppress(OSError):
            file.unlink()
        return None

    def forget(self, chat_id: str) -> None:
        self._held = {key: snapshot for key, snapshot in self._held.items() if key[0] != chat_id}
        delete_cache_files(chat_id)

    def spill(self, everything: bool = False) -> None:
        """Move to disk what the limit leaves no room for."""
        room = 0 if everything else self.limits.memory_bytes
        while self._held and (everything or sum(each.size for each in self._held.values()) > room):
            key = next(iter(self._held))
            self.write(self._held.pop(key), self._file(*key))

    def _file(self, chat_id: str, kv: str) -> Path:
        return cache_file(chat_id, f"{self.identity} {kv}")

    def write(self, snapshot: Snapshot, file: Path) -> None:
        """Save a snapshot within the limit. The oldest files make room for it."""
        size = snapshot.size
        partial = file.with_suffix(f".{os.getpid()}.partial")
        if size >= self.limits.disk_bytes:
            return
        try:
            file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            file.unlink(missing_ok=True)
            trim_cache_files(self.limits.disk_bytes - size)
            if shutil.disk_usage(file.parent).free > size + DISK_LEFT_FREE:
                write_snapshot(partial, snapshot, file.name)
                partial.replace(file)
                trim_cache_files(self.limits.disk_bytes)
        except Exception as error:  # safetensors has its own errors for a full disk
            log.info("A KV cache could not be saved", exc_info=error)
            with suppress(OSError):
                partial.unlink()
