"""Writes and reads a packed page's streams of TurboQuant codes."""

import math
from functools import partial

from numba.core import cgutils

from tokenglass.kernels.cpu.compiling import (
    F32,
    I8,
    I32,
    I64,
    Builder,
    Value,
    broadcast,
    call,
    filled,
    instructions,
    kernel,
    multiply_add,
    offset,
    prefetch,
    primitive,
    read,
    shuffle,
    vector,
    write,
)
from tokenglass.kernels.cpu.program import Operation
from tokenglass.kernels.cpu.vectors import (
    FLOATS,
    INT,
    LANES,
    VOID,
    Pointer,
    floats,
    fma,
    if_less,
    larger,
    load,
    nearest,
    smaller,
    splat,
    store,
    total,
)

WORDS = vector(I32, LANES)
VECTORS_A_TURN = 8


def _look_up(b: Builder, levels: Value, codes: Value) -> Value:
    """levels[codes & 15]; on x86, in registers."""
    lanes = instructions().lanes
    if lanes == 16:
        return call(b, "llvm.x86.avx512.permvar.sf.512", FLOATS, read(b, FLOATS, levels), codes)
    if lanes == 8:
        eight, halves = vector(F32, 8), []
        for part in (shuffle(b, codes, [*range(at, at + 8)]) for at in (0, 8)):
            low, high = (
                call(b, "llvm.x86.avx2.permps", eight, read(b, eight, levels, at), part)
                for at in (0, 8)
            )
            is_high = b.icmp_signed("<", b.shl(part, filled(I32, 8, 28)), filled(I32, 8, 0))
            halves.append(b.select(is_high, high, low))
        return b.shuffle_vector(*halves, WORDS([*range(LANES)]))
    found, places = FLOATS(None), b.and_(codes, filled(I32, LANES, LANES - 1))
    for lane in map(I32, range(LANES)):
        found = b.insert_element(found, read(b, F32, levels, b.extract_element(places, lane)), lane)
    return found


def _emit_expand(
    bits: int, b: Builder, out: Value, stream: Value, levels: Value, count: Value, upcoming: Value
) -> None:
    """`count` codes become their levels. Meanwhile it fetches the same part of `upcoming`."""
    table = cgutils.alloca_once_value(b, read(b, FLOATS, levels))  # which `out` can't overlap
    table, word_bits = b.bitcast(table, F32.as_pointer()), math.lcm(bits, 8)
    lowest = broadcast(b, read(b, F32, levels), LANES)
    step = b.fdiv(lowest, filled(F32, LANES, -127.5))
    with cgutils.for_range(b, b.udiv(count, I64(VECTORS_A_TURN * LANES))) as loop:
        start = b.mul(loop.index, I64(bits * LANES))
        into = offset(b, out, b.mul(loop.index, I64(VECTORS_A_TURN * LANES)))
        for line in range(0, bits * LANES, 64):
            prefetch(b, offset(b, offset(b, upcoming, start), line))
        for first_bit in range(0, VECTORS_A_TURN * bits, word_bits):
            word = WORDS(None)
            for bit in range(0, word_bits, 8):
                place = (first_bit + bit) // 8 * LANES
                part = b.zext(read(b, vector(I8, LANES), offset(b, stream, start), place), WORDS)
                word = b.or_(word, b.shl(part, filled(I32, LANES, bit)))
            for bit in range(0, word_bits, bits):
                codes = b.lshr(word, filled(I32, LANES, bit))
                if bits == 8:
                    values = multiply_add(b, b.sitofp(codes, FLOATS), step, lowest)
                else:
                    values = _look_up(b, table, codes)
                write(b, values, into, (first_bit + bit) // bits * LANES)


_expand_8, _expand_4, _expand_3 = (
    primitive(VOID, None, None, None, INT, None)(partial(_emit_expand, bits)) for bits in (8, 4, 3)
)


@kernel
def expand(op: Operation, out: Pointer, stream: Pointer, count: int, upcoming: Pointer) -> None:
    """The operation's `levels` are repeated to fill 16, so that a 3-bit code needs no mask."""
    if op.bits == 8:
        _expand_8(out, stream, floats(op.levels), count, upcoming)
    elif op.bits == 4:
        _expand_4(out, stream, floats(op.levels), count, upcoming)
    else:
        _expand_3(out, stream, floats(op.levels), count, upcoming)


@kernel
def encode(op: Operation, x: Pointer, stream: Pointer, first: int, step: int) -> float:
    """Write x's codes at `first`, `first + step` and so on, and return its scale. x is used up."""
    levels, bits, squares, coded = floats(op.levels), op.bits, splat(0.0), splat(0.0)
    for i in range(0, op.head_size, LANES):
        squares = fma(load(x, i), load(x, i), squares)
    scale = max(math.sqrt(total(squares) / op.head_size), 1e-20)
    for i in range(0, op.head_size, LANES):
        values, codes = load(x, i) / scale, splat(0.0)
        level = splat(levels[0])
        if bits == 8:
            codes = smaller(larger(nearest((1.0 - values / levels[0]) * 127.5), 0.0), 255.0)
            level *= 1.0 - codes / 127.5
        else:
            for code in range(1, 1 << bits):
                edge = (levels[code - 1] + levels[code]) / 2
                codes = if_less(edge, values, code, codes)
                level = if_less(edge, values, levels[code], level)
        coded = fma(level, level, coded)
        store(x, i, codes)
    for i in range(op.head_size):
        index = first + i * step
        bit = index // LANES * bits
        byte = bit // 8 * LANES + index % LANES
        code, mask = int(x[i]) << bit % 8, ((1 << bits) - 1) << bit % 8
        stream[byte] = stream[byte] & ~mask | code
        if mask > 255:
            stream[byte + LANES] = stream[byte + LANES] & ~(mask >> 8) | code >> 8
    return math.sqrt(total(squares) / total(coded))
