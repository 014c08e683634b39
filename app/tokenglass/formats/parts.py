"""One of a fast runner's weights, and where in a model's files it is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenglass.formats.reader import RowReader, Rows
from tokenglass.kernels.layout import Floats, matrix_bytes

FLOAT_BITS = 32
Array = NDArray[Any]


@dataclass(frozen=True)
class Part:
    """Its repr goes into the name of a prepared file: change it, and models are prepared again."""

    name: str  # such as "3.gate", "3.q_bias" or "head"
    tensor: str  # in the source. With {} in it, each expert has its own.
    rows: int
    columns: int = 1
    bits: int = FLOAT_BITS
    first_row: int = 0
    addend: float = 0.0
    experts: int = field(default=0, repr=False)
    # If set, its rows come in runs of this length, which alternate with another part's.
    run: int = field(default=0, repr=False)
    transposed: bool = field(default=False, repr=False)
    share_read: float = field(default=1.0, repr=False)  # by one token
    stored_shape: tuple[int, ...] = field(default=(), repr=False)  # if its tensor has another
    arrange: Callable[[Floats], Floats] | None = field(default=None, repr=False, compare=False)

    @property
    def count(self) -> int:
        return self.experts or 1

    @property
    def shape(self) -> tuple[int, ...]:
        """Return its shape unquantised: a vector has no axis for its one column."""
        outer = (self.experts,) if self.experts else ()
        is_vector = self.bits == FLOAT_BITS and self.columns == 1
        return (*outer, self.rows) if is_vector else (*outer, self.rows, self.columns)

    @property
    def size(self) -> int:
        if self.bits == FLOAT_BITS:
            return 4 * self.count * self.rows * self.columns
        return self.count * matrix_bytes(self.bits, self.rows, self.columns)

    def read(self, reader: RowReader, start: int, end: int, expert: int = 0) -> Floats:
        if self.arrange:
            whole = reader.read(Rows(self.tensor, 0, reader.shapes[self.tensor][0]))
            arranged = self.arrange(whole.reshape(self.stored_shape)).reshape(self.shape)
            return np.ascontiguousarray(arranged[start:end])
        rows: Floats = self.select(reader.read, start, end, expert)
        return rows + np.float32(self.addend) if self.addend else rows

    def select(self, read: Callable[[Rows], Array], start: int, end: int, expert: int) -> Array:
        """Get this part's rows from `read`. `start` and `end` are multiples of `run`."""
        is_stacked = self.experts and "{}" not in self.tensor

        def stored(first: int, last: int) -> Array:
            tensor = self.tensor.format(expert)
            return read(Rows(tensor, first, last, expert if is_stacked else None, self.transposed))

        if not self.run:
            return stored(self.first_row + start, self.first_row + end)
        both = stored(2 * start, 2 * end)
        own = both.reshape(-1, 2, self.run, *both.shape[1:])[:, 1 if self.first_row else 0]
        return own.reshape(-1, *both.shape[1:])
