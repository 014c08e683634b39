import gc
import json
import shutil
import weakref
from itertools import pairwise
from threading import Event
from types import SimpleNamespace

import psutil
import pytest
import torch
import transformers

from tests.support.replies import ask, open_backend
from tests.support.tiny import SHAPE, byte_tokenizer, save_tiny
from tokenglass.backends.local import LocalBackend
from tokenglass.core import nvidia
from tokenglass.core.errors import Cancelled, ModelError
from tokenglass.core.settings import ModelOptions


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "my model ü")


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def refusal(folder, **options):
    with pytest.raises(ModelError) as caught:
        open_backend(folder, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_info_describes_the_loaded_model(folder):
    edit_json(folder / "generation_config.json", do_sample=True, temperature=0.6, top_k=20)
    info = open_backend(folder, dtype="bfloat16", threads=1, context=100).info
    assert (info.name, info.context) == ("my model ü", 100)
    assert (info.weights, info.device_label) == ("bfloat16", "CPU · 1 thread")
    assert (info.suggested["temperature"], info.suggested["top_p"]) == (0.6, 1)


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_stop_ids_come_from_either_config(folder, file):
    reply = ask(open_backend(folder), "Hi", max_tokens=4).token_ids
    edit_json(folder / file, eos_token_id=[1, reply[2]])
    assert ask(open_backend(folder), "Hi").token_ids == reply[:2]


def test_an_encoder_is_refused(tmp_path):
    transformers.BertForMaskedLM(transformers.BertConfig(**SHAPE)).save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)
    assert "not a causal language model" in refusal(tmp_path)


def test_a_models_own_code_never_runs(folder, tmp_path):
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    edit_json(folder / "config.json", auto_map=code)
    assert open_backend(folder).info.runner  # a known family loads through the library's code
    edit_json(folder / "config.json", model_type="own")
    assert "never runs a model's code" in refusal(folder)
    assert not (tmp_path / "ran").exists()


def test_a_pickle_is_never_opened(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert "pickle" in refusal(folder)


@pytest.mark.parametrize("size", [0, 5, 100, 50_000])
def test_truncated_weights_are_named(folder, size):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:size])
    assert "model.safetensors" in refusal(folder) and "cut short" in refusal(folder)


@pytest.mark.parametrize("runner", ["cpu", "transformers"])
def test_missing_weights_are_not_filled_with_noise(folder, runner):
    edit_json(folder / "config.json", num_hidden_layers=3)
    assert "lacks weights" in refusal(folder, runner=runner)


def test_a_missing_tokenizer_is_named(folder):
    for file in folder.glob("tokenizer*"):
        file.unlink()
    assert "tokenizer" in refusal(folder)


@pytest.mark.parametrize(
    ("longest", "gib", "context"),
    [(10**6, 999, 32_768), (20_000, 999, 20_000), (10**6, 12, 16_384), (10**6, 1, 8192)],
)
def test_the_context_is_as_large_as_the_model_and_memory_allow(
    tmp_path, monkeypatch, longest, gib, context
):
    save_tiny(tmp_path, max_position_embeddings=longest)
    monkeypatch.setattr("tokenglass.engine.loading.installed_memory", lambda: gib * 2**30)
    monkeypatch.setattr("tokenglass.core.kv.CacheShape.size", lambda _, tokens, *__: tokens * 2**17)
    assert open_backend(tmp_path).info.context == context
    assert open_backend(tmp_path, context=100).info.context == 100


def test_a_context_beyond_the_model_is_refused(folder):
    assert "at most 512 tokens" in refusal(folder, context=513)


@pytest.mark.skipif(nvidia.has_card(), reason="there is a GPU")
def test_a_missing_gpu_is_named(folder):
    assert "NVIDIA GPU" in refusal(folder, device="cuda")


def test_out_of_memory_at_load_says_what_to_lower(folder, monkeypatch):
    def allocate_too_much(*_, **__):
        torch.empty(2**60, dtype=torch.int8)

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", allocate_too_much)
    assert "Lower the context or the precision" in refusal(folder, runner="transformers")


def test_short_memory_halves_the_precision_then_refuses(folder, monkeypatch):
    memory = SimpleNamespace(total=10**9, available=400_000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert open_backend(folder, weights="original").info.weights == "bfloat16"
    for memory.total, weights in ((170_000, "q6"), (140_000, "q4")):
        assert open_backend(folder).info.weights == weights
    memory.total = 1000
    assert "smaller model" in refusal(folder)


@pytest.mark.parametrize("runner", ["cpu", "transformers"])
def test_loading_can_be_cancelled_between_tensors(folder, runner, cache):
    cancel, seen = Event(), []

    def report(progress):
        seen.append(progress)
        if progress.done:
            cancel.set()

    with pytest.raises(Cancelled):
        LocalBackend(ModelOptions(model=str(folder), runner=runner), report, cancel)
    assert 0 < seen[-1].done < seen[-1].total / 2 and not list(cache.glob("weights/*.partial"))


@pytest.mark.parametrize("kind", ["cpu", "transformers"])
def test_memory_returns_when_models_are_switched(smol_folder, folder, kind):
    resident = []
    for model in [smol_folder, folder] * 4:
        backend = open_backend(model, runner=kind)
        ask(backend, "Hi", max_tokens=2)
        runner = weakref.ref(backend._engine.model.runner)
        backend.close()
        assert runner() is None
        gc.collect()
        resident.append(psutil.Process().memory_info().rss)
    # A leak would add the larger model's 136 MiB or more in every round. The allocator's own
    # memory also steps up now and then, by an amount that depends on the tests before this one.
    growth = [later - earlier for earlier, later in pairwise(resident[1::2])]
    assert min(growth) < 25 * 2**20
