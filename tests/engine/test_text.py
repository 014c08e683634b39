"""Streamed text: whole characters, spaces, stop text, reasoning."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.replies import ask
from tests.support.scripted import scripted_engine
from tests.support.tiny import CHATML, END, START, byte_tokenizer, sentencepiece_tokenizer
from tokenglass.core.events import Token
from tokenglass.text.streaming import UNFINISHED, Detokenizer, MarkerScanner

BYTES, SENTENCEPIECE = byte_tokenizer(), sentencepiece_tokenizer()
both_kinds = pytest.mark.parametrize("tokenizer", [BYTES, SENTENCEPIECE], ids=["bytes", "pieces"])
THINKING = CHATML.replace("m.content", "m.content.split('</think>')[-1]").replace(
    "assistant\n{% endif", "assistant\n<think>\n{% endif"
)


def ids(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


@both_kinds
@given(
    text=st.text("abc \n🦩𠮷é")
    | st.text(st.characters(codec="utf-8", exclude_characters=UNFINISHED))
)
def test_streamed_text_equals_the_whole_decode(tokenizer, text):
    detokenizer = Detokenizer(tokenizer.decode)
    pieces = [detokenizer.push(token_id) for token_id in ids(tokenizer, text)]
    assert "".join(pieces) == tokenizer.decode(ids(tokenizer, text))


@both_kinds
def test_stopping_in_mid_character_shows_no_replacement(tokenizer):
    def stop_near_the_end(event, _, cancel):
        if isinstance(event, Token) and event.stats.reply_tokens == len(ids(tokenizer, "🦩𠮷")) - 2:
            cancel.set()

    assert ask(scripted_engine("🦩𠮷", tokenizer), "Hi").text == "🦩𠮷"
    stopped = ask(scripted_engine("🦩𠮷", tokenizer), "Hi", on_event=stop_near_the_end)
    assert (stopped.text, stopped.end.reason) == ("🦩", "cancelled")


def test_sentencepiece_spaces_are_kept_even_across_a_control_token():
    assert ask(scripted_engine("a b c", SENTENCEPIECE), "Hi").text == "a b c"
    script = [*ids(SENTENCEPIECE, "a"), START, *ids(SENTENCEPIECE, "b")]
    assert ask(scripted_engine(script, SENTENCEPIECE), "Hi").text == "a b"


@both_kinds
def test_the_stream_goes_on_after_invalid_bytes(tokenizer):
    stray = ids(tokenizer, "🦩")[-2:]
    script = ids(tokenizer, "é") + stray + ids(tokenizer, "abc")
    answer = ask(scripted_engine(script, tokenizer), "Hi")
    assert answer.text.startswith("é") and answer.text.endswith("abc")
    assert answer.tokens[-1].text == "c"


@pytest.mark.parametrize("stop_id", [END, 10, 11])
def test_stops_on_every_declared_id_and_on_the_templates_end_of_turn(stop_id):
    engine = scripted_engine([*ids(BYTES, "ok"), stop_id, *ids(BYTES, "more")], stop_ids=[10, 11])
    answer = ask(engine, "Hi")
    assert (answer.text, answer.end.reason) == ("ok", "stop")
    assert stop_id not in answer.token_ids


@pytest.mark.parametrize(
    ("reply", "shown"), [("a END b", "a "), ("Egg", "Egg"), ("EENDx", "E"), ("the EN", "the EN")]
)
def test_stop_text_never_leaks_and_near_misses_are_released(reply, shown):
    assert ask(scripted_engine(reply), "Hi", stop=["END"]).text == shown


@given(st.lists(st.text("ab", max_size=3)), st.text("ab", min_size=1, max_size=4))
def test_any_split_of_the_text_stops_at_the_same_place(pieces, marker):
    scanner = MarkerScanner([marker])
    shown = "".join(scanner.push(piece) for piece in pieces if not scanner.found)
    assert shown + ("" if scanner.found else scanner.held) == "".join(pieces).partition(marker)[0]


@pytest.mark.parametrize(
    ("reply", "reasoning", "text"),
    [
        ("\n<think>\nhm, END</think>\n\nYes", "hm, END", "Yes"),
        ("<think>cut short</th", "cut short</th\n", ""),
        ("<thing>", "", "<thing>"),
        ("<thi", "", "<thi"),
        ("Write <think> tags", "", "Write <think> tags"),
    ],
)
def test_reasoning_is_set_apart(reply, reasoning, text):
    answer = ask(scripted_engine(reply), "Hi", stop=["END"])
    assert (answer.reasoning, answer.text) == (reasoning, text)


def test_a_prompt_that_ends_in_think_starts_as_reasoning_and_reuses_the_common_prefix():
    tokenizer = byte_tokenizer(THINKING)
    engine = scripted_engine("hm</think>Yes", tokenizer)
    first = ask(engine, "Hi")
    assert (first.reasoning, first.text) == ("hm", "Yes")
    second = ask(engine, "Hi", first.text, "Why?")
    assert second.stats.reused_tokens == first.stats.prompt_tokens - len("<think>\n")


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory."),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
        MemoryError(),
    ],
)
def test_out_of_memory_keeps_the_partial_reply_and_the_engine_goes_on(error):
    engine = scripted_engine([*ids(BYTES, "So"), error, *ids(BYTES, "Again")])
    failed = ask(engine, "Hi")
    assert failed.text == "So" and "Lower the context" in failed.end.message
    assert sum(engine.model.cache.layer_bytes) == 0
    assert ask(engine, "Hi").text == "Again"
