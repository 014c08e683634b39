"""A new kind of layer needs only its class, its family and this entry: no runner knows of it.

This one attends, and keeps two recurrent slots as well, which no layer of ours does.
"""

import random
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

from tests.support.replies import open_ggml_runner, open_runner, plain_logits, read
from tests.support.tiny import relative_error, save_fast, usual_error
from tokenglass.arch import registry
from tokenglass.arch.checking import ShapeOps, check_pass
from tokenglass.arch.families.llama import Llama
from tokenglass.arch.layers.attention import Attention
from tokenglass.arch.ops import Activation, Slot
from tokenglass.arch.spec import Unsupported
from tokenglass.runners.plain import PlainOps

TOKENS = random.Random(0).choices(range(4, 260), k=90)
TAPS = {"smooth_keys": 3, "smooth_values": 2}


@dataclass(frozen=True, kw_only=True)
class SmoothedAttention(Attention):
    def matrices(self, hidden):
        return super().matrices(hidden) | {"bypass": (hidden, hidden)}

    def floats(self, hidden):
        return {name: (self.kv_heads * self.head_size, taps) for name, taps in TAPS.items()}

    def state(self):
        width = self.kv_heads * self.head_size
        return *super().state(), *(Slot(name, (taps - 1, width)) for name, taps in TAPS.items())

    def forward(self, ops, x):
        queries, keys, values, bypass = ops.project(x, "q", "k", "v", "bypass")
        keys, values = ops.convolve(keys, "smooth_keys"), ops.convolve(values, "smooth_values")
        (result,) = ops.project(ops.attend(self, queries, keys, values), "o")
        return ops.add(result, ops.gate(bypass, x, Activation("sigmoid")), 0.5)


class Smoothed(Llama):
    layer_modules = Llama.layer_modules | {name: name for name in (*TAPS, "bypass")}

    def mixer(self, config, index):
        return SmoothedAttention(**vars(self.attention(config, index)))


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Saves such a model, and gives its logits from transformers' Llama with hooks."""
    monkeypatch.setattr(registry, "all_families", lambda: (Smoothed(),))
    model = save_fast(tmp_path, "llama")
    tensors = {
        name: each.clone() for name, each in load_file(tmp_path / "model.safetensors").items()
    }
    for index, layer in enumerate(model.model.layers):
        attention = layer.self_attn
        for name, module in zip(TAPS, (attention.k_proj, attention.v_proj), strict=True):
            taps = tensors[f"model.layers.{index}.{name}.weight"] = torch.rand(32, 1, TAPS[name])
            module.register_forward_hook(
                lambda _, __, x, t=taps: F.conv1d(F.pad(x.mT, (t.shape[2] - 1, 0)), t, groups=32).mT
            )
        bypass = tensors[f"model.layers.{index}.bypass.weight"] = 0.2 * torch.randn(64, 64)

        def add_bypass(module, _, given, result, bypass=bypass):
            x = given["hidden_states"]
            return result[0] + 0.5 * x * F.linear(x, bypass).sigmoid(), *result[1:]

        attention.register_forward_hook(add_bypass, with_kwargs=True)
    save_file(tensors, tmp_path / "model.safetensors")
    return model(torch.tensor([TOKENS])).logits[0].detach()


def test_it_runs_in_plain_torch(tmp_path, expected):
    assert relative_error(plain_logits(tmp_path, TOKENS), expected) < 1e-4


@pytest.mark.parametrize(
    ("open_it", "weights", "most"),
    [(open_runner, "q8", 0.06), (open_runner, "q4", 0.4), (open_ggml_runner, "original", 0.005)],
)
def test_it_runs_rewinds_and_is_saved_on_each_runner(tmp_path, expected, open_it, weights, most):
    runner = open_it(tmp_path, weights=weights)
    assert runner.placement.runner != "transformers"
    prefill = read(runner, TOKENS[:80], cache := runner.new_cache(), rows=80)
    cache.checkpoint()
    read(runner, [5, 6, 7], cache)
    (other := runner.new_cache()).restore(cache.snapshot())
    assert other.rewind(81) == 80
    steps = torch.cat([read(runner, [each], other) for each in TOKENS[80:]])
    assert max(usual_error(prefill, expected[:80]), usual_error(steps, expected[80:])) < most
    assert sum(other.layer_bytes) == runner.cache_shape.size(len(TOKENS), 2)


def test_a_missing_op_or_a_wrong_shape_is_refused_by_name(tmp_path, expected, monkeypatch):
    spec = open_runner(tmp_path)._spec
    lacking = type("Lacking", (), {n: None for n in dir(PlainOps) if n[0] != "_" and n != "gate"})
    with pytest.raises(Unsupported, match="lacks the operation gate"):
        check_pass(ShapeOps(spec), lacking)
    monkeypatch.setattr(SmoothedAttention, "state", Attention.state)
    with pytest.raises(Unsupported, match="layer 0 lacks the state smooth_keys"):
        check_pass(ShapeOps(spec))
