import io
import json
import signal
import subprocess
import sys

import pytest

from tokenglass.cli.inputs import read_messages
from tokenglass.cli.main import main
from tokenglass.core.messages import Message

PUBLIC_KEYS = {
    *("text", "reasoning", "token_ids", "finish_reason", "prompt_tokens", "reused_tokens"),
    *("ttft_s", "prefill_tok_s", "decode_tok_s", "kv_tokens", "kv_bytes"),
    *("runner", "device", "weights", "drafted_tokens", "accepted_tokens"),
}


@pytest.fixture
def ask(capsys, smol_folder):
    def run(*arguments):
        usual = ["--model", str(smol_folder), "--temperature", "0", "--max-tokens", "6"]
        try:
            code = main(["ask", *usual, *map(str, arguments)])
        except SystemExit as leaving:
            code = leaving.code
        return code, *capsys.readouterr()

    return run


def test_the_reply_goes_to_stdout_and_figures_to_stderr(ask, home):
    code, out, err = ask("What is gravity?")
    assert code == 0 and out.startswith("Gravity is") and "tok/s" in err and "KV cache" in err
    assert not home.exists()
    report = json.loads(ask("What is gravity?", "--json")[1])
    assert set(report) == PUBLIC_KEYS and report["text"] + "\n" == out
    assert (len(report["token_ids"]), report["finish_reason"]) == (6, "length")


def test_stdin_a_file_and_an_argument_give_the_same_reply(ask, tmp_path, monkeypatch):
    expected = ask("Größe?", "--system", "Be brief")[1]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("Größe?\r\n".encode("utf-16"))))
    assert ask("-", "--system", "Be brief")[1] == expected
    file = tmp_path / "chat.json"
    file.write_text('[{"role": "system", "content": "Be brief"}]')
    assert ask("Größe?", "--messages", file)[1] == expected


def test_stop_text(ask):
    report = json.loads(ask("What is gravity?", "--stop", "zzz", "--stop", " is", "--json")[1])
    assert (report["text"], report["finish_reason"]) == ("Gravity", "stop")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_message_files_in_any_usual_encoding(tmp_path, encoding):
    file = tmp_path / "chat.json"
    file.write_text('{"messages":\r\n[{"role": "user", "content": "Größe"}]}', encoding)
    assert read_messages(file, "cp1252") == [Message.of("user", "Größe")]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([" "], "nothing to answer"),
        (["Hi", "--top-p", "2"], "Top-p must be"),
        (["Hi", "--temperature", "nan"], "Temperature must be"),
        (["Hi", "--max-tokens", "many"], "--max-tokens"),
        (["Hi", "--messages", "missing.json"], "missing.json can't be read"),
        (["Hi", "--messages", __file__], "is not JSON"),
        (["word " * 100, "--context", "50"], "the context holds 50"),
    ],
)
def test_a_mistake_is_one_line_that_names_it(ask, arguments, cause):
    code, out, err = ask(*arguments)
    assert code != 0 and out == "" and cause in err and err.count("\n") == 1


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_it_streams_without_qt_and_ctrl_c_ends_it(smol_folder):
    script = "import sys; sys.modules['PySide6'] = None; import tokenglass.__main__"
    arguments = ["ask", "Write a long story.", "--model", smol_folder, "--temperature", "0"]
    with subprocess.Popen(
        [sys.executable, "-c", script, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert len(process.stdout.read(10)) == 10
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=60)
    assert process.returncode == 130 and b"tok/s" in err and b"Traceback" not in err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_the_window_without_a_display_points_to_ask(monkeypatch, capsys):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    assert main([]) == 1 and "tokenglass ask" in capsys.readouterr().err
