"""What the decode loop relies on, for every runner and family."""

import random
from functools import partial
from threading import Event

import pytest
import torch

from tests.support.replies import open_ggml_runner, open_runner, read
from tests.support.tiny import FAMILIES, relative_error, save_fast, tiny_model
from tokenglass.core.errors import Cancelled, ModelError
from tokenglass.core.kv import PACKINGS
from tokenglass.engine.cache.compression import key_means
from tokenglass.engine.cache.store import KVStore
from tokenglass.runners.base import Span
from tokenglass.runners.codec import Codec
from tokenglass.runners.transformers.runner import TransformersRunner

TOKENS = random.Random(0).choices(range(4, 260), k=40)
NEVER = Event()


class CancelAtLook:
    def __init__(self, look):
        self.looks_left = look

    def is_set(self):
        self.looks_left -= 1
        return self.looks_left <= 0


FAST = (
    "llama with odd sizes",
    "gemma3",
    "phi3 longrope",
    "qwen3_5_moe",
    "gemma4",
    "lfm3",
    "gpt_oss",
    "inkling2_loop in blocks",
)
CASES = [("transformers", "original", name) for name in FAMILIES]
CASES += [("cpu", weights, name) for weights in ("q8", "q4") for name in FAST]
CASES += [("ggml", weights, name) for weights in ("original", "q4") for name in FAST]
CASES += [(kind, "q6", FAST[0]) for kind in ("cpu", "ggml")]


@pytest.fixture(scope="module", params=CASES, ids=" ".join)
def runner(request, tmp_path_factory):
    kind, weights, name = request.param
    if kind == "transformers":
        return TransformersRunner(tiny_model(name))
    save_fast(folder := tmp_path_factory.mktemp("dense"), name)
    if kind == "ggml":
        return open_ggml_runner(folder, weights)
    return open_runner(folder, runner=kind, weights=weights)


@pytest.fixture
def assert_same(runner):
    """ggml adds up in another order for one token than for many, partly in float16.

    With quantised weights, that changes how later activations are rounded. A wrong token in the
    cache gives an error of about 1.
    """
    if runner.placement.runner != "gpu":
        return partial(torch.testing.assert_close, atol=2e-3, rtol=0)
    most = 0.01 if runner.placement.weights == "float32" else 0.15

    def assert_near(logits, expected):
        assert logits.shape == expected.shape and relative_error(logits, expected) < most

    return assert_near


def cold(runner, tokens, rows=1):
    return read(runner, tokens, rows=rows)


def test_returns_only_the_rows_asked_for(runner, assert_same):
    logits = cold(runner, TOKENS, rows=3)
    assert logits.shape == (3, 260) and logits.dtype == torch.float32
    assert_same(logits[:1], cold(runner, TOKENS[:-2]))


@pytest.mark.parametrize("chunk", [1, 3, 17])
def test_chunks_give_the_logits_of_one_pass(runner, assert_same, chunk):
    cache = runner.new_cache()
    for start in range(0, len(TOKENS), chunk):
        logits = read(runner, TOKENS[start : start + chunk], cache)
    assert cache.length == len(TOKENS)
    assert_same(logits, cold(runner, TOKENS))


@pytest.mark.parametrize("length", [0, 3, 12, 15, 20, 30])
def test_rewinding_then_reading_on_equals_a_cold_run(runner, assert_same, length):
    cache = runner.new_cache()
    read(runner, TOKENS[:12], cache)
    cache.checkpoint()
    for _ in range(2):  # a checkpoint serves more than once
        read(runner, TOKENS[cache.length : 20], cache)
        kept = cache.rewind(length)
        assert kept == cache.length <= min(length, 20)
        assert kept == min(length, 20) or not cache.rewinds_anywhere
        assert kept >= 12 or length < 12
        assert_same(read(runner, [7, 8, 9], cache), cold(runner, [*TOKENS[:kept], 7, 8, 9]))
        cache.rewind(min(kept, 12))


def test_a_cancelled_pass_leaves_a_sound_cache(runner, assert_same):
    cache = runner.new_cache()
    read(runner, TOKENS[:12], cache)
    cache.checkpoint()
    with pytest.raises(Cancelled):
        read(runner, TOKENS[12:], cache, CancelAtLook(2))
    assert cache.length < len(TOKENS)
    assert_same(read(runner, TOKENS[cache.length :], cache), cold(runner, TOKENS))


def test_bytes_follow_the_contents(runner):
    cache = runner.new_cache()
    assert sum(cache.layer_bytes) == 0
    read(runner, TOKENS, cache)
    assert cache.reserved_bytes >= sum(cache.layer_bytes) > 0
    cache.rewind(0)
    assert sum(cache.layer_bytes) == 0


LONG = random.Random(1).choices(range(4, 260), k=150)


def codec_for(runner, kv):
    if kv == "auto":
        return None
    try:
        return Codec(PACKINGS[kv], key_means(runner, TOKENS))
    except ModelError:
        assert "full" not in {layer.kind for layer in runner.cache_shape.layers}
        pytest.skip("it has no full attention")


def filled(runner, codec, tokens):
    cache = runner.new_cache(codec)
    read(runner, tokens, cache)
    return cache


def stepped(runner, cache, tokens):
    return torch.cat([read(runner, [token], cache) for token in tokens])


@pytest.mark.parametrize("kv", ["auto", *PACKINGS])
def test_the_formula_gives_the_measured_size(runner, kv):
    shape, codec = runner.cache_shape, codec_for(runner, kv)
    expected = shape.size(len(LONG), codec.packing if codec else shape.value_bytes)
    assert sum(filled(runner, codec, LONG).layer_bytes) == expected


@pytest.mark.parametrize(("kv", "length"), [("auto", 14), ("auto", 62), ("q4", 62), ("q3", 126)])
def test_rows_equal_separate_runs_and_leave_their_cache_alone(runner, assert_same, kv, length):
    codec, prompt = codec_for(runner, kv), LONG[:length]
    cache = filled(runner, codec, prompt)
    rows, tails = runner.fork(cache), [[]]
    for step, parents in enumerate([[0, 0, 0], [2, 0, 0], [1, 1, 2], [2, 1, 0]]):
        tails = [[*tails[parent], 10 * step + row] for row, parent in enumerate(parents)]
        rows.select_rows(parents)
        logits = rows.forward([tail[-1] for tail in tails], NEVER)
    expected = [stepped(runner, filled(runner, codec, prompt), tail)[-1] for tail in tails]
    assert_same(torch.from_numpy(logits), torch.stack(expected))
    assert rows.held_bytes > sum(cache.layer_bytes)
    assert_same(stepped(runner, cache, [7]), stepped(runner, filled(runner, codec, prompt), [7]))


@pytest.mark.parametrize("kv", ["auto", "q4"])
def test_a_snapshot_outlives_its_cache_and_comes_back_from_disk(runner, assert_same, kv):
    codec, store = codec_for(runner, kv), KVStore("model")
    cache = filled(runner, codec, LONG[:60])
    cache.checkpoint()
    read(runner, LONG[60:], cache)
    store.put("chat", kv, cache.snapshot())

    def go_on(cache):
        ahead = stepped(runner, cache, [5, 6])
        return torch.cat([ahead, read(runner, LONG[cache.rewind(62) : 70][::-1], cache)])

    expected = go_on(cache)
    store.spill(everything=True)
    snapshot, origin = KVStore("model").take("chat", kv)
    for _ in range(2):
        (other := runner.new_cache(codec)).restore(snapshot)
        assert (origin, other.token_ids) == ("disk", LONG)
        assert_same(go_on(other), expected)


@pytest.mark.parametrize(("kv", "most"), [("q8", 0.1), ("q4", 0.5)])
def test_a_packed_cache_stays_close_through_rewinds_and_cancels(runner, kv, most):
    """Random models are so unsteady that 4 bits move them far. A wrong token gives over 1."""
    expected, codec = cold(runner, LONG, rows=4), codec_for(runner, kv)
    unbroken = relative_error(
        stepped(runner, filled(runner, codec, LONG[:146]), LONG[146:]), expected
    )
    assert 0 < unbroken < most
    cache = filled(runner, codec, LONG[:100])
    cache.checkpoint()
    with pytest.raises(Cancelled):
        read(runner, LONG[::-1], cache, CancelAtLook(2))
    for length in (150, 143, 110, 20):
        kept = cache.rewind(length)
        assert kept == length or length != 143 or not cache.rewinds_anywhere  # as for a draft
        read(runner, LONG[kept:146], cache)
        assert relative_error(stepped(runner, cache, LONG[146:]), expected) < 2 * unbroken + 0.01


@pytest.mark.parametrize("kv", ["auto", "q4"])
def test_sequences_in_one_call_get_the_logits_that_they_get_alone(runner, assert_same, kv):
    """They differ in length, some add several tokens, and there are more than one step takes."""
    codec = codec_for(runner, kv)
    prompts = [LONG[n : n + length] for n, length in enumerate([70, 3, 64, 130, 16, *[20] * 7])]
    added = [[5], [6], [7], [8], [9], [10, 11, 12], *[[n] for n in range(13, 19)]]
    spans = [
        Span(tokens, filled(runner, codec, prompt), len(tokens))
        for prompt, tokens in zip(prompts, added, strict=True)
    ]
    expected = [
        read(runner, tokens, filled(runner, codec, prompt), rows=len(tokens))
        for prompt, tokens in zip(prompts, added, strict=True)
    ]
    assert_same(torch.from_numpy(runner.forward(spans, NEVER).logits), torch.cat(expected))
    assert [span.cache.token_ids for span in spans] == list(map(list.__add__, prompts, added))
