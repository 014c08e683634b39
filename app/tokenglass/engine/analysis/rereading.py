"""Reads a chat's tokens again in caches of its own, so that the chat's cache stays as it is."""

from collections.abc import Iterator, Sequence
from threading import Event as CancelFlag

import numpy as np

from tokenglass.engine.cache.cached_model import CachedModel, reusable
from tokenglass.kernels.layout import Floats
from tokenglass.runners.base import Span
from tokenglass.runners.cache import KVCache
from tokenglass.runners.observing import MOST_OBSERVED, Output, Watch


class Rereader:
    def __init__(self, model: CachedModel, token_ids: Sequence[int], cancel: CancelFlag) -> None:
        self.runner = model.runner
        self.token_ids = token_ids
        self._cancel = cancel
        self._base = CachedModel(model.runner)
        if not model.codec and (shared := reusable(model.token_ids, token_ids)):
            self._base.cache.copy_from(model.cache)
            self._base.rewind(shared)

    def cache_at(self, length: int) -> KVCache:
        """Return a new cache with this many of the tokens."""
        base = self._base
        if not base.cache.rewinds_anywhere:
            base.rewind(length)
        if base.cache.length < length:
            self.read(base.cache, self.token_ids[base.cache.length : length])
            base.cache.checkpoint()
        cache = self.runner.new_cache()
        if length:
            cache.copy_from(base.cache)
            cache.rewind(length)
        return cache

    def read(self, cache: KVCache, token_ids: Sequence[int]) -> None:
        chunk = self.runner.prefill_chunk
        for start in range(0, len(token_ids), chunk):
            self.runner.forward([Span(token_ids[start : start + chunk], cache)], self._cancel)

    def observe(
        self, cache: KVCache, token_ids: Sequence[int], rows: int, watch: Watch
    ) -> Iterator[Output]:
        """Read tokens in as few passes as can be, and report on the last `rows` of them."""
        for start in range(0, len(token_ids), MOST_OBSERVED):
            chunk = token_ids[start : start + MOST_OBSERVED]
            wanted = min(start + len(chunk) - (len(token_ids) - rows), len(chunk))
            found = self.runner.forward([Span(chunk, cache, max(wanted, 1))], self._cancel, watch)
            if wanted > 0:
                yield found

    def score(
        self, cache: KVCache, token_ids: Sequence[int], scored: int, watch: Watch
    ) -> Iterator[tuple[Floats, Floats]]:
        """Yield the last tokens' log probabilities, and the attention that each was chosen with."""
        done = len(token_ids) - scored
        for found in self.observe(cache, token_ids[:-1], scored, watch):
            logits = found.logits
            chosen = logits[np.arange(len(logits)), token_ids[done : done + len(logits)]]
            done += len(logits)
            yield chosen - log_total(logits), found.attention


def log_total(logits: Floats) -> Floats:
    """Return what turns each row's logits into log probabilities, by subtraction."""
    highest = logits.max(1)
    totals = [np.exp(row - most).sum() for row, most in zip(logits, highest, strict=True)]
    return np.asarray(highest + np.log(totals))  # row by row, the work stays in the CPU's cache
