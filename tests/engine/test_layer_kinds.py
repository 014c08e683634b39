"""Whole chats with experts, and with sliding, recurrent and shared layers."""

import random

import pytest
import torch

from tests.support.replies import (
    ask,
    open_backend,
    open_ggml_runner,
    open_runner,
    read,
)
from tests.support.tiny import relative_error, save_fast
from tokenglass.engine.payoff import Odds, Payoff
from tokenglass.engine.speculation import Guess, PromptLookup

OPEN = {"cpu": open_runner, "ggml": open_ggml_runner}
NAMES = ("qwen3_5_moe", "gemma4", "lfm3", "gpt_oss", "inkling2_loop in blocks")
TOKENS = random.Random(0).choices(range(4, 260), k=1500)
LONG_TEXT = "The ferry leaves at noon. " * 6


@pytest.fixture(scope="module", params=NAMES)
def folder(request, tmp_path_factory):
    save_fast(made := tmp_path_factory.mktemp("kinds"), request.param)
    return made


@pytest.fixture(params=OPEN)
def runner(request, folder):
    return OPEN[request.param](folder)


def test_a_token_has_the_same_bits_alone_or_in_a_chunk(folder):
    runner, tokens = open_runner(folder, threads=3), TOKENS[:300]
    cache = runner.new_cache()
    steps = torch.cat([read(runner, [token], cache) for token in tokens])
    assert steps.equal(read(runner, tokens, rows=len(tokens)))


def test_only_full_layers_grow_and_old_checkpoints_still_serve(runner):
    cache, sizes = runner.new_cache(), []
    most = 1e-2 if runner.placement.runner == "gpu" else 1e-3
    for start in range(0, len(TOKENS), 100):
        logits = read(runner, TOKENS[start : start + 100], cache)
        sizes.append(cache.layer_bytes)
        if start == 200:
            cache.checkpoint()
    assert relative_error(logits, read(runner, TOKENS)) < most
    for layer, early, late in zip(runner.cache_shape.layers, sizes[0], sizes[-1], strict=True):
        assert late == early + (14 * (early - layer.state_bytes) if layer.kind == "full" else 0)
        assert bool(late) == (layer.kind != "shared")
    assert cache.rewind(700) == 300
    assert relative_error(read(runner, [5, 6], cache), read(runner, [*TOKENS[:300], 5, 6])) < most


@pytest.mark.parametrize("kind", OPEN)
def test_a_sliding_layer_frees_what_it_no_longer_sees(tmp_path, kind):
    save_fast(tmp_path, "mistral")
    runner = OPEN[kind](tmp_path)
    cache, reserved = runner.new_cache(), []
    for start in range(0, 3000, 50):
        read(runner, (TOKENS * 2)[start : start + 50], cache)
        reserved.append(cache.reserved_bytes)
    assert max(reserved[30:]) <= max(reserved[:30])
    assert cache.rewind(2900) == 2900 and cache.rewind(1000) == 0


@pytest.mark.parametrize("kv", ["auto", "q4"])
def test_drafts_never_change_a_reply(folder, monkeypatch, kv):
    backend = open_backend(folder, kv=kv)
    expected = ask(backend, "Hi", max_tokens=60, speculation=False).token_ids
    noise = random.Random(0)

    def mostly_right(self, most):
        self.start = getattr(self, "start", len(self._tokens) - 1)
        ahead = expected[len(self._tokens) - self.start :][:most]
        return [Guess(each if noise.random() < 0.7 else 7, Odds("any", 0.9)) for each in ahead]

    monkeypatch.setattr(PromptLookup, "guesses", mostly_right)
    backend._engine._payoff = Payoff(uses_clock=False)
    answer = ask(backend, "Hi", max_tokens=60)
    assert answer.token_ids == expected
    assert 0 < answer.stats.accepted_tokens < answer.stats.drafted_tokens


def test_going_on_editing_and_beams_reuse_the_cache_and_give_a_cold_runs_reply(folder):
    backend, chat = open_backend(folder), {"chat_id": "one"}
    first = ask(backend, LONG_TEXT, max_tokens=8, request=chat)
    for texts, options in (
        ((LONG_TEXT, "Yes.", "And then? " * 20), {}),
        ((LONG_TEXT, "Yes.", "Why?"), {}),
        ((LONG_TEXT, "Yes.", "Why?"), {"beams": 3, "greedy": False}),
    ):
        ask(backend, "Another chat", max_tokens=1, request={"chat_id": "other"})
        warm = ask(backend, *texts, max_tokens=8, request=chat, **options)
        assert warm.stats.reused_tokens >= first.stats.prompt_tokens - 8
        assert warm.token_ids == ask(backend, *texts, max_tokens=8, **options).token_ids


def test_a_step_counts_only_the_experts_that_it_reads(tmp_path):
    save_fast(tmp_path, "mixtral")
    placement = open_runner(tmp_path).placement
    idle_experts = 2 * 2 * 3 * 64 * 96 * 8.5 / 8
    embeddings = 272 * 64 * 8.5 / 8
    assert placement.step_bytes == placement.weight_bytes - idle_experts - embeddings
