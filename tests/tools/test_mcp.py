"""The MCP client, against real servers."""

import asyncio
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

from tests.support.pictures import noise
from tests.support.tools import SERVER, kitchen, servers_json, website
from tokenglass.chat import tool_calls
from tokenglass.core.errors import Cancelled, TokenglassError
from tokenglass.core.messages import Message, ToolCall, ToolResult, showing_pictures
from tokenglass.tools import mcp_server, toolbox
from tokenglass.tools.background import BackgroundLoop
from tokenglass.tools.config import parse_servers, read_config_text, with_added
from tokenglass.tools.toolbox import Toolbox, entries_of
from tokenglass.tools.web_search import WebSearch


def started(**servers):
    box = Toolbox()
    box.use_servers(parse_servers(servers_json(**servers), "the test"))
    box.wait_until_started()
    return closing(box)


def run(box, name, cancel=None, **arguments):
    call = ToolCall("1", name, json.dumps(arguments))
    return box.run(entries_of(box.servers)[name], call, cancel or Event())


def python(code):
    return {"command": sys.executable, "args": ["-c", code]}


def test_results_failures_limits_a_crash_and_the_end(monkeypatch):
    with started(kitchen=kitchen("junk")) as box:
        (server,) = box.servers
        assert (server.state, server.problem) == ("ready", mcp_server.JUNK)
        assert entries_of(box.servers)["add"].tool.parameters["required"] == ["a", "b"]
        assert run(box, "add", a=2, b=3) == ToolResult("1", "5")
        assert run(box, "add", a="two").outcome == "failed"
        assert run(box, "say", text="é", times=10**6).text == "é" * 10**6
        threading.Timer(0.1, (cancel := Event()).set).start()
        with pytest.raises(Cancelled):
            run(box, "hang", cancel)
        with monkeypatch.context() as patch:
            patch.setattr(toolbox, "CALL_S", 0.2)
            assert "kitchen gave no result within" in run(box, "hang").text
        crashed = box.run(entries_of(box.servers)["crash"], ToolCall("1", "crash", "{}"), Event())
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
            assert [each.state for each in box.servers] == ["failed"] * 5 + ["off"]
            for cause, server in zip(servers, box.servers, strict=False):
                assert cause in server.problem and server.name in server.problem
    assert not psutil.pid_exists(int(noted.read_text()))


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def test_signals_are_not_written_to_the_tools_socket():
    with closing(BackgroundLoop()) as loop:
        loop.run(asyncio.sleep(0), Event())
        assert signal.set_wakeup_fd(-1) == -1


def test_a_toolbox_that_is_not_used_starts_no_thread():
    before = set(threading.enumerate())
    with started():
        assert set(threading.enumerate()) <= before


def test_a_call_after_the_toolbox_has_closed_fails_as_a_result():
    with started(kitchen=kitchen()) as box:
        entry = next(iter(entries_of(box.servers).values()))
    time.sleep(0.2)  # for its loop to end
    result = box.run(entry, ToolCall("1", entry.tool.name, "{}"), Event())
    assert result.outcome == "failed" and "were closed" in result.text


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_new_tools_pictures_and_a_death_while_idle(tmp_path):
    (file := tmp_path / "a.png").write_bytes(noise(1).data)
    with started(kitchen=kitchen()) as box:
        run(box, "learn")
        eventually(lambda: "bake" in entries_of(box.servers))
        drawn = run(box, "draw", file=str(file))
        assert [each.data for each in drawn.pictures] == [noise(1).data]
        *_, shown = showing_pictures([Message("assistant", (drawn,))])
        assert list(shown.pictures) == list(drawn.pictures)
        first = run(box, "process_id").text
        box.use_servers(parse_servers(servers_json(kitchen=kitchen(), b={"command": "b"}), "it"))
        assert run(box, "process_id").text == first
        psutil.Process(int(first)).kill()
        assert run(box, "add", a=1, b=2).text == "3"


def test_a_server_and_its_children_end_when_the_app_is_killed(tmp_path):
    noted = tmp_path / "child"
    child = "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(99)'])"
    stubborn = f"import subprocess, sys, time; sys.stdin.readline(); p = {child}; "
    stubborn += f"print(p.pid, file=open({str(noted)!r}, 'w'), flush=True); time.sleep(99)"
    (tmp_path / "mcp.json").write_text(servers_json(a=python(stubborn)))
    ask = [sys.executable, "-m", "tokenglass", "ask", "Hi", "--model", "a", "--mcp", "mcp.json"]
    with subprocess.Popen(ask, cwd=tmp_path, stdin=subprocess.DEVNULL) as app:
        eventually(lambda: noted.exists() and noted.read_text().endswith("\n"))
        grandchild = psutil.Process(int(noted.read_text()))
        left = [grandchild, grandchild.parent()]
        app.kill()

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(lambda: all(map(has_ended, left)))


def test_an_http_server_that_restarts_is_found_again():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with closing(Toolbox()) as box:
        for _ in range(2):
            with subprocess.Popen([sys.executable, "-P", SERVER, str(port)]) as process:
                try:
                    eventually(lambda: is_listening(port))
                    if not box.servers:
                        box.use_servers(
                            parse_servers(f'{{"url": "http://127.0.0.1:{port}/mcp"}}', "")
                        )
                        box.wait_until_started()
                    assert run(box, "process_id").text == str(process.pid)
                finally:
                    process.kill()


def test_streamable_http_and_two_tools_of_one_name():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([sys.executable, "-P", SERVER, str(port)]) as process:
        try:
            while process.poll() is None and not is_listening(port):
                time.sleep(0.05)
            there = {"url": f"http://127.0.0.1:{port}/mcp"}
            with started(**{"a b": there, "a/b": there}) as box:
                assert {"a_b_add", "a_b_add_"} <= entries_of(box.servers).keys()
                assert len({each.approval_key for each in entries_of(box.servers).values()}) == 14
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


@pytest.mark.parametrize(
    "pasted",
    [
        "uvx mcp-server-time",
        '{"command": "uvx", "args": ["mcp-server-time"]}',
        '"time": {"command": "uvx", "args": ["mcp-server-time"]},',
        '// Hi\n{"mcp": {"servers": {"time": {"command": "uvx", "args": ["mcp-server-time",]}}}}',
        '{"mcp": {"time": {"type": "local", "command": ["uvx", "mcp-server-time"]}}}',
    ],
)
def test_a_server_is_added_however_it_is_pasted(pasted):
    text = with_added(servers_json(old={"url": "http://localhost:1//a", "enabled": False}), pasted)
    old, new = parse_servers(with_added(text, pasted), "it")
    assert (old.url, old.disabled) == ("http://localhost:1//a", True)
    assert (new.name, new.command, new.args) == ("time", "uvx", ("mcp-server-time",))


def test_a_second_server_of_one_name_replaces_nothing():
    text = with_added(with_added("", r"one 'C:\My Files\a.py'"), "two a.js")
    found = [(each.name, each.args) for each in parse_servers(text, "it")]
    assert found == [("a", (r"C:\My Files\a.py",)), ("a 2", ("a.js",))]


def test_variables_proxies_and_the_users_own_programs_reach_a_server(monkeypatch, tmp_path):
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)
    for name, value in {"KEY": "k", "NO_PROXY": "here", "SECRET": "s"}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / ".local" / "bin").mkdir(parents=True)
    code = "import os, sys; e = os.environ; sys.exit(f\"{e['A']} {e['NO_PROXY']} {'SECRET' in e} \""
    code += "f\"{'.local' in e['PATH']} {os.path.isdir(sys.argv[1])}\")"
    shown = {
        "command": sys.executable,
        "args": ["-c", code, "~/.local"],
        "env": {"A": "${env:KEY}"},
    }
    with started(shown=shown, unset={"command": "${NO_SUCH_KEY}"}) as box:
        assert box.servers[0].problem.endswith("k here False True True")
        assert "NO_SUCH_KEY is not set" in box.servers[1].problem


def test_a_refused_key_is_named_and_never_quoted():
    telling = python("import os; raise SystemExit('Bad ' + os.environ['K'])")
    with website({}) as web:
        web.RequestHandlerClass.do_POST = lambda handler: handler.send_error(401)
        with started(a=telling | {"env": {"K": "s3cret-value"}}, b={"url": web.url}) as box:
            assert box.servers[0].problem.endswith("Bad [secret]")
            assert "needs a key" in box.servers[1].problem


def test_changing_a_servers_environment_ends_its_approvals():
    plain, keyed = parse_servers(servers_json(a={"command": "x"}), "it") * 2
    assert plain.identity != keyed.model_copy(update={"env": {"ROOT": "/"}}).identity


def test_structured_content_is_passed_on_if_the_text_lacks_it():
    assert mcp_server._adds_to({"rows": [{"id": 7}]}, "Found 1 row")
    assert not mcp_server._adds_to({"result": ["é\n", 5, True]}, "é\n 5 true")


def test_rounds_and_calls_are_limited():
    entries = entries_of([WebSearch("localhost:1")])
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
