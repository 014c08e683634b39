"""Inkling 2 Mini with unusual configs, and on the transformers runner."""

from threading import Event

import pytest
import torch
import transformers

from tests.support.replies import open_ggml_runner, read
from tests.support.tiny import byte_tokenizer, tiny_fast
from tokenglass.arch.config import ModelConfig
from tokenglass.arch.registry import describe
from tokenglass.arch.spec import Unsupported
from tokenglass.core.settings import ModelOptions
from tokenglass.formats.source import ModelSource
from tokenglass.runners.base import Span
from tokenglass.runners.observing import Watch
from tokenglass.runners.transformers.loading import load_transformers_runner
from tokenglass.runners.transformers.runner import TransformersRunner

PUBLISHED_LAYERS = {
    "num_hidden_layers": 24,
    "layer_types": None,
    "n_layers_per_attn_res_block": 6,
    "loop_layer_index_start": 6,
    "loop_layer_index_end": 18,
    "n_routed_experts": 8,
    "num_experts_per_tok": 8,
}


@pytest.mark.parametrize(
    "changes", [{"unpadded_vocab_size": 300_000}, {"mlp_gate_softcap": 0}, {"mlp_up_softcap": 0}]
)
def test_a_config_that_no_runner_could_follow_is_refused(changes):
    values = transformers.Inkling2LoopTextConfig().to_dict()
    assert len(describe(ModelConfig(values)).layers) == 48
    with pytest.raises(Unsupported):
        describe(ModelConfig(values | changes))


@pytest.mark.parametrize("changes", [PUBLISHED_LAYERS, {"conv_kernel_size": 40}])
def test_the_graph_has_room_for_all_nodes(tmp_path, changes):
    tiny_fast("inkling2_loop", **changes).save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)
    runner = open_ggml_runner(tmp_path)
    found = runner.forward([Span([5, 6, 7], runner.new_cache(), 3)], Event(), Watch(layers=True))
    assert all(found.experts)


def test_transformers_runs_its_shape_with_random_weights(tmp_path):
    tiny_fast("inkling2_loop").config.save_pretrained(tmp_path)
    source = ModelSource(None, str(tmp_path / "config.json"))
    options = ModelOptions(model=source.name)
    runner = load_transformers_runner(source, options, "cpu", lambda _: None, Event())
    assert read(runner, [5, 6, 7]).shape == (1, 260)


def test_transformers_copies_and_restores_the_caches_of_further_passes():
    runner, tokens = TransformersRunner(tiny_fast("inkling2_loop")), list(range(10, 40))
    read(runner, tokens[:20], cache := runner.new_cache())
    cache.checkpoint()
    read(runner, [5, 6, 7], cache)
    copied, restored = runner.new_cache(), runner.new_cache()
    copied.copy_from(cache)
    restored.restore(cache.snapshot())
    for each in (cache, copied, restored):
        assert each.rewind(21) == 20
        torch.testing.assert_close(read(runner, tokens[20:], each), read(runner, tokens))
