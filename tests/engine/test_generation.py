"""The decode loop against transformers' generate(), and the cache across turns."""

from dataclasses import replace
from threading import Event

import pytest
import torch
import transformers
from accelerate import dispatch_model

from tests.support.replies import as_messages, ask, chat_format, open_backend
from tests.support.tiny import END, EOS, FAMILIES, byte_tokenizer, save_tiny, tiny_model
from tokenglass.core.events import PrefillProgress, Token
from tokenglass.core.openai_messages import to_openai
from tokenglass.engine.cache.cached_model import reusable
from tokenglass.engine.engine import Engine
from tokenglass.engine.generation import CHECKPOINT_MARGIN
from tokenglass.runners.cache import KVCache
from tokenglass.runners.transformers.runner import TransformersRunner
from tokenglass.runners.transformers.storage import TransformersStorage

QUESTIONS = ["What is gravity?", "Who described it first?", "Say that again in French."]


def engine_for(model, context=512):
    return Engine(TransformersRunner(model), chat_format(byte_tokenizer()), context)


def generate(model, tokenizer, texts, limit, stop_ids):
    messages = to_openai(as_messages(*texts))
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    output = model.generate(**prompt, do_sample=False, max_new_tokens=limit, eos_token_id=stop_ids)
    return [n for n in output[0, prompt["input_ids"].shape[1] :].tolist() if n not in stop_ids]


def check_against_generate(folder, stop_ids, limit):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    warm = open_backend(folder, dtype="float32")
    texts = []
    for question in QUESTIONS:
        texts.append(question)
        expected = generate(model, tokenizer, texts, limit, stop_ids)
        reused = ask(warm, *texts, max_tokens=limit)
        fresh = ask(open_backend(folder, dtype="float32"), *texts, max_tokens=limit)
        assert reused.token_ids == fresh.token_ids == expected
        assert len(set(expected)) > 2
        assert (reused.stats.reused_tokens > 0) == (len(texts) > 1)
        assert fresh.stats.reused_tokens == 0
        texts.append(reused.text)


def test_the_real_model_matches_generate_over_several_turns(smol_folder):
    check_against_generate(smol_folder, [2], limit=24)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_matches_generate_over_several_turns(family, tmp_path):
    check_against_generate(save_tiny(tmp_path, family), [EOS, END], limit=16)


@pytest.mark.parametrize("family", FAMILIES)
def test_regenerate_and_edit_equal_a_cold_run(family):
    model = tiny_model(family)
    warm = engine_for(model)
    chat = ["The first question", "An answer", "The second question"]
    ask(warm, *chat, max_tokens=12)
    for texts in (chat, ["The first query", *chat[1:]]):
        prompt = warm.chat.encode(as_messages(*texts))
        kept = warm.model.cache.rewind(reusable(warm.model.token_ids, prompt))
        logits = warm.model.read(prompt[kept:], Event())
        torch.testing.assert_close(
            logits, engine_for(model).model.read(prompt, Event()), atol=2e-3, rtol=0
        )
        if texts is chat:
            assert kept >= len(prompt) - CHECKPOINT_MARGIN


def test_only_what_changed_is_prefilled(smol_folder):
    backend = open_backend(smol_folder, dtype="float32")
    first = ask(backend, "Name a colour.", max_tokens=8)
    assert first.stats.prefilled_tokens == first.stats.prompt_tokens
    assert ask(backend, "Name a colour.", max_tokens=8).stats.prefilled_tokens == 1
    follow_up = ask(backend, "Name a colour.", first.text, "And another?", max_tokens=1)
    assert follow_up.stats.reused_tokens == first.stats.kv_tokens
    edit = ask(backend, "Name a colour.", first.text, "And a fruit?", max_tokens=1)
    assert edit.stats.prefilled_tokens == 9  # " a fruit?", the turn's end, the reply's start


def test_kv_bytes_equal_the_formula(smol_folder):
    stats = ask(open_backend(smol_folder, dtype="float32"), "Hello", max_tokens=5).stats
    assert stats.kv_tokens == stats.reused_tokens + stats.prefilled_tokens + stats.decode_steps
    assert stats.kv_bytes == 2 * 30 * 3 * 64 * stats.kv_tokens * 4


def test_kv_bytes_of_llama_8b_are_128_kib_a_token():
    config = transformers.LlamaConfig(
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=32,
        num_attention_heads=32,
        num_key_value_heads=8,
    )
    with torch.device("meta"):  # the true shapes, with no memory behind them
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    cache = KVCache(TransformersStorage(config, None), None)
    for tokens, total in ((1, 128 * 2**10), (4095, 512 * 2**20)):
        model(torch.zeros(1, tokens, dtype=torch.long, device="meta"), cache=cache.storage.native)
        assert sum(cache.layer_bytes) == total


def test_a_long_prompt_is_chunked_and_keeps_one_row_of_a_262k_vocabulary():
    model = tiny_model(vocab_size=262_144, hidden_size=16, max_position_embeddings=2048)
    shapes = []
    model.lm_head.register_forward_hook(lambda _, __, logits: shapes.append(logits.shape))
    answer = ask(engine_for(model, 2048), "x" * 1000, max_tokens=1)
    assert len(shapes) == 8 and set(shapes) == {(1, 1, 262_144)}
    progress = [e.stats.prefilled_tokens for e in answer.events if isinstance(e, PrefillProgress)]
    assert progress == [*range(0, 1000, 128), answer.stats.prompt_tokens]


def test_stop_in_prefill_ends_within_one_layer_and_keeps_what_was_read():
    model = tiny_model(num_hidden_layers=4, max_position_embeddings=8192)
    engine, passes, flags = engine_for(model, 8192), [], []

    def stop_in_third_chunk(*_):
        passes.append(1)
        if len(passes) == 10:
            flags[0].set()

    for layer in model.model.layers:
        layer.register_forward_hook(stop_in_third_chunk)
    answer = ask(engine, "x" * 4000, on_event=lambda _, __, cancel: flags.append(cancel))
    assert answer.end.reason == "cancelled" and len(passes) == 10
    assert ask(engine, "x" * 4000, max_tokens=1).stats.reused_tokens == 256


def test_changed_settings_apply_from_the_next_token():
    def heat_up(event, request, _):
        is_due = isinstance(event, Token) and event.stats.reply_tokens == 5
        return is_due and replace(request.decoding, greedy=False, max_tokens=9)

    engine = engine_for(tiny_model())
    hot = {"temperature": 100, "top_k": 0, "top_p": 1, "seed": 1}
    greedy = ask(engine, "Hi", max_tokens=20, **hot).token_ids
    changed = ask(engine, "Hi", max_tokens=20, on_event=heat_up, **hot).token_ids
    assert changed[:5] == greedy[:5] and changed[5] != greedy[5] and len(changed) == 9


def test_a_seed_repeats_a_reply_and_every_reply_reports_its_seed():
    engine = engine_for(tiny_model())
    settings = {"greedy": False, "temperature": 1.5, "max_tokens": 20}
    first = ask(engine, "Hi", **settings)
    assert ask(engine, "Hi", seed=first.stats.seed, **settings).token_ids == first.token_ids
    assert len({tuple(ask(engine, "Hi", seed=n, **settings).token_ids) for n in range(3)}) == 3


def test_a_reply_ends_when_the_context_is_full():
    answer = ask(engine_for(tiny_model(), context=32), "Hi", max_tokens=100)
    assert answer.end.reason == "length"
    assert answer.stats.prompt_tokens + answer.stats.reply_tokens == 32


def test_nan_logits_suggest_another_precision():
    model = tiny_model()
    model.lm_head.weight.data[5] = float("nan")
    for greedy in (True, False):
        assert "another precision" in ask(engine_for(model), "Hi", greedy=greedy).end.message


def test_a_model_without_a_standard_cache_still_answers():
    model = tiny_model("rwkv", attention_hidden_size=64, context_length=512)
    engine = engine_for(model)
    expected = generate(model, byte_tokenizer(), ["Hi"], 6, [EOS, END])
    assert ask(engine, "Hi", max_tokens=6).token_ids == expected
    assert "no usable KV cache" in engine.model.runner.placement.notes[0]


def test_a_model_spread_by_accelerate_gives_the_same_reply_and_says_where_it_is(tmp_path):
    expected = ask(engine_for(tiny_model()), "Hi", max_tokens=8).token_ids
    homes = dict.fromkeys(["model.layers.0", "model.norm", "model.rotary_emb", "lm_head"], "cpu")
    homes |= {"model.embed_tokens": "disk", "model.layers.1": "disk"}
    engine = engine_for(dispatch_model(tiny_model(), homes, offload_dir=tmp_path))
    assert ask(engine, "Hi", max_tokens=8).token_ids == expected
    (note,) = engine.model.runner.placement.notes
    assert "on disk" in note and "on CPU" in note
