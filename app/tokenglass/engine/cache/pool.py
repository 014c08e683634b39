"""The KV caches of other programs' calls. A call doesn't say which chat it continues."""

from collections.abc import Sequence

from tokenglass.engine.cache.cached_model import CachedModel, reusable
from tokenglass.runners.base import Runner
from tokenglass.runners.codec import Codec

MOST_IDLE = 8
WORTH_KEEPING = 64  # tokens; fewer are quick to read again


class CachePool:
    def __init__(self, runner: Runner, codec: Codec | None) -> None:
        self._runner = runner
        self._codec = codec
        self._idle: list[CachedModel] = []  # the least recently used first
        self._busy: dict[CachedModel, Sequence[int]] = {}  # with the prompt that each is given

    def being_read(self, token_ids: Sequence[int]) -> dict[CachedModel, int]:
        """Find the calls that are yet to read much of this prompt too, and how far it goes."""
        shared = {model: reusable(prompt, token_ids) for model, prompt in self._busy.items()}
        return {m: end for m, end in shared.items() if end - m.cache.length >= WORTH_KEEPING}

    def have_read(self, ends: dict[CachedModel, int]) -> bool:
        return all(m not in self._busy or m.cache.length >= end for m, end in ends.items())

    def nearest(self, token_ids: Sequence[int]) -> Sequence[int]:
        """Return the earlier call's tokens that begin most like these. Ties go to the newest."""
        earlier = [model.token_ids for model in (*self._busy, *reversed(self._idle))]
        return max(earlier, key=lambda each: reusable(each, token_ids), default=())

    def take(self, token_ids: Sequence[int]) -> CachedModel:
        """Return a cache with as much of the prompt as any has, without spoiling another chat's."""
        shared = {each: reusable(each.token_ids, token_ids) for each in (*self._idle, *self._busy)}
        spare = [each for each in self._idle if each.cache.length - shared[each] < WORTH_KEEPING]
        rank = {each: (each.cache.reach(length), length) for each, length in shared.items()}
        model = max(spare, key=rank.__getitem__, default=None)
        if model:
            self._idle.remove(model)
        else:
            model = CachedModel(self._runner, self._codec)
        fullest = max(rank, key=rank.__getitem__, default=None)
        if fullest and rank[fullest] > rank.get(model, (0, 0)):
            model.cache.copy_from(fullest.cache)
        self._busy[model] = token_ids
        return model

    def give_back(self, model: CachedModel, room: int) -> None:
        """Keep this cache, and as many earlier ones as fit in `room` bytes."""
        del self._busy[model]
        earlier = self._idle[1 - MOST_IDLE :]
        while earlier and sum(each.cache.reserved_bytes for each in earlier) > room:
            earlier.pop(0)
        self._idle = [*earlier, model]
