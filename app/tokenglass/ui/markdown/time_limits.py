"""Runs library code whose time can grow without bound in a process that can be ended.

Nothing can safely stop a thread, least of all inside a regular expression.
"""

import atexit
import importlib
import logging
import os
import pickle
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, suppress
from threading import Lock, Timer
from typing import IO, Any, TypeVar, cast

from tokenglass.core.children import tie_to_this_process
from tokenglass.core.own_processes import start_module

log = logging.getLogger(__name__)

FLAG = "--markdown-child"  # the installed app's launcher looks for it
START_S = 30

T = TypeVar("T")


class TooSlow(Exception):
    """A call gave no answer in time, or its process died."""


class Worker:
    """A child process that makes one call at a time. It starts when it is needed.

    Any thread may call it, but must expect to wait, so the GUI thread doesn't.
    """

    def __init__(self, *modules: str) -> None:
        """The child first imports `modules`, which counts against no call's time."""
        self._modules = modules
        self._one_call = Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._cleanup = ExitStack()
        atexit.register(self.stop)

    def call(self, seconds: float, function: Callable[..., T], *arguments: object) -> T:
        """Return what a module's function returns in the child. It must raise nothing."""
        with self._one_call:
            try:
                if not self._process or self._process.poll() is not None:
                    self._start()
                return cast(T, self._ask(seconds, function, arguments))
            except (OSError, EOFError, pickle.UnpicklingError) as error:
                log.info("%s gave no answer within %s s: %r", self._modules, seconds, error)
                self.stop()
                raise TooSlow from error
            except BaseException:  # such as Ctrl+C. The next call must not get this one's answer.
                self.stop()
                raise

    def stop(self) -> None:
        self._process = None
        with suppress(OSError):  # closing a broken pipe
            self._cleanup.close()

    def _start(self) -> None:
        self.stop()
        process = start_module(__name__, FLAG, pipes=True)
        self._process = self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        self._cleanup.callback(tie_to_this_process(process.pid))
        self._ask(START_S, _import_all, self._modules)

    def _ask(self, seconds: float, function: Callable[..., Any], arguments: object) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout
        watchdog = Timer(seconds, process.kill)  # which closes the pipes, and so ends the wait
        watchdog.daemon = True
        watchdog.start()
        try:
            _send((function, arguments), process.stdin)
            return pickle.load(process.stdout)
        finally:
            watchdog.cancel()


def answer_calls() -> None:
    """Be the child, until the app closes the pipe."""
    with open(0, "rb") as calls, open(os.dup(1), "wb") as answers, suppress(EOFError):  # noqa: PTH123
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # what a library prints is no answer
        while True:
            function, arguments = pickle.load(calls)
            _send(function(*arguments), answers)


def _import_all(*modules: str) -> None:
    for module in modules:
        importlib.import_module(module)


def _send(value: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(value))
    pipe.flush()


if __name__ == "__main__":
    answer_calls()
