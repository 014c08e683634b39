"""Attention, hiding, the logit lens and the experts, on every runner against transformers."""

import random
from threading import Event

import numpy as np
import pytest
import torch

from tests.support.replies import open_ggml_runner, open_runner, read
from tests.support.tiny import FAMILIES, save_fast, tiny_fast, tiny_model
from tokenglass.core.insight import Head
from tokenglass.runners.base import Span
from tokenglass.runners.observing import Watch
from tokenglass.runners.transformers.runner import TransformersRunner

TOKENS = random.Random(0).choices(range(4, 260), k=150)
ROWS = 5
NAMES = (
    "llama with odd sizes",
    "phi3 longrope",
    "granitemoe",
    "qwen3_5_moe",
    "gemma4",
    "lfm2",
    "gpt_oss",
)
CASES = [(kind, name) for name in NAMES for kind in ("cpu", "ggml", "transformers")]
CASES += [(kind, "inkling2_loop") for kind in ("cpu", "ggml")]


@pytest.fixture(scope="module", params=CASES, ids=" ".join)
def pair(request, tmp_path_factory):
    """A runner, transformers' model, and the error to expect."""
    kind, name = request.param
    model = save_fast(folder := tmp_path_factory.mktemp("model"), name)
    model.set_attn_implementation("eager")
    if kind == "ggml":
        return open_ggml_runner(folder), model, 1e-2
    if kind == "cpu":  # a random DeltaNet magnifies the rounding to 8 bits
        return open_runner(folder, runner="cpu"), model, 0.25 if "qwen3_5" in name else 0.1
    return open_runner(folder, runner=kind, dtype="float32"), model, 1e-3


def observe(runner, watch, rows=ROWS):
    read(runner, TOKENS[: -ROWS - 2], cache := runner.new_cache())
    return runner.forward([Span(TOKENS[-ROWS - 2 :], cache, rows)], Event(), watch)


def all_heads(runner):
    return [
        Head(each.layer, head) for each in runner.attention_layers for head in range(each.heads)
    ]


def error(found, expected):
    """The median row's, since rounding may flip a random router's choice."""
    expected = expected.detach().numpy()
    return np.median(np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1))


def test_attention_is_that_of_transformers(pair):
    runner, model, most = pair
    found = observe(runner, Watch(all_heads(runner)))
    output = model(torch.tensor([TOKENS]), output_attentions=True, use_cache=False)
    expected = torch.cat([layer[0, :, -ROWS:] for layer in output.attentions if layer is not None])
    assert found.attention.shape == expected.shape
    assert all(
        error(ours, theirs) < 2 * most
        for ours, theirs in zip(found.attention, expected, strict=True)
    )
    assert error(found.logits, output.logits[0, -ROWS:]) < most


def test_hidden_tokens_get_no_attention_and_are_seen_again_afterwards(pair):
    runner, model, most = pair
    hidden = range(50, len(TOKENS) - ROWS - 3)
    before = observe(runner, Watch()).logits
    found = observe(runner, Watch(all_heads(runner), hidden))
    assert not found.attention[:, :, hidden.start : hidden.stop].any()
    mask = torch.ones(1, len(TOKENS), dtype=torch.long)
    mask[0, hidden.start : hidden.stop] = 0
    if not any(layer.state_bytes for layer in runner.cache_shape.layers):
        positions = torch.arange(len(TOKENS))[None]
        cache = model(torch.tensor([TOKENS[: -ROWS - 2]])).past_key_values
        later = torch.tensor([TOKENS[-ROWS - 2 :]])
        expected = model(later, mask, positions[:, -ROWS - 2 :], cache).logits[0, -ROWS:]
        assert error(found.logits, expected) < most < error(before, expected)
    np.testing.assert_array_equal(observe(runner, Watch()).logits, before)


def test_the_lens_and_the_experts_are_those_of_transformers(pair):
    runner, model, most = pair
    found = observe(runner, Watch(layers=True), rows=1)
    routes = []
    hooks = [
        module.register_forward_pre_hook(lambda _, given: routes.append(given[1:]))
        for name, module in model.named_modules()
        if name.endswith(".experts")
    ]
    mixed = []  # with attention residuals, the head reads a mixture of the blocks

    def mix(layer, given, result):
        partial, blocks = given[:2]
        if layer.is_block_boundary:
            blocks = torch.cat([blocks, partial.unsqueeze(-2)], -2)
        mixed.append(model.model.final_input(blocks, result)[0])

    if hasattr(model.model, "final_input"):
        hooks += [layer.register_forward_hook(mix) for layer in model.model.layers]
    output = model(torch.tensor([TOKENS]), output_hidden_states=True)
    for hook in hooks:
        hook.remove()
    norm = getattr(model.model, "norm", None) or model.model.embedding_norm
    early = model.lm_head(norm(torch.cat(mixed[:-1] or output.hidden_states[1:-1])[:, -1]))
    early = early / getattr(model.config, "logits_scaling", 1)
    if cap := getattr(model.config, "final_logit_softcapping", None):
        early = cap * torch.tanh(early / cap)
    assert error(found.layer_logits, torch.cat([early, output.logits[0, -1:]])) < most
    np.testing.assert_allclose(found.layer_logits[-1], found.logits[0], atol=1e-3)
    chosen = [dict(each) for each in found.experts if each]
    assert len(chosen) == len(routes)
    for ours, (experts, weights) in list(zip(chosen, routes, strict=True))[
        : 1 if most > 0.01 else None
    ]:
        assert ours == pytest.approx(
            dict(zip(experts[-1].tolist(), weights[-1].tolist(), strict=True)), abs=most
        )


def test_the_general_runner_knows_the_sliding_layers_of_inkling():
    layers = TransformersRunner(tiny_fast("inkling2_loop")).attention_layers
    assert [each.is_sliding for each in layers] == [True, False, True, False]


@pytest.mark.parametrize("name", [*FAMILIES, "inkling2_loop"])
def test_any_family_can_be_observed_by_the_general_runner(name):
    runner = TransformersRunner(tiny_model(name) if name in FAMILIES else tiny_fast(name))
    found = observe(runner, Watch(all_heads(runner), layers=True))
    assert error(found.logits, read(runner, TOKENS, rows=ROWS)) < 1e-3
    assert bool(len(found.attention)) == bool(runner.cache_shape.attending)
    assert (found.attention.sum(-1) > 0.2).all() and not found.attention[:, 0, 1 - ROWS :].any()
    np.testing.assert_allclose(found.layer_logits[-1], found.logits[-1], atol=1e-3)
