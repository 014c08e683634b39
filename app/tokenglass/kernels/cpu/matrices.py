"""Kernels that read quantised matrices: products, and looking up an embedding."""

from functools import partial

from tokenglass.kernels.cpu.compiling import instructions, kernel, primitive
from tokenglass.kernels.cpu.constants import CACHE_LINE, QUANTISED_BYTES, ROWS_PER_PRODUCT
from tokenglass.kernels.cpu.products import emit_tile_product
from tokenglass.kernels.cpu.program import Operation
from tokenglass.kernels.cpu.rowwise import share
from tokenglass.kernels.cpu.vectors import (
    INT,
    VOID,
    Pointer,
    at,
    floats,
    halves,
    integers,
    load,
    octets,
    scratch,
    splat,
    store,
)
from tokenglass.kernels.layout import BLOCK, FP4, Q4_CODE_BYTES, TILE

q8_product, q7_product, q6_product, q5_product, q4_product, fp4_product = (
    primitive(VOID, None, None, None, INT, INT)(partial(emit_tile_product, instructions(), bits))
    for bits in (8, 7, 6, 5, 4, FP4)
)


@kernel
def tile_product(op: Operation, sums: Pointer, tile: Pointer, x: Pointer, rows: int) -> int:
    """Multiply up to 8 of the rows, and return how many."""
    count = min(rows, ROWS_PER_PRODUCT)
    if op.bits == 8:
        q8_product(sums, tile, x, op.blocks, count)
        return count
    if op.bits == 4:
        q4_product(sums, tile, x, op.blocks, count)
        return count
    while count & (count - 1):  # the other formats take powers of two
        count &= count - 1
    if op.bits == 7:
        q7_product(sums, tile, x, op.blocks, count)
    elif op.bits == 6:
        q6_product(sums, tile, x, op.blocks, count)
    elif op.bits == 5:
        q5_product(sums, tile, x, op.blocks, count)
    else:
        fp4_product(sums, tile, x, op.blocks, count)
    return count


@kernel
def multiply_tile(
    op: Operation, sums: Pointer, tile: int, column: int, first: int, end: int
) -> None:
    """Multiply some quantised rows by a tile. The results go to 16 columns of the target."""
    weights = octets(op.weights + tile * op.blocks * op.block_bytes)
    bias = load(floats(op.bias), tile * TILE) if op.bias else splat(0.0)
    while first < end:
        x = octets(op.source + first * op.blocks * QUANTISED_BYTES)
        count = tile_product(op, sums, weights, x, end - first)
        for row in range(0, count, op.terms):
            out = at(floats(op.target), ((first + row) >> (op.terms - 1)) * op.stride + column)
            result = load(sums, row * TILE) + bias
            if op.terms == 2:
                result += load(sums, (row + 1) * TILE)
            result *= op.scale
            store(out, 0, result + load(out, 0) if op.adds else result)
        first += count


@kernel
def multiply(op: Operation, task: int) -> None:
    """Multiply rows by a matrix, reading each tile of weights from memory once."""
    sums = scratch()
    for tile in share(op.tiles, op, task):
        multiply_tile(op, sums, tile, tile * TILE, 0, op.rows)


@kernel
def code_at(block: Pointer, bits: int, lane: int, column: int) -> int:
    group = column // 4
    place = 4 * lane + column % 4
    if bits == 8:
        return int(block[group * CACHE_LINE + place])
    code = block[group % 4 * CACHE_LINE + place] >> group // 4 * 4 & 15
    first_bit = group * (bits - 4)
    top = block[Q4_CODE_BYTES + first_bit // 8 * CACHE_LINE + place] >> first_bit % 8
    return int(code + ((top & ((1 << bits - 4) - 1)) << 4) - (1 << bits - 1))


@kernel
def embed(op: Operation, task: int) -> None:
    blocks = op.stride // BLOCK
    code_bytes = TILE * BLOCK * op.bits // 8
    scales = scratch()
    for row in share(op.rows, op, task):
        token_id = integers(op.token_ids)[row]
        lane = token_id % TILE
        for block in range(blocks):
            address = op.weights + (token_id // TILE * blocks + block) * op.block_bytes
            out = at(floats(op.target), row * op.stride + block * BLOCK)
            zero = 0.0
            if op.bits < 6:
                zero = octets(address + code_bytes + 2 * TILE)[lane] / 8
            for half in range(2):
                first_scale = half * TILE if op.bits == 6 else 0
                store(scales, 0, load(halves(address + code_bytes), first_scale) * op.scale)
                for column in range(half * BLOCK // 2, (half + 1) * BLOCK // 2):
                    code = code_at(octets(address), op.bits, lane, column)
                    out[column] = (code - zero) * scales[lane]
