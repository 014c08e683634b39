"""The child process that colours code and typesets formulas."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tokenglass.core.worker_process import NoAnswer, Worker

ENDLESS = re.match, "(a+)+b", "a" * 99
AMPLE_S = 60
BUSY_APP = """
import os, re
from tokenglass.core.worker_process import Worker
worker = Worker()
print(worker.call(60, os.getpid), flush=True)
worker.call(600, re.match, "(a+)+b", "a" * 99)
"""


@pytest.fixture
def worker():
    yield (worker := Worker())
    worker.stop()


def test_an_endless_call_is_ended_on_any_thread_and_the_next_one_works(worker):
    first = psutil.Process(worker.call(AMPLE_S, os.getpid))
    with ThreadPoolExecutor(1) as thread, pytest.raises(NoAnswer):
        thread.submit(worker.call, 0.05, *ENDLESS).result()
    first.wait(AMPLE_S)
    assert worker.call(AMPLE_S, abs, -1) == 1


def test_a_child_that_dies_is_replaced(worker):
    with pytest.raises(NoAnswer):
        worker.call(AMPLE_S, os._exit, 1)
    assert worker.call(AMPLE_S, abs, -1) == 1
    worker._process.kill()
    worker._process.wait()
    assert worker.call(AMPLE_S, abs, -2) == 2


def test_a_child_that_cant_start_counts_as_too_slow():
    with pytest.raises(NoAnswer):
        Worker("no_such_module").call(AMPLE_S, abs, -1)


def test_each_thread_gets_its_own_answers_whatever_the_child_prints(worker):
    worker.call(AMPLE_S, os.write, 1, b"noise")
    texts = [letter * 200_000 for letter in "abcdefgh"]
    with ThreadPoolExecutor(4) as threads:
        assert [*threads.map(lambda text: worker.call(AMPLE_S, str, text), texts)] == texts


def test_the_child_imports_nothing_from_the_current_folder(worker, tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    assert worker.call(AMPLE_S, abs, -1) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="its stand-in for the app is a shell script")
def test_the_installed_app_starts_itself_as_the_child(worker, tmp_path, monkeypatch):
    launcher = Path(__file__).parents[2] / "packaging" / "launcher.py"
    (app := tmp_path / "app").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{launcher}" "$@"')
    app.chmod(0o700)
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(sys, "executable", str(app))
    assert str(launcher) in psutil.Process(worker.call(AMPLE_S, os.getpid)).cmdline()


def test_a_busy_child_ends_with_an_app_that_is_killed():
    with subprocess.Popen([sys.executable, "-c", BUSY_APP], stdout=subprocess.PIPE) as app:
        child = psutil.Process(int(app.stdout.readline()))
        before = child.cpu_times().user
        while child.cpu_times().user < before + 0.05:
            pass
        app.kill()
    child.wait(AMPLE_S)
