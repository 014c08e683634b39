"""Ollama's API, through its own client."""

import json

import httpx2
import ollama
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.server.test_protocols import (
    CHAT_TOOLS,
    CITIES,
    QUESTION,
    Weather,
    assert_results_were_read,
    caller,  # noqa: F401
    values,
)
from tests.support.pictures import noise, save_seeing
from tests.support.replies import ask, open_backend
from tokenglass.core.durations import seconds_in
from tokenglass.server.errors import ApiError
from tokenglass.server.ollama import GenerateBody, Ollama, OllamaChatBody, Options

GREEDY = {"temperature": 0, "num_predict": 8}
GRAVITY = [{"role": "user", "content": "What is gravity?"}]


def as_ollama(client, **options):
    return ollama.Client(client.listener.url.removesuffix("/v1"), trust_env=False, **options)


def test_chat_and_generate_give_the_engines_reply(client, smol):
    theirs, name = as_ollama(client), smol.info.id
    expected = ask(smol, "What is gravity?", max_tokens=8)
    whole = theirs.chat(name, GRAVITY, options=GREEDY | {"num_ctx": 512, "num_gpu": 99})
    assert (whole.message.content, whole.done_reason) == (expected.text, "length")
    assert (whole.prompt_eval_count, whole.eval_count) == (expected.stats.prompt_tokens, 8)
    assert whole.total_duration > whole.eval_duration > 1
    lines = [*theirs.generate(name, "What is gravity?", options=GREEDY, stream=True, logprobs=True)]
    assert "".join(each.response for each in lines) == expected.text
    assert [each.done for each in lines[-2:]] == [False, True] and lines[0].logprobs[0].logprob < 0
    raw = theirs.generate(name, "The capital of France is", raw=True, options=GREEDY)
    assert raw.response.startswith(" Paris")
    shaped = theirs.chat(name, QUESTION, format=Weather.model_json_schema(), options={"seed": 1})
    assert Weather.model_validate_json(shaped.message.content)


@pytest.mark.parametrize("stream", [False, True])
def test_a_round_of_calls(caller, stream):  # noqa: F811
    theirs, asked = as_ollama(caller), {"model": "gpt-4", "tools": CHAT_TOOLS}
    found = theirs.chat(messages=QUESTION, stream=stream, **asked)
    parts = [each.message for each in (found if stream else [found])]
    calls = [call for each in parts for call in each.tool_calls or ()]
    assert [call.function.arguments for call in calls] == CITIES
    assert "".join(each.thinking or "" for each in parts) == "Hm."
    said = {"role": "assistant", "content": "".join(p.content for p in parts), "tool_calls": calls}
    results = [{"role": "tool", "tool_name": "weather", "content": text} for text in ("17", "23")]
    assert theirs.chat(messages=[*QUESTION, said, *results], **asked).message.content == "Mild."
    assert_results_were_read(caller)


def test_old_messages_give_way_unless_the_client_counts_on_more_context(client, smol):
    old = [{"role": "user", "content": "word " * 1100}, {"role": "assistant", "content": "Yes"}]
    theirs, asked = as_ollama(client), {"model": smol.info.id, "messages": old + GRAVITY}
    assert theirs.chat(**asked, options=GREEDY).prompt_eval_count < 100
    with pytest.raises(ollama.ResponseError, match="holds 1,024"):
        theirs.chat(**asked, options={"num_ctx": 4096})


def test_the_repeat_penalty_counts_only_the_latest_tokens(client, smol):
    def reply(**options):
        prompt = "Paris Paris Paris. The capital of France is"
        options |= {"temperature": 0, "num_predict": 1}
        return as_ollama(client).generate(smol.info.id, prompt, raw=True, options=options).response

    assert reply() == reply(repeat_penalty=9, repeat_last_n=2) == " Paris"
    assert reply(repeat_penalty=9) == reply(repeat_penalty=9, repeat_last_n=-1) != " Paris"


def test_pictures_embeddings_keys_and_refusals(client, serve, smol, tmp_path):
    save_seeing(tmp_path, "mistral3")
    seeing = as_ollama(serve(open_backend(tmp_path)))
    with_it, without = (
        seeing.generate("gpt-4", "Hi", images=images, options={"num_predict": 1}).prompt_eval_count
        for images in ([noise(1).data], [])
    )
    assert with_it > without
    theirs = as_ollama(client)
    expected = client.embeddings.create(model="", input="A cat.").data[0].embedding
    assert theirs.embed("all-minilm", ["A cat.", "Tax"]).embeddings[0] == pytest.approx(expected)
    assert theirs.embeddings("all-minilm:latest", "A cat.").embedding == pytest.approx(expected)
    for call, cause in [
        (lambda: theirs.embed("nomic-embed-text", "a"), "all-minilm"),
        (lambda: theirs.chat("gpt-4", GRAVITY, options={"mirostat": 2}), "mirostat"),
        (lambda: theirs.generate("gpt-4", "a", suffix="b"), "suffix"),
        (lambda: theirs.pull("llama3"), "no POST /api/pull"),
        (lambda: as_ollama(serve(smol, key="sesame")).list(), "key is missing"),
        (lambda: as_ollama(client, headers={"Origin": "https://a.example"}).list(), "Web pages"),
    ]:
        with pytest.raises(ollama.ResponseError, match=cause):
            call()
    address = client.listener.url.removesuffix("/v1")
    for path in ("/", "/health", "/api/version"):
        assert httpx2.get(address + path, trust_env=False).is_success


@pytest.mark.parametrize(
    ("given", "seconds"),
    [(90, 90), ("90", 90), ("1h30m", 5400), ("1.5s", 1.5), ("0", 0), ("-1m", float("inf"))],
)
def test_durations(given, seconds):
    assert seconds_in(given) == seconds


FIELDS = [*OllamaChatBody.model_fields, *GenerateBody.model_fields, *Options.model_fields]


@given(st.sampled_from(FIELDS), values)
def test_any_body_is_a_request_or_a_refusal(name, value):
    for shape, body in (
        (OllamaChatBody, {"messages": QUESTION, name: value}),
        (OllamaChatBody, {"messages": [{"role": "assistant", "tool_calls": [value]}, value]}),
        (GenerateBody, {"prompt": "a", name: value}),
        (GenerateBody, {"prompt": "a", "options": {name: value}}),
    ):
        try:
            call = Ollama(shape, json.dumps(body).encode())
            assert call.only_loads or call.request.decoding.max_tokens > 0
        except ApiError as refusal:
            assert refusal.response("/api/chat").status_code == 400
