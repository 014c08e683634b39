"""Qwen3.5's draft head, on random weights, against transformers' own layer for such heads."""

from threading import Event

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers.modeling_layers import MtpLayer

from tests.support.gguf_writer import write_gguf
from tests.support.replies import (
    QUIET,
    always_drafting,
    ask,
    open_backend,
    open_ggml_runner,
    source_of,
)
from tests.support.tiny import END, EOS, byte_tokenizer, save_fast, usual_error
from tokenglass.core.settings import ModelOptions
from tokenglass.runners.base import Span
from tokenglass.runners.choice import load_draft_head

LAST = 3
PUBLISHED = {
    "enorm": "mtp.pre_fc_norm_embedding",
    "hnorm": "mtp.pre_fc_norm_hidden",
    "eh_proj": "mtp.fc",
    "mtp_block": "mtp.layers.0",
    "post_norm": "mtp.norm",
}
IN_GGUF = {
    "enorm": "enorm",
    "hnorm": "hnorm",
    "eh_proj": "eh_proj",
    "post_norm": "shared_head_norm",
}
TOKENS = list(range(20, 60))


def save_with_head(folder, name, as_gguf=False):
    """The head's layer has the weights of the model's last, under the published names."""
    model = save_fast(folder, name)
    layer = model.model.layers[LAST]
    head = MtpLayer(model.config, type(layer), type(model.model.norm), LAST).eval()
    for key, weight in head.state_dict().items():
        weight.normal_(std=0.3 if "norm" in key else 0.1)
    head.mtp_block = layer
    own = {module: getattr(head, module).weight.data for module in IN_GGUF}
    stored = load_file(folder / "model.safetensors")
    for key in [key for key in stored if f"layers.{LAST}." in key]:
        stored[f"mtp.layers.0.{key.partition(f'layers.{LAST}.')[2]}"] = stored[key].clone()
    stored |= {f"{PUBLISHED[module]}.weight": weight for module, weight in own.items()}
    save_file(stored, folder / "headed", {"format": "pt"})
    (folder / "headed").replace(folder / "model.safetensors")

    def add_block(stated, tensors):
        stated |= {"block_count": LAST + 2, "nextn_predict_layers": 1}
        for key in [key for key in tensors if key.startswith(f"blk.{LAST}.")]:
            tensors[key.replace(f"blk.{LAST}.", f"blk.{LAST + 1}.")] = tensors[key]
        for module, weight in own.items():
            values = weight.numpy() + ("norm" in module)
            tensors[f"blk.{LAST + 1}.nextn.{IN_GGUF[module]}.weight"] = values

    if as_gguf:
        folder = write_gguf(folder / "headed.gguf", model, byte_tokenizer(), edit=add_block)
    return folder, model, head


@torch.inference_mode()
def head_states(model, head, token_ids, states):
    embedded = model.model.embed_tokens(torch.tensor([token_ids]))
    positions = torch.arange(len(token_ids)).expand(3, 1, -1)
    mask = torch.full((len(token_ids),) * 2, -torch.inf).triu(1)[None, None]
    angles = model.model.rotary_emb(embedded, positions)
    return head(embedded, states[None], angles, mask, None, None)[0]


@pytest.mark.parametrize("on_ggml", [False, True])
@pytest.mark.parametrize(
    ("name", "as_gguf"), [("qwen3_5", False), ("qwen3_5", True), ("qwen3_5_moe", False)]
)
@torch.no_grad()
def test_the_head_computes_what_transformers_layer_does(tmp_path, name, as_gguf, on_ggml):
    path, model, reference = save_with_head(tmp_path, name, as_gguf)
    if on_ggml:
        runner = open_ggml_runner(path)
        options = ModelOptions(model="tiny", dtype="float32")
        head = load_draft_head(source_of(path), runner, options, *QUIET)
    else:
        engine = open_backend(path)._engine
        runner, head = engine.model.runner, engine.drafter.runner
    states = model.model(torch.tensor([TOKENS])).last_hidden_state[0]
    ours = runner.forward([Span(TOKENS, runner.new_cache(), wants_states=True)], Event())
    assert (
        usual_error(model.lm_head(torch.tensor(ours.states[-1:])), torch.tensor(ours.logits)) < 0.02
    )
    assert not on_ggml or usual_error(torch.tensor(ours.states), states) < 0.005  # the CPU's are q8

    span = Span(TOKENS[1:], head.new_cache(), len(TOKENS) - 1, states[:-1].numpy(), True)
    output = head.forward([span], Event())
    expected = head_states(model, reference, TOKENS[1:], states[:-1])
    limit = 0.005 if on_ggml else 0.04
    assert usual_error(torch.tensor(output.states), expected) < limit
    assert usual_error(torch.tensor(output.logits), model.lm_head(expected)) < limit


def test_the_head_is_given_each_token_beside_the_state_before_it(tmp_path):
    engine = always_drafting(open_backend(save_with_head(tmp_path, "qwen3_5")[0])._engine)
    head, runner = engine.drafter.runner, engine.model.runner
    settings = {"max_tokens": 40, "request": {"logit_bias": {EOS: -100, END: -100}}}
    given = []  # by the head's position: the token and the state that it was last given there
    run = head.forward

    def watching(spans, cancel):
        (span,) = spans
        given[span.cache.length :] = zip(span.token_ids, span.states, strict=True)
        return run(spans, cancel)

    head.forward = watching
    drafted = ask(engine, "Hi", **settings)
    whole = engine.model.token_ids.copy()
    assert drafted.stats.drafted_tokens and drafted.stats.drafter == "its own draft head"
    assert drafted.token_ids == ask(engine, "Hi", speculation=False, **settings).token_ids

    states = runner.forward([Span(whole, runner.new_cache(), wants_states=True)], Event()).states
    settled = given[: drafted.stats.prompt_tokens + 3]
    assert [token_id for token_id, _ in settled] == whole[1 : len(settled) + 1]
    assert np.array_equal([state for _, state in settled], states[: len(settled)])
