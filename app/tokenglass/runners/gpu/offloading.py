"""Runs the matrices that don't fit the card on our CPU kernels, as nodes of a ggml graph."""

import ctypes
from collections.abc import Callable, Sequence
from threading import Event as CancelFlag

import numpy as np

from tokenglass.arch.spec import ModelSpec
from tokenglass.formats.prepared import Weights
from tokenglass.kernels.cpu.pool import Pool
from tokenglass.kernels.ggml.api import Tensor, fields
from tokenglass.kernels.layout import Floats
from tokenglass.runners.cpu.ops import Buffer, CpuOps
from tokenglass.runners.cpu.workspace import Workspace

HostWork = Callable[..., Buffer]  # takes the CpuOps, and a Buffer for each input


class Host:
    def __init__(self, spec: ModelSpec, weights: Weights, threads: int, most_rows: int) -> None:
        self._space = Workspace(spec, weights, threads, most_rows)
        self._pool = Pool(threads)
        self.cancel = CancelFlag()  # once it is set, the rest of a pass is skipped here

    def record(
        self, layer: int, rows: int, widths: Sequence[int], work: HostWork
    ) -> tuple[int, Callable[..., None]]:
        """Return the width of the work's result, and the function that ggml calls for the node."""
        ops = CpuOps(self._space, rows)
        ops.enter(layer, 0.0)
        inputs = [ops.new(rows, width) for width in widths]
        result = work(ops, *inputs)
        program = ops.program

        def run(node: Tensor, *_: object) -> None:
            for buffer, source in zip(inputs, fields(node).src, strict=False):
                buffer.rows[:, : buffer.width] = _values(source, rows, buffer.width)
            if not self.cancel.is_set():
                self._pool.run(program)
            _values(node, rows, result.width)[:] = result.rows[:, : result.width]

        return result.width, run


def _values(tensor: Tensor, rows: int, width: int) -> Floats:
    memory = (ctypes.c_float * (rows * width)).from_address(fields(tensor).data)
    return np.frombuffer(memoryview(memory), np.float32).reshape(rows, width)
