"""Recurrent layers: short convolutions, and Gated DeltaNet.

Their state is float32. A convolution keeps its last inputs, [taps - 1][channels]. DeltaNet keeps
each value head's matrix in strips, [value size / 16][key size][16].
"""

import math

from tokenglass.kernels.cpu.attention import layer_table
from tokenglass.kernels.cpu.compiling import kernel
from tokenglass.kernels.cpu.constants import LANES, PREFETCH_BYTES, STATE
from tokenglass.kernels.cpu.program import Operation
from tokenglass.kernels.cpu.rowwise import rms_norm, share, sigmoid
from tokenglass.kernels.cpu.vectors import (
    Pointer,
    Vector,
    at,
    exp,
    fetch,
    first_lane,
    floats,
    fma,
    larger,
    load,
    magnitude,
    scratch,
    splat,
    store,
    total,
)
from tokenglass.kernels.layout import LENGTH_EPSILON


@kernel
def tap_weights(op: Operation, row: int, tap: int, channel: int) -> Vector:
    """Return a tap's weights for a vector of channels. The oldest token's tap is the first."""
    weights = load(floats(op.weights), tap * op.channels + channel)
    if op.own_taps:
        part = channel * op.parts // op.channels
        weights += floats(op.own_taps)[row * op.own_stride + tap * op.parts + part]
    return weights


@kernel
def convolve(op: Operation, task: int) -> None:
    """Convolve the target's channels in place."""
    for row in range(op.rows):
        state = floats(layer_table(op, row)[STATE])
        x = at(floats(op.target), row * op.stride)
        for vector in share(op.channels // LANES, op, task):
            i = vector * LANES
            later = load(x, i)
            if op.before:
                later *= load(floats(op.before), row * op.stride + i)
            result = fma(later, tap_weights(op, row, op.taps - 1, i), load(floats(op.bias), i))
            for tap in range(op.taps - 2, -1, -1):
                earlier = load(state, tap * op.channels + i)
                store(state, tap * op.channels + i, later)
                result = fma(earlier, tap_weights(op, row, tap, i), result)
                later = earlier
            if op.silu:
                result *= sigmoid(result)
            if op.after_gates:
                result *= load(floats(op.after_gates), row * op.stride + i)
            store(x, i, result)


@kernel
def softplus(x: Vector) -> Vector:
    """The logarithm of 1 + y is a short series in y / (2 + y), for y up to 1."""
    y = exp(0.0 - magnitude(x))
    z = y / (y + 2.0)
    series = splat(0.0)
    for power in range(15, 0, -2):
        series = fma(series, z * z, 2.0 / power)
    return fma(series, z, larger(x, 0.0))


@kernel
def inverse_length(x: Pointer, size: int) -> float:
    squares = splat(0.0)
    for i in range(0, size, LANES):
        squares = fma(load(x, i), load(x, i), squares)
    return 1 / math.sqrt(total(squares) + LENGTH_EPSILON)


@kernel
def recall(strip: Pointer, key: Pointer, size: int, upcoming: Pointer) -> Vector:
    """Return the key times the strip. Four sums run side by side, to hide their latency."""
    a = b = c = d = splat(0.0)
    for i in range(0, size, 4):
        for line in range(4):
            fetch(at(upcoming, (i + line) * LANES))
        a = fma(load(strip, i * LANES), key[i], a)
        b = fma(load(strip, (i + 1) * LANES), key[i + 1], b)
        c = fma(load(strip, (i + 2) * LANES), key[i + 2], c)
        d = fma(load(strip, (i + 3) * LANES), key[i + 3], d)
    return (a + b) + (c + d)


@kernel
def correct(strip: Pointer, i: int, key: Pointer, decay: Vector, change: Vector) -> Vector:
    line = fma(change, key[i], load(strip, i * LANES) * decay)
    store(strip, i * LANES, line)
    return line


@kernel
def correct_and_read(
    strip: Pointer, key: Pointer, query: Pointer, size: int, decay: Vector, change: Vector
) -> Vector:
    a = b = c = d = splat(0.0)
    for i in range(0, size, 4):
        a = fma(correct(strip, i, key, decay, change), query[i], a)
        b = fma(correct(strip, i + 1, key, decay, change), query[i + 1], b)
        c = fma(correct(strip, i + 2, key, decay, change), query[i + 2], c)
        d = fma(correct(strip, i + 3, key, decay, change), query[i + 3], d)
    return (a + b) + (c + d)


@kernel
def delta_rule(op: Operation, task: int) -> None:
    """Run a whole chunk of tokens through one strip of the state before going on to the next.

    The strip stays in the first-level cache, so the state is read from memory once a chunk, and a
    token gets the same bits in any chunk.
    """
    size, value_size = op.key_size, op.value_size
    key_scales, query_scales, decays, betas = scratch(), scratch(), scratch(), scratch()
    for head in share(op.value_heads, op, task):
        queries = at(floats(op.qkv), head // (op.value_heads // op.key_heads) * size)
        keys = at(queries, op.key_heads * size)
        values = at(floats(op.qkv), 2 * op.key_heads * size + head * value_size)
        out = at(floats(op.target), head * value_size)
        for row in range(op.rows):
            key_scales[row] = inverse_length(at(keys, row * op.qkv_stride), size)
            query_scales[row] = inverse_length(at(queries, row * op.qkv_stride), size) / math.sqrt(
                size
            )
            step = floats(op.steps)[row * op.head_stride + head] + floats(op.step_offsets)[head]
            decays[row] = first_lane(exp(softplus(splat(step)) * floats(op.rates)[head]))
            betas[row] = first_lane(sigmoid(splat(floats(op.betas)[row * op.head_stride + head])))
        for column in range(0, value_size, LANES):
            for row in range(op.rows):
                state = floats(layer_table(op, row)[STATE])
                strip = at(state, (head * value_size + column) * size)
                key = at(keys, row * op.qkv_stride)
                decay = splat(decays[row])
                known = recall(strip, key, size, at(strip, PREFETCH_BYTES // 4))
                change = (
                    load(values, row * op.qkv_stride + column) - known * decay * key_scales[row]
                )
                change *= betas[row] * key_scales[row]
                result = correct_and_read(
                    strip, key, at(queries, row * op.qkv_stride), size, decay, change
                )
                store(out, row * op.stride + column, result * query_scales[row])
        for row in range(op.rows):
            x = at(out, row * op.stride)
            gates = at(floats(op.gates), row * op.stride + head * value_size)
            rms_norm(x, x, floats(op.norm_weights), value_size, op.epsilon, 0)
            for i in range(0, value_size, LANES):
                store(x, i, load(x, i) * load(gates, i) * sigmoid(load(gates, i)))
