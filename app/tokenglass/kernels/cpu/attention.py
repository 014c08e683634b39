"""Attention over the paged float16 cache.

A KV head's pages are dealt out to `splits` tasks, whose partial results are then merged. The order
of additions depends only on a token's position, so a token gets the same bits whether it is read
alone, in a chunk or in a draft.
"""

from functools import partial

from tokenglass.kernels.cpu.compiling import instructions, kernel, primitive
from tokenglass.kernels.cpu.constants import (
    ANGLES,
    CACHES,
    FIRST_PAGE,
    HIDDEN_FROM,
    HIDDEN_TO,
    LANES,
    PICTURE_END,
    POSITIONS,
    ROWS_PER_TASK,
)
from tokenglass.kernels.cpu.products import MOST_QUERIES, emit_page_product
from tokenglass.kernels.cpu.program import Operation
from tokenglass.kernels.cpu.rowwise import rms_norm, share
from tokenglass.kernels.cpu.vectors import (
    INT,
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
from tokenglass.kernels.layout import PAGE

HIDDEN, NOTHING_YET = -1e30, -1e29  # scores
WIDE = 4 if instructions().lanes == LANES else 1  # vectors of a page whose sums fit in registers


_page_product = primitive(VOID, None, INT, None, INT, None, INT, INT, INT, None)
wide_product, narrow_product = (_page_product(partial(emit_page_product, n)) for n in (WIDE, 1))


@kernel
def position_of(op: Operation, row: int) -> int:
    positions = at(addresses(op.context), POSITIONS)
    return int(positions[row] if op.batched else positions[0] + op.first_row + row)


@kernel
def layer_table(op: Operation, row: int) -> Pointer:
    sequence = row if op.batched else 0
    return addresses(addresses(addresses(op.context)[CACHES + sequence])[op.table])


@kernel
def page_of(op: Operation, row: int, kv_head: int, page: int) -> int:
    return int(layer_table(op, row)[FIRST_PAGE + page] + kv_head * op.page_bytes)


@kernel
def product(
    out: Pointer,
    out_stride: int,
    x: Pointer,
    x_stride: int,
    page: Pointer,
    width: int,
    depth: int,
    rows: int,
    upcoming: Pointer,
) -> None:
    """out[rows][width] += x[rows][depth] times page[depth][width]."""
    whole = width - width % (WIDE * LANES)
    for i in range(0, whole, WIDE * LANES):
        ahead = at(upcoming, i)
        wide_product(at(out, i), out_stride, x, x_stride, at(page, i), width, depth, rows, ahead)
    for i in range(whole, width, LANES):
        ahead = at(upcoming, i)
        narrow_product(at(out, i), out_stride, x, x_stride, at(page, i), width, depth, rows, ahead)


@kernel
def clear(x: Pointer, count: int) -> None:
    for i in range(0, count, LANES):
        store(x, i, 0.0)


@kernel
def apply_rope(op: Operation, x: Pointer, row: int) -> None:
    half = op.rotary_dim // 2
    angles = floats(addresses(op.context)[ANGLES + 2 * op.table])
    angles = at(angles, (op.first_row + row) * op.rotary_dim)
    whole = half - half % LANES
    for i in range(0, whole, LANES):
        firsts, seconds = load(x, i), load(x, half + i)
        cosines, sines = load(angles, i), load(angles, half + i)
        store(x, i, firsts * cosines - seconds * sines)
        store(x, half + i, seconds * cosines + firsts * sines)
    for i in range(whole, half):
        first, second, cos, sin = x[i], x[half + i], angles[i], angles[half + i]
        x[i] = first * cos - second * sin
        x[half + i] = second * cos + first * sin


@kernel
def normalise_and_rotate(op: Operation, x: Pointer, norm: int, row: int) -> None:
    if norm:
        rms_norm(x, x, floats(norm), op.head_size, op.epsilon, 0)
    apply_rope(op, x, row)


@kernel
def position_factor(op: Operation, position: int) -> float:
    if not op.position_factors:
        return 1.0
    entry = min(position // op.positions_per_factor, op.last_factor)
    return float(floats(op.position_factors)[entry])


@kernel
def add_bias(op: Operation, scores: Pointer, row: int, head: int, first: int) -> None:
    """Add a query's relative bias to its scores for a page's worth of positions from `first`."""
    position = position_of(op, row)
    nearness = PAGE + op.extent - 1 - (position - first)
    if nearness < 0 or position < first:
        return
    weights = at(floats(op.relative), row * op.relative_stride + head * op.relative_size)
    factor = position_factor(op, position)
    for i in range(0, PAGE, LANES):
        sums = splat(0.0)
        for n in range(op.relative_size):
            biases = load(floats(op.biases), n * (op.extent + 2 * PAGE) + nearness + i)
            sums = fma(biases, weights[n], sums)
        store(scores, i, fma(sums, factor, load(scores, i)))


@kernel
def place(op: Operation, task: int) -> None:
    size, group, narrowed = op.head_size, op.heads // op.kv_heads, as_halves(scratch())
    for kv_head in share(op.kv_heads, op, task):
        for row in range(op.rows):
            position, start = position_of(op, row), row * op.key_stride + kv_head * size
            scale = op.scale * position_factor(op, position)
            for member in range(group):
                query = at(
                    floats(op.projected), row * op.stride + (kv_head * group + member) * size
                )
                normalise_and_rotate(op, query, op.query_weights, row)
                out = at(floats(op.queries), ((kv_head * op.rows + row) * group + member) * size)
                for i in range(0, size, LANES):
                    store(out, i, load(query, i) * scale)

            if not op.keys:  # an earlier layer has cached them
                continue
            key, value = at(floats(op.keys), start), at(floats(op.values), start)
            if op.keys_as_values:
                for i in range(0, size, LANES):
                    store(value, i, load(key, i))
            if op.value_weights:
                rms_norm(value, value, floats(op.value_weights), size, op.epsilon, 0)
            normalise_and_rotate(op, key, op.key_weights, row)
            if op.bits:  # `pack_tokens` caches them
                continue
            page, slot = halves(page_of(op, row, kv_head, position // PAGE)), position % PAGE
            for i in range(0, size, LANES):
                store(narrowed, i, load(key, i))
                store(page, (PAGE + slot) * size + i, load(value, i))
            for i in range(size):
                page[i * PAGE + slot] = narrowed[i]


@kernel
def weigh(scores: Pointer, partial: Pointer, size: int, oldest: int, newest: int) -> None:
    """Add one page to a running softmax: scores become weights, and the result is rescaled."""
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
def fresh_partials(op: Operation, split: int, first_query: int, count: int) -> Pointer:
    stride = op.head_size + LANES
    partials = at(floats(op.partials), (split * op.rows * op.heads + first_query) * stride)
    clear(partials, count * stride)
    for query in range(count):
        partials[query * stride + op.head_size] = NOTHING_YET
    return partials


@kernel
def attend(op: Operation, task: int) -> None:
    size, group, splits = op.head_size, op.heads // op.kv_heads, op.splits
    stride, together = size + LANES, 1 if op.batched else ROWS_PER_TASK
    split, kv_head = task % splits, task // splits % op.kv_heads
    first_row = task // (splits * op.kv_heads) * together
    rows = min(op.rows - first_row, together)
    first_query = (kv_head * op.rows + first_row) * group
    queries = at(floats(op.queries), first_query * size)
    partials = fresh_partials(op, split, first_query, rows * group)

    position, scores = position_of(op, first_row), scratch()
    picture_end = addresses(op.context)[PICTURE_END] if op.bidirectional else 0
    first_page, end = max(position - op.window + 1, 0) // PAGE, max(position + rows, picture_end)
    pages = -(-end // PAGE)
    for page in range(first_page + (split - first_page) % splits, pages, splits):
        keys = halves(page_of(op, first_row, kv_head, page))
        values, filled = at(keys, PAGE * size), min(end - page * PAGE, PAGE)
        upcoming = halves(page_of(op, first_row, kv_head, min(page + splits, pages - 1)))
        hidden_from = max(addresses(op.context)[HIDDEN_FROM] - page * PAGE, 0)
        hidden_to = min(addresses(op.context)[HIDDEN_TO] - page * PAGE, PAGE)
        for first in range(0, rows * group, MOST_QUERIES):
            count = min(rows * group - first, MOST_QUERIES)
            x, out = at(queries, first * size), at(partials, first * stride)
            clear(scores, count * PAGE)
            product(scores, PAGE, x, size, keys, PAGE, size, count, values)
            for query in range(count):
                newest = position + (first + query) // group - page * PAGE
                oldest = newest - op.window + 1
                newest = max(newest, picture_end - 1 - page * PAGE)
                if op.relative:
                    row, member = divmod(first + query, group)
                    head = kv_head * group + member
                    add_bias(op, at(scores, query * PAGE), first_row + row, head, page * PAGE)
                for slot in range(hidden_from, hidden_to):
                    scores[query * PAGE + slot] = HIDDEN
                weigh(at(scores, query * PAGE), at(out, query * stride), size, oldest, newest)
            product(out, stride, scores, PAGE, values, size, filled, count, upcoming)


@kernel
def join_splits(op: Operation, query: int, joined: Pointer) -> None:
    """Join one query's partial results into one of the same form."""
    size, stride = op.head_size, op.head_size + LANES
    partials, split_stride = at(floats(op.partials), query * stride), op.rows * op.heads * stride
    highest, weight = splat(NOTHING_YET), splat(0.0)
    for split in range(op.splits):
        highest = larger(highest, partials[split * split_stride + size])
    clear(joined, size)
    for split in range(op.splits):
        part = at(partials, split * split_stride)
        factor = exp(part[size] - highest)
        weight = fma(factor, part[size + 1], weight)
        for i in range(0, size, LANES):
            store(joined, i, fma(factor, load(part, i), load(joined, i)))
    joined[size], joined[size + 1] = first_lane(highest), first_lane(weight)


@kernel
def finish_head(op: Operation, partial: Pointer, row: int, head: int) -> None:
    """Divide a whole result by its sum of weights, in which a sink takes part."""
    size = op.head_size
    weight = splat(partial[size + 1])
    if op.sinks:
        weight += exp(splat(floats(op.sinks)[row * op.sink_stride + head] - partial[size]))
    out = at(floats(op.target), row * op.stride + head * size)
    for i in range(0, size, LANES):
        store(out, i, load(partial, i) / weight)


@kernel
def merge(op: Operation, task: int) -> None:
    group, joined = op.heads // op.kv_heads, scratch()
    for row in share(op.rows, op, task):
        for head in range(op.heads):
            join_splits(op, (head // group * op.rows + row) * group + head % group, joined)
            finish_head(op, joined, row, head)
