"""Adds the quantising of weights to a program. The kernel that does it is in packing.py."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenglass.kernels.cpu.constants import GROUP
from tokenglass.kernels.cpu.program import Kind, Program, aligned
from tokenglass.kernels.cpu.tasks import Pack
from tokenglass.kernels.layout import BLOCK, BLOCK_BYTES, TILE, Bytes, Floats, matrix_bytes

# A grid is the number of steps across a block's range, and where its slack goes (0 is the top).
# Without a zero of its own, it is the number of steps to the largest weight.
GRIDS = {
    8: [(127 - n / 2, 0) for n in range(12)],
    6: [(32.5 - n / 4, 0) for n in range(20)],
    **{
        bits: [(top, 0)] + [(top + n - 0.5, slack) for n in range(3) for slack in (0, 0.5, 1)]
        for bits, top in ((5, 31), (4, 15))
    },
}
# One of these meets weights that are on a 4-bit grid already, as GGUF's narrowest types are.
REGRIDS = [(steps, 0) for steps in range(15, 7, -1)]


class Rounding(NamedTuple):
    """How to round a matrix's columns, which are padded to whole blocks."""

    importance: Floats  # weighs each column's error, in their order
    order: NDArray[np.int32]  # it keeps blocks together, and within their groups
    feedback: Floats | None = None  # [columns, GROUP]: the share that it takes of earlier errors

    @classmethod
    def plain(cls, columns: int, importance: Floats | None = None) -> "Rounding":
        weighting = np.ones(columns + -columns % BLOCK, np.float32)
        weighting[:columns] = 1 if importance is None else importance
        return cls(weighting, np.arange(len(weighting), dtype=np.int32))


def add_packing(
    program: Program, weights: Floats, bits: int, rounding: Rounding, on_grid: bool = False
) -> Bytes:
    """The result is filled when the program runs."""
    rows, columns = weights.shape
    if rows % TILE or columns % BLOCK:
        weights = np.pad(weights, ((0, -rows % TILE), (0, -columns % BLOCK)))
    grids = np.array(REGRIDS if on_grid and bits == 4 else GRIDS[bits], np.float32)
    packed = np.empty(matrix_bytes(bits, rows, columns), np.uint8)
    tiles = len(weights) // TILE
    tasks = min(tiles, program.most_tasks)
    record = Pack(
        source=np.ascontiguousarray(weights, np.float32),
        importance=rounding.importance,
        order=rounding.order,
        feedback=rounding.feedback,
        grids=grids,
        errors=aligned((tasks, GROUP, TILE)),
        target=packed,
        grid_count=len(grids),
        tiles=tiles,
        blocks=weights.shape[1] // BLOCK,
        bits=bits,
        block_bytes=BLOCK_BYTES[bits],
    )
    program.add(Kind.PACK, tasks, record)
    return packed
