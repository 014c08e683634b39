"""The GPU runner's KV cache: preallocated, and grown in steps."""

from collections.abc import Callable

import torch
from torch import Tensor

from tokenglass.engine.decoder import Decoder
from tokenglass.engine.rope import Rope
from tokenglass.kernels.layout import round_up

GROWTH_TOKENS = 1024


class DeviceCache:
    """Graphs fix addresses, so the steps captured on these tensors live and die with them."""

    rewinds_anywhere = True

    def __init__(self, decoder: Decoder, device: torch.device, dtype: torch.dtype) -> None:
        self._decoder, self._device = decoder, device
        empty = torch.zeros(2, decoder.kv_heads, 0, decoder.head_size, device=device, dtype=dtype)
        self.layers = [empty] * len(decoder.layers)  # keys and values
        self.angles: dict[Rope | None, Tensor] = {}
        self.steps: dict[int, Callable[[], Tensor]] = {}  # by length bucket
        self.token_ids: list[int] = []
        self.capacity = 0
        self.long_rope = False

    @property
    def length(self) -> int:
        return len(self.token_ids)

    @property
    def reserved_bytes(self) -> int:
        return len(self.layers) * self.layers[0].nbytes

    @property
    def used_bytes(self) -> int:
        return self.reserved_bytes // max(self.capacity, 1) * self.length

    def reserve(self, length: int, long_rope: bool) -> None:
        if length <= self.capacity and long_rope == self.long_rope:
            return
        self.steps.clear()
        capacity = max(round_up(length, GROWTH_TOKENS), self.capacity)
        for index, layer in enumerate(self.layers):  # one at a time, so that little extra is needed
            self.layers[index] = torch.nn.functional.pad(
                layer, (0, 0, 0, capacity - layer.shape[2])
            )
        self.angles = {
            rope: torch.from_numpy(rope.angles(0, capacity, long_rope)).to(self._device)
            for rope in self._decoder.ropes
        }
        self.capacity, self.long_rope = capacity, long_rope

    def checkpoint(self) -> None:
        """Every length is one."""

    def rewind(self, length: int) -> int:
        del self.token_ids[length:]
        return self.length
