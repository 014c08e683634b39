"""Each CPU kernel against its torch reference."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.kernels import assert_close, noise, packed, padded
from tokenglass.core.kv import FIRST_EXACT, PACKINGS
from tokenglass.formats.hessian import rounding_for
from tokenglass.kernels import reference, turboquant
from tokenglass.kernels.cpu.attention_space import (
    AttentionContext,
    AttentionSpace,
    Extras,
    Heads,
    by_nearness,
    in_pages,
)
from tokenglass.kernels.cpu.constants import GROUP
from tokenglass.kernels.cpu.program import aligned, float_rows, quantised_rows
from tokenglass.kernels.cpu.rounding import Rounding
from tokenglass.kernels.cpu.tasks import Activation
from tokenglass.kernels.layout import PAGE, page_bytes

seeds = st.integers(0, 2**32)


@given(
    seeds,
    st.sampled_from([4, 5, 6, 8]),
    st.integers(1, 70),
    st.integers(1, 200),
    st.integers(1, 30),
    st.booleans(),
)
def test_multiply(run, seed, bits, outputs, inputs, rows, extras):
    matrix, x = packed(run, noise(seed, outputs, inputs), bits), noise(seed + 1, rows, inputs)
    before, bias = noise(seed + 2, rows, outputs), noise(seed + 3, outputs)
    result, rounded = padded(before), quantised_rows(rows, inputs)
    run(lambda program: program.quantise(rounded, padded(x)))
    run(
        lambda p: p.multiply(result, matrix, rounded, bias.numpy() if extras else None, adds=extras)
    )
    expected = reference.quantise_activations(x) @ reference.unpack(matrix).T
    assert_close(result, expected + (before + bias) * extras, 1e-4)
    assert not result[:, outputs:].any()


@pytest.mark.parametrize("bits", [4, 8])
def test_the_largest_codes_do_not_overflow(run, bits):
    weights = torch.tensor([[1.0] * 63 + [0], [-1.0] * 63 + [0]])
    matrix, x = packed(run, weights, bits), torch.tensor([[1.0] * 64, [-1.0] * 64, [0.0] * 64])
    result, rounded = float_rows(3, 2), quantised_rows(3, 64)
    run(
        lambda program: (
            program.quantise(rounded, padded(x)),
            program.multiply(result, matrix, rounded),
        )
    )
    assert_close(result, x @ weights.T, 2e-3)


@pytest.mark.parametrize(("bits", "most"), [(8, 0.0050), (6, 0.0205), (5, 0.037), (4, 0.075)])
def test_packing_beats_plain_rounding(run, bits, most):
    """Plain rounding of normal weights leaves 0.0054 at 8 bits, and 0.078 to 0.086 at 4."""
    weights = noise(0, 64, 1024)
    assert (reference.unpack(packed(run, weights, bits)) - weights).std() < most


@pytest.mark.parametrize("bits", [4, 5, 6, 8])
@pytest.mark.parametrize("value", [0, 1e-12, 0.37, -900])
def test_packing_constant_and_one_sided_blocks(run, bits, value):
    weights = value * (1 + 0.01 * noise(0, 16, 64) * (torch.arange(64) < 32))
    torch.testing.assert_close(
        reference.unpack(packed(run, weights, bits)), weights, rtol=0.05, atol=1e-7
    )


def test_important_columns_are_rounded_more_carefully(run):
    weights, importance = noise(0, 256, 32), np.ones(32, np.float32)
    importance[5] = 1000
    errors = (
        reference.unpack(packed(run, weights, 4, Rounding.plain(32, importance))) - weights
    ).std(0)
    assert errors[5] < errors.median() / 4


@pytest.mark.parametrize("bits", [4, 5, 6])
def test_feedback_lowers_the_error_on_new_inputs_of_the_same_kind(run, bits):
    columns = GROUP + 70
    weights, mixing = noise(0, 24, columns), noise(1, 20, columns)
    seen, new = (noise(2, 1000, 20) @ mixing + noise(3, 1000, columns)).chunk(2)
    plain, fed_back = (
        (new @ (reference.unpack(packed(run, weights, bits, rounding)) - weights).T).std()
        for rounding in (None, rounding_for(seen))
    )
    assert fed_back < 0.6 * plain


def test_inputs_that_say_little_or_nothing():
    assert rounding_for(torch.zeros(300, 40)) is None
    few = rounding_for(noise(0, 3, 40))
    assert few.feedback is None and len(few.importance) == 64 and few.importance.min() > 0


@given(seeds, st.integers(1, 100), st.integers(1, 100))
def test_embed(run, seed, vocabulary, width):
    matrix, result = packed(run, noise(seed, vocabulary, width), 8), float_rows(5, width)
    token_ids = np.random.default_rng(seed).integers(vocabulary, size=5, dtype=np.int32)
    run(lambda program: program.embed(result, matrix, token_ids, 3))
    assert_close(result, 3 * reference.unpack(matrix)[token_ids.tolist()])


@given(seeds, st.integers(1, 9), st.integers(1, 150), st.booleans())
def test_normalise(run, seed, rows, width, adds):
    x, weights, before = (
        noise(seed, rows, width),
        noise(seed + 1, width),
        noise(seed + 2, rows, width),
    )
    result = padded(before)
    run(lambda program: program.normalise(result, padded(x), weights.numpy(), 1e-3, adds))
    assert_close(result, reference.rms_norm(x, weights, 1e-3) + before * adds)


@given(seeds, st.integers(1, 9), st.integers(8, 150), st.sampled_from([1, 10, 5000]), st.booleans())
def test_gate(run, seed, rows, width, size, gelu):
    gate, up, result = (
        size * noise(seed, rows, width),
        noise(seed + 1, rows, width),
        float_rows(rows, width),
    )
    activation = Activation.GELU if gelu else Activation.SILU
    run(lambda program: program.gate(result, padded(gate), padded(up), activation))
    assert_close(result, reference.gated(gate, up, gelu))


@given(
    seed=seeds,
    kv_heads=st.integers(1, 3),
    group=st.integers(1, 5),
    size=st.sampled_from([16, 48, 64, 80, 128]),
    splits=st.integers(1, 4),
    chunks=st.lists(st.integers(1, 100), min_size=1, max_size=3),
    window=st.just(2**40) | st.integers(1, 150),
    rotary_dim=st.sampled_from([0, 6, 16]),
    normed=st.booleans(),
    kv=st.sampled_from([None, *PACKINGS]),
    extent=st.just(0) | st.integers(1, 150),
)
def test_attention(
    run, seed, kv_heads, group, size, splits, chunks, window, rotary_dim, normed, kv, extent
):
    tokens, heads = sum(chunks), kv_heads * group
    q, k, v = (
        noise(seed + n, tokens, count, size) for n, count in enumerate((heads, kv_heads, kv_heads))
    )
    angles, norm = noise(seed + 3, tokens, rotary_dim).clamp(-1, 1), 1 + noise(seed + 4, size) / 4
    relative, sinks = noise(seed + 6, tokens, heads, 16), noise(seed + 7, tokens, heads)
    biases = noise(seed + 8, extent, 16) / 4
    context = AttentionContext(tables=1)
    space = AttentionSpace(Heads(heads, kv_heads, size, splits), 100, context)
    packing, means = PACKINGS.get(kv), noise(seed + 5, kv_heads, size)
    pages = aligned((-(-tokens // PAGE), kv_heads, page_bytes(size, packing) // 2), np.float16)
    ring = aligned((kv_heads, 100, 2, size), np.float16)
    angles = torch.nn.functional.pad(angles.half().float(), (0, 0, 0, -tokens % PAGE))
    paged = in_pages(angles.numpy(), size)
    context.set_paged_angles([paged.ctypes.data])
    pages[:] = 9  # left by tokens since rewound
    start, results, table = 0, [], np.array([each.ctypes.data for each in (ring, *pages)])
    layer_tables = np.array([table.ctypes.data])
    for rows in chunks:
        context.set_sequence(0, start, 0, layer_tables.ctypes.data)
        context.set_angles([angles[start:].data_ptr()])
        result = float_rows(rows, heads * size)
        projected = tuple(padded(x[start : start + rows].flatten(1)) for x in (q, k, v))
        norms = (norm.numpy() if normed else None,) * 2
        options = {
            "window": window,
            "rotary_dim": rotary_dim,
            "scale": 0.2,
            "norms": norms,
            "epsilon": 1e-6,
            "packing": packing,
            "key_means": means.numpy(),
        }
        if extent:
            own, weights = (padded(x[start : start + rows].flatten(1)) for x in (sinks, relative))
            options["extras"] = Extras(own, relative=(weights, by_nearness(biases.numpy())))
        run(lambda p, r=result, x=projected, o=options: space.add_to(p, r, x, table=0, **o))
        results.append(result)
        start += rows

    if normed:
        q, k = (reference.rms_norm(x, norm, 1e-6) for x in (q, k))
    means, results = means.expand(tokens, -1, -1), torch.tensor(np.concatenate(results))
    if rotary_dim:
        q, k, means = (reference.rotate(x, angles[:tokens]) for x in (q, k, means))
    exact = k.half().float(), v.half().float()
    bias = (sinks, relative @ biases.T) if extent else ()
    if not packing:
        expected = reference.attention(q, *exact, 0.2, window, *bias).flatten(1)
        assert_close(results.numpy(), expected, 1e-3)
        return

    def through(x):
        return turboquant.expand(*turboquant.quantise(x, packing.bits), packing.bits)

    coded = through(k - means) + means, through(v)
    for end in {*range(1, tokens, 7), tokens}:
        places = torch.arange(end)[:, None, None]
        is_exact = (places < FIRST_EXACT) | (places >= end - packing.latest)
        seen = (torch.where(is_exact, a[:end], b[:end]) for a, b in zip(exact, coded, strict=True))
        own = (each[end - 1 : end] for each in bias)
        expected = reference.attention(q[end - 1 : end], *seen, 0.2, window, *own).flatten()
        # A value on the edge between two codes can go either way.
        assert (results[end - 1, : len(expected)] - expected).abs().mean() < 5e-4


def test_two_terms_leave_next_to_no_rounding_error(run):
    matrix, x = packed(run, noise(0, 40, 70), 8), noise(1, 5, 70)
    result, rounded = float_rows(5, 40), quantised_rows(10, 70)
    run(lambda p: (p.quantise(rounded, padded(x)), p.multiply(result, matrix, rounded)))
    assert_close(result, x @ reference.unpack(matrix).T, 1e-4)
