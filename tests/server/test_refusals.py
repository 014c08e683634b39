"""What the API refuses, and what it does when clients crowd or leave."""

import json
import socket
import time
from queue import SimpleQueue
from threading import Event

import httpx2
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenglass.cli.main import main
from tokenglass.core.events import Finished, PrefillProgress, Stats
from tokenglass.core.steps import InThread
from tokenglass.server import request_queue
from tokenglass.server.bodies import IDLE, ChatBody, CompletionBody
from tokenglass.server.errors import ApiError
from tokenglass.server.routes import MOST_BODY_BYTES
from tokenglass.text.standalone_tokenizer import StandaloneTokenizer

HI = {"model": "", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
TOO_LONG = "This model's maximum context length is 1024 tokens."  # what litellm looks for


class Endless:
    """Prefills until it is cancelled."""

    def __init__(self):
        self.begun, self.stopped = SimpleQueue(), Event()

    def reply(self, request, channel):
        channel.tell(PrefillProgress(request.id, Stats.blank()))
        self.begun.put(request.messages[0].text)
        yield InThread(channel.cancelled.wait)
        self.stopped.set()
        channel.tell(Finished(request.id, "cancelled", None))


def post(client, route="chat/completions", **options):
    return httpx2.post(f"{client.listener.url}/{route}", trust_env=False, **options)


def call_and_stay(client, text, stream=False):
    body = json.dumps({"messages": [{"role": "user", "content": text}], "stream": stream})
    connection = socket.create_connection((client.base_url.host, client.base_url.port))
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    connection.sendall(f"{head}\r\n\r\n{body}".encode())
    return connection


def wait_for_queue(client, length):
    for _ in range(2000):
        if len(client.listener._queue._calls) == length:
            return
        time.sleep(0.01)
    raise TimeoutError(length)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools.0.type"),
        ({"tools": [{"type": "function", "function": {"name": "a b"}}]}, "tools.0.function.name"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "input_audio"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
        ({"n": 2}, "n"),
        ({"frequency_penalty": 2.5}, "frequency_penalty"),
        ({"logit_bias": {"one": 1}}, "logit_bias.one"),
        ({"logit_bias": {"1": 101}}, "logit_bias.1"),
        ({"reasoning_effort": "some"}, "reasoning_effort"),
        ({"extra_body": {"temprature": 1}}, "temprature"),
        ({"temperature": -1}, "temperature"),
        ({"max_tokens": "many"}, "max_tokens"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"messages": []}, "messages"),
    ],
)
def test_an_option_is_refused_by_name(client, options, name):
    with pytest.raises(openai.BadRequestError, match=name) as refusal:
        client.chat.completions.create(**HI | options)
    assert (refusal.value.param, refusal.value.type) == (name, "invalid_request_error")


def test_options_that_ask_for_nothing_pass(client):
    idle = {"n": 1, "tools": [], "presence_penalty": 0.0, "user": "me", "store": True, "seed": None}
    assert client.chat.completions.create(**HI | idle).usage.completion_tokens == 1


@pytest.mark.parametrize("stream", [False, True])
def test_a_chat_beyond_the_context_is_refused_and_not_cut(client, stream):
    old = [{"role": "user", "content": "word " * 1100}, {"role": "assistant", "content": "Yes"}]
    with pytest.raises(openai.BadRequestError, match="holds 1,024") as refusal:
        client.chat.completions.create(**HI | {"messages": old + HI["messages"]}, stream=stream)
    assert refusal.value.code == "context_length_exceeded"
    assert refusal.value.body["message"].startswith(TOO_LONG)


def test_a_huge_prompt_is_refused_while_the_model_is_busy(serve):
    model = Endless()
    client = serve(model)
    with call_and_stay(client, "first"):
        assert model.begun.get(timeout=20) == "first"
        with pytest.raises(openai.BadRequestError, match=TOO_LONG):
            client.completions.create(model="", prompt="word " * 800_000, timeout=20)
        with pytest.raises(openai.BadRequestError, match=TOO_LONG):
            client.chat.completions.create(model="", messages=HI["messages"] * 1025, timeout=20)


LONG = "word " * 190_000
BEGUN = [*HI["messages"], {"role": "assistant", "content": LONG}]


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("completions", {"prompt": LONG}),
        ("chat/completions", {"messages": [{"role": "user", "content": LONG}] * 4}),
        ("chat/completions", {"messages": BEGUN, "continue_final_message": True}),
    ],
)
def test_only_the_start_of_a_far_too_long_prompt_is_tokenised(client, monkeypatch, route, body):
    lengths = []
    encode = StandaloneTokenizer.encode

    def counting(self, text, **options):
        lengths.append(len(text))
        return encode(self, text, **options)

    monkeypatch.setattr(StandaloneTokenizer, "encode", counting)
    assert post(client, route, json=body).json()["error"]["message"].startswith(TOO_LONG)
    assert 0 < sum(lengths) < len(LONG) / 10


def test_other_mistakes_have_openais_shape(client):
    endless = iter([b" " * MOST_BODY_BYTES, b"{}"])
    for response, status in [
        (post(client, content=b"{oops"), 400),
        (post(client, content=b"[" * 100_000), 400),
        (post(client, "completions", json={"prompt": [10**9]}), 400),
        (post(client, "completions", json={"prompt": ""}), 400),
        (post(client, json=HI | {"logit_bias": {"99999": 1}}), 400),
        (post(client, json={"messages": [{"role": "system", "content": " "}]}), 400),
        (post(client, "embeddings", json={}), 400),
        (post(client, "moderations", json={}), 404),
        (post(client, json={"messages": [{"role": "tool", "tool_call_id": "a"}]}), 400),
        (post(client, "models", json={}), 405),
        (post(client, content=b" " * (MOST_BODY_BYTES + 1)), 413),
        (post(client, content=endless), 413),
    ]:
        assert response.status_code == status
        assert response.json()["error"].keys() == {"message", "type", "param", "code"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_as_other_programs_write_it(client, encoding):
    body = json.dumps(HI | {"messages": [{"role": "user", "content": "Größe \ud83e"}]})
    assert post(client, content=body.encode(encoding)).status_code == 200


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "user", "\ud800"]),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from(["role", "content", "text"]), inner)
    ),
    max_leaves=6,
)


@given(
    st.dictionaries(st.sampled_from([*ChatBody.model_fields, "prompt", *IDLE]), values, max_size=2)
)
def test_any_body_is_a_request_or_a_refusal(changes):
    for shape, usual in ((ChatBody, HI), (CompletionBody, {"prompt": "a"})):
        try:
            request = shape.parse(json.dumps(usual | changes).encode()).request()
        except ApiError as refusal:
            assert refusal.response().status_code == 400
        else:
            assert request.decoding.max_tokens > 0


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "evil.example"}, 403),
        ({"Host": "127.0.0.1.evil.example:80"}, 403),
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Host": "localhost:9"}, 200),
        ({"Host": "[::1]:9"}, 200),
    ],
)
def test_foreign_hosts_and_origins(client, headers, status):
    assert post(client, json=HI, headers=headers).status_code == status


def test_a_key_and_another_name(serve):
    client = serve(Endless(), key="sesame", other_names=("Studio",))
    with pytest.raises(openai.AuthenticationError):
        client.models.list()
    right = client.with_options(api_key="sesame")
    assert right.models.list(extra_headers={"Host": "studio:1"}).data


def test_an_open_address_needs_a_key_and_a_taken_port_is_named(client, capsys):
    assert main(["serve", "--host", "0.0.0.0"]) == 1 and "needs a key" in capsys.readouterr().err
    assert main(["serve", "--port", str(client.base_url.port)]) == 1
    assert "is in use" in capsys.readouterr().err


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_its_generation(serve, stream):
    model = Endless()
    with call_and_stay(serve(model), "first", stream):
        assert model.begun.get(timeout=20) == "first" and not model.stopped.is_set()
    assert model.stopped.wait(20)


def test_the_queue_is_in_order_and_limited_and_a_leaver_frees_its_place(serve, monkeypatch):
    monkeypatch.setattr(request_queue, "MAX_REQUESTS", 3)
    model, calls = Endless(), {}
    client = serve(model)
    for name in "abc":
        calls[name] = call_and_stay(client, name)
        wait_for_queue(client, len(calls))
    with pytest.raises(openai.RateLimitError):
        client.chat.completions.create(**HI)
    calls.pop("b").close()
    wait_for_queue(client, 2)
    calls["d"] = call_and_stay(client, "d")
    for name, connection in calls.items():
        assert model.begun.get(timeout=20) == name
        connection.close()
