"""The remote backend against a stand-in: faults, and the ways in which servers differ."""

import json
import subprocess
import sys
from threading import Event

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.hosts import NO_TOOLS, running
from tests.support.replies import ask, open_remote
from tests.support.stand_in import CUT, DONE, STALL, Whole, chunk, free_port, saying
from tokenglass.backends.remote import backend
from tokenglass.backends.side_requests import write_note
from tokenglass.chat.turn import Turn
from tokenglass.cli.main import main
from tokenglass.core.backend import Channel
from tokenglass.core.endpoints import base_url
from tokenglass.core.errors import TokenglassError
from tokenglass.core.events import Failed, Token
from tokenglass.core.messages import Document, Message, ToolCall, make_parts
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding
from tokenglass.core.tools import Tool, ToolOffer
from tokenglass.engine.passes import run_alone

VLLM_OVERFLOW = {"object": "error", "message": "This model's maximum context length is 9 tokens."}
HALF = [chunk("Half"), chunk(" a reply")]


@pytest.mark.parametrize(
    ("answer", "kept", "cause"),
    [
        (Whole(401, {"error": "Unauthorized"}), "", "needs a key (401)"),
        (Whole(429, {"error": {"message": "Slow"}}, [("Retry-After", 7)]), "", "again in 7 s"),
        (Whole(400, VLLM_OVERFLOW), "", "too long for the model's context"),
        (Whole(400, {"detail": [{"loc": ["stop"], "msg": "no"}]}), "", "['stop']: no"),
        (Whole(502, b"<html>Bad gateway</html>"), "", "isn't ready (502)"),
        (Whole(307, b"", [("Location", "/elsewhere")]), "", "redirects to '/elsewhere'"),
        (Whole(200, b"<html>"), "", "didn't answer as an OpenAI-compatible"),
        ([STALL], "", "has stalled"),
        ([*HALF, b": keep-alive\n\n", STALL], "Half a reply", "has stalled"),
        ([*HALF, CUT], "Half a reply", "was cut"),
        ([*HALF, chunk(reason="abort")], "Half a reply", "broke the reply off"),
        (Whole(400, {"error": "min_p must be below 0.01"}), "", "min_p must be below"),
        (HALF, "Half a reply", "was cut"),
        ([chunk("<thi"), CUT], "<thi", "was cut"),
        ([*HALF, VLLM_OVERFLOW], "Half a reply", "too long for the model's context"),
        ([*HALF, {"error": {"message": "GPU\x1b lost"}}], "Half a reply", "“GPU lost”"),
        ([*HALF, b"data: {oops\n\n"], "Half a reply", "didn't answer as"),
        ([*HALF, chunk(7)], "Half a reply", "didn't answer as"),
    ],
)
def test_a_fault_is_named_and_keeps_the_reply_so_far(stand_in, monkeypatch, answer, kept, cause):
    if STALL in answer:
        monkeypatch.setattr(backend, "NEXT_TOKEN_S" if kept else "FIRST_TOKEN_S", 0.5)
    remote, stand_in.answers = open_remote(stand_in.url), [answer]
    failed = ask(remote, "Hi")
    assert isinstance(failed.end, Failed) and cause in failed.end.message
    assert failed.text == kept and len(stand_in.bodies) == 1
    assert ask(remote, "Hi").text == "Hello there"


def test_faults_in_connecting(stand_in):
    for url, model, cause in [
        (f"127.0.0.1:{free_port()}", "", "refused the connection"),
        (stand_in.url.replace("http", "https"), "", "doesn't speak https"),
        (stand_in.url, "huge", "no model huge. It has: org/big"),
    ]:
        with pytest.raises(TokenglassError, match=cause):
            open_remote(url, model)
    for listing, cause in [({"data": None}, "no models"), ({"a": 1}, "OpenAI-compatible")]:
        stand_in.listing = Whole(200, listing)
        with pytest.raises(TokenglassError, match=cause):
            open_remote(stand_in.url)


def test_a_key_that_the_server_repeats_is_hidden(stand_in):
    said = {"error": "sk-secret may not use this model"}
    remote, stand_in.answers = (
        open_remote(stand_in.url, key="sk-secret"),
        [Whole(403, said), [said]],
    )
    assert all("“[key] may not" in ask(remote, "Hi").end.message for _ in range(2))


def test_stop_hangs_up_on_a_silent_server(stand_in):
    stand_in.answers = [[chunk("Half"), STALL]]
    stop = lambda event, request, cancel: isinstance(event, Token) and cancel.set()  # noqa: E731
    answer = ask(open_remote(stand_in.url), "Hi", on_event=stop)
    assert (answer.text, answer.end.reason) == ("Half", "cancelled")
    assert stand_in.hung_up.wait(20)


@pytest.mark.parametrize(
    "start",
    [
        [chunk(reasoning_content="Hmm"), chunk("Yes")],
        [chunk("", reasoning="Hmm"), chunk("Yes")],
        [chunk("<th"), chunk("ink>\nHmm</think>"), chunk("\n\nYes")],
    ],
)
def test_reasoning_in_each_form_and_then_its_switch(stand_in, start):
    remote, stand_in.answers = open_remote(stand_in.url), [[*start, *saying()]]
    assert not remote.info.can_think
    answer = ask(remote, "Hi")
    assert (answer.reasoning, answer.text, remote.info.can_think) == ("Hmm", "Yes", True)
    ask(remote, "Hi", thinking=False)
    assert stand_in.bodies[-1]["chat_template_kwargs"] == {"enable_thinking": False}


def test_options_that_a_server_objects_to_are_left_out_and_named(stand_in):
    remote = open_remote(stand_in.url)
    stand_in.answers = [
        Whole(400, {"error": {"message": "Unrecognized arguments: min_p, top_k"}}),
        Whole(422, {"detail": [{"loc": ["body", "logprobs"], "msg": "Extra inputs"}]}),
    ]
    answer = ask(remote, "Hi", request={"traced": True})
    assert (answer.text, answer.stats.unsent) == ("Hello there", "top-k, min-p")
    assert remote.info.lacks == ("top_k", "min_p") and len(stand_in.bodies) == 3
    assert not stand_in.bodies[-1].keys() & {"top_k", "min_p", "logprobs", "top_logprobs"}


def test_an_objection_inside_a_stream_and_openrouters_forms(stand_in):
    stand_in.listing = Whole(200, {"data": [{"id": "m", "context_length": 4000}]})
    remote = open_remote(stand_in.url)
    raw = {"message": "Provider returned error", "metadata": {"raw": "min_p is not supported"}}
    stand_in.answers = [[{"error": raw}]]
    assert ask(remote, "Hi").text == "Hello there"
    assert (remote.info.lacks, remote.info.context) == (("min_p",), 4000)


def test_a_tool_round_may_be_slow_and_gets_its_reasoning_back(stand_in, monkeypatch):
    monkeypatch.setattr(backend, "NEXT_TOKEN_S", 0)
    monkeypatch.setattr(backend, "FIRST_TOKEN_S", 1)
    remote = open_remote(stand_in.url)
    called = Message("assistant", make_parts("", "Hm.", [ToolCall("1", "now", "{}")]))
    request = Request((Message.of("user", "Hi"), called), offer=ToolOffer((Tool("now"),)))
    stand_in.answers = [Whole(400, {"error": "reasoning_content is unknown"}), [*HALF, STALL]]
    assert "nothing for 1 s" in [*remote.stream(request, Event())][-1].message
    sent = [body["messages"][1].get("reasoning_content") for body in stand_in.bodies]
    assert sent == ["Hm.", None]


def test_what_is_not_told_stays_unknown(stand_in):
    remote = open_remote(stand_in.url)
    stats = ask(remote, "Hi", "", "Again").stats
    assert stats.estimated and not (stats.knows_reuse or stats.prompt_tokens or stats.context)
    assert stand_in.bodies[0]["messages"] == [{"role": "user", "content": "Hi\n\nAgain"}]
    usage = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 5}}
    stand_in.answers = [[*saying("a", "b")[:-1], usage, DONE]]
    stats = ask(remote, "Hi").stats
    assert (stats.prompt_tokens, stats.reply_tokens, stats.estimated) == (9, 5, False)
    assert not stats.knows_reuse and stats.prefill_tok_s is None


def test_odds_without_ids_and_a_choice_outside_the_best(stand_in):
    best = [{"token": "a", "logprob": -0.1}, {"token": "b", "logprob": None}]
    entries = [each | {"top_logprobs": best} for each in (best[0], {"token": "z", "logprob": -3})]
    stand_in.answers = [[chunk("az", logprobs=entries), *saying()]]
    answer = ask(open_remote(stand_in.url), "Hi", request={"traced": True})
    assert [[each.piece for each in note.candidates] for note in answer.records] == [
        [b"a", b"b"],
        [b"a", b"z", b"b"],
    ]
    assert answer.text == "az" and [note.choice for note in answer.records] == [0, 1]


def test_a_stream_split_anywhere_or_not_streamed_gives_the_same_text(stand_in):
    remote, text = open_remote(stand_in.url), "Größe 🦩\u2028end"
    stream = f"data:{json.dumps(chunk(text, 'stop'), ensure_ascii=False)}\r\n\r\n".encode()
    whole = {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}
    stand_in.answers = [[bytes([byte]) for byte in stream], Whole(200, whole)]
    assert ask(remote, "Hi").text == ask(remote, "Hi").text == text


def test_a_server_on_this_machine_is_not_reached_through_a_proxy(stand_in, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"http://127.0.0.1:{free_port()}")
    assert ask(open_remote(stand_in.url), "Hi").text == "Hello there"


@pytest.mark.parametrize(
    "typed", ["Box:8000", " http://box:8000/v1/ ", "box:8000/v1/chat/completions"]
)
def test_an_address_as_people_give_it(typed):
    assert base_url(typed) == "http://box:8000/v1"


@given(st.text("htps:/@[]?#.v1a0 \n"))
def test_any_address_is_refused_or_settles(typed):
    try:
        url = base_url(typed)
    except TokenglassError:
        return
    assert base_url(url) == url and url.startswith(("http://", "https://"))


def test_ask_keeps_a_cut_reply_and_refuses_local_options(stand_in, capsys):
    stand_in.answers = [[*HALF, CUT]] * 2
    command = ["ask", "Hi", "--endpoint", stand_in.url]
    assert main(command) == 1
    out, err = capsys.readouterr()
    assert out == "Half a reply\n" and "was cut" in err and err.count("\n") == 1
    assert main([*command, "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert (report["text"], report["finish_reason"]) == ("Half a reply", "error")
    assert report["prompt_tokens"] is report["reused_tokens"] is None
    assert main([*command, "--beams", "2"]) == 1 and "--beams" in capsys.readouterr().err


def test_a_remote_reply_needs_no_torch(stand_in):
    program = (
        "import sys; from tokenglass.cli.main import main; "
        "sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", program, "ask", "Hi", "--endpoint", stand_in.url]
    assert subprocess.check_output(command, text=True) == "Hello there\n"


def test_a_retry_with_fewer_passages_gives_the_begun_text_once(stand_in):
    remote, stand_in.answers = open_remote(stand_in.url), [Whole(400, VLLM_OVERFLOW)]
    question = Message("user", make_parts("Why?", "", [Document("a.txt", "Because. " * 600)]))
    request = Request((question,), Decoding(), prefix_text=("Well, ", ""))
    events = []
    with running(remote) as (host, model):
        Turn(host, model.options, request, NO_TOOLS, events.append).run()
    assert len(stand_in.bodies) == 2
    assert "".join(each.text for each in events if isinstance(each, Token)) == "Well, Hello there"


def note_of(remote):
    return run_alone(write_note(Message.of("user", "Sum up"), 50, remote, Channel()))


def test_a_note_leaves_out_reasoning_and_changes_no_switch(stand_in):
    remote = open_remote(stand_in.url)
    stand_in.answers = [saying("Let me see.", "</think>", "\n\nIt is about otters.")]
    could_think = remote.info.can_think
    assert note_of(remote) == "It is about otters."
    remote = open_remote(stand_in.url)
    note_of(remote)
    assert remote.info.can_think == could_think
