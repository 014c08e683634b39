"""The kernels for experts, recurrent layers and repacked weights, against their references."""

from dataclasses import replace

import gguf
import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.kernels import assert_close, noise, packed, padded
from tokenglass.formats.gguf_tensors import FORMATS, Type
from tokenglass.formats.repacking import READERS, repack, repack_fp4
from tokenglass.kernels import reference
from tokenglass.kernels.cpu import tasks
from tokenglass.kernels.cpu.attention_space import AttentionContext
from tokenglass.kernels.cpu.program import Kind, aligned, float_rows, quantised_rows
from tokenglass.kernels.cpu.routing import Routes
from tokenglass.kernels.layout import FP4, Matrix

seeds = st.integers(0, 2**32)
sixteens = st.integers(1, 4).map(lambda count: 16 * count)


def place_of(state):
    context, table = AttentionContext(1), np.array([state.ctypes.data], np.int64)
    context.held = table, (tables := np.array([table.ctypes.data], np.int64))
    context.set_sequence(0, 0, 0, tables.ctypes.data)
    return context


@settings(max_examples=50)
@given(
    seeds,
    st.integers(1, 40),
    st.integers(1, 8),
    st.integers(1, 30),
    st.integers(1, 50),
    st.booleans(),
)
def test_experts(run, seed, experts, active, rows, size, sigmoid):
    active, outputs = min(active, experts), size + 3
    x, logits, bias = noise(seed, rows, size), noise(seed + 1, rows, experts), noise(seed, experts)
    matrices = [
        packed(run, noise(seed + n, outputs, size), 4 + seed % 2 * 4) for n in range(experts)
    ]
    stacked = replace(matrices[0], data=np.concatenate([m.data for m in matrices]), count=experts)
    biases, result = noise(seed + 2, experts, outputs), float_rows(rows, outputs)

    def build(program):
        routing, rounded = Routes(experts, active, rows), quantised_rows(rows, size)
        slots, products = quantised_rows(rows * active, size), float_rows(rows * active, outputs)
        how = {"sigmoid": sigmoid, "normalises": bool(seed % 3), "scale": 2.0}
        routing.choose(
            program, padded(logits), choice_bias=bias.numpy() if sigmoid else None, **how
        )
        program.quantise(rounded, padded(x))
        routing.copy_to_slots(program, slots, rounded)
        program.multiply(products, stacked, slots, biases.numpy().ravel(), groups=routing.groups)
        routing.mix(program, result, products, 0.5, adds=False)

    run(build)
    chosen, weights = reference.route(logits, active, sigmoid, seed % 3, bias if sigmoid else None)
    all_weights = torch.stack([reference.unpack(matrix) for matrix in matrices])
    each = torch.einsum("raoi,ri->rao", all_weights[chosen], reference.quantise_activations(x))
    assert_close(result, ((each + biases[chosen]) * weights[..., None]).sum(1), 1e-4)


@given(seeds, st.integers(1, 12), sixteens, st.integers(1, 7), st.booleans())
def test_convolution(run, seed, rows, channels, taps, is_gated):
    x, before, after = noise(seed, 3, rows, channels)
    weights, bias = noise(seed + 1, channels, taps), noise(seed + 2, channels)
    earlier = noise(seed + 3, taps - 1, channels)
    state, result = earlier.numpy().copy(), padded(x)
    gates = (padded(before), padded(after)) if is_gated else (None, None)
    context = place_of(state)
    arrays = weights.T.contiguous().numpy(), bias.numpy(), *gates, result
    sizes = rows, result.shape[1], channels, taps
    record = tasks.Convolve(context.values, 0, False, *arrays, *sizes, silu=not is_gated)
    run(lambda program: program.add(Kind.CONVOLVE, program.most_tasks, record))
    inputs = torch.cat([earlier, x * before if is_gated else x])
    plain = reference.convolve(inputs, weights)[taps - 1 :] + bias
    assert_close(result, plain * after if is_gated else F.silu(plain))
    assert np.array_equal(state, inputs[rows:])


@settings(max_examples=40)
@given(seeds, st.integers(1, 140), st.integers(1, 3), st.integers(1, 3), sixteens, sixteens)
def test_the_delta_rule_token_by_token_and_in_chunks(run, seed, rows, key_heads, each, size, width):
    heads = key_heads * each
    qkv = noise(seed, rows, 2 * key_heads * size + heads * width)
    gate, norm = noise(seed + 1, rows, heads * width), noise(seed + 2, width)
    betas, steps = 3 * noise(seed + 3, 2, rows, heads)
    offsets, rates = noise(seed + 4, heads), -0.2 * noise(seed + 5, heads).abs()
    result, state = float_rows(rows, heads * width), aligned((heads, width // 16, size, 16))
    context = place_of(state)
    inputs = [padded(x) for x in (qkv, gate, betas, steps)]
    weights = offsets.numpy(), rates.numpy(), norm.numpy()
    strides = result.shape[1], inputs[0].shape[1], inputs[2].shape[1]
    sizes = rows, *strides, heads, key_heads, size, width
    record = tasks.DeltaRule(context.values, 0, False, *inputs, *weights, result, *sizes, 1e-3)
    run(lambda program: program.add(Kind.DELTA_RULE, heads, record))

    pair = reference.unit_length(qkv[:, : 2 * key_heads * size].view(rows, 2, key_heads, size))
    queries, keys = pair.repeat_interleave(each, dim=2).unbind(1)
    values = qkv[:, -heads * width :].view(rows, heads, width)
    tokens = (
        queries * size**-0.5,
        keys,
        values,
        betas.sigmoid(),
        rates * F.softplus(steps + offsets),
    )
    read = reference.delta_rule(*tokens)
    assert_close(result, reference.rms_norm(read, norm, 1e-3).flatten(1) * F.silu(gate), 1e-3)


def stored_blocks(kind, seed, rows):
    """Any codes make a valid block. The gguf package can't write K-quants."""
    if kind not in (Type.Q4_K, Type.Q5_K, Type.Q6_K):
        return gguf.quantize(noise(seed, rows, 256).numpy() + (seed % 5 == 0) * 9, kind)
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = np.random.default_rng(seed).integers(256, size=(rows, size), dtype=np.uint8)
    if kind == Type.Q6_K:
        blocks[:, -2:] = np.float16([1e-3]).view(np.uint8)
    else:
        blocks[:, :4] = np.float16([1e-3, 1e-2]).view(np.uint8)
    return blocks


@given(seeds, st.sampled_from([*READERS, Type.MXFP4]), st.integers(1, 40), st.integers(1, 20))
def test_repacked_weights_are_kept_multiplied_and_looked_up(run, seed, kind, outputs, rows):
    blocks, bits = stored_blocks(kind, seed, outputs), FORMATS.get(kind, 8)
    weights = gguf.dequantize(blocks, kind)
    data = repack_fp4(weights) if bits == FP4 else repack(blocks, kind, bits, None)
    matrix, x = Matrix(bits, outputs, 256, data), noise(seed + 1, rows, 256)
    held = reference.unpack(matrix)
    assert_close(weights, held, 0.04 if kind.name in ("Q4_1", "Q4_K", "Q5_1", "Q5_K") else 5e-4)
    result, rounded = float_rows(rows, outputs), quantised_rows(rows, 256)
    run(lambda program: program.quantise(rounded, padded(x)))
    run(lambda program: program.multiply(result, matrix, rounded))
    assert_close(result, reference.quantise_activations(x) @ held.T, 1e-3)
    if bits != FP4:
        token_ids, found = np.int32([outputs - 1, 0]), float_rows(2, 256)
        run(lambda program: program.embed(found, matrix, token_ids, 2.0))
        assert_close(found, 2 * held[token_ids])
