"""One attention layer's part of the CPU runner's KV cache."""

import sys
from collections.abc import Sequence

import numpy as np

from tokenglass.arch.ops import AttentionHeads
from tokenglass.core.kv import FIRST_EXACT, Packing
from tokenglass.kernels.cpu.constants import FIRST_PAGE, RING
from tokenglass.kernels.layout import PAGE, Bytes, Floats, page_bytes, page_mask
from tokenglass.runners.cache import SLIDING_SLACK
from tokenglass.runners.cpu.buffers import SlotBuffers, copy_of, zeros

HALF_BYTES = 2
FORGOTTEN = zeros(0)  # in the place of a page


class PagedLayer(SlotBuffers):
    """A ring of exact tokens, if it is packed, and then pages of 64; see kernels/layout.py."""

    def __init__(self, attention: AttentionHeads, packing: Packing | None) -> None:
        super().__init__()
        self._kv_heads = attention.kv_heads
        self._head_size = attention.head_size
        self._window = attention.window or sys.maxsize
        self._packing = packing
        self._page_bytes = self._kv_heads * page_bytes(self._head_size, packing)
        self._exact_token_bytes = self._kv_heads * 2 * self._head_size * HALF_BYTES
        self._ring_bytes = (FIRST_EXACT + packing.ring) * self._exact_token_bytes if packing else 0
        self.take([zeros(self._ring_bytes)])

    def used_bytes(self, length: int) -> int:
        exact = self._packing.exact_tokens(length) if self._packing else 0
        return (
            self._page_bytes // PAGE * min(length, self._window) + self._exact_token_bytes * exact
        )

    def reaches(self, length: int) -> bool:
        oldest = self._oldest_needed(length)
        return oldest >= len(self.buffers) or self.buffers[oldest].size > 0

    def prepare(self, length: int, end: int) -> None:
        for index in reversed(range(FIRST_PAGE, self._oldest_needed(length - SLIDING_SLACK))):
            if not self.buffers[index].size:
                break
            self._replace(index, FORGOTTEN)
        if pages := [zeros(self._page_bytes) for _ in range(len(self.buffers), _buffer_count(end))]:
            self.buffers += pages
            self.table = np.append(self.table, [page.ctypes.data for page in pages])

    def cut(self, length: int) -> None:
        del self.buffers[_buffer_count(length) :]
        self.table = self.table[: len(self.buffers)]

    def unshare(self, length: int) -> None:
        """Full pages are never written to, and stay shared."""
        if self._packing:
            self._replace(RING, copy_of(self.buffers[RING]))
        for index in range(FIRST_PAGE + length // PAGE, len(self.buffers)):
            self._replace(index, copy_of(self.buffers[index]))

    def fits(self, buffers: Sequence[Bytes], length: int) -> bool:
        sizes = [buffer.nbytes for buffer in buffers]
        forgotten = min(sizes[FIRST_PAGE:].count(0), self._oldest_needed(length) - FIRST_PAGE)
        pages = _buffer_count(length) - FIRST_PAGE - forgotten
        return sizes == [self._ring_bytes, *[0] * forgotten, *[self._page_bytes] * pages]

    def keys(self, positions: range, kv_heads: slice) -> Floats:
        """Return [KV heads, tokens, head size]."""
        start = positions.start
        shape = self._kv_heads, 2, self._head_size, PAGE
        pages = self.buffers[FIRST_PAGE + start // PAGE :]
        keys = np.concatenate(
            [each.view(np.float16).reshape(shape)[kv_heads, 0] for each in pages], 2
        )
        return keys.transpose(0, 2, 1)[:, start % PAGE :][:, : len(positions)].astype(np.float32)

    def clear_free_slots(self, length: int, exact_from: int) -> None:
        if filled := length % PAGE:
            mask = np.tile(page_mask(filled, self._head_size, self._packing), self._kv_heads)
            self._replace(-1, copy_of(self.buffers[-1] & mask))
        if self._packing:
            latest = range(max(exact_from, FIRST_EXACT), length)
            slots = [*range(min(length, FIRST_EXACT))]
            slots += [FIRST_EXACT + position % self._packing.ring for position in latest]
            shape = self._kv_heads, FIRST_EXACT + self._packing.ring, -1
            ring = zeros(self._ring_bytes)
            ring.reshape(shape)[:, slots] = self.buffers[RING].reshape(shape)[:, slots]
            self._replace(RING, ring)

    def _oldest_needed(self, length: int) -> int:
        """Return the index of the first page that the next token attends to."""
        return FIRST_PAGE + max(length - self._window + 1, 0) // PAGE


def _buffer_count(length: int) -> int:
    return FIRST_PAGE + -(-length // PAGE)
