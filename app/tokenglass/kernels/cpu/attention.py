"""Attention over the paged float16 cache.

A KV head's pages are dealt out to `splits` tasks, whose partial results are then merged. The order
of additions depends only on a token's position, so a token gets the same bits whether it is read
alone, in a chunk or in a draft.
"""

from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from tokenglass.kernels.cpu.compiling import instructions, kernel, primitive
from tokenglass.kernels.cpu.products import MOST_QUERIES, emit_page_product
from tokenglass.kernels.cpu.program import Kind, Operation, Program, aligned
from tokenglass.kernels.cpu.rowwise import rms_norm, share
from tokenglass.kernels.cpu.vectors import (
    INT,
    LANES,
    VOID,
    Pointer,
    addresses,
    as_halves,
    at,
    exp,
    first_lane,
    floats,
    fma,
    halves,
    if_less,
    lane_numbers,
    larger,
    largest,
    load,
    scratch,
    splat,
    store,
    total,
)
from tokenglass.kernels.layout import PAGE, Floats

ROWS_A_TASK = 16
LARGEST_HEAD = 512
HIDDEN, NOTHING_YET = -1e30, -1e29  # scores
WIDE = instructions().lanes // 4  # vectors of a page that fit in registers at a time

_page_product = primitive(VOID, None, INT, None, INT, None, INT, INT, INT, None)
wide_product, narrow_product = (_page_product(partial(emit_page_product, n)) for n in (WIDE, 1))


@dataclass(frozen=True)
class Heads:
    heads: int
    kv_heads: int
    head_size: int
    splits: int


class AttentionSpace:
    """Working memory, and what changes from one run of a program to the next."""

    def __init__(self, shape: Heads, most_rows: int, layers: int) -> None:
        self._shape = shape
        self._queries = aligned((most_rows, shape.heads, shape.head_size))
        # After a partial result come its highest score and its sum of weights.
        self._partials = aligned((shape.splits, most_rows, shape.heads, shape.head_size + LANES))
        # The first row's position, then each layer's cache and RoPE angles.
        self._context = np.zeros(1 + 2 * layers, np.int64)

    def point_at(self, position: int, pages: list[int], angles: list[int]) -> None:
        """The addresses of each layer's cache, and of its angles for the rows to come."""
        self._context[0] = position
        self._context[1::2] = pages
        self._context[2::2] = angles

    def add_to(
        self,
        program: Program,
        target: Floats,
        projected: tuple[Floats, Floats, Floats],
        *,
        layer: int,
        window: int,
        turned: int,
        scale: float,
        norms: tuple[Floats | None, Floats | None],
        epsilon: float,
    ) -> None:
        """Turn the queries and keys, cache the keys and values, and attend."""
        shape, rows, (queries, keys, values) = self._shape, len(target), projected
        common = asdict(shape)
        common.update(rows=rows, layer=layer, context=self._context)
        program.add(
            Kind.PLACE,
            min(shape.kv_heads, program.most_tasks),
            source=queries,
            other=keys,
            bias=values,
            target=self._queries,
            stride=queries.shape[1],
            width=keys.shape[1],
            weights=norms[0],
            key_weights=norms[1],
            epsilon=epsilon,
            turned=turned,
            scale=scale,
            **common,
        )
        tasks = shape.splits * shape.kv_heads * -(-rows // ROWS_A_TASK)
        partials = self._partials
        program.add(
            Kind.ATTEND, tasks, source=self._queries, target=partials, window=window, **common
        )
        tasks = min(rows, program.most_tasks)
        program.add(
            Kind.MERGE, tasks, source=partials, target=target, stride=target.shape[1], **common
        )


@kernel
def page_of(op: Operation, kv_head: int, page: int) -> Pointer:
    cache = halves(addresses(op.context)[1 + 2 * op.layer])
    return at(cache, (page * op.kv_heads + kv_head) * 2 * PAGE * op.head_size)


@kernel
def normalise_and_turn(op: Operation, x: Pointer, norm: int, row: int) -> None:
    if norm:
        rms_norm(x, x, floats(norm), op.head_size, op.epsilon, op.adds)
    half = op.turned // 2
    angles = at(floats(addresses(op.context)[2 + 2 * op.layer]), row * op.turned)
    for i in range(half):
        first, second, cos, sin = x[i], x[half + i], angles[i], angles[half + i]
        x[i] = first * cos - second * sin
        x[half + i] = second * cos + first * sin


@kernel
def place(op: Operation, task: int) -> None:
    size, group, narrowed = op.head_size, op.heads // op.kv_heads, as_halves(scratch())
    for kv_head in share(op.kv_heads, op, task):
        for row in range(op.rows):
            for member in range(group):
                query = at(floats(op.source), row * op.stride + (kv_head * group + member) * size)
                normalise_and_turn(op, query, op.weights, row)
                out = at(floats(op.target), ((kv_head * op.rows + row) * group + member) * size)
                for i in range(0, size, LANES):
                    store(out, i, load(query, i) * op.scale)

            position, start = addresses(op.context)[0] + row, row * op.width + kv_head * size
            page, slot = page_of(op, kv_head, position // PAGE), position % PAGE
            key, value = at(floats(op.other), start), at(floats(op.bias), start)
            normalise_and_turn(op, key, op.key_weights, row)
            for i in range(0, size, LANES):
                store(narrowed, i, load(key, i))
                store(page, (PAGE + slot) * size + i, load(value, i))
            for i in range(size):
                page[i * PAGE + slot] = narrowed[i]


@kernel
def weigh(scores: Pointer, partial: Pointer, size: int, oldest: int, newest: int) -> None:
    """One page's step of a running softmax: scores become weights, and the result is rescaled."""
    before = splat(partial[size])
    highest = before
    for i in range(0, PAGE, LANES):
        if oldest > i or newest < i + LANES - 1:
            slots = lane_numbers() + i
            visible = if_less(newest, slots, HIDDEN, load(scores, i))
            store(scores, i, if_less(slots, oldest, HIDDEN, visible))
        highest = larger(highest, load(scores, i))
    highest, weights = splat(largest(highest)), splat(0.0)
    for i in range(0, PAGE, LANES):
        store(scores, i, exp(load(scores, i) - highest))
        weights += load(scores, i)
    if first_lane(highest) > partial[size]:
        shrink = exp(before - highest)
        for i in range(0, size, LANES):
            store(partial, i, load(partial, i) * shrink)
        partial[size] = first_lane(highest)
        partial[size + 1] *= first_lane(shrink)
    partial[size + 1] += total(weights)


@kernel
def attend(op: Operation, task: int) -> None:
    size, group, splits, stride = (
        op.head_size,
        op.heads // op.kv_heads,
        op.splits,
        op.head_size + LANES,
    )
    split, kv_head = task % splits, task // splits % op.kv_heads
    first_row = task // (splits * op.kv_heads) * ROWS_A_TASK
    rows = min(op.rows - first_row, ROWS_A_TASK)
    first_query = (kv_head * op.rows + first_row) * group
    queries = at(floats(op.source), first_query * size)
    partials = at(floats(op.target), (split * op.rows * op.heads + first_query) * stride)
    for i in range(0, rows * group * stride, LANES):
        store(partials, i, 0.0)
    for query in range(rows * group):
        partials[query * stride + size] = NOTHING_YET

    position, scores = addresses(op.context)[0] + first_row, scratch()
    first_page, end = max(position - op.window + 1, 0) // PAGE, position + rows
    for page in range(first_page + (split - first_page) % splits, -(-end // PAGE), splits):
        keys = page_of(op, kv_head, page)
        values, filled = at(keys, PAGE * size), min(end - page * PAGE, PAGE)
        upcoming = page_of(op, kv_head, page + splits)
        for first in range(0, rows * group, MOST_QUERIES):
            count = min(rows * group - first, MOST_QUERIES)
            x, out = at(queries, first * size), at(partials, first * stride)
            for i in range(0, count * PAGE, LANES):
                store(scores, i, 0.0)
            for i in range(0, PAGE, WIDE * LANES):
                wide_product(
                    at(scores, i), PAGE, x, size, at(keys, i), PAGE, size, count, at(values, i)
                )
            for query in range(count):
                newest = position + (first + query) // group - page * PAGE
                oldest = newest - op.window + 1
                weigh(at(scores, query * PAGE), at(out, query * stride), size, oldest, newest)
            whole = size - size % (WIDE * LANES)
            for i in range(0, whole, WIDE * LANES):
                ahead = at(upcoming, i)
                wide_product(
                    at(out, i), stride, scores, PAGE, at(values, i), size, filled, count, ahead
                )
            for i in range(whole, size, LANES):
                ahead = at(upcoming, i)
                narrow_product(
                    at(out, i), stride, scores, PAGE, at(values, i), size, filled, count, ahead
                )


@kernel
def merge(op: Operation, task: int) -> None:
    size, group, stride = op.head_size, op.heads // op.kv_heads, op.head_size + LANES
    apart = op.rows * op.heads * stride
    for row in share(op.rows, op, task):
        for head in range(op.heads):
            query = (head // group * op.rows + row) * group + head % group
            partials = at(floats(op.source), query * stride)
            out = at(floats(op.target), row * op.stride + head * size)
            highest, weight = splat(NOTHING_YET), splat(0.0)
            for split in range(op.splits):
                highest = larger(highest, partials[split * apart + size])
            for split in range(op.splits):
                part = at(partials, split * apart)
                factor = exp(part[size] - highest)
                weight = fma(factor, part[size + 1], weight)
                for i in range(0, size, LANES):
                    store(out, i, fma(factor, load(part, i), load(out, i) if split else splat(0.0)))
            for i in range(0, size, LANES):
                store(out, i, load(out, i) / weight)
