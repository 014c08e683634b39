"""The CPU runner's KV cache: float16 pages, added as they are needed."""

import numpy as np

from tokenglass.engine.decoder import Decoder
from tokenglass.kernels.cpu.program import aligned
from tokenglass.kernels.layout import PAGE

GROWTH_PAGES = 8


class PagedCache:
    """Sliding layers keep every token too, so that any message can be edited at no cost."""

    rewinds_anywhere = True

    def __init__(self, decoder: Decoder) -> None:
        self._page_shape = decoder.kv_heads, 2, PAGE * decoder.head_size
        self.layers = [aligned((0, *self._page_shape), np.float16) for _ in decoder.layers]
        self.addresses = [0] * len(self.layers)
        self.token_ids: list[int] = []
        self.long_rope = False

    @property
    def length(self) -> int:
        return len(self.token_ids)

    @property
    def used_bytes(self) -> int:
        pages = self.layers[0]
        return len(self.layers) * (pages[:1].nbytes // PAGE) * self.length

    @property
    def reserved_bytes(self) -> int:
        return len(self.layers) * self.layers[0].nbytes

    def reserve(self, length: int) -> None:
        if length <= len(self.layers[-1]) * PAGE:
            return
        count = max(-(-length // PAGE), len(self.layers[0]) * 5 // 4) + GROWTH_PAGES
        for index, pages in enumerate(self.layers):
            grown = aligned((count, *self._page_shape), np.float16)
            grown[: len(pages)] = pages
            self.layers[index], self.addresses[index] = grown, grown.ctypes.data

    def checkpoint(self) -> None:
        """Every length is one."""

    def rewind(self, length: int) -> int:
        del self.token_ids[length:]
        return self.length
