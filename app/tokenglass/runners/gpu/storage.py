"""Where the GPU runner keeps its sequences' state.

All sequences share one pool, in which each slot of each layer is a tensor with a row for each cell.
A cell holds one token's keys and values, or one sequence's recurrent state, and is written once.
So beams, checkpoints and copies share cells, and a graph serves any sequence: it is told the cells.
"""

import json
import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from tokenglass.arch.spec import ModelSpec
from tokenglass.core.kv import GGML_BLOCK
from tokenglass.kernels.ggml.api import Tensor, Type
from tokenglass.kernels.layout import Bytes, Floats, round_up
from tokenglass.runners.cache import SLIDING_SLACK, Snapshot
from tokenglass.runners.codec import Codec
from tokenglass.runners.gpu.device import Allocation, Device

Cells = NDArray[np.int64]
FULL, FIXED = 0, -1  # the kinds of group; any other is a sliding window's length
CELLS_PER_BLOCK = 256  # ggml's attention is quickest over multiples of this
LEAST_GROWTH = 1024
ZERO_STATE = 0  # the cell that a sequence's first pass reads its recurrent state from
NO_CELLS: Cells = np.zeros(0, np.int64)


class Column(NamedTuple):
    """How one slot is stored."""

    layer: int
    slot: str
    group: int
    type: Type
    width: int
    cell_bytes: int


class Held:
    """The cells of a sequence, by group. Those of tokens are in order, and end with the latest."""

    def __init__(self, pool: "CellPool", cells: dict[int, Cells], length: int) -> None:
        self.cells = cells
        self.length = length
        pool.holders.add(self)


class CellPool:
    """Slots that forget at the same pace form a group, and use the same cells."""

    def __init__(self, device: Device, spec: ModelSpec, codec: Codec | None) -> None:
        self.device = device
        self.spec = spec
        self.codec = codec
        self.columns = {(each.layer, each.slot): each for each in columns_of(device, spec, codec)}
        self.holders: WeakSet[Held] = WeakSet()
        self.cell_bytes: dict[int, int] = {}  # by group
        for each in self.columns.values():
            self.cell_bytes[each.group] = self.cell_bytes.get(each.group, 0) + each.cell_bytes
        self.capacity = dict.fromkeys(self.cell_bytes, 0)
        self.free_bytes = dict.fromkeys(self.cell_bytes, 0)  # as of the latest `take`
        self.graphs: dict[object, Any] = {}  # they point into the tensors, and go with them
        self._memory: dict[Column, Allocation] = {}

    def tensor(self, column: Column) -> Tensor:
        return self._memory[column].tensors[0]

    def take(self, group: int, count: int) -> Cells:
        """Return the lowest cells that nothing holds. They are free until a Held has them."""
        is_free = np.ones(self.capacity[group] + count + 1, np.bool_)
        is_free[ZERO_STATE] = group != FIXED
        for held in self.holders:
            is_free[held.cells[group]] = False
        free = np.flatnonzero(is_free)
        if (needed := int(free[count - 1]) + 1) > self.capacity[group]:
            self._grow(group, needed)
        spare = int(free.searchsorted(self.capacity[group])) - count
        self.free_bytes[group] = spare * self.cell_bytes[group]
        return free[:count]

    def read(self, column: Column, cells: Cells) -> Bytes:
        rows = np.empty((len(cells), column.cell_bytes), np.uint8)
        for run in _runs(cells):
            self.device.read(self.tensor(column), rows[run], int(cells[run.start]) * rows.shape[1])
        return rows

    def write(self, column: Column, cells: Cells, data: Bytes) -> None:
        rows = data.reshape(len(cells), column.cell_bytes)
        for run in _runs(cells):
            self.device.write(self.tensor(column), rows[run], int(cells[run.start]) * rows.shape[1])

    def distinct(self, holders: Iterable[Held]) -> dict[int, Cells]:
        """Return the cells that any of them holds, in ascending order."""
        marks = {group: np.zeros(count, np.bool_) for group, count in self.capacity.items()}
        for held in holders:
            for group, cells in held.cells.items():
                marks[group][cells] = True
        return {group: np.flatnonzero(marked) for group, marked in marks.items()}

    def bytes_of(self, holders: Sequence[Held]) -> int:
        cells = holders[0].cells if len(holders) == 1 else self.distinct(holders)
        return sum(len(cells[group]) * size for group, size in self.cell_bytes.items())

    def _grow(self, group: int, needed: int) -> None:
        """Move one tensor at a time, so that growing needs little more than the result."""
        ggml, old = self.device.ggml, self.capacity[group]
        if group != FIXED:
            needed = round_up(max(needed, old + max(old // 8, LEAST_GROWTH)), CELLS_PER_BLOCK)
        self.graphs.clear()
        for column in (each for each in self.columns.values() if each.group == group):
            larger = Allocation(self.device, [(column.type, (column.width, needed))])
            ggml.backend_buffer_clear(larger.buffer, 0)  # a NaN would spoil even a masked cell
            if old:  # a view of the source too, which a growth that failed may have enlarged
                pair = [
                    larger.context.view_2d(each, column.width, old, column.cell_bytes, 0)
                    for each in (self.tensor(column), *larger.tensors)
                ]
                for view in pair:
                    ggml.backend_view_init(view)
                ggml.backend_tensor_copy(*pair)
            self._memory[column] = larger
        self.capacity[group] = needed


def columns_of(device: Device, spec: ModelSpec, codec: Codec | None) -> list[Column]:
    columns = []
    for index, layer in enumerate(spec.layers):
        for slot in layer.state():
            group, kind, width = FIXED, Type.F32, math.prod(slot.shape)
            if slot.per_token and layer.attention:
                group, kind = layer.attention.window or FULL, Type.F16
                if codec and codec.key_means[index]:
                    kind = Type.Q8_0 if codec.packing.bits == 8 else Type.Q4_0
                    width = slot.shape[0] * round_up(slot.shape[1], GGML_BLOCK)
            size = device.ggml.row_size(kind, width)
            columns.append(Column(index, slot.name, group, kind, width, size))
    return columns


def _runs(cells: Cells) -> list[slice]:
    """Cut cells into runs of neighbours."""
    ends = [0, *(np.flatnonzero(np.diff(cells) != 1) + 1).tolist(), len(cells)]
    return list(map(slice, ends, ends[1:])) if len(cells) else []


class CellStorage:
    exact_from = 0

    def __init__(self, pool: CellPool) -> None:
        self.pool = pool
        self.rewinds_anywhere = pool.spec.keeps_every_token
        # By layer and group: the bytes of one cell.
        self._sizes = np.zeros((len(pool.spec.layers), len(pool.cell_bytes)), np.int64)
        for column in pool.columns.values():
            self._sizes[column.layer, [*pool.cell_bytes].index(column.group)] += column.cell_bytes
        self.clear()

    def clear(self) -> None:
        self.held = Held(self.pool, dict.fromkeys(self.pool.cell_bytes, NO_CELLS), 0)

    def extended(self, count: int) -> Held:
        """Return what it will hold once a pass has added this many tokens."""
        cells = {}
        for group, old in self.held.cells.items():
            if group == FIXED:
                cells[group] = self.pool.take(group, 1)
            elif not count:
                cells[group] = old
            else:
                kept = old[-(group + SLIDING_SLACK) :] if group else old
                cells[group] = np.concatenate([kept, self.pool.take(group, count)])
        return Held(self.pool, cells, self.held.length + count)

    def layer_bytes(self, length: int) -> tuple[int, ...]:
        counts = [min(length, abs(group) or length) for group in self.pool.cell_bytes]
        return tuple((self._sizes @ counts).tolist())

    def reserved_bytes(self, checkpoints: Iterable[Held]) -> int:
        return self.pool.bytes_of([self.held, *checkpoints]) + sum(self.pool.free_bytes.values())

    def reaches(self, length: int) -> bool:
        held = self.held
        return length == held.length or all(
            group != FIXED and held.length - len(cells) <= max(length - (group or length) + 1, 0)
            for group, cells in held.cells.items()
        )

    def cut(self, length: int) -> None:
        dropped = self.held.length - length
        cells = {group: old[: len(old) - dropped] for group, old in self.held.cells.items()}
        self.held = Held(self.pool, cells, length)

    def cut_with_states(self, length: int, saved: Held) -> None:
        self.cut(length)
        self.held.cells[FIXED] = saved.cells[FIXED]

    def save(self, length: int) -> Held:
        return self.held

    def go_back(self, saved: Held, length: int) -> None:
        self.held = saved

    def copy_from(self, other: Self, length: int) -> None:
        self.held = other.held

    def keys(self, layer: int, positions: range, kv_heads: slice) -> Floats | None:
        attention = self.pool.spec.layers[layer].attention
        if not (attention and (column := self.pool.columns.get((layer, "keys")))):
            return None
        cells = self.held.cells[column.group]
        first = self.held.length - len(cells)
        wanted = cells[max(positions.start - first, 0) : positions.stop - first]
        rows = self.pool.device.run(partial(self.pool.read, column, wanted))
        keys = rows.view(np.float16).reshape(len(wanted), attention.kv_heads, -1)
        return keys[:, kv_heads].swapaxes(0, 1).astype(np.float32)

    def export(self, length: int, checkpoints: dict[int, Held]) -> tuple[list[Bytes], bytes]:
        """Give each slot's cells, and then, for each holder and group, the places among them."""
        pool = self.pool
        holders = [self.held, *checkpoints.values()]
        cells = pool.distinct(holders)
        columns = pool.columns.values()
        data = pool.device.run(lambda: [pool.read(each, cells[each.group]) for each in columns])
        places = [cells[g].searchsorted(own) for held in holders for g, own in held.cells.items()]
        buffers = [each.ravel() for each in data] + [each.view(np.uint8) for each in places]
        details = [held.length for held in holders], [len(each) for each in cells.values()]
        return buffers, json.dumps(details).encode()

    def load(self, snapshot: Snapshot) -> dict[int, Held]:
        pool = self.pool
        lengths, counts = json.loads(snapshot.details)
        buffers = iter(snapshot.buffers)

        def upload() -> list[Held]:
            pairs = zip(pool.cell_bytes, counts, strict=True)
            cells = {group: pool.take(group, n) if n else NO_CELLS for group, n in pairs}
            for column in pool.columns.values():
                pool.write(column, cells[column.group], next(buffers))
            return [
                Held(pool, {g: own[next(buffers).view(np.int64)] for g, own in cells.items()}, n)
                for n in lengths
            ]

        self.held, *checkpoints = pool.device.run(upload)
        return {held.length: held for held in checkpoints}
