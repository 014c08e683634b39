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
        self._busy: list[CachedModel] = []

    def take(self, token_ids: Sequence[int]) -> CachedModel:
        """Return a cache with as much of the prompt as any has, without spoiling another chat's."""
        shared = {model: reusable(model.token_ids, token_ids) for model in self._idle + self._busy}
        spare = [each for each in self._idle if each.cache.length - shared[each] < WORTH_KEEPING]
        model = max(spare, key=shared.__getitem__, default=None)
        if model:
            self._idle.remove(model)
        else:
            model = CachedModel(self._runner, self._codec)
        fullest = max(shared, key=shared.__getitem__, default=None)
        if fullest and shared[fullest] > shared.get(model, 0):
            model.cache.copy_from(fullest.cache)
        self._busy.append(model)
        return model

    def give_back(self, model: CachedModel, room: int) -> None:
        """Keep this cache, and as many earlier ones as fit in `room` bytes."""
        self._busy.remove(model)
        earlier = self._idle[1 - MOST_IDLE :]
        while earlier and sum(each.cache.reserved_bytes for each in earlier) > room:
            earlier.pop(0)
        self._idle = [*earlier, model]
