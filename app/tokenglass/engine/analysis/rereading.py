"""Reads a chat's tokens again in caches of its own, so that the chat's cache stays as it is."""

from collections.abc import Callable, Sequence

import numpy as np

from tokenglass.core.steps import Steps
from tokenglass.engine.cache.cached_model import CachedModel, reusable
from tokenglass.engine.passes import forward
from tokenglass.kernels.layout import Floats
from tokenglass.runners.base import Span
from tokenglass.runners.cache import KVCache
from tokenglass.runners.observing import MOST_OBSERVED, Watch


class Rereader:
    def __init__(self, model: CachedModel, token_ids: Sequence[int]) -> None:
        self.runner = model.runner
        self.token_ids = token_ids
        self._base = CachedModel(model.runner)
        if not model.codec and (shared := reusable(model.token_ids, token_ids)):
            self._base.cache.copy_from(model.cache)
            self._base.rewind(shared)

    def cache_at(self, length: int) -> Steps[KVCache]:
        """Return a new cache with this many of the tokens."""
        base = self._base
        if not base.cache.rewinds_anywhere:
            base.rewind(length)
        if base.cache.length < length:
            yield from self.read(base.cache, self.token_ids[base.cache.length : length])
            base.cache.checkpoint()
        cache = self.runner.new_cache()
        if length:
            cache.copy_from(base.cache)
            cache.rewind(length)
        return cache

    def read(self, cache: KVCache, token_ids: Sequence[int]) -> Steps[None]:
        chunk = self.runner.prefill_chunk
        for start in range(0, len(token_ids), chunk):
            yield from forward(self.runner, Span(token_ids[start : start + chunk], cache))

    def score(
        self,
        cache: KVCache,
        token_ids: Sequence[int],
        scored: int,
        watch: Watch,
        take_attention: Callable[[Floats], object] | None = None,
    ) -> Steps[Floats]:
        """Read tokens in as few passes as can be, and return the last ones' log probabilities.

        `take_attention` is given, a pass at a time, the attention that they were chosen with.
        """
        read = token_ids[:-1]
        done = len(token_ids) - scored
        logprobs = []
        for start in range(0, len(read), MOST_OBSERVED):
            chunk = read[start : start + MOST_OBSERVED]
            wanted = min(start + len(chunk) - (len(read) - scored), len(chunk))
            found = yield from forward(self.runner, Span(chunk, cache, max(wanted, 1)), watch)
            if wanted > 0:
                chosen = found.logits[np.arange(wanted), token_ids[done : done + wanted]]
                done += wanted
                logprobs.append(chosen - log_total(found.logits))
                if take_attention:
                    take_attention(found.attention)
        return np.concatenate(logprobs)


def log_total(logits: Floats) -> Floats:
    """Return what turns each row's logits into log probabilities, by subtraction."""
    highest = logits.max(1)
    totals = [np.exp(row - most).sum() for row, most in zip(logits, highest, strict=True)]
    return np.asarray(highest + np.log(totals))  # row by row, the work stays in the CPU's cache
