"""The MCP client, against real servers."""

import json
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing
from threading import Event

import psutil
import pytest

from tests.support.tools import SERVER, kitchen, servers_json
from tokenglass.chat import tool_calls
from tokenglass.core.errors import Cancelled, TokenglassError
from tokenglass.core.messages import Message, ToolCall, ToolResult
from tokenglass.tools import mcp_server, toolbox
from tokenglass.tools.background import BackgroundLoop
from tokenglass.tools.config import parse_servers, read_config_text
from tokenglass.tools.toolbox import Toolbox


def started(**servers):
    box = Toolbox(parse_servers(servers_json(**servers), "the test"), "")
    box.wait_until_started()
    return closing(box)


def run(box, name, cancel=None, **arguments):
    call = ToolCall("1", name, json.dumps(arguments))
    return box.run(box.entries()[name], call, 100, cancel or Event())


def python(code):
    return {"command": sys.executable, "args": ["-c", code]}


def test_results_failures_limits_a_crash_and_the_end(monkeypatch):
    with started(kitchen=kitchen("junk")) as box:
        (server,) = box.sources
        assert (server.state, server.problem) == ("ready", mcp_server.JUNK)
        assert box.entries()["add"].tool.parameters["required"] == ["a", "b"]
        assert run(box, "add", a=2, b=3) == ToolResult("1", "5")
        assert run(box, "add", a="two").outcome == "failed"
        assert run(box, "say", text="é", times=10**6).text.endswith("It had 1,000,000 characters.]")
        threading.Timer(0.1, (cancel := Event()).set).start()
        with pytest.raises(Cancelled):
            run(box, "hang", cancel)
        with monkeypatch.context() as patch:
            patch.setattr(toolbox, "CALL_S", 0.2)
            assert "kitchen gave no result within" in run(box, "hang").text
        crashed = box.run(box.entries()["crash"], ToolCall("1", "crash", "{}"), 999, Event())
        assert crashed.outcome == server.state == "failed" and "oven is on fire" in crashed.text
        restarted = psutil.Process(int(run(box, "process_id").text))
    assert not restarted.is_running()


def test_servers_that_cant_start_say_why_and_end(monkeypatch, tmp_path):
    monkeypatch.setattr(mcp_server, "START_S", 1.5)
    noted = tmp_path / "process"
    silent = f"import os, time; open({str(noted)!r}, 'w').write(str(os.getpid())); "
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        servers = {
            "there is no no-such-program": {"command": "no-such-program"},
            "Its last words: No key given": python("raise SystemExit('No key given')"),
            "of its start. It printed something": python(
                f"{silent}print('hello', flush=True); time.sleep(99)"
            ),
            "can't be reached": {"url": f"http://127.0.0.1:{unused.getsockname()[1]}/mcp"},
            "older SSE": {"type": "sse", "url": f"http://127.0.0.1:{unused.getsockname()[1]}"},
        }
        named = {f"s{n}": each for n, each in enumerate(servers.values())}
        with started(**named, off={"command": "no-such-program", "disabled": True}) as box:
            assert [each.state for each in box.sources] == ["failed"] * 5 + ["off"]
            for cause, server in zip(servers, box.sources, strict=False):
                assert cause in server.problem and server.name in server.problem
    assert not psutil.pid_exists(int(noted.read_text()))


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def test_signals_are_not_written_to_the_tools_socket():
    with closing(BackgroundLoop()):
        assert signal.set_wakeup_fd(-1) == -1


def test_streamable_http_and_two_tools_of_one_name():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([sys.executable, "-P", SERVER, str(port)]) as process:
        try:
            while process.poll() is None and not is_listening(port):
                time.sleep(0.05)
            there = {"url": f"http://127.0.0.1:{port}/mcp"}
            with started(**{"a b": there, "a/b": there}) as box:
                assert {"a_b_add", "a_b_add_"} <= box.entries().keys()
                assert len({each.approval_key for each in box.entries().values()}) == 10
                assert run(box, "a_b_add_", a=1, b=1).text == "2"
                assert run(box, "a_b_crash").outcome == "failed"
        finally:
            process.kill()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_other_apps_write_it(tmp_path, encoding):
    stated = {"command": "über", "args": [80], "env": None, "alwaysAllow": ["add"]}
    file = tmp_path / "mcp.json"
    file.write_text(json.dumps({"servers": {"a": stated}}, ensure_ascii=False), encoding)
    (server,) = parse_servers(read_config_text(file), "it")
    assert (server.command, server.args) == ("über", ("80",))
    assert server.identity != server.model_copy(update={"command": "other"}).identity


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not JSON"),
        ("[]", "names no servers"),
        (servers_json(a=1), "a needs a command"),
        (servers_json(a={"url": "http://["}), "a needs a command"),
        (servers_json(a={"command": "x", "args": "-y"}), "a has a wrong args"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(text, cause):
    with pytest.raises(TokenglassError, match=cause):
        parse_servers(text, "it")


def test_rounds_and_calls_are_limited():
    with closing(Toolbox([], "localhost:1")) as box:
        entries = box.entries()
    calls = [ToolCall(str(n), "web_search", "{}") for n in range(tool_calls.MOST_CALLS + 1)]
    made = Message("assistant", (*calls, *(ToolResult(call.id, "") for call in calls[:-1])))
    assert "at most" in tool_calls.next_call(made, entries).text
    chat = [made, Message.of("user", "Hi"), *[made] * tool_calls.MOST_ROUNDS]
    assert (
        tool_calls.offer_for(chat[:-1], entries).tools
        and not tool_calls.offer_for(chat, entries).tools
    )


def test_what_is_approved_can_hide_nothing():
    call = ToolCall("1", "say", json.dumps({"text": "é\u202e\x1b[2K\u200b"}))
    assert tool_calls.readable_arguments(call) == '{"text": "é\\u202e\\u001b[2K\\u200b"}'
