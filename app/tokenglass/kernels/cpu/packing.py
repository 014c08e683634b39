"""Quantises weights. Each block tries several grids, and keeps the one with the least error.

With feedback, as in GPTQ (arXiv 2210.17323), a column also makes up for the errors of the columns
rounded before it. A vector holds one column of a tile, so the 16 rows are worked on side by side.
"""

import numpy as np

from tokenglass.kernels.cpu.compiling import kernel
from tokenglass.kernels.cpu.constants import GROUP
from tokenglass.kernels.cpu.program import Operation
from tokenglass.kernels.cpu.rowwise import share
from tokenglass.kernels.cpu.vectors import (
    Pointer,
    Vector,
    as_half,
    as_octets,
    at,
    floats,
    fma,
    halves,
    if_less,
    integers,
    larger,
    load,
    magnitude,
    nearest,
    octets,
    scratch,
    smaller,
    splat,
    store,
)
from tokenglass.kernels.layout import (
    BLOCK,
    FINEST_SCALE,
    Q4_CODE_BYTES,
    TILE,
)

LINE = 4 * TILE  # the codes of four columns


@kernel
def code_of(weight: Vector, inverse: Vector, zero: Vector, low: float, high: float) -> Vector:
    return smaller(larger(nearest(fma(weight, inverse, zero)), low), high)


@kernel
def refit(
    block: Pointer, weighting: Pointer, scale: Vector, zero: Vector, high: float
) -> tuple[Vector, Vector]:
    """Fit the scale and the zero to the codes that these give, by least squares."""
    inverse, count = 1.0 / scale, splat(0.0)
    codes = squares = weights = products = count
    for column in range(BLOCK):
        weight, factor = load(block, column * TILE), splat(weighting[column])
        code = code_of(weight, inverse, zero, 0.0, high)
        count += factor
        codes = fma(factor, code, codes)
        squares = fma(factor * code, code, squares)
        weights = fma(factor, weight, weights)
        products = fma(factor * code, weight, products)
    fitted = (count * products - codes * weights) / (count * squares - codes * codes)
    scale = larger(fitted, FINEST_SCALE)
    return scale, (codes - weights / scale) / count


@kernel
def refit_scale(block: Pointer, weighting: Pointer, scale: Vector, high: float) -> Vector:
    """As `refit`, for a grid whose zero is fixed in its middle."""
    inverse, middle = 1.0 / scale, splat((high + 1) / 2)
    squares = products = splat(0.0)
    for column in range(BLOCK):
        weight = load(block, column * TILE)
        steps = code_of(weight, inverse, middle, 0.0, high) - middle
        squares = fma(steps * weighting[column], steps, squares)
        products = fma(steps * weighting[column], weight, products)
    return if_less(0.0, squares, products / squares, scale)


@kernel
def search(
    op: Operation, block: Pointer, weighting: Pointer, low: float, high: float
) -> tuple[Vector, Vector]:
    least = most = load(block, 0)
    for column in range(BLOCK):
        least = smaller(least, load(block, column * TILE))
        most = larger(most, load(block, column * TILE))
    has_zero = op.bits < 6
    middle = 0.0 if op.bits == 8 else (high + 1) / 2
    grids, best_error = floats(op.grids), splat(np.inf)
    best_scale = best_zero = splat(0.0)
    for grid in range(-has_zero, op.grid_count):
        if not has_zero:
            scale, zero = larger(magnitude(least), magnitude(most)) / grids[2 * grid], splat(middle)
            if op.bits == 6:
                scale = refit_scale(block, weighting, larger(scale, FINEST_SCALE), high)
        elif grid < 0:  # a zero can't lie far outside the grid, and this one's never does
            scale = larger((larger(most, 0.0) - smaller(least, 0.0)) / high, FINEST_SCALE)
            zero = 0.0 - smaller(least, 0.0) / scale
        else:
            steps, slack = grids[2 * grid], grids[2 * grid + 1]
            scale = larger((most - least) / steps, FINEST_SCALE)
            zero = (high - steps) * slack - least / scale
            scale, zero = refit(block, weighting, scale, zero, high)
        if has_zero:
            zero = smaller(larger(nearest(zero * 8.0) / 8.0, middle - 16), middle + 15.875)
        scale = as_half(larger(scale, FINEST_SCALE))
        inverse, error = 1.0 / scale, splat(0.0)
        for column in range(BLOCK):
            weight = load(block, column * TILE)
            miss = (code_of(weight, inverse, zero, low, high) - zero) * scale - weight
            error = fma(miss * weighting[column], miss, error)
        best_scale = if_less(error, best_error, scale, best_scale)
        best_zero = if_less(error, best_error, zero, best_zero)
        best_error = smaller(error, best_error)
    size = larger(magnitude(least), magnitude(most))  # 0 in padding, whose products must be 0
    return if_less(0.0, size, best_scale, 0.0), best_zero


@kernel
def feed_back(block: Pointer, shares: Pointer, errors: Pointer, count: int) -> None:
    """Add to each column of a block its shares of the first `count` errors."""
    for column in range(0, BLOCK, 4):
        out, own = at(block, column * TILE), at(shares, column * GROUP)
        a, b, c, d = load(out, 0), load(out, TILE), load(out, 2 * TILE), load(out, 3 * TILE)
        for i in range(count):
            error = load(errors, i * TILE)
            a, b = fma(error, own[i], a), fma(error, own[GROUP + i], b)
            c, d = fma(error, own[2 * GROUP + i], c), fma(error, own[3 * GROUP + i], d)
        store(out, 0, a)
        store(out, TILE, b)
        store(out, 2 * TILE, c)
        store(out, 3 * TILE, d)


@kernel
def write_block(address: int, bits: int, codes: Pointer, scale: Vector, zero: Vector) -> None:
    """Lay a block out as kernels/layout.py says. `codes` are bytes, in the order of q8's."""
    out, after_codes = octets(address), address + TILE * BLOCK * bits // 8
    store(halves(after_codes), 0, scale)
    if bits == 8:
        for i in range(TILE * BLOCK):
            out[i] = codes[i]
        return
    if bits == 6:  # both halves get one scale; only a GGUF file's Q6_K has two
        store(halves(after_codes), TILE, scale)
    else:
        store(octets(after_codes + 2 * TILE), 0, (zero - (1 << bits - 1)) * 8.0)
    for i in range(Q4_CODE_BYTES):
        out[i] = codes[i] & 15 | codes[Q4_CODE_BYTES + i] << 4
    for i in range(Q4_CODE_BYTES, after_codes - address):
        out[i] = 0
    for group in range(8 * (bits > 4)):
        plane, first_bit = divmod(group * (bits - 4), 8)
        for i in range(LINE):
            out[Q4_CODE_BYTES + plane * LINE + i] |= codes[group * LINE + i] >> 4 << first_bit


@kernel
def pack(op: Operation, task: int) -> None:
    block, columns = scratch(), op.blocks * BLOCK
    codes = as_octets(at(block, BLOCK * TILE))
    column_codes = at(codes, BLOCK * TILE)
    group_errors = floats(op.errors + 4 * task * GROUP * TILE)
    low, high = (-127.0, 127.0) if op.bits == 8 else (0.0, (1 << op.bits) - 1.0)
    for tile in share(op.tiles, op, task):
        source = floats(op.source + 4 * tile * TILE * columns)
        for first in range(0, columns, BLOCK):
            order, done = integers(op.order + 4 * first), first % GROUP
            errors, shares = at(group_errors, done * TILE), floats(op.feedback + 4 * first * GROUP)
            for row in range(TILE):
                for column in range(BLOCK):
                    block[column * TILE + row] = source[row * columns + order[column]]
            if op.feedback:
                for i in range(0, BLOCK * TILE, TILE):
                    store(errors, i, load(block, i))
                feed_back(block, shares, group_errors, done)
            scale, zero = search(op, block, floats(op.importance + 4 * first), low, high)
            inverse = 1.0 / scale
            for column in range(BLOCK):
                wanted = load(block, column * TILE)
                for i in range(column if op.feedback else 0):
                    wanted = fma(load(errors, i * TILE), shares[column * GROUP + done + i], wanted)
                code = code_of(wanted, inverse, zero, low, high)
                store(errors, column * TILE, load(errors, column * TILE) - (code - zero) * scale)
                store(column_codes, 0, code)
                place = at(codes, order[column] % BLOCK // 4 * LINE + order[column] % 4)
                for row in range(TILE):
                    place[4 * row] = column_codes[row]
            number = tile * op.blocks + order[0] // BLOCK
            write_block(op.target + number * op.block_bytes, op.bits, codes, scale, zero)
