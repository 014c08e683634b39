"""The blocks of memory that one slot of the CPU runner's cache is made of."""

from collections.abc import Sequence

import numpy as np

from tokenglass.kernels.cpu.constants import CACHE_LINE
from tokenglass.kernels.cpu.program import aligned
from tokenglass.kernels.layout import Bytes


def zeros(size: int) -> Bytes:
    return aligned((size,), np.uint8)


def copy_of(buffer: Bytes) -> Bytes:
    copy = zeros(buffer.nbytes)
    copy[:] = buffer
    return copy


def on_cache_line(buffer: Bytes) -> Bytes:
    return copy_of(buffer) if buffer.ctypes.data % CACHE_LINE else buffer


class SlotBuffers:
    """What both kinds of slot share: buffers, and a table through which kernels find them."""

    def __init__(self) -> None:
        self.buffers: list[Bytes] = []
        self.table = np.zeros(0, np.int64)  # their addresses

    def used_bytes(self, length: int) -> int:
        return 0

    def reaches(self, length: int) -> bool:
        """Tell whether it can be cut back to this length."""
        return True

    def prepare(self, length: int, end: int) -> None:
        """Get ready for the tokens from `length` up to `end`."""

    def unshare(self, length: int) -> None:
        """Copy what the next tokens will be written to."""

    def cut(self, length: int) -> None:
        """Drop what only the tokens from `length` on need."""

    def clear_free_slots(self, length: int, exact_from: int) -> None:
        """Zero what was cut off. This makes copies, since the buffers may be shared."""

    def fits(self, buffers: Sequence[Bytes], length: int) -> bool:
        """Tell whether these have the sizes that it needs: the kernels don't check."""
        return not buffers

    def take(self, buffers: Sequence[Bytes]) -> None:
        self.buffers = list(buffers)
        self.table = np.array([buffer.ctypes.data for buffer in buffers], np.int64)

    def _replace(self, index: int, buffer: Bytes) -> None:
        self.buffers[index] = buffer
        self.table[index] = buffer.ctypes.data


class FixedSlot(SlotBuffers):
    """One buffer, which each token rewrites; see kernels/cpu/recurrent.py."""

    def __init__(self, state_bytes: int) -> None:
        super().__init__()
        self._state_bytes = state_bytes

    def used_bytes(self, length: int) -> int:
        return self._state_bytes if length else 0

    def reaches(self, length: int) -> bool:
        return False

    def prepare(self, length: int, end: int) -> None:
        if not self.buffers:
            self.take([zeros(self._state_bytes)])

    def unshare(self, length: int) -> None:
        self.take([copy_of(state) for state in self.buffers])

    def fits(self, buffers: Sequence[Bytes], length: int) -> bool:
        return [buffer.nbytes for buffer in buffers] == ([self._state_bytes] if length else [])
