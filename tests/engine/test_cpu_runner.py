"""The CPU runner against transformers, how it is chosen, and its cache of prepared weights."""

import json
import os
import random
from threading import Event

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.support.kernels import RoundingOps
from tests.support.replies import ask, open_backend, open_runner, plain_logits, read
from tests.support.tiny import FAST_FAMILIES, relative_error, save_fast, save_tiny, usual_error
from tokenglass.backends.local import LocalBackend
from tokenglass.core.errors import Cancelled, ModelError, TokenglassError
from tokenglass.core.kv import KV_FORMATS
from tokenglass.core.memory import SHARE_OF_MEMORY
from tokenglass.core.settings import ModelOptions

TOKENS = random.Random(0).choices(range(4, 260), k=150)


def logits_of(runner, tokens=TOKENS):
    return read(runner, tokens, rows=len(tokens))


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENGLASS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "weights"


@pytest.mark.parametrize("name", FAST_FAMILIES)
def test_each_family_matches_transformers(name, tmp_path):
    """Rounding moves a tiny model far, so it is also held to the torch pass that rounds alike."""
    model = save_fast(tmp_path, name)
    runner = open_runner(tmp_path)
    assert runner.placement.runner == "cpu"
    for tokens in (TOKENS[:12], TOKENS):
        expected = model(torch.tensor([tokens])).logits[0].detach()
        assert usual_error(logits_of(runner, tokens), expected) < (0.12 if "3_5" in name else 0.06)
        assert relative_error(plain_logits(tmp_path, tokens), expected) < 1e-4
    for weights in ("q8", "q4"):
        rounded = plain_logits(tmp_path, TOKENS, weights, RoundingOps)
        assert usual_error(logits_of(open_runner(tmp_path, weights=weights)), rounded) < 0.035


def test_the_text_half_of_a_gemma_that_sees_images(tmp_path):
    save_fast(tmp_path, "gemma3")
    expected = logits_of(open_runner(tmp_path))
    config, weights = tmp_path / "config.json", tmp_path / "model.safetensors"
    outer = {"model_type": "gemma3", "tie_word_embeddings": False}
    config.write_text(json.dumps(outer | {"text_config": json.loads(config.read_text())}))
    save_file({f"language_model.{k}": v.clone() for k, v in load_file(weights).items()}, weights)
    assert logits_of(open_runner(tmp_path)).equal(expected)


@pytest.mark.parametrize(("weights", "most"), [("q8", 0.006), ("q4", 0.07)])
def test_the_real_model_stays_close_to_float32(smol_folder, weights, most):
    tokens = transformers.AutoTokenizer.from_pretrained(smol_folder).encode(random.__doc__)
    truth = logits_of(open_runner(smol_folder, dtype="float32"), tokens).log_softmax(-1)
    ours = logits_of(open_runner(smol_folder, weights=weights), tokens).log_softmax(-1)
    assert 0 < (truth.exp() * (truth - ours)).sum(-1).mean() < most


def test_auto_takes_the_best_form_that_fits(tmp_path, monkeypatch):
    save_fast(tmp_path, "llama")
    runners = {form: open_runner(tmp_path, weights=form) for form in ("q8", "q6", "q4")}
    errors = [usual_error(logits_of(each), logits_of(runners["q8"])) for each in runners.values()]
    assert errors == sorted(set(errors))
    for form, runner in runners.items():
        memory = runner.placement.weight_bytes / SHARE_OF_MEMORY + 1
        monkeypatch.setattr("tokenglass.formats.plan.installed_memory", lambda room=memory: room)
        assert open_runner(tmp_path).placement.weights == form


def test_calibrating_shows_progress_and_can_be_cancelled(tmp_path, own_cache):
    save_fast(tmp_path, "mixtral")
    cancel, shares = Event(), []

    def report(progress):
        if progress.step.startswith("Preparing weights"):
            shares.append(progress.done / progress.total)
            if shares[-1] > 0.3:
                cancel.set()

    with pytest.raises(Cancelled):
        LocalBackend(ModelOptions(model=str(tmp_path), device="cpu", weights="q4"), report, cancel)
    assert shares == sorted(shares) and shares[-1] < 0.5 and not any(own_cache.iterdir())


def test_logits_have_the_same_bits_alone_or_in_a_chunk_as_the_cache_grows(tmp_path):
    save_tiny(tmp_path, max_position_embeddings=1024)
    runner, tokens = open_runner(tmp_path, threads=5), TOKENS * 5
    cache = runner.new_cache()
    steps = torch.cat([read(runner, [token], cache) for token in tokens])
    assert steps.equal(logits_of(runner, tokens))
    assert sum(cache.layer_bytes) == 2 * 2 * 2 * 16 * len(tokens) * 2


@pytest.mark.parametrize("kv", KV_FORMATS)
def test_a_snapshot_holds_nothing_of_the_tokens_that_were_cut(tiny_folder, kv):
    model = open_backend(tiny_folder, kv=kv)._engine.model

    def cut_back(length, tail):
        model.clear()
        model.read([*TOKENS[:length], *tail], Event())
        model.rewind(length)
        return model.cache

    for length, count in ((2, 5), (83, 5), (83, 60)):
        first, second = (cut_back(length, [token] * count).snapshot() for token in (7, 8))
        assert all(map(np.array_equal, first.buffers, second.buffers))
        logits = model.read(TOKENS[:9], Event())
        cut_back(length, [8] * count)
        assert np.array_equal(logits, model.read(TOKENS[:9], Event()))


@pytest.mark.parametrize(
    ("family", "changes", "reason"),
    [
        ("gpt2", {}, "gpt2 family"),
        ("llama", {"head_dim": 24}, "heads of size 24"),
        ("llama", {"hidden_act": "relu"}, "activation relu"),
    ],
)
def test_what_it_cannot_serve_goes_to_transformers_with_the_reason(
    tmp_path, family, changes, reason
):
    info = open_backend(save_tiny(tmp_path, family, **changes)).info
    assert info.runner == "transformers" and reason in info.notes[0]
    with pytest.raises(ModelError, match=reason):
        open_backend(tmp_path, runner="cpu")


@pytest.mark.parametrize(
    "options",
    [{"runner": "cpu", "weights": "original"}, {"runner": "transformers", "weights": "q4"}],
)
def test_options_that_contradict_each_other_are_refused(tiny_folder, options):
    with pytest.raises(TokenglassError, match="on auto"):
        open_backend(tiny_folder, **options)


def test_weights_of_the_wrong_shape_or_not_numbers_never_reach_a_kernel(tmp_path):
    save_tiny(tmp_path)
    file, name = tmp_path / "model.safetensors", "model.layers.1.mlp.up_proj.weight"
    tensors = {key: tensor.clone() for key, tensor in load_file(file).items()}
    for wrong, message in ((tensors[name][:-1], "shape"), (tensors[name] / 0, "not numbers")):
        save_file(tensors | {name: wrong}, file)
        with pytest.raises(ModelError, match=message):
            open_backend(tmp_path)


def test_a_token_beyond_the_vocabulary_is_refused(tmp_path):
    answer = ask(open_backend(save_tiny(tmp_path, vocab_size=100)), "é")
    assert "tokens that the model lacks" in answer.end.message


def test_a_beam_cannot_take_a_token_beyond_the_vocabulary(tiny_folder):
    runner = open_runner(tiny_folder)
    with pytest.raises(ModelError, match="tokens that the model lacks"):
        runner.fork(runner.new_cache()).forward([260], Event())


@pytest.mark.parametrize("damage", ["none", "cut short", "one bit", "all zeros"])
def test_prepared_weights_are_reused_or_rebuilt(tiny_folder, own_cache, damage):
    expected = logits_of(open_runner(tiny_folder))
    (entry,) = own_cache.iterdir()
    whole = entry.read_bytes()
    flipped = whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]
    damaged = {"cut short": whole[:-100], "one bit": flipped, "all zeros": bytes(len(whole))}
    entry.write_bytes(damaged.get(damage, whole))
    steps = []
    LocalBackend(ModelOptions(model=str(tiny_folder), runner="cpu"), steps.append, Event())
    assert logits_of(open_runner(tiny_folder)).equal(expected)
    assert entry.read_bytes() == whole
    assert any("Preparing weights" in each.step for each in steps) == (damage != "none")


def test_a_changed_model_is_prepared_again(tmp_path, own_cache):
    before = logits_of(open_runner(save_tiny(tmp_path / "model")))
    assert not logits_of(open_runner(save_tiny(tmp_path / "model", initializer_range=0.1))).equal(
        before
    )


def test_the_cache_drops_the_least_recently_used_and_abandoned_files(
    tmp_path, own_cache, monkeypatch
):
    folders, entries = [save_tiny(tmp_path / name) for name in "abc"], []
    for age, folder in enumerate(folders[:2]):
        open_backend(folder).close()
        entries += set(own_cache.iterdir()) - set(entries)
        os.utime(entries[-1], (age, age))
    (abandoned := own_cache / "killed.1.partial").write_bytes(b"half")
    os.utime(abandoned, (0, 0))
    monkeypatch.setenv("TOKENGLASS_CACHE_GIB", str(2.5 * entries[0].stat().st_size / 2**30))
    open_backend(folders[0]).close()
    open_backend(folders[2]).close()
    assert [file.exists() for file in (*entries, abandoned)] == [True, False, False]


def test_a_cache_that_cannot_be_written_leaves_transformers(tiny_folder, own_cache):
    own_cache.parent.write_text("a file is in the way")
    info = open_backend(tiny_folder).info
    assert info.runner == "transformers" and "can't be written" in info.notes[0]
