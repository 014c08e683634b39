"""A model's weights as ggml tensors: their types and sizes, and the copying to the card."""

from collections.abc import Callable, Collection, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from threading import Event as CancelFlag
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import Cancelled
from tokenglass.core.events import LoadProgress
from tokenglass.formats.parts import FLOAT_BITS, Part
from tokenglass.formats.prepared import Weights
from tokenglass.formats.source import ModelSource
from tokenglass.kernels.ggml.api import Tensor, Type
from tokenglass.kernels.ggml.blocks import ggml_type, to_ggml
from tokenglass.kernels.layout import BLOCK, TILE, Floats, Matrix, round_up
from tokenglass.runners.gpu.device import Allocation, Context, Device, Layout
from tokenglass.runners.gpu.offloading import Host

VALUES_AT_A_TIME = 2**22
ROWS_MULTIPLE = 512  # of a piece: whole tiles, and whole runs of any head's rows
PRECISIONS = {"float32": Type.F32, "float16": Type.F16, "bfloat16": Type.BF16}
Read = Callable[[int, int, int], NDArray[Any]]  # from one row up to another, of one expert


class GpuPart(NamedTuple):
    """A part in the form that the card gets."""

    part: Part
    type: int
    columns: int  # padded, if it is prepared
    row_bytes: int
    is_prepared: bool

    @classmethod
    def of(cls, device: Device, part: Part, kind: int | None) -> "GpuPart":
        """`kind` is the type of a matrix that is not prepared: as stored, or a precision."""
        columns, is_prepared = part.columns, kind is None
        if part.bits == FLOAT_BITS:
            kind = Type.F32
        elif kind is None:
            kind, columns = ggml_type(part.bits, columns), round_up(columns, BLOCK)
        return cls(part, kind, columns, device.ggml.row_size(kind, columns), is_prepared)

    @property
    def size(self) -> int:
        return self.part.count * self.part.rows * self.row_bytes

    @property
    def layout(self) -> Layout:
        part = self.part
        is_vector = part.bits == FLOAT_BITS and part.columns == 1
        return self.type, (*(() if is_vector else (self.columns,)), part.rows, part.count)

    @property
    def is_table(self) -> bool:
        return self.part.name in ("embedding", "layer_embedding", "head")


class GpuWeights:
    def __init__(
        self, device: Device, parts: Sequence[GpuPart], offloaded: Collection[str] = ()
    ) -> None:
        """Set memory aside. The `offloaded` matrices get none: they need a `host`."""
        self.device = device
        self.offloaded = offloaded
        self.host: Host | None = None
        self.columns = {each.part.name: each.part.columns for each in parts}
        self.column_orders: dict[str, NDArray[np.int64]] = {}
        self.tensors: dict[str, Tensor] = {}
        self._parts = [each for each in parts if each.part.name not in offloaded]
        self._allocations: list[Allocation] = []
        self._constants: dict[Hashable, Allocation] = {}
        self.on_card: list[GpuPart] = []
        device.run(self._allocate)

    def borrow(self, owner: "GpuWeights", *names: str) -> None:
        """Use some of another model's tensors, and keep their memory from being freed."""
        self._allocations += owner._allocations
        for name in names:
            self.tensors[name], self.columns[name] = owner.tensors[name], owner.columns[name]

    def constant(self, key: Hashable, make: Callable[[], Floats]) -> Tensor:
        """Return values that graphs need beside the weights. They are made at their first use."""
        if key not in self._constants:
            values = make()
            self._constants[key] = Allocation(self.device, [(Type.F32, values.shape[::-1])])
            self.device.write(self._constants[key].tensors[0], values)
        return self._constants[key].tensors[0]

    def vector(self, name: str) -> Floats:
        tensor = self.tensors[name]
        values = np.empty(self.device.ggml.nbytes(tensor) // 4, np.float32)
        return self.device.run(partial(self.device.read, tensor, values))

    def upload(
        self,
        prepared: Weights,
        source: ModelSource | None,
        threads: int,
        report: ProgressCallback,
        cancel: CancelFlag,
    ) -> None:
        """Fill the tensors. Several threads lay pieces out while the card takes others."""
        pieces = []
        for each in self._parts:
            part = each.part
            read = _from_prepared(prepared[part.name], part) if each.is_prepared else None
            if source and not read:
                read = self._from_files(source, each)
            step = round_up(
                max(VALUES_AT_A_TIME // each.columns, 1), ROWS_MULTIPLE * (part.run or 1)
            )
            starts = range(0, part.rows, step)
            pieces += [
                (each, read, start, min(start + step, part.rows), expert)
                for expert in range(part.count)
                for start in starts
            ]

        def send(piece: tuple[GpuPart, Any, int, int, int]) -> int:
            each, read, start, end, expert = piece
            if cancel.is_set():
                raise Cancelled
            data = np.ascontiguousarray(read(start, end, expert))
            assert data.nbytes == (end - start) * each.row_bytes
            offset = (expert * each.part.rows + start) * each.row_bytes
            self.device.run(partial(self.device.write, self.tensors[each.part.name], data, offset))
            return data.nbytes

        done, total = 0, sum(each.size for each in self._parts)
        with ThreadPoolExecutor(threads) as pool:
            for count in pool.map(send, pieces):
                report(LoadProgress("Copying weights to the GPU", done := done + count, total))

    def _allocate(self) -> None:
        by_place = sorted(self._parts, key=self._belongs_on_card)
        for on_card, group in groupby(by_place, self._belongs_on_card):
            parts = list(group)
            held = Allocation(self.device, [each.layout for each in parts], on_card)
            held.mark_as_weights(self.device.ggml)
            self._allocations.append(held)
            self.tensors |= zip((each.part.name for each in parts), held.tensors, strict=True)
            self.on_card += parts if on_card else ()

    def _belongs_on_card(self, each: GpuPart) -> bool:
        """A table stays in main memory if it is only looked up in, or too large for the driver."""
        if not (each.is_table and each.part.share_read):
            return not each.is_table
        g = Context(self.device, 3)
        table = g.tensor(each.type, *each.layout[1])
        return self.device.supports(g.mul_mat(table, g.tensor(Type.F32, each.columns)))

    def _from_files(self, source: ModelSource, each: GpuPart) -> Read:
        part = each.part
        if not source.is_gguf:
            return lambda *rows: _in_precision(part.read(source.reader, *rows), each.type)
        gguf = source.gguf
        if part.bits == FLOAT_BITS:
            return partial(part.read, gguf)
        if (order := gguf.column_order(part.tensor)) is not None:
            self.column_orders[part.name] = order
        return partial(part.select, gguf.read_stored)


def _from_prepared(weights: Matrix | Floats, part: Part) -> Read:
    if not isinstance(weights, Matrix):
        values = weights.reshape(part.count, part.rows, -1)
        return lambda start, end, expert: values[expert, start:end]
    tiles = weights.data.reshape(part.count, -(-part.rows // TILE), -1)

    def read(start: int, end: int, expert: int) -> NDArray[Any]:
        own = tiles[expert, start // TILE : -(-end // TILE)]
        return to_ggml(own, part.bits, part.columns)[: end - start]

    return read


def _in_precision(values: Floats, kind: int) -> NDArray[Any]:
    values = np.ascontiguousarray(values, np.float32)
    if kind == Type.BF16:  # NumPy lacks it; this rounds to the nearest
        return ((values.view(np.uint32) + 0x7FFF) >> 16).astype(np.uint16)
    return values.astype(np.float16) if kind == Type.F16 else values
