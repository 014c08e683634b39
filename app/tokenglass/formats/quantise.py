"""Turns a model's tensors into prepared ones, a few megabytes at a time."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tokenglass.core.errors import ModelError
from tokenglass.formats.gguf_weights import GgufWeights
from tokenglass.formats.parts import FLOAT_BITS, Part
from tokenglass.formats.prepared import Write
from tokenglass.formats.reader import RowReader
from tokenglass.formats.repacking import READERS, repack, repack_fp4
from tokenglass.kernels.cpu.pool import Pool
from tokenglass.kernels.cpu.program import Program
from tokenglass.kernels.cpu.rounding import Rounding, add_packing
from tokenglass.kernels.layout import BLOCK, FP4, TILE, Bytes, Floats

VALUES_AT_A_TIME = 2**20
LEAST_IMPORTANCE = 0.1
# For a matrix, the norms that may come before it, the likeliest first.
FED_BY: dict[str, tuple[str, ...]] = dict.fromkeys(
    ("q", "attention_gate", "delta_qkv", "delta_gate"), ("before_attention",)
)
FED_BY |= dict.fromkeys(("conv_before", "conv_after", "conv_in"), FED_BY["q"])
FED_BY |= {name: (f"before_{name}", "before_attention") for name in "kv"}
FED_BY |= dict.fromkeys(("gate", "up"), ("before_mlp",))
FED_BY |= dict.fromkeys(("experts_gate", "experts_up"), ("before_experts", "before_mlp"))


class Quantiser:
    def __init__(self, reader: RowReader, parts: list[Part], threads: int) -> None:
        self._reader = reader
        self.pool = Pool(threads)
        self._threads = ThreadPoolExecutor(threads)
        self.parts = {part.name: part for part in parts}

    def is_rounded(self, part: Part) -> bool:
        """Tell whether it loses precision here, and isn't only laid out anew."""
        return part.bits not in (FLOAT_BITS, self._reader.quantised_bits(part.tensor.format(0)))

    def pieces(self, part: Part, expert: int, rounding: Rounding | None = None) -> Iterator[Bytes]:
        if part.bits == FLOAT_BITS:
            yield self.read(part, 0, part.rows, expert).ravel().view(np.uint8)
        elif not self.is_rounded(part) and (move := self._mover(part, expert)):
            yield from self._threads.map(move, _spans(part))
        else:
            yield from self._quantised(part, expert, rounding)

    def _quantised(self, part: Part, expert: int, rounding: Rounding | None) -> Iterator[Bytes]:
        on_grid = not self.is_rounded(part)
        if on_grid or not rounding:
            rounding = Rounding.plain(part.columns, None if on_grid else self._importance(part))
        for start, end in _spans(part):
            program = Program(self.pool.threads)
            rows = self.read(part, start, end, expert)
            packed = add_packing(program, rows, part.bits, rounding, on_grid)
            self.pool.run(program)
            yield packed

    def _mover(self, part: Part, expert: int) -> Callable[[tuple[int, int]], Bytes] | None:
        """Return what lays out a span of rows with their codes unchanged, if anything can."""
        reader = self._reader
        if part.bits == FP4:
            return lambda span: repack_fp4(self.read(part, *span, expert))
        if not isinstance(reader, GgufWeights) or reader.type_of(part.tensor) not in READERS:
            return None
        if (order := reader.column_order(part.tensor)) is not None:
            blocks = order.reshape(-1, BLOCK)
            order = blocks[:, 0] // BLOCK
            if (blocks != BLOCK * order[:, None] + np.arange(BLOCK)).any():
                return None

        def move(span: tuple[int, int]) -> Bytes:
            stored = part.select(reader.read_stored, *span, expert)
            try:
                return repack(stored, reader.type_of(part.tensor), part.bits, order)
            except ValueError:
                raise self._damaged_error(part, expert) from None

        return move

    def _importance(self, part: Part) -> Floats | None:
        """Estimate how large each column's input tends to be, from the norm that produces it."""
        layer, _, name = part.name.partition(".")
        norms = (self.parts.get(f"{layer}.{each}") for each in FED_BY.get(name, ()))
        if not (norm := next(filter(None, norms), None)):
            return None
        squares = np.square(self.read(norm, 0, norm.rows, 0))
        return np.asarray(squares / (squares.mean() + 1e-30) + LEAST_IMPORTANCE, np.float32)

    def read(self, part: Part, start: int, end: int, expert: int) -> Floats:
        rows = part.read(self._reader, start, end, expert)
        if not np.isfinite(rows).all():
            raise self._damaged_error(part, expert)
        return rows

    def _damaged_error(self, part: Part, expert: int) -> ModelError:
        return ModelError(
            f"{self._reader.name} is damaged: {part.tensor.format(expert)} holds values that "
            "are not numbers. Get the model again."
        )


class Writing:
    """Writes each part, or each expert of it, once, in any order."""

    def __init__(self, quantiser: Quantiser, write: Write) -> None:
        self.quantiser = quantiser
        self._write = write
        self._written: set[tuple[str, int]] = set()

    def has(self, part: Part, expert: int) -> bool:
        return (part.name, expert) in self._written

    def pieces(self, part: Part, expert: int, rounding: Rounding | None = None) -> Iterator[Bytes]:
        """Yield its pieces as they are written."""
        assert not self.has(part, expert)
        self._written.add((part.name, expert))
        offset = expert * part.size // part.count
        for piece in self.quantiser.pieces(part, expert, rounding):
            self._write(part, offset, piece)
            offset += piece.nbytes
            yield piece

    def write(self, part: Part, expert: int, rounding: Rounding | None = None) -> None:
        deque(self.pieces(part, expert, rounding), maxlen=0)

    def write_the_rest(self) -> None:
        for part in self.quantiser.parts.values():
            for expert in range(part.count):
                if not self.has(part, expert):
                    self.write(part, expert)


def _spans(part: Part) -> list[tuple[int, int]]:
    multiple = math.lcm(TILE, part.run or 1)
    step = max(VALUES_AT_A_TIME // part.columns // multiple, 1) * multiple
    return [(start, min(start + step, part.rows)) for start in range(0, part.rows, step)]
