"""Writes and reads a packed page's streams of TurboQuant codes."""

import math
from functools import partial

from numba.core import cgutils

from tokenglass.kernels.cpu.compiling import (
    F16,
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
from tokenglass.kernels.cpu.constants import LANES
from tokenglass.kernels.cpu.isa import X86
from tokenglass.kernels.cpu.program import Operation
from tokenglass.kernels.cpu.vectors import (
    FLOATS,
    INT,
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

BYTES = vector(I8, LANES)
VECTORS_PER_TURN = 8


def _look_up(b: Builder, table: Value, codes: Value) -> Value:
    if instructions() in X86:
        return call(b, "llvm.x86.ssse3.pshuf.b.128", BYTES, table, codes)
    found = BYTES(None)
    for lane in map(I32, range(LANES)):
        found = b.insert_element(
            found, b.extract_element(table, b.extract_element(codes, lane)), lane
        )
    return found


def _emit_expand(
    bits: int, b: Builder, out: Value, stream: Value, levels: Value, count: Value, upcoming: Value
) -> None:
    """`count` codes become float16 levels. Meanwhile it fetches the same part of `upcoming`."""
    halves = vector(F16, LANES)
    table = b.bitcast(b.fptrunc(read(b, FLOATS, levels), halves), vector(I8, 2 * LANES))
    low_and_high = [shuffle(b, table, [*range(byte, 2 * LANES, 2)]) for byte in (0, 1)]
    interleaved = vector(I32, 2 * LANES)([lane + at for lane in range(LANES) for at in (0, LANES)])
    lowest = broadcast(b, read(b, F32, levels), LANES)
    step = b.fdiv(lowest, filled(F32, LANES, -127.5))
    with cgutils.for_range(b, b.udiv(count, I64(VECTORS_PER_TURN * LANES))) as loop:
        start = b.mul(loop.index, I64(bits * LANES))
        into = offset(b, out, b.mul(loop.index, I64(VECTORS_PER_TURN * LANES)))
        for line in range(0, bits * LANES, 64):
            prefetch(b, offset(b, offset(b, upcoming, start), line))
        planes = [read(b, BYTES, offset(b, stream, start), at * LANES) for at in range(bits)]
        for number in range(VECTORS_PER_TURN):
            plane, shift = divmod(number * bits, 8)
            if bits == 8:
                values = multiply_add(b, b.uitofp(planes[plane], FLOATS), step, lowest)
                write(b, b.fptrunc(values, halves), into, number * LANES)
                continue
            codes = b.lshr(planes[plane], filled(I8, LANES, shift))
            if shift + bits > 8:
                codes = b.or_(codes, b.shl(planes[plane + 1], filled(I8, LANES, 8 - shift)))
            codes = b.and_(codes, filled(I8, LANES, 2**bits - 1))
            found = (_look_up(b, part, codes) for part in low_and_high)
            write(b, b.shuffle_vector(*found, interleaved), into, number * LANES)


_expand_8, _expand_4, _expand_3 = (
    primitive(VOID, None, None, None, INT, None)(partial(_emit_expand, bits)) for bits in (8, 4, 3)
)


@kernel
def expand(op: Operation, out: Pointer, stream: Pointer, count: int, upcoming: Pointer) -> None:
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
