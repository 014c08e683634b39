"""Turns a model's tensors into prepared ones, a few megabytes at a time."""

import math
from collections.abc import Iterator

import numpy as np

from tokenglass.core.errors import ModelError
from tokenglass.engine.weights.plan import FLOAT_BITS, Part
from tokenglass.engine.weights.source import ModelSource
from tokenglass.kernels.cpu.packing import add_packing
from tokenglass.kernels.cpu.pool import Pool
from tokenglass.kernels.cpu.program import Program
from tokenglass.kernels.layout import TILE, Bytes, Floats

VALUES_AT_A_TIME = 2**22


class Quantiser:
    def __init__(self, source: ModelSource, parts: list[Part], head_size: int, pool: Pool) -> None:
        self._source, self._pool = source, pool
        self._parts = {part.name: part for part in parts}
        self._row_step = math.lcm(TILE, head_size)

    def pieces(self, part: Part) -> Iterator[Bytes]:
        if part.bits == FLOAT_BITS:
            yield self._read(part, 0, part.rows).view(np.uint8)
            return
        on_grid = self._source.quantised_bits(part.tensor) == part.bits
        importance = self._importance(part)
        step = max(VALUES_AT_A_TIME // part.columns // self._row_step, 1) * self._row_step
        for start in range(0, part.rows, step):
            rows = self._read(part, start, min(start + step, part.rows))
            program = Program(self._pool.threads)
            packed = add_packing(program, rows, part.bits, importance, on_grid)
            self._pool.run(program)
            yield packed

    def _importance(self, part: Part) -> Floats | None:
        """An error counts for more in a column that the norm before it amplifies."""
        if not part.fed_by:
            return None
        squares = np.square(self._read(self._parts[part.fed_by], 0, part.columns))
        return squares + np.float32(0.1) * squares.mean() + np.float32(1e-12)

    def _read(self, part: Part, start: int, end: int) -> Floats:
        rows = part.read(self._source, start, end)
        if not np.isfinite(rows).all():
            raise ModelError(
                f"{self._source.name} is damaged: {part.tensor} holds values that are not numbers. "
                "Get the model again."
            )
        return rows
