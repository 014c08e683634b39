"""Keeps the long openings of other programs' prompts on disk, so that they outlive a restart.

An opening is the system turn and the tools: what all of an agent's conversations begin with.
"""

import os
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tokenglass.core.cache_files import cache_file, cache_files_of
from tokenglass.engine.cache.cached_model import CachedModel, reusable
from tokenglass.engine.cache.snapshot_files import read_token_ids
from tokenglass.engine.cache.store import KVStore

LONG_OPENING = 1024  # tokens; fewer are not worth a file
WORTH_RESTORING = 256  # tokens beyond those that memory has
MOST_KEPT = 4  # for each model
# A program whose opening changes with every call must not wear the disk out.
MOST_SAVED_WITHIN_S = 600


class Openings:
    def __init__(self, store: KVStore) -> None:
        self._store = store
        self._writer = ThreadPoolExecutor(1, "openings")
        self._saved_at: deque[float] = deque(maxlen=MOST_KEPT)

    def restore(self, model: CachedModel, token_ids: Sequence[int], kv: str) -> bool:
        """Fill the cache from the file that has most of the prompt, if that beats what it holds."""
        held = model.cache.reach(reusable(model.token_ids, token_ids))
        if len(token_ids) - held < WORTH_RESTORING:
            return False
        usable: dict[Path, int] = {}
        for file in cache_files_of(self._owner(kv)):
            saved = read_token_ids(file)
            shared = reusable(saved, token_ids)
            if model.cache.rewinds_anywhere or shared == len(saved):
                usable[file] = shared
        best = max(usable, key=usable.__getitem__, default=None)
        if not best or usable[best] - held < WORTH_RESTORING:
            return False
        if not (snapshot := self._store.read(best)):
            return False
        with suppress(OSError):
            os.utime(best)  # the least recently used are deleted first
        model.cache.restore(snapshot)
        model.cache.checkpoint()
        return True

    def save(self, model: CachedModel, kv: str) -> None:
        """Save a cache that holds an opening and nothing more. Replies go on meanwhile."""
        now, saved_at = time.monotonic(), self._saved_at
        is_churning = len(saved_at) == MOST_KEPT and now - saved_at[0] < MOST_SAVED_WITHIN_S
        has_room = sum(model.cache.layer_bytes) < self._store.limits.disk_bytes
        if is_churning or not has_room:
            return
        saved_at.append(now)
        owner, snapshot = self._owner(kv), model.cache.snapshot()

        def write() -> None:
            with suppress(OSError):
                newest_first = sorted(cache_files_of(owner), key=os.path.getmtime, reverse=True)
                for old in newest_first[MOST_KEPT - 1 :]:
                    old.unlink()
            self._store.write(snapshot, cache_file(owner, str(snapshot.token_ids)))

        self._writer.submit(write)

    def close(self) -> None:
        """Wait for the files that are being written."""
        self._writer.shutdown()

    def _owner(self, kv: str) -> str:
        return f"openings {self._store.identity} {kv}"
