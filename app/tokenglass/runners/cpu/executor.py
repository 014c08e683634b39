"""Runs a model with block-quantised weights, through the CPU kernels."""

from collections.abc import Sequence
from functools import lru_cache, partial
from threading import Event as CancelFlag
from typing import NamedTuple, cast

import numpy as np

from tokenglass.arch.forward import forward, logits_of, replay
from tokenglass.arch.ops import TapPlace
from tokenglass.arch.rope import Rope
from tokenglass.arch.spec import ModelSpec
from tokenglass.core.errors import Cancelled
from tokenglass.formats.prepared import Weights
from tokenglass.kernels.cpu.attention_space import in_pages
from tokenglass.kernels.cpu.constants import ROWS_PER_PRODUCT
from tokenglass.kernels.cpu.pool import Pool
from tokenglass.kernels.cpu.program import Array, float_rows
from tokenglass.kernels.layout import Floats, round_up
from tokenglass.runners.base import Placement, Span
from tokenglass.runners.codec import Codec
from tokenglass.runners.cpu.ops import Buffer, CpuOps
from tokenglass.runners.cpu.storage import PagedStorage, distinct_bytes
from tokenglass.runners.cpu.workspace import Workspace
from tokenglass.runners.fast import STATES, Step
from tokenglass.runners.observing import Tapped
from tokenglass.runners.pictures import rope_positions

PROGRAMS_KEPT = 32


class CpuExecutor:
    gpu = None

    def __init__(self, spec: ModelSpec, weights: Weights, pool: Pool, placement: Placement) -> None:
        self._spec = spec
        self.weights = weights
        self._pool = pool
        self._space = Workspace(spec, weights, pool.threads)
        self._kept_pass = lru_cache(PROGRAMS_KEPT)(partial(_record, self._space))
        self.placement = placement
        self.prefill_chunk = self._space.chunk_rows
        self.most_rows = self._space.most_rows
        self.cache_shape = spec.cache_shape(value_bytes=2)
        heads = [spec.layers[layer].attention for layer, _ in self._space.tables]
        self._ropes = [each.rope if each else None for each in heads]  # by table
        self._angles: dict[Rope, Floats] = {}
        kinds = [(each.rope, each.head_size) if each else (None, 0) for each in heads]
        self._paged_angles = lru_cache(1)(partial(_paged_angles, kinds))

    def new_storage(self, codec: Codec | None) -> PagedStorage:
        return PagedStorage(self._spec, codec.packing if codec else None)

    def held_bytes(self, storages: Sequence[PagedStorage]) -> int:
        return distinct_bytes([storage.contents() for storage in storages])

    def vector(self, name: str) -> Floats:
        return self._space.vector(name)

    def run(self, step: Step, cancel: CancelFlag) -> tuple[Floats, Tapped]:
        rows = len(step.token_ids)
        first = step.spans[0].cache
        self._space.token_ids[:rows] = step.token_ids
        self._point_at(step.spans)
        self._space.context.hide(step.hidden)
        self._space.context.set_picture_end(first.length + rows if step.picture_rows else 0)
        # A program holds its logits, so one that may have a hundred rows of them isn't kept.
        is_kept = step.logit_rows <= ROWS_PER_PRODUCT
        record = self._kept_pass if is_kept else partial(_record, self._space)
        is_batched = len(step.spans) > 1
        ops, logits = record(
            rows, step.logit_rows, is_batched, first.codec, step.taps, step.is_replay
        )
        for place, inputs in ops.inputs.items():
            inputs[:] = step.given[place]
        program = ops.program
        done = 0
        if step.pictures is not None and ops.embeddings is not None:
            self._pool.run(program, 0, done := ops.embedded_at)
            ops.embeddings[step.picture_rows] = step.pictures
        looks = ops.layer_starts if rows > ROWS_PER_PRODUCT else []
        tapped: dict[TapPlace, Array] = {}
        for stop in sorted({*looks, *(pause.task for pause in ops.pauses), program.tasks}):
            if done in looks and cancel.is_set():
                raise Cancelled
            self._pool.run(program, done, stop)
            done = stop
            tapped |= {pause.place: pause.read() for pause in ops.pauses if pause.task == stop}
        return logits.copy() if is_kept else logits, tapped

    def logits_of(self, streams: Floats) -> Floats:
        rows, width = streams.shape
        padded = float_rows(rows, width)
        padded[:, :width] = streams
        ops = CpuOps(self._space, rows)
        ops.enter(0, 0.0)  # what follows the layers gets memory of its own
        logits = logits_of(self._spec, ops, Buffer(padded, width))
        self._pool.run(ops.program)
        return logits.rows[:, : logits.width]

    def _point_at(self, spans: Sequence[Span]) -> None:
        """Make room in the caches, and tell the kernels where they and the RoPE angles are."""
        context = self._space.context
        first = spans[0].cache
        for number, span in enumerate(spans):
            storage, length = cast(PagedStorage, span.cache.storage), span.cache.length
            exact_from = storage.exact_from
            storage.reserve(length, length + len(span.token_ids))
            context.set_sequence(number, length, exact_from, storage.tables.ctypes.data)
        positions = [rope_positions(self._spec, s.cache.token_ids, s.token_ids) for s in spans]
        self._angles = {  # kept, since the kernels have only their addresses
            rope: np.concatenate([rope.angles_at(each, first.long_rope) for each in positions])
            for rope in self._spec.ropes
        }
        addresses = {rope: table.ctypes.data for rope, table in self._angles.items()}
        context.set_angles([addresses[rope] if rope else 0 for rope in self._ropes])
        if first.codec:
            longest = round_up(max(s.cache.length + len(s.token_ids) for s in spans), 1024)
            context.set_paged_angles(self._paged_angles(longest, first.long_rope).addresses)


def _record(
    space: Workspace,
    rows: int,
    logit_rows: int,
    batched: bool,
    codec: Codec | None,
    taps: frozenset[TapPlace],
    is_replay: bool,
) -> tuple[CpuOps, Floats]:
    """Write the program of a pass. Return it with the rows that it puts its logits in."""
    ops = CpuOps(space, rows, batched, codec, taps)
    logits = None
    if is_replay:
        replay(space.spec, ops)
    else:
        logits = forward(space.spec, ops, logit_rows, STATES in taps)
    vocabulary = space.spec.embedding.vocabulary
    return ops, (logits.rows if logits else float_rows(0, vocabulary))[:, :vocabulary]


class PagedAngles(NamedTuple):
    addresses: list[int]  # by table
    tables: list[Array]  # kept alive


def _paged_angles(kinds: list[tuple[Rope | None, int]], length: int, long: bool) -> PagedAngles:
    """`kinds` has the RoPE and the head size of each table."""
    no_angles = np.zeros((length, 0), np.float32)
    tables = {
        (rope, size): in_pages(rope.angles(0, length, long) if rope else no_angles, size)
        for rope, size in set(kinds)
        if size
    }
    return PagedAngles(
        [tables[kind].ctypes.data if kind in tables else 0 for kind in kinds], list(tables.values())
    )
