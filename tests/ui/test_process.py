"""The app as a process: closing, being killed, a second copy."""

import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from PySide6.QtGui import QImage

from tests.support.window import LONG_ANSWER
from tokenglass.store.database import ChatStore

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="closes the window by a signal")


@pytest.fixture
def start():
    processes = []

    def run(*arguments):
        command = [sys.executable, "-m", "tokenglass", *map(str, arguments)]
        processes.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        return processes[-1]

    yield run
    for process in processes:
        process.kill()
        process.communicate()


def wait_for_row(home, condition):
    query = f"SELECT content FROM messages WHERE role = 'assistant' AND {condition}"
    for _ in range(2400):
        time.sleep(0.05)
        if (home / "chats.db-wal").exists() and (home / "settings.json").exists():
            with closing(sqlite3.connect(home / "chats.db")) as database:
                if row := database.execute(query).fetchone():
                    return row[0]
    raise TimeoutError(condition)


def saved_branch(home):
    with closing(ChatStore(home / "chats.db")) as store:
        return store.load(store.summaries()[0].id).branch()


@pytest.mark.parametrize(
    ("prompt", "phase"),
    [
        (LONG_ANSWER, "making ->> 'stats' IS NULL"),
        ("word " * 6000, "making ->> '$.stats.prefilled_tokens' > 0"),
        (LONG_ANSWER, "content != ''"),
    ],
    ids=["load", "prefill", "decode"],
)
def test_closing_cancels_saves_and_exits_cleanly(start, home, smol_folder, prompt, phase):
    process = start("--model", smol_folder, "--prompt", prompt, "--temperature", 0)
    seen = wait_for_row(home, phase)
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0 and "Traceback" not in process.stderr.read()
    question, reply = saved_branch(home)
    assert question.text == prompt
    assert reply.generation.status == "cancelled" and reply.text.startswith(seen)


def test_a_second_copy_is_refused_and_a_kill_loses_nothing(start, home, smol_folder, tmp_path):
    process = start("--model", smol_folder, "--prompt", LONG_ANSWER, "--temperature", 0)
    wait_for_row(home, "1")
    second = start()
    assert second.wait(60) == 1 and "already open" in second.stderr.read()
    seen = wait_for_row(home, "length(content) > 20")
    process.kill()
    process.wait()
    question, reply = saved_branch(home)
    assert question.text == LONG_ANSWER
    assert reply.generation.status == "interrupted" and reply.text.startswith(seen)

    picture = tmp_path / "window.png"
    after = start("--prompt", "What is gravity?", "--max-tokens", 5, "--screenshot", picture)
    assert after.wait(120) == 0 and QImage(str(picture)).width() >= 1024


def test_a_screenshot_run_fails_when_the_model_does(start, tmp_path):
    process = start("--model", tmp_path, "--screenshot", tmp_path / "window.png")
    assert process.wait(60) == 1 and "no config.json" in process.stderr.read()


def test_the_window_is_up_before_torch_is_imported(home):
    script = (
        "import sys, tokenglass.cli.main, tokenglass.ui.shell.application as a;"
        "app = a.QApplication([]); window = a.open_window(a.home_folder(), {});"
        "print(window.isVisible(), not {'torch', 'jinja2', 'mcp'}.isdisjoint(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True False\n"


def test_a_screenshot_run_ends_when_the_home_cannot_be_written(start, home, tmp_path):
    (home / "settings.partial").mkdir(parents=True)  # a mode would not stop root
    process = start("--screenshot", tmp_path / "window.png")
    assert process.wait(60) == 1
    lines = [line for line in process.stderr if "This plugin does not support" not in line]
    assert len(lines) == 1 and "can't be saved" in lines[0]
