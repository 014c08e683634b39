"""The GPU runner on a Vulkan device, which in CI is lavapipe.

Each shader takes seconds to compile there, so these models share those of the device's trial:
q8 weights, heads of 64, and 40 tokens. tests/bench/gpu.py runs every family and form on a card.
"""

import json
import random
import subprocess
import sys
from threading import Event

import numpy as np
import pytest
import torch

from tests.engine.test_warm_start import light
from tests.support.gguf_writer import Type, write_gguf
from tests.support.replies import (
    open_ggml_runner,
    open_vulkan_runner,
    plain_logits,
    prepare_for_other_processes,
    read,
    vulkan_card,
)
from tests.support.tiny import (
    byte_tokenizer,
    relative_error,
    sentencepiece_tokenizer,
    tiny_fast,
    usual_error,
)
from tokenglass.core.insight import Head
from tokenglass.runners.base import Span
from tokenglass.runners.observing import Watch

TOKENS = random.Random(0).choices(range(4, 260), k=44)
SIZES = {"hidden_size": 128, "intermediate_size": 128, "initializer_range": 0.06}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64}
EXPERTS = {"moe_intermediate_size": 128, "num_experts": 2, "num_experts_per_tok": 2}
# Between them: full, sliding and shared attention, sinks, DeltaNet, convolutions, MLPs and experts.
KINDS = {
    "gemma4": {"global_head_dim": 64, "hidden_size_per_layer_input": 128},
    "gpt_oss": {"num_local_experts": 2, "num_experts_per_tok": 2},
    "qwen3_5_moe": EXPERTS | {"shared_expert_intermediate_size": 128},
    "lfm2_moe": EXPERTS,
}


def saved(folder, name):
    model = tiny_fast(name, **SIZES | KINDS.get(name, {}))
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return model


@pytest.mark.skipif(sys.platform == "darwin", reason="it has no Vulkan")
@pytest.mark.parametrize("is_gguf", [False, True])
def test_ask_tries_the_device_and_then_runs_on_it_without_torch(tmp_path, is_gguf):
    saved(model := tmp_path, "llama")
    if is_gguf:
        tokenizer = sentencepiece_tokenizer()
        random_model = tiny_fast("llama", **SIZES, vocab_size=len(tokenizer))
        model = write_gguf(tmp_path / "tiny.gguf", random_model, tokenizer, Type.Q8_0)
    prepare_for_other_processes(model)
    device = f"vulkan:{vulkan_card().number}"
    command = light("ask", "a", "--json", "--model", model, "--max-tokens", 4, "--device", device)
    report = json.loads(subprocess.check_output([*command, "--seed", "0", "--no-speculation"]))
    assert (report["runner"], report["device"], report["weights"]) == ("gpu", "vulkan", "q8")
    assert len(report["token_ids"]) == 4 and report["kv_bytes"] == report["kv_tokens"] * 512


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_layer_matches_transformers(name, tmp_path):
    expected = saved(tmp_path, name)(torch.tensor([TOKENS])).logits[0].detach()
    runner = open_vulkan_runner(tmp_path, "q8")
    prefill = read(runner, TOKENS[:40], cache := runner.new_cache(), rows=40)
    cache.restore(cache.snapshot())
    steps = torch.cat([read(runner, [each], cache) for each in TOKENS[40:]])
    same_weights = plain_logits(tmp_path, TOKENS, "q8")
    for logits, rows in ((prefill, slice(40)), (steps, slice(40, None))):
        assert usual_error(logits, expected[rows]) < 0.08
        assert usual_error(logits, same_weights[rows]) < 0.04


def test_attention_and_the_lens_are_those_of_ggmls_cpu_backend(tmp_path):
    saved(tmp_path, "llama")
    ours, theirs = (
        each.forward(
            [Span(TOKENS[:40], each.new_cache())], Event(), Watch([Head(1, 1)], layers=True)
        )
        for each in (open_vulkan_runner(tmp_path, "q8"), open_ggml_runner(tmp_path, "q8"))
    )
    np.testing.assert_allclose(ours.attention, theirs.attention, atol=0.02)
    assert relative_error(*map(torch.tensor, (ours.layer_logits, theirs.layer_logits))) < 0.04
