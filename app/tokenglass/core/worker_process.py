"""Runs library code that may hang or crash in a process that can be ended.

Nothing can safely stop a thread, least of all inside a regular expression or native code.
"""

import atexit
import importlib
import logging
import os
import pickle
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, suppress
from threading import Event, Lock, Thread
from threading import Event as CancelFlag
from time import monotonic
from typing import IO, Any, TypeVar, cast

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.children import tie_to_this_process
from tokenglass.core.errors import Cancelled, TokenglassError
from tokenglass.core.events import LoadProgress
from tokenglass.core.own_processes import start_module

log = logging.getLogger(__name__)

FLAG = "--worker-child"  # the installed app's launcher looks for it
START_S = 30
LOOK_EVERY_S = 0.05

T = TypeVar("T")
_to_parent: IO[bytes]  # in the child


class NoAnswer(Exception):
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

    def call(
        self,
        seconds: float,
        function: Callable[..., T],
        *arguments: object,
        cancel: CancelFlag | None = None,
        report: ProgressCallback | None = None,
    ) -> T:
        """Return what a module's function returns in the child, or raise its TokenglassError.

        The function may call `report`, which gives it its `seconds` anew.
        """
        cancel = cancel or CancelFlag()
        with self._one_call:
            try:
                if not self._process or self._process.poll() is not None:
                    self._start()
                return cast(T, self._ask(seconds, function, arguments, cancel, report))
            except TokenglassError:
                raise
            except (OSError, EOFError, pickle.UnpicklingError) as error:
                self.stop()
                if cancel.is_set():
                    raise Cancelled from None
                log.info("%s gave no answer within %s s: %r", function, seconds, error)
                raise NoAnswer from error
            except BaseException:  # such as Ctrl+C. The next call must not get this one's answer.
                self.stop()
                raise

    def close(self) -> None:
        """Stop it for good."""
        self.stop()
        atexit.unregister(self.stop)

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
        self._ask(START_S, _import_all, self._modules, CancelFlag(), None)

    def _ask(
        self,
        seconds: float,
        function: Callable[..., Any],
        arguments: object,
        cancel: CancelFlag,
        report: ProgressCallback | None,
    ) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout
        deadline, has_ended = monotonic() + seconds, Event()

        def watch() -> None:
            while not has_ended.wait(min(LOOK_EVERY_S, seconds)):
                if cancel.is_set() or monotonic() > deadline:
                    process.kill()  # which closes the pipes, and so ends the wait

        Thread(target=watch, daemon=True).start()
        try:
            _send((function, arguments), process.stdin)
            while isinstance(answer := pickle.load(process.stdout), LoadProgress):
                deadline = monotonic() + seconds
                if report:
                    report(answer)
        finally:
            has_ended.set()
        if isinstance(answer, TokenglassError):
            raise answer
        return answer


def answer_calls() -> None:
    """Be the child, until the app closes the pipe."""
    global _to_parent
    with open(0, "rb") as calls, open(os.dup(1), "wb") as _to_parent, suppress(EOFError):  # noqa: PTH123
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # what a library prints is no answer
        while True:
            function, arguments = pickle.load(calls)
            try:
                _send(function(*arguments), _to_parent)
            except TokenglassError as error:
                _send(error, _to_parent)


def report(progress: LoadProgress) -> None:
    """From the child, tell the caller how far the present call is."""
    _send(progress, _to_parent)


def _import_all(*modules: str) -> None:
    for module in modules:
        importlib.import_module(module)


def _send(value: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(value))
    pipe.flush()


if __name__ == "__main__":
    importlib.import_module(__spec__.name).answer_calls()  # in the copy that its callees import
