"""Adds attention to a program, and holds its working memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tokenglass.core.kv import Packing
from tokenglass.kernels.codebooks import codebook, rotation
from tokenglass.kernels.cpu.constants import (
    ANGLES,
    CACHES,
    EXACT_FROM,
    HIDDEN_FROM,
    HIDDEN_TO,
    LANES,
    MAX_SEQUENCES,
    PICTURE_END,
    POSITIONS,
    ROWS_PER_TASK,
)
from tokenglass.kernels.cpu.program import Array, Kind, Program, aligned
from tokenglass.kernels.cpu.tasks import Attend
from tokenglass.kernels.layout import PAGE, Floats, page_bytes


@dataclass(frozen=True)
class Heads:
    heads: int
    kv_heads: int
    head_size: int
    splits: int


@dataclass(frozen=True)
class Extras:
    """What only some models' attention has; see arch/ops.py."""

    sinks: Floats | None = None  # one for each head, or a row of them for each token
    value_norm: bool = False
    keys_as_values: bool = False
    position_scale: tuple[Floats, int] | None = None  # factors, and the positions that share one
    pictures_bidirectional: bool = False
    relative: tuple[Floats, Floats] | None = None  # the tokens' rows, and biases `by_nearness`


NO_EXTRAS = Extras()


def by_nearness(biases: Floats) -> Floats:
    """Arrange [distance, size] as [size, positions in order], between two pages of zeros."""
    return np.ascontiguousarray(np.pad(biases[::-1].T, ((0, 0), (PAGE, PAGE))))


def in_pages(angles: Floats, head_size: int) -> Array:
    """RoPE angles of whole pages, laid out as keys are. Values that aren't rotated get ones."""
    rows = np.pad(angles, ((0, 0), (0, head_size - angles.shape[1])), constant_values=1)
    pages = aligned((len(angles) // PAGE, head_size, PAGE), np.float16)
    pages[:] = rows.reshape(-1, PAGE, head_size).transpose(0, 2, 1)
    return pages


class AttentionContext:
    """What changes from one run of a program to the next."""

    def __init__(self, tables: int) -> None:
        self.values = np.zeros(ANGLES + 2 * tables, np.int64)

    def set_sequence(self, number: int, position: int, exact_from: int, cache: int) -> None:
        """`cache` is the address of the addresses of its slots' tables."""
        assert number < MAX_SEQUENCES
        self.values[POSITIONS + number] = position
        self.values[EXACT_FROM + number] = exact_from
        self.values[CACHES + number] = cache

    def hide(self, positions: range) -> None:
        self.values[HIDDEN_FROM] = positions.start
        self.values[HIDDEN_TO] = positions.stop

    def set_picture_end(self, end: int) -> None:
        self.values[PICTURE_END] = end

    def set_angles(self, addresses: Sequence[int]) -> None:
        """Give each layer the RoPE angles of the rows."""
        self.values[ANGLES::2] = addresses

    def set_paged_angles(self, addresses: Sequence[int]) -> None:
        """Give each layer of a packed cache the angles of all positions, `in_pages`."""
        self.values[ANGLES + 1 :: 2] = addresses


class AttentionSpace:
    """Working memory for the layers that have one shape of heads."""

    def __init__(self, shape: Heads, most_rows: int, context: AttentionContext) -> None:
        self._shape = shape
        self._context = context
        size = shape.head_size
        self._queries = aligned((3, most_rows, shape.heads, size))
        # After a partial result come its highest score and its sum of weights.
        self._partials = aligned((shape.splits, most_rows, shape.heads, size + LANES))
        self._expanded = aligned((shape.splits * shape.kv_heads, 2, PAGE, size), np.float16)

    @cached_property
    def _rotations(self) -> Floats:
        size = self._shape.head_size
        both = aligned((2, size, size))
        both[:] = rotation(size), rotation(size).T
        return both

    def queries(self, rows: int) -> Floats:
        """Return a copy of the latest layer's, rotated and scaled: [rows, heads, head size]."""
        shape = self._shape
        by_kv_head = self._queries[0, :rows].reshape(shape.kv_heads, rows, -1)
        return by_kv_head.swapaxes(0, 1).copy().reshape(rows, shape.heads, -1)

    def add_to(
        self,
        program: Program,
        target: Floats,
        projected: tuple[Floats, Floats | None, Floats | None],
        *,
        table: int,
        window: int,
        rotary_dim: int,
        scale: float,
        norms: tuple[Floats | None, Floats | None],
        epsilon: float,
        batched: bool = False,
        packing: Packing | None = None,
        key_means: Floats | None = None,
        first_row: int = 0,
        extras: Extras = NO_EXTRAS,
    ) -> None:
        """Rotate the queries and keys, cache the keys and values, and attend.

        Without keys and values, the table has them, and the rows may be the step's last ones.
        """
        shape = self._shape
        rows = len(target)
        queries, keys, values = projected
        record = Attend(
            context=self._context.values,
            table=table,
            batched=batched,
            rows=rows,
            first_row=first_row,
            projected=queries,
            keys=keys,
            values=values,
            queries=self._queries,
            partials=self._partials,
            target=target,
            stride=target.shape[1],
            key_stride=0 if keys is None else keys.shape[1],
            heads=shape.heads,
            kv_heads=shape.kv_heads,
            head_size=shape.head_size,
            splits=shape.splits,
            window=window,
            rotary_dim=rotary_dim,
            page_bytes=page_bytes(shape.head_size, packing),
            scale=scale,
            epsilon=epsilon,
            query_weights=norms[0],
            key_weights=norms[1],
            value_weights=np.ones(shape.head_size, np.float32) if extras.value_norm else None,
            sinks=extras.sinks,
            keys_as_values=extras.keys_as_values,
            bidirectional=extras.pictures_bidirectional,
        )
        if packing:
            record = record._replace(
                bits=packing.bits,
                latest=packing.latest,
                levels=np.resize(codebook(packing.bits, shape.head_size), LANES),
                means=key_means,
                rotation=self._rotations,
                expanded=self._expanded,
            )
        if extras.position_scale:
            factors, step = extras.position_scale
            record = record._replace(
                position_factors=factors, positions_per_factor=step, last_factor=len(factors) - 1
            )
        if extras.relative and extras.sinks is not None:
            relative, biases = extras.relative
            record = record._replace(
                sink_stride=extras.sinks.shape[1],
                relative=relative,
                relative_stride=relative.shape[1],
                relative_size=len(biases),
                biases=biases,
                extent=biases.shape[1] - 2 * PAGE,
            )
        by_split = shape.splits * shape.kv_heads
        program.add(Kind.PLACE, min(shape.kv_heads, program.most_tasks), record)
        if packing:
            program.add(Kind.PACK_TOKENS, shape.kv_heads, record)
            program.add(Kind.ATTEND_PACKED, by_split, record)
            program.add(Kind.MERGE_PACKED, shape.kv_heads, record)
        else:
            row_groups = rows if batched else -(-rows // ROWS_PER_TASK)
            program.add(Kind.ATTEND, by_split * row_groups, record)
            program.add_by_row(Kind.MERGE, record)
