from dataclasses import replace
from threading import Event

import pytest
import torch

from tests.support.replies import (
    always_drafting,
    ask,
    chat_format,
    open_backend,
    open_ggml_runner,
    read,
)
from tests.support.tiny import (
    END,
    EOS,
    byte_tokenizer,
    relative_error,
    save_fast,
    save_tiny,
    tiny_model,
)
from tokenglass.core.errors import ModelError
from tokenglass.core.events import Token
from tokenglass.engine.drafters import Guess, ModelDrafter, PromptLookup
from tokenglass.engine.engine import Engine
from tokenglass.engine.payoff import REMEMBERED_PASSES, Odds, Payoff
from tokenglass.models.discovery import LocalModel
from tokenglass.runners.base import Span
from tokenglass.runners.transformers.runner import TransformersRunner

NO_END = {EOS: -100, END: -100}
TEXT = "The libary opened in 1911, in a brick building beside the river. It had one reading room."
EDIT = f"Repeat this text exactly, and nothing else:\n\n{TEXT}"


@pytest.fixture(scope="module")
def backend(smol_folder):
    return open_backend(smol_folder)


@pytest.mark.parametrize(
    "settings",
    [{}, {"stop": ["brick"]}, {"max_tokens": 13}]
    + [{"greedy": False, "seed": seed, "repetition_penalty": 1.05} for seed in range(4)],
)
def test_a_reply_is_the_same_with_and_without_drafts(backend, settings):
    settings = {"max_tokens": 60} | settings
    plain, drafted = (ask(backend, EDIT, speculation=on, **settings) for on in (False, True))
    assert drafted.token_ids == plain.token_ids and drafted.text == plain.text
    assert (drafted.stats.kv_tokens, drafted.end.reason) == (
        plain.stats.kv_tokens,
        plain.end.reason,
    )
    assert plain.stats.drafted_tokens == 0
    assert "seed" in settings or drafted.stats.accepted_tokens > drafted.stats.reply_tokens / 3


def test_stop_in_mid_draft_leaves_a_cache_that_the_next_turn_reuses(backend):
    def stop(event, _, cancel):
        if isinstance(event, Token) and event.stats.accepted_tokens == 1:
            cancel.set()

    first = ask(backend, EDIT, on_event=stop)
    assert first.stats.kv_tokens == first.stats.prompt_tokens + first.stats.reply_tokens - 1
    second = ask(backend, EDIT, first.text, "Go on.", max_tokens=1)
    assert second.stats.reused_tokens == first.stats.kv_tokens


def test_drafts_work_on_the_transformers_runner_and_stay_inside_the_context():
    runner = TransformersRunner(
        tiny_model("gpt2", max_position_embeddings=64, initializer_range=0.02)
    )
    runner.longest_draft = 7
    engine = Engine(runner, chat_format(byte_tokenizer()), 64)
    plain, drafted = (ask(engine, "Hi", speculation=on) for on in (False, True))
    assert drafted.token_ids == plain.token_ids and drafted.stats.accepted_tokens > 10


def test_lookup_is_surer_of_a_longer_match():
    short, long = (PromptLookup([*range(30), 99, *range(start, 20)]) for start in (17, 2))
    assert [guess.token_id for guess in short.guesses(3)] == [20, 21, 22]
    assert short.guesses(1)[0].odds.prior < 0.5 < 0.9 < long.guesses(1)[0].odds.prior
    assert PromptLookup([1, 2, 3, -5, 1, 2, 3]).guesses(3) == []


def payoff_with(seconds_by_rows):
    payoff = Payoff()
    for rows, seconds in [*seconds_by_rows.items()] * 3:
        payoff.note_pass(rows, 100, seconds)
    return payoff


def test_a_draft_is_as_long_as_its_measured_cost_allows():
    likely = [0.8] * 7
    assert payoff_with(dict.fromkeys(range(1, 9), 1.0)).costs(7, 0).best_length(likely, 0) == 7
    steep_after_four = {rows: max(1.0, rows / 4) for rows in range(1, 9)}
    assert payoff_with(steep_after_four).costs(7, 0).best_length(likely, 0) == 3
    no_gain = payoff_with({rows: float(rows) for rows in range(1, 9)})
    assert no_gain.costs(7, 0).best_length(likely, 0) == 0
    for _ in range(REMEMBERED_PASSES):
        no_gain.note_pass(1, 100, 1.0)
    assert no_gain.costs(7, 0).best_length(likely, 0) > 0  # so it is measured again


def drafted_by(model, folder, **options):
    return always_drafting(open_backend(model, draft=str(folder), **options)._engine)


@pytest.fixture(scope="module")
def smol_with_itself(smol_folder):
    return drafted_by(smol_folder, smol_folder)


@pytest.mark.parametrize(
    ("settings", "asked"),
    [
        ({"seed": 1}, {}),
        ({"seed": 2, "repetition_penalty": 1.3, "presence_penalty": 1.0}, {}),
        ({"seed": 3}, {"schema": {"type": "object", "properties": {"a": {"type": "string"}}}}),
    ],
)
def test_a_draft_model_leaves_a_sampled_reply_as_it_is(smol_with_itself, settings, asked):
    def move_sliders(event, request, _):
        if isinstance(event, Token) and event.stats.reply_tokens == 10:
            return replace(request.decoding, temperature=1.1, top_k=5)
        return None

    settings = settings | {"greedy": False, "max_tokens": 24, "request": asked}
    plain, drafted = (
        ask(
            smol_with_itself,
            "Why is snow white?",
            on_event=move_sliders,
            speculation=on,
            **settings,
        )
        for on in (False, True)
    )
    assert drafted.token_ids == plain.token_ids
    assert drafted.stats.drafted_tokens > 0 and drafted.stats.drafter


def test_a_drafter_has_the_replys_penalties(smol_with_itself):
    settings = {"repetition_penalty": 1.8, "frequency_penalty": 1.0, "max_tokens": 24}
    stats = ask(smol_with_itself, "Name some birds.", **settings).stats
    assert stats.accepted_tokens == stats.drafted_tokens > 8


def save_with_noisy_twin(tmp_path, name):
    model = save_fast(tmp_path / "model", name)
    for weight in model.parameters():
        weight.data += 0.03 * weight.std().nan_to_num() * torch.randn_like(weight)
    model.save_pretrained(tmp_path / "twin")
    byte_tokenizer().save_pretrained(tmp_path / "twin")
    return tmp_path / "model", tmp_path / "twin"


@pytest.mark.parametrize(
    ("name", "kv"), [("qwen3_5", "auto"), ("qwen3_5", "q8"), ("lfm3", "auto"), ("gemma4", "auto")]
)
def test_a_wrong_draft_is_taken_back_without_reading_a_token_twice(tmp_path, name, kv):
    engine = drafted_by(*save_with_noisy_twin(tmp_path, name), kv=kv)
    settings = {"max_tokens": 150, "loop_guard": False, "request": {"logit_bias": NO_END}}
    plain = ask(engine, "Hi", speculation=False, **settings)
    runner, rows = engine.model.runner, []
    run = runner.forward

    def counting(spans, cancel):
        rows.append(len(spans[0].token_ids) - spans[0].logit_rows)
        return run(spans, cancel)

    runner.forward = counting
    drafted = ask(engine, "Hi", **settings)
    stats = drafted.stats
    assert drafted.token_ids == plain.token_ids and stats.kv_tokens == plain.stats.kv_tokens
    assert 10 < stats.accepted_tokens < stats.drafted_tokens - 10
    assert not any(rows[2:])


def test_a_drafter_with_a_good_record_rests_when_it_keeps_missing(tmp_path, monkeypatch):
    engine = drafted_by(*save_with_noisy_twin(tmp_path, "lfm3"))
    asked = []

    def wrong_guess(self, penalise):
        asked.append(1)
        yield from ()
        return Guess(7, Odds("unlikely", 0.0))

    monkeypatch.setattr(ModelDrafter, "guess", wrong_guess)
    monkeypatch.setattr(PromptLookup, "guesses", lambda *_: [])
    monkeypatch.setattr(Payoff, "note_guess", lambda *_: None)
    bias = {"logit_bias": NO_END | {7: -100}}
    ask(engine, "Hi", max_tokens=150, loop_guard=False, request=bias)
    assert 5 <= len(asked) <= 10


@pytest.mark.parametrize("name", ["qwen3_5", "lfm3"])
def test_the_gpu_runner_takes_back_part_of_a_draft(tmp_path, name):
    save_fast(tmp_path, name)
    runner = open_ggml_runner(tmp_path)
    expected = read(runner, [5, 6, 7, 8, 9, 30])
    read(runner, [5, 6, 7], cache := runner.new_cache())
    runner.take_back(cache, 2, runner.forward([Span([8, 9, 10, 11], cache, 4)], Event()))
    assert cache.token_ids == [5, 6, 7, 8, 9]
    assert relative_error(read(runner, [30], cache), expected) < 0.005


def test_a_draft_model_with_another_vocabulary_is_refused(smol_folder, tiny_folder):
    with pytest.raises(ModelError, match="vocabularies differ"):
        open_backend(smol_folder, draft=str(tiny_folder))


def test_auto_finds_a_small_model_of_the_same_family_on_disk(tmp_path, monkeypatch):
    large = save_tiny(tmp_path / "large", num_hidden_layers=16, hidden_size=128)
    small = save_tiny(tmp_path / "small")
    other = save_tiny(tmp_path / "other", vocab_size=300, num_hidden_layers=3)
    on_disk = [LocalModel(str(each), "", each, 1) for each in (large, other, small)]
    monkeypatch.setattr("tokenglass.models.drafters.models_on_disk", lambda: on_disk)
    monkeypatch.setattr("tokenglass.models.drafters.LEAST_MODEL_BYTES", 0)
    assert open_backend(large).info.drafter == "small"
    assert open_backend(large, draft="none").info.drafter == ""
    monkeypatch.setattr("tokenglass.core.memory.available_memory", lambda: 0)
    assert open_backend(large).info.drafter == ""
