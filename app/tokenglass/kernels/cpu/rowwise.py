"""Kernels that work through rows of activations. Rows are padded with zeros to whole blocks."""

import math

from tokenglass.kernels.cpu.compiling import kernel
from tokenglass.kernels.cpu.constants import (
    BIAS_AT,
    HALF_SUM_AT,
    LANES,
    QUANTISED_BYTES,
    ROWS_PER_PRODUCT,
    SCALE_AT,
    SUM_AT,
)
from tokenglass.kernels.cpu.program import Operation
from tokenglass.kernels.cpu.tasks import Activation
from tokenglass.kernels.cpu.vectors import (
    Pointer,
    Vector,
    addresses,
    at,
    exp,
    first_lane,
    floats,
    fma,
    integers,
    larger,
    largest,
    load,
    magnitude,
    nearest,
    octets,
    scratch,
    smaller,
    splat,
    store,
    total,
)
from tokenglass.kernels.layout import BLOCK, LENGTH_EPSILON

GELU_SLOPE = 2 * math.sqrt(2 / math.pi)


@kernel
def share(count: int, op: Operation, task: int) -> range:
    return range(count * task // op.tasks, count * (task + 1) // op.tasks)


@kernel
def rms_norm(
    out: Pointer, x: Pointer, weights: Pointer, width: int, epsilon: float, adds: int
) -> None:
    squares = splat(0.0)
    for i in range(0, width, LANES):
        squares = fma(load(x, i), load(x, i), squares)
    scale = splat(1 / math.sqrt(total(squares) / width + epsilon))
    for i in range(0, width, LANES):
        normed = load(x, i) * scale * load(weights, i)
        store(out, i, normed + load(out, i) if adds else normed)


@kernel
def normalise(op: Operation, task: int) -> None:
    for row in share(op.rows, op, task):
        out, x = at(floats(op.target), row * op.stride), at(floats(op.source), row * op.stride)
        rms_norm(out, x, floats(op.weights), op.width, op.epsilon, op.adds)


@kernel
def layer_norm(op: Operation, task: int) -> None:
    for row in share(op.rows, op, task):
        out, x = at(floats(op.target), row * op.stride), at(floats(op.source), row * op.stride)
        sums = splat(0.0)
        for i in range(0, op.width, LANES):
            sums += load(x, i)
        mean = splat(total(sums) / op.width)
        for i in range(0, op.width, LANES):
            store(out, i, load(x, i) - mean)
        rms_norm(out, out, floats(op.weights), op.width, op.epsilon, 0)
        for i in range(0, op.width, LANES):
            store(out, i, load(out, i) + load(floats(op.bias), i))


@kernel
def quantise_rows(op: Operation, task: int) -> None:
    """Round activations to 8 bits, so that products can use integer instructions."""
    blocks = op.stride // BLOCK
    for row in share(op.rows, op, task):
        for block in range(blocks):
            x = at(floats(op.source), row * op.stride + block * BLOCK)
            low, high = load(x, 0), load(x, LANES)
            for term in range(op.terms):
                scale = larger(largest(larger(magnitude(low), magnitude(high))), 1e-30) / 127.0
                low_codes, high_codes = nearest(low / scale), nearest(high / scale)
                address = op.target + ((row * op.terms + term) * blocks + block) * QUANTISED_BYTES
                code_sum, step = total(low_codes + high_codes), first_lane(scale)
                floats(address + HALF_SUM_AT)[0] = step * total(low_codes)
                store(octets(address), 0, low_codes)
                store(octets(address), LANES, high_codes)
                floats(address + SCALE_AT)[0] = step
                floats(address + SUM_AT)[0] = step * code_sum
                integers(address + BIAS_AT)[0] = -128 * int(code_sum)
                low, high = low - low_codes * scale, high - high_codes * scale


@kernel
def sigmoid(x: Vector) -> Vector:
    return 1.0 / (exp(0.0 - x) + 1.0)


@kernel
def softcap(x: Vector, limit: float) -> Vector:
    """Return limit * tanh(x / limit), from a sigmoid."""
    return fma(sigmoid(x * (2 / limit)), 2 * limit, -limit)


@kernel
def gate(op: Operation, task: int) -> None:
    """Multiply `ups` by an activation. SiLU and GELU's tanh form are both x times a sigmoid."""
    linear = -op.slope
    cubic = 0.0
    if op.activation == Activation.GELU:
        linear = -GELU_SLOPE
        cubic = -GELU_SLOPE * 0.044715
    for row in share(op.rows, op, task):
        gates = at(floats(op.gates), row * op.stride)
        ups = at(floats(op.ups), row * op.up_stride)
        out = at(floats(op.target), row * op.stride)
        for i in range(0, op.stride, LANES):
            x = load(gates, i)
            up = load(ups, i)
            if op.activation == Activation.TANH:
                store(out, i, softcap(x, 1.0) * up)
                continue
            if op.activation == Activation.CLAMPED:
                x = smaller(x, op.limit)
                up = larger(smaller(up, op.limit), -op.limit) + 1.0
            if op.activation == Activation.CAPPED:
                up = softcap(x, op.limit) * softcap(up, op.up_limit)
            elif op.activation != Activation.SIGMOID:
                up = x * up
            store(out, i, up / (exp(x * fma(x * x, cubic, linear)) + 1.0))


@kernel
def gate_heads(op: Operation, task: int) -> None:
    """Multiply each head's values by a sigmoid of that head's score."""
    for row in share(op.rows, op, task):
        for head in range(op.heads):
            factor = sigmoid(splat(floats(op.scores)[row * op.score_stride + head]))
            x = at(floats(op.target), row * op.stride + head * op.head_size)
            for i in range(0, op.head_size, LANES):
                store(x, i, load(x, i) * factor)


@kernel
def add_rows(op: Operation, task: int) -> None:
    x, out = floats(op.source), floats(op.target)
    for vector in share(op.vectors, op, task):
        i = vector * LANES
        store(out, i, fma(load(x, i), op.scale, load(out, i)))


@kernel
def copy_columns(op: Operation, task: int) -> None:
    x, out = floats(op.source), floats(op.target)
    for row in share(op.rows, op, task):
        for i in range(0, op.stride, LANES):
            store(out, row * op.target_stride + i, load(x, row * op.stride + i))


@kernel
def rescale(op: Operation, task: int) -> None:
    """Multiply vectors by a scale, or, with a limit, cap them softly."""
    x = floats(op.target)
    for vector in share(op.vectors, op, task):
        values = load(x, vector * LANES) * op.scale
        store(x, vector * LANES, softcap(values, op.limit) if op.limit else values)


@kernel
def dot(x: Pointer, y: Pointer, count: int) -> float:
    """`count` is a multiple of 32."""
    even = odd = splat(0.0)
    for i in range(0, count, 2 * LANES):
        even = fma(load(x, i), load(y, i), even)
        odd = fma(load(x, i + LANES), load(y, i + LANES), odd)
    return float(total(even + odd))


@kernel
def clip(op: Operation, task: int) -> None:
    """Multiply rows by the weights, if any, and shorten each run of values that is too long."""
    for row in share(op.rows, op, task):
        x = at(floats(op.target), row * op.stride)
        for start in range(0, op.width, op.run):
            squares = splat(0.0)
            for i in range(start, start + op.run, LANES):
                if op.weights:
                    store(x, i, load(x, i) * load(floats(op.weights), i))
                squares = fma(load(x, i), load(x, i), squares)
            length = math.sqrt(total(squares))
            if length > op.longest:
                for i in range(start, start + op.run, LANES):
                    store(x, i, load(x, i) * (op.longest / length))


@kernel
def attend_depth(op: Operation, task: int) -> None:
    """Average the normalised sources, weighted by a softmax of their products with the query."""
    scales, shares = scratch(), scratch()
    for row in share(op.rows, op, task):
        start, highest, weight = row * op.stride, -math.inf, 0.0
        for n in range(op.source_count):
            x = at(floats(addresses(op.sources)[n]), start)
            scales[n] = 1 / math.sqrt(dot(x, x, op.stride) / op.width + LENGTH_EPSILON)
            shares[n] = dot(x, floats(op.query), op.stride) * scales[n] / math.sqrt(op.width)
            highest = max(highest, shares[n])
        for n in range(op.source_count):
            shares[n] = first_lane(exp(splat(shares[n] - highest)))
            weight += shares[n]
        for n in range(op.source_count):
            shares[n] *= scales[n] / weight
        for i in range(start, start + op.stride, LANES):
            sums = splat(0.0)
            for n in range(op.source_count):
                sums = fma(load(floats(addresses(op.sources)[n]), i), shares[n], sums)
            store(floats(op.target), i, sums)


@kernel
def multiply_floats(op: Operation, task: int) -> None:
    """Multiply rows by a small float32 matrix, such as a router, whose rounding would matter."""
    for first in range(0, op.rows, ROWS_PER_PRODUCT):  # few enough to stay in the first-level cache
        for output in share(op.outputs, op, task):
            weights = at(floats(op.weights), output * op.width)
            bias = floats(op.bias)[output] if op.bias else 0.0
            for row in range(first, min(first + ROWS_PER_PRODUCT, op.rows)):
                x = at(floats(op.source), row * op.width)
                floats(op.target)[row * op.stride + output] = dot(x, weights, op.width) + bias
