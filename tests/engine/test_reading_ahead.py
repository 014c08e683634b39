"""Prefill while the user types changes when tokens are read, and nothing else."""

import pytest

from tests.support.pictures import noise, save_seeing
from tests.support.replies import answer_to, as_messages, open_backend
from tests.support.tiny import save_fast
from tokenglass.core.backend import Channel
from tokenglass.core.messages import Message, Text
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding
from tokenglass.engine.passes import run_alone

SYSTEM = "Be brief. " * 20
SAMPLED = Decoding(seed=3, max_tokens=12)


def request_for(*texts, chat_id="chat"):
    return Request(as_messages(*texts, system=SYSTEM), SAMPLED, chat_id=chat_id, traced=True)


def type_in(backend, *drafts):
    for draft in drafts:
        run_alone(backend.read_ahead(request_for(draft), Channel()))


@pytest.mark.parametrize("name", ["llama", "qwen3_5", "gemma3"])
@pytest.mark.parametrize("sent", ["Why is the sky blue at noon?", "How deep is it?"])
def test_the_reply_is_the_same_and_little_is_left_to_read(tmp_path, name, sent):
    save_fast(tmp_path, name)
    expected = answer_to(open_backend(tmp_path), request_for(sent))
    backend = open_backend(tmp_path)
    type_in(backend, "Why", "Why is the sea", "Why is the sky", "Why is the sky blue at")
    found = answer_to(backend, request_for(sent))
    assert [each.candidates for each in found.records] == [e.candidates for e in expected.records]
    assert found.stats.prefilled_tokens < 30 and found.stats.reuse == "first"
    assert found.stats.ahead_tokens == found.stats.reused_tokens > len(SYSTEM)


@pytest.mark.parametrize("name", ["llama", "qwen3_5"])
def test_what_was_never_sent_is_never_saved(tmp_path, name):
    save_fast(tmp_path, name)
    backend = open_backend(tmp_path)
    first = answer_to(backend, request_for("Hi"))
    for chat_id in ("chat", "new"):
        typed = request_for("Hi", "Yes", "A secret that I delete again", chat_id=chat_id)
        run_alone(backend.read_ahead(typed, Channel()))
    engine = backend._engine
    assert "secret" in engine.chat.decode(engine.model.token_ids)
    engine.put_away()
    saved = [each.token_ids for each in engine.store._held.values()]
    assert len(saved[0]) >= first.stats.prompt_tokens - 8
    assert not any("secret" in engine.chat.decode(each) for each in saved)


def test_a_picture_is_encoded_and_read_before_it_is_sent(tmp_path):
    save_seeing(tmp_path, "qwen3_5")
    backend = open_backend(tmp_path)
    asked = Request((Message("user", (noise(1), Text("What is this?"))),), SAMPLED, chat_id="chat")
    run_alone(backend.read_ahead(asked, Channel()))
    assert min(backend._engine.model.token_ids) < 0
    assert answer_to(backend, asked).stats.prefilled_tokens < 20
