"""What the decode loop relies on, for every runner and family."""

import random
from threading import Event

import pytest
import torch

from tests.support.replies import open_device_runner, open_runner
from tests.support.tiny import FAMILIES, save_dense, tiny_model
from tokenglass.core.errors import Cancelled
from tokenglass.engine.runners.transformers_runner import TransformersRunner

TOKENS = random.Random(0).choices(range(4, 260), k=40)
NEVER = Event()


class CancelAtLook:
    def __init__(self, look):
        self.looks_left = look

    def is_set(self):
        self.looks_left -= 1
        return self.looks_left <= 0


FAST = ("llama with odd sizes", "gemma3", "phi3 longrope")
CASES = [("transformers", "original", name) for name in FAMILIES]
CASES += [("cpu", weights, name) for weights in ("q8", "q4") for name in FAST]
CASES += [("cuda", weights, name) for weights in ("original", "q4") for name in FAST]


@pytest.fixture(scope="module", params=CASES, ids=" ".join)
def runner(request, tmp_path_factory):
    kind, weights, name = request.param
    if kind == "transformers":
        return TransformersRunner(tiny_model(name))
    save_dense(folder := tmp_path_factory.mktemp("dense"), name)
    if kind == "cuda":  # the step that gets captured, on CPU tensors
        return open_device_runner(folder, weights)
    return open_runner(folder, runner=kind, weights=weights)


def cold(runner, tokens, rows=1):
    return runner.forward(tokens, runner.new_cache(), NEVER, rows)


def assert_same(logits, expected):
    torch.testing.assert_close(logits, expected, atol=2e-3, rtol=0)


def test_returns_only_the_rows_asked_for(runner):
    logits = cold(runner, TOKENS, rows=3)
    assert logits.shape == (3, 260) and logits.dtype == torch.float32
    assert_same(logits[:1], cold(runner, TOKENS[:-2]))


@pytest.mark.parametrize("chunk", [1, 3, 17])
def test_chunks_give_the_logits_of_one_pass(runner, chunk):
    cache = runner.new_cache()
    for start in range(0, len(TOKENS), chunk):
        logits = runner.forward(TOKENS[start : start + chunk], cache, NEVER)
    assert cache.length == len(TOKENS)
    assert_same(logits, cold(runner, TOKENS))


@pytest.mark.parametrize("length", [0, 3, 12, 15, 20, 30])
def test_rewinding_then_reading_on_equals_a_cold_run(runner, length):
    cache = runner.new_cache()
    runner.forward(TOKENS[:12], cache, NEVER)
    cache.checkpoint()
    for _ in range(2):  # a checkpoint serves more than once
        runner.forward(TOKENS[cache.length : 20], cache, NEVER)
        kept = cache.rewind(length)
        assert kept == cache.length <= min(length, 20)
        assert kept == min(length, 20) or not cache.rewinds_anywhere
        assert kept >= 12 or length < 12
        assert_same(
            runner.forward([7, 8, 9], cache, NEVER), cold(runner, [*TOKENS[:kept], 7, 8, 9])
        )
        cache.rewind(min(kept, 12))


def test_a_cancelled_pass_leaves_a_sound_cache(runner):
    cache = runner.new_cache()
    runner.forward(TOKENS[:12], cache, NEVER)
    cache.checkpoint()
    with pytest.raises(Cancelled):
        runner.forward(TOKENS[12:], cache, CancelAtLook(2))
    assert cache.length < len(TOKENS)
    assert_same(runner.forward(TOKENS[cache.length :], cache, NEVER), cold(runner, TOKENS))


def test_bytes_follow_the_contents(runner):
    cache = runner.new_cache()
    assert cache.used_bytes == 0
    runner.forward(TOKENS, cache, NEVER)
    assert cache.reserved_bytes >= cache.used_bytes > 0
    cache.rewind(0)
    assert cache.used_bytes == 0
