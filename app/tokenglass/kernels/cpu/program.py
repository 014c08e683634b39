"""A program is a table of operations on raw memory, each cut into tasks for any thread to take."""

import math
from collections.abc import Sequence
from enum import IntEnum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenglass.kernels.cpu import tasks
from tokenglass.kernels.cpu.constants import CACHE_LINE, LANES, PREFETCH_BYTES, QUANTISED_BYTES
from tokenglass.kernels.layout import BLOCK, BLOCK_BYTES, FP4, TILE, Floats, Matrix, round_up

Array = NDArray[Any]
Operation = Any  # one row of the table, inside a kernel: a header, and a record of tasks.py
TASKS_PER_THREAD = 2  # more would even out unequal cores, but each task starts its reading cold
MANY_ROWS = 16
READ_ROWS = 512
LARGE_ROWS = 2**14  # values that are worth sharing out among threads


class Kind(IntEnum):
    """The kernel that runs an operation."""

    EMBED = auto()
    NORMALISE = auto()
    LAYER_NORM = auto()
    CLIP = auto()
    ATTEND_DEPTH = auto()
    QUANTISE = auto()
    ADD = auto()
    COPY_COLUMNS = auto()
    RESCALE = auto()
    GATE = auto()
    GATE_HEADS = auto()
    MULTIPLY = auto()
    MULTIPLY_FLOATS = auto()
    PLACE = auto()
    ATTEND = auto()
    MERGE = auto()
    PACK_TOKENS = auto()
    ATTEND_PACKED = auto()
    MERGE_PACKED = auto()
    CONVOLVE = auto()
    DELTA_RULE = auto()
    CHOOSE_EXPERTS = auto()
    GROUP_ROWS = auto()
    COPY_TO_SLOTS = auto()
    MULTIPLY_EXPERTS = auto()
    MIX_EXPERTS = auto()
    PACK = auto()
    READ = auto()


def aligned(shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
    """Return zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return np.reshape(memory[start : start + size].view(dtype), shape)


def float_rows(rows: int, width: int) -> Floats:
    """Return rows of zeros, padded to whole blocks."""
    return aligned((rows, round_up(width, BLOCK)))


def quantised_rows(rows: int, width: int) -> Array:
    return aligned((rows, round_up(width, BLOCK) // BLOCK * QUANTISED_BYTES), np.uint8)


class Program:
    """Each operation starts when all before it have ended, unless it is added `beside` the last."""

    def __init__(self, threads: int) -> None:
        self.most_tasks = threads * TASKS_PER_THREAD
        self.tasks = 0
        self._after = 0
        self._rows: list[bytes] = []
        self._records: list[object] = []  # the table holds only their arrays' addresses
        self._table: Array | None = None

    @property
    def table(self) -> Array:
        if self._table is None:
            self._table = np.frombuffer(b"".join(self._rows), np.int64)
        return self._table

    def add(self, kind: Kind, count: int, record: tuple[Any, ...], beside: bool = False) -> None:
        """Add an operation of `count` tasks."""
        self._after = self._after if beside else self.tasks
        self._rows.append(tasks.as_row(tasks.Header(kind, self.tasks, count, self._after), record))
        self._records.append(record)
        self.tasks += count
        self._table = None

    def add_by_row(self, kind: Kind, record: Any) -> None:
        self.add(kind, min(record.rows, self.most_tasks), record)

    def embed(self, target: Floats, matrix: Matrix, token_ids: Array, scale: float) -> None:
        assert matrix.bits != FP4 and token_ids.dtype == np.int32
        rows, stride = target.shape
        form = matrix.bits, BLOCK_BYTES[matrix.bits]
        self.add_by_row(
            Kind.EMBED, tasks.Embed(token_ids, matrix.data, target, rows, stride, *form, scale)
        )

    def normalise(
        self, target: Floats, x: Floats, weights: Floats, epsilon: float, adds: bool = False
    ) -> None:
        """Apply an RMSNorm."""
        (rows, stride), width = x.shape, len(weights)
        if width % BLOCK:
            weights = np.pad(weights, (0, stride - width))
        self.add_by_row(
            Kind.NORMALISE, tasks.Normalise(x, weights, target, rows, stride, width, epsilon, adds)
        )

    def layer_norm(
        self, target: Floats, x: Floats, weights: Floats, bias: Floats, epsilon: float
    ) -> None:
        (rows, stride), width = x.shape, len(weights)
        assert width % LANES == 0 and len(bias) == width <= stride
        record = tasks.LayerNorm(x, weights, bias, target, rows, stride, width, epsilon)
        self.add_by_row(Kind.LAYER_NORM, record)

    def clip(self, x: Floats, width: int, run: int, longest: float, weights: Floats | None) -> None:
        rows, stride = x.shape
        self.add_by_row(Kind.CLIP, tasks.Clip(weights, x, rows, stride, width, run, longest))

    def attend_depth(
        self, target: Floats, sources: Sequence[Floats], query: Floats, beside: bool
    ) -> None:
        """The caller keeps the sources alive."""
        (rows, stride), width = target.shape, len(query)
        assert all(each.shape == target.shape for each in sources)
        addresses = np.array([each.ctypes.data for each in sources], np.int64)
        query = np.pad(query, (0, stride - width)) if stride > width else query
        record = tasks.AttendDepth(addresses, query, target, len(sources), rows, stride, width)
        self.add(Kind.ATTEND_DEPTH, min(rows, self.most_tasks), record, beside)

    def quantise(self, target: Array, x: Floats) -> None:
        """Round x to 8 bits. If the target has twice the rows, every second holds the remainder."""
        rows, stride = x.shape
        self.add_by_row(Kind.QUANTISE, tasks.Quantise(x, target, rows, stride, len(target) // rows))

    def add_rows(self, target: Floats, x: Floats, scale: float) -> None:
        assert target.shape == x.shape
        self.add(Kind.ADD, self._tasks_for(x), tasks.Add(x, target, x.size // LANES, scale))

    def copy_columns(self, target: Floats, first_column: int, x: Floats) -> None:
        assert first_column + x.shape[1] <= target.shape[1]
        rows, stride = x.shape
        record = tasks.CopyColumns(x, target[:, first_column:], rows, stride, target.shape[1])
        self.add_by_row(Kind.COPY_COLUMNS, record)

    def rescale(self, x: Floats, scale: float, softcap: float = 0.0) -> None:
        record = tasks.Rescale(x, x.size // LANES, scale, softcap)
        self.add(Kind.RESCALE, self._tasks_for(x), record)

    def gate(
        self,
        target: Floats,
        gate: Floats,
        up: Floats,
        activation: tasks.Activation,
        slope: float = 1.0,
        limit: float = 0.0,
        up_limit: float = 0.0,
    ) -> None:
        """Multiply `up`, which may be some columns of wider rows, by the activation of `gate`."""
        (rows, stride), up_stride = gate.shape, up.strides[0] // up.itemsize
        form = activation, slope, limit, up_limit
        self.add_by_row(Kind.GATE, tasks.Gate(gate, up, target, rows, stride, up_stride, *form))

    def gate_heads(self, x: Floats, scores: Floats, heads: int, head_size: int) -> None:
        """Multiply each head's part of x by the sigmoid of its score."""
        rows, stride = x.shape
        record = tasks.GateHeads(scores, x, rows, stride, scores.shape[1], heads, head_size)
        self.add_by_row(Kind.GATE_HEADS, record)

    def multiply_floats(
        self,
        target: Floats,
        matrix: Floats,
        x: Floats,
        bias: Floats | None = None,
        beside: bool = False,
    ) -> None:
        """Multiply by a float32 matrix, which is padded as x is."""
        (outputs, width), stride = matrix.shape, target.shape[1]
        assert width == x.shape[1] and stride >= outputs
        record = tasks.MultiplyFloats(x, matrix, bias, target, len(x), stride, width, outputs)
        self.add(Kind.MULTIPLY_FLOATS, min(outputs, self.most_tasks), record, beside)

    def read_through(self, memory: Floats) -> None:
        rows = memory.reshape(READ_ROWS, -1)
        sizes = READ_ROWS, rows.shape[1], PREFETCH_BYTES // 4
        self.add(Kind.READ, READ_ROWS, tasks.ReadThrough(rows, aligned((READ_ROWS,)), *sizes))

    def multiply(
        self,
        target: Floats,
        matrix: Matrix,
        quantised: Array,
        bias: Floats | None = None,
        adds: bool = False,
        beside: bool = False,
        scale: float = 1.0,
        groups: Array | None = None,
    ) -> None:
        """With `groups`, the rows are slots, and each is multiplied by its own expert's matrix."""
        assert groups is not None or matrix.count == 1
        blocks, tiles = round_up(matrix.columns, BLOCK) // BLOCK, -(-matrix.rows // TILE)
        terms = len(quantised) // len(target)
        assert terms in (1, 2) and target.shape[1] >= matrix.rows
        assert quantised.shape == (terms * len(target), blocks * QUANTISED_BYTES)
        # With many rows, reading is no limit, and small tasks let a faster core take more of them.
        count = min(tiles, self.most_tasks * (8 if len(target) > MANY_ROWS else 1))
        if groups is not None:  # groups differ in size, so smaller tasks end more evenly
            count = self.most_tasks * (1 if len(target) < matrix.count else 8)
        if bias is not None and matrix.rows % TILE:
            bias = np.pad(bias.reshape(matrix.count, -1), ((0, 0), (0, -matrix.rows % TILE)))
        record = tasks.Multiply(
            source=quantised,
            weights=matrix.data,
            bias=bias,
            groups=groups,
            target=target,
            rows=len(quantised),
            terms=terms,
            stride=target.shape[1],
            tiles=tiles,
            blocks=blocks,
            bits=matrix.bits,
            block_bytes=BLOCK_BYTES[matrix.bits],
            adds=adds,
            scale=scale,
        )
        self.add(Kind.MULTIPLY if groups is None else Kind.MULTIPLY_EXPERTS, count, record, beside)

    def _tasks_for(self, x: Floats) -> int:
        return self.most_tasks if x.size > LARGE_ROWS else 1
