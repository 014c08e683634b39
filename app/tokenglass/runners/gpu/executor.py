"""Runs a model's steps as ggml graphs, and keeps the graphs of decode steps."""

import math
from collections.abc import Sequence
from functools import partial
from threading import Event as CancelFlag
from typing import Any, cast
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from tokenglass.arch.forward import forward, logits_of, replay
from tokenglass.arch.spec import ModelSpec, Unsupported
from tokenglass.core.errors import Cancelled, GpuFailure
from tokenglass.kernels.ggml.api import Tensor, Type, fields
from tokenglass.kernels.layout import Floats
from tokenglass.runners.base import Placement, Span
from tokenglass.runners.cache import KVCache
from tokenglass.runners.codec import Codec
from tokenglass.runners.fast import MOST_SEQUENCES, STATES, Step
from tokenglass.runners.gpu.device import Context, Scheduler
from tokenglass.runners.gpu.inputs import StepInputs
from tokenglass.runners.gpu.ops import GgmlOps, Graph, Shape
from tokenglass.runners.gpu.room import CHUNK_ROWS, chunk_rows
from tokenglass.runners.gpu.storage import CellPool, CellStorage
from tokenglass.runners.gpu.weights import GpuWeights
from tokenglass.runners.observing import Tapped

# A pass can't be stopped, so a slower device takes fewer rows.
ROWS_BY_KIND = {"discrete": CHUNK_ROWS, "integrated": 256, "software": 128}
GRAPHS_KEPT = 24  # one for each length of draft, each length of replay and each size of batch
NODES_PER_LAYER = 160
# A layer with attention residuals has more, and then some for each block and each convolution tap.
RESIDUAL_NODES, NODES_PER_BLOCK, NODES_PER_TAP = 320, 8, 20


class GpuExecutor:
    most_rows = CHUNK_ROWS

    def __init__(self, spec: ModelSpec, weights: GpuWeights, placement: Placement) -> None:
        self._spec = spec
        self.weights = weights
        self.gpu = device = weights.device
        self.placement = placement
        self.prefill_chunk = min(ROWS_BY_KIND[device.card.kind], chunk_rows(spec))
        self.cache_shape = spec.cache_shape(value_bytes=2).packed_in_blocks()
        self._pools: WeakValueDictionary[Codec | None, CellPool] = WeakValueDictionary()
        choices = sum(layer.experts.active for layer in spec.layers if layer.experts)
        residuals = [layer.residual for layer in spec.layers if layer.residual]
        blocks = sum(each.starts_block for each in residuals)
        self._most_nodes = NODES_PER_LAYER * (len(spec.layers) + 1) + 2 * choices
        for each in residuals:
            self._most_nodes += RESIDUAL_NODES + NODES_PER_BLOCK * blocks
            self._most_nodes += NODES_PER_TAP * each.taps
        # Large graphs are made for one pass each, and take turns in this one's memory.
        self._large = device.run(partial(Scheduler, device, self._most_nodes))

    def new_storage(self, codec: Codec | None) -> CellStorage:
        pool = self._pools.get(codec) or CellPool(self.gpu, self._spec, codec)
        return CellStorage(self._pools.setdefault(codec, pool))

    def held_bytes(self, storages: Sequence[CellStorage]) -> int:
        return storages[0].pool.bytes_of([storage.held for storage in storages])

    def vector(self, name: str) -> Floats:
        return self.weights.vector(name)

    def run(self, step: Step, cancel: CancelFlag) -> tuple[Floats, Tapped]:
        may_stop = len(step.token_ids) > MOST_SEQUENCES
        if host := self.weights.host:
            host.cancel = cancel if may_stop else CancelFlag()
        inputs, logits, tapped = self.gpu.run(partial(self._compute, step))
        if may_stop and cancel.is_set():
            raise Cancelled
        if not math.isfinite(logits[:, :1].sum()):  # a fault before the head spoils a whole row
            raise GpuFailure("its results are not numbers")
        inputs.commit()
        return logits, tapped

    def logits_of(self, streams: Floats) -> Floats:
        def compute() -> Floats:
            graph = self._new_graph()
            ops = GgmlOps(self.weights, self.new_storage(None).pool, Shape(len(streams)), graph)
            self.gpu.ggml.set_input(x := graph.context.tensor(Type.F32, *streams.shape[::-1]))
            logits = ops.output(logits_of(self._spec, ops, x))
            scheduler = self._allocated(graph, is_kept=False)
            self.gpu.write(x, streams)
            scheduler.compute(graph.address)
            return self._read(logits)

        return self.gpu.run(compute)

    def check_device(self) -> None:
        """Raise Unsupported if the device lacks an operation, which ggml would move to the CPU."""
        weights, ggml = self.weights, self.gpu.ggml
        off_card = weights.tensors.keys() - {each.part.name for each in weights.on_card}
        in_main_memory = {weights.tensors[name] for name in off_card}
        step = Step([Span([0], KVCache(self.new_storage(None), None))], [0], 1)

        def look() -> None:
            graph = self._record(_pool_of(step), _shape(step, StepInputs(self._spec, step)))
            for number in range(ggml.graph_n_nodes(graph.address)):
                node = ggml.graph_node(graph.address, number)
                name, first = ggml.op_desc(node).decode().lower(), fields(node).src[0]
                if not (self.gpu.supports(node) or name == "custom" or first in in_main_memory):
                    kind = ggml.type_name(fields(first).type).decode()
                    raise Unsupported(
                        f"the device lacks the operation {name} for this {kind} tensor"
                    )

        self.gpu.run(look)

    def _compute(self, step: Step) -> tuple[StepInputs, Floats, Tapped]:
        inputs = StepInputs(self._spec, step)
        graph, scheduler = self._graph_for(_pool_of(step), _shape(step, inputs))
        for tensor, fill in graph.inputs.values():
            if fields(tensor).data:  # a pass without logits leaves some unused
                self.gpu.write(tensor, fill(inputs))
        scheduler.compute(graph.address)
        no_logits = np.zeros((0, self._spec.embedding.vocabulary), np.float32)
        logits = self._read(graph.logits) if graph.logits else no_logits
        return inputs, logits, {place: self._read(each) for place, each in graph.taps.items()}

    def _graph_for(self, pool: CellPool, shape: Shape) -> tuple[Graph, Scheduler]:
        if not (found := pool.graphs.pop(shape, None)):
            is_small = shape.rows <= MOST_SEQUENCES
            graph = self._record(pool, shape)
            scheduler = self._allocated(graph, is_kept=is_small)
            if not is_small:
                return graph, scheduler
            found = graph, scheduler
            if len(pool.graphs) == GRAPHS_KEPT:
                del pool.graphs[next(iter(pool.graphs))]
        pool.graphs[shape] = found  # the most recently used is the last
        return cast(tuple[Graph, Scheduler], found)

    def _allocated(self, graph: Graph, is_kept: bool) -> Scheduler:
        is_alone = is_kept or self.gpu.isolates_graphs
        scheduler = Scheduler(self.gpu, self._most_nodes) if is_alone else self._large
        scheduler.allocate(graph.address)
        return scheduler

    def _record(self, pool: CellPool, shape: Shape) -> Graph:
        graph = self._new_graph()
        ops = GgmlOps(self.weights, pool, shape, graph)
        if shape.is_replay:
            replay(self._spec, ops)
        elif logits := forward(self._spec, ops, shape.logit_rows, STATES in shape.taps):
            graph.logits = ops.output(logits)
        return graph

    def _new_graph(self) -> Graph:
        nodes = self._most_nodes
        overhead = self.gpu.ggml.graph_overhead_custom(nodes, False)
        return Graph(Context(self.gpu, nodes, overhead), nodes)

    def _read(self, tensor: Tensor) -> NDArray[Any]:
        found = fields(tensor)
        dtype = np.int32 if found.type == Type.I32 else np.float32
        return self.gpu.read(tensor, np.empty((found.ne[1], found.ne[0]), dtype))


def _pool_of(step: Step) -> CellPool:
    return cast(CellStorage, step.spans[0].cache.storage).pool


def _shape(step: Step, inputs: StepInputs) -> Shape:
    return Shape(
        len(step.token_ids),
        len(step.spans),
        step.logit_rows,
        tuple(inputs.extents.items()),
        step.spans[0].cache.long_rope,
        bool(step.picture_rows),
        step.taps,
        step.is_replay,
    )
