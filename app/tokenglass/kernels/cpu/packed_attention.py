"""Attention over TurboQuant codes, which are expanded a page at a time, in the processor's cache.

Queries are rotated as the keys were, and the result is rotated back. A key is packed without its
head's mean; that mean's share of a score is a product with the position's RoPE angles. The first
and the latest tokens come from the ring of exact ones instead. As with a plain cache, a token gets
the same bits however it is read.
"""

from tokenglass.core.kv import FIRST_EXACT, SPARE_EXACT
from tokenglass.kernels.cpu.attention import (
    HIDDEN,
    add_bias,
    apply_rope,
    clear,
    finish_head,
    fresh_partials,
    join_splits,
    layer_table,
    page_of,
    position_of,
    product,
    weigh,
)
from tokenglass.kernels.cpu.codes import encode, expand
from tokenglass.kernels.cpu.compiling import kernel
from tokenglass.kernels.cpu.constants import ANGLES, EXACT_FROM, LANES, RING
from tokenglass.kernels.cpu.products import MOST_QUERIES
from tokenglass.kernels.cpu.program import Operation
from tokenglass.kernels.cpu.rowwise import share
from tokenglass.kernels.cpu.vectors import (
    Pointer,
    addresses,
    as_halves,
    at,
    floats,
    fma,
    halves,
    load,
    octets,
    scratch,
    splat,
    store,
    total,
)
from tokenglass.kernels.layout import PAGE


@kernel
def rotate(op: Operation, out: Pointer, x: Pointer, backwards: int) -> None:
    size = op.head_size
    matrix = at(floats(op.rotation), backwards * size * size)
    clear(out, size)
    product(out, size, x, size, matrix, size, size, 1, matrix)


@kernel
def pack_vector(op: Operation, x: Pointer, page: int, slot: int, is_value: int) -> None:
    size, rotated, narrowed = op.head_size, scratch(), as_halves(scratch())
    rotate(op, rotated, x, 0)
    code_bytes = PAGE * size * op.bits // 8
    first, step = (slot * size, 1) if is_value else (slot, PAGE)
    store(narrowed, 0, encode(op, rotated, octets(page + is_value * code_bytes), first, step))
    halves(page + 2 * code_bytes)[is_value * PAGE + slot] = narrowed[0]


@kernel
def prepare_query(op: Operation, query: Pointer, mean: Pointer) -> None:
    """Behind the plain queries go the rotated ones, and then the factors of the angles."""
    half, plane = op.rotary_dim // 2, op.rows * op.heads * op.head_size
    rotate(op, at(query, plane), query, 0)
    factors = at(query, 2 * plane)
    for i in range(half):
        factors[i] = query[i] * mean[i] + query[half + i] * mean[half + i]
        factors[half + i] = query[half + i] * mean[i] - query[i] * mean[half + i]
    for i in range(op.rotary_dim, op.head_size):
        factors[i] = query[i] * mean[i]


@kernel
def pack_tokens(op: Operation, task: int) -> None:
    size, group, centred = op.head_size, op.heads // op.kv_heads, scratch()
    for kv_head in share(op.kv_heads, op, task):
        mean = at(floats(op.means), kv_head * size)
        for query in range(kv_head * op.rows * group, (kv_head + 1) * op.rows * group):
            prepare_query(op, at(floats(op.queries), query * size), mean)
        for row in range(op.rows if op.keys else 0):
            position, start = position_of(op, row), row * op.key_stride + kv_head * size
            for i in range(0, size, LANES):
                store(centred, i, load(mean, i))
            apply_rope(op, centred, row)
            for i in range(0, size, LANES):
                store(centred, i, load(floats(op.keys), start + i) - load(centred, i))
            page = page_of(op, row, kv_head, position // PAGE)
            pack_vector(op, centred, page, position % PAGE, 0)
            pack_vector(op, at(floats(op.values), start), page, position % PAGE, 1)


@kernel
def first_exact(op: Operation, row: int, position: int) -> int:
    exact_from = addresses(op.context)[EXACT_FROM + (row if op.batched else 0)]
    return int(max(position - op.latest + 1, exact_from, FIRST_EXACT))


@kernel
def scale_slots(scores: Pointer, count: int, scales: Pointer) -> None:
    for i in range(0, count * PAGE, LANES):
        store(scores, i, load(scores, i) * load(scales, i % PAGE))


@kernel
def attend_rows(op: Operation, task: int, first_row: int, rows: int) -> None:
    size, group, splits = op.head_size, op.heads // op.kv_heads, op.splits
    split, kv_head, stride, plane = task % splits, task // splits, size + LANES, op.heads * size
    first_query, queries = (kv_head * op.rows + first_row) * group, rows * group
    rotated = at(floats(op.queries), op.rows * plane + first_query * size)
    factors = at(rotated, op.rows * plane)
    partials = fresh_partials(op, split, first_query, queries)
    keys = at(halves(op.expanded), task * 2 * PAGE * size)
    values = at(keys, PAGE * size if queries > MOST_QUERIES else 0)  # else the keys are done with

    position, scores, code_bytes = position_of(op, first_row), scratch(), PAGE * size * op.bits // 8
    first_page = max(position - op.window + 1, 0) // PAGE
    pages = -(-first_exact(op, first_row, position + rows - 1) // PAGE)
    for page in range(first_page + (split - first_page) % splits, pages, splits):
        address = page_of(op, first_row, kv_head, page)
        codes = octets(address)
        upcoming = octets(page_of(op, first_row, kv_head, min(page + splits, pages - 1)))
        scales = halves(address + 2 * code_bytes)
        angles = at(halves(addresses(op.context)[ANGLES + 2 * op.table + 1]), page * PAGE * size)
        expand(op, keys, codes, PAGE * size, upcoming)
        for first in range(0, queries, MOST_QUERIES):
            count, out = min(queries - first, MOST_QUERIES), at(partials, first * stride)
            clear(scores, count * PAGE)
            product(scores, PAGE, at(rotated, first * size), size, keys, PAGE, size, count, keys)
            scale_slots(scores, count, scales)
            x = at(factors, first * size)
            product(scores, PAGE, x, size, angles, PAGE, size, count, angles)
            for query in range(count):
                own = position + (first + query) // group
                if op.relative:
                    row, member = divmod(first + query, group)
                    head = kv_head * group + member
                    add_bias(op, at(scores, query * PAGE), first_row + row, head, page * PAGE)
                oldest = max(own - op.window + 1, FIRST_EXACT) - page * PAGE
                newest = first_exact(op, first_row, own) - 1 - page * PAGE
                weigh(at(scores, query * PAGE), at(out, query * stride), size, oldest, newest)
            scale_slots(scores, count, at(scales, PAGE))
            if not first:
                expand(op, values, at(codes, code_bytes), PAGE * size, at(upcoming, code_bytes))
            product(out, stride, scores, PAGE, values, size, PAGE, count, values)


@kernel
def attend_packed(op: Operation, task: int) -> None:
    together = 1 if op.batched else op.rows
    for first_row in range(0, op.rows, together):
        attend_rows(op, task, first_row, together)


@kernel
def exact_token(op: Operation, ring: Pointer, position: int) -> Pointer:
    slot = FIRST_EXACT + position % (op.latest + SPARE_EXACT)
    return at(ring, (position if position < FIRST_EXACT else slot) * 2 * op.head_size)


@kernel
def attend_exact(
    op: Operation, row: int, head: int, ring: Pointer, start: int, end: int, partial: Pointer
) -> None:
    """Add a page's worth of the ring's tokens, or fewer, to a partial result."""
    size, group, scores = op.head_size, op.heads // op.kv_heads, scratch()
    query = at(floats(op.queries), ((head // group * op.rows + row) * group + head % group) * size)
    for i in range(0, PAGE, LANES):
        store(scores, i, HIDDEN)
    for position in range(start, end):
        key, sums = exact_token(op, ring, position), splat(0.0)
        for i in range(0, size, LANES):
            sums = fma(load(query, i), load(key, i), sums)
        scores[position - start] = total(sums)
    if op.relative:
        add_bias(op, scores, row, head, start)
    weigh(scores, partial, size, 0, end - start - 1)
    for position in range(start, end):
        value, weight = at(exact_token(op, ring, position), size), scores[position - start]
        for i in range(0, size, LANES):
            store(partial, i, fma(weight, load(value, i), load(partial, i)))


@kernel
def merge_packed(op: Operation, task: int) -> None:
    """Join the results with the exact tokens'. Rows enter the ring in order, one at a time."""
    size, group, joined, partial = op.head_size, op.heads // op.kv_heads, scratch(), scratch()
    ring_size = (FIRST_EXACT + op.latest + SPARE_EXACT) * 2 * size
    for kv_head in share(op.kv_heads, op, task):
        for row in range(op.rows):
            ring = at(halves(layer_table(op, row)[RING]), kv_head * ring_size)
            position, start = position_of(op, row), row * op.key_stride + kv_head * size
            newest, oldest = exact_token(op, ring, position), max(position - op.window + 1, 0)
            for i in range(0, size if op.keys else 0, LANES):
                store(newest, i, load(floats(op.keys), start + i))
                store(newest, size + i, load(floats(op.values), start + i))
            for member in range(group):
                head = kv_head * group + member
                join_splits(op, (kv_head * op.rows + row) * group + member, joined)
                rotate(op, partial, joined, 1)
                partial[size], partial[size + 1] = joined[size], joined[size + 1]
                attend_exact(op, row, head, ring, oldest, min(position + 1, FIRST_EXACT), partial)
                latest = max(first_exact(op, row, position), oldest)
                attend_exact(op, row, head, ring, latest, position + 1, partial)
                finish_head(op, partial, row, head)
