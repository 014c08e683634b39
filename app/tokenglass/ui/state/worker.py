"""The QThread that runs the ModelHost, and brings its news to the GUI thread by signals."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, TypeVar, cast

from PySide6.QtCore import QThread, QTimer

from tokenglass.backends.host import ModelHost
from tokenglass.backends.jobs import Job
from tokenglass.backends.pool import Work
from tokenglass.backends.scheduler import STACK_BYTES
from tokenglass.core.backend import Backend
from tokenglass.core.errors import Cancelled
from tokenglass.core.failures import explain_failure
from tokenglass.core.steps import at_once
from tokenglass.ui.state.relay import Relay

if TYPE_CHECKING:
    from tokenglass.backends.local import LocalBackend

log = logging.getLogger(__name__)

HEAD_START_MS = 150  # for the window's first paint, which loading a model would hold up

News = TypeVar("News")


class Worker(QThread):
    def __init__(self, host: ModelHost) -> None:
        super().__init__()
        self.setStackSize(STACK_BYTES)
        self.host = host
        self._relay = Relay(self)
        self._first_start = QTimer(self, singleShot=True, interval=HEAD_START_MS)
        self._first_start.timeout.connect(lambda: self.start())
        self._first_start.start()

    def relayed(self, callback: Callable[[News], object]) -> Callable[[News], None]:
        """Wrap a callback that the host is given, so that it runs on the GUI thread."""
        return partial(self._relay.send, callback)

    def follow(
        self,
        job: Job[News],
        done: Callable[[News], object] = bool,
        failed: Callable[[str], object] = log.warning,
        cancelled: Callable[[], object] = bool,
    ) -> None:
        """Report a job's end on the GUI thread."""

        def report(ended: Future[News]) -> None:
            error = ended.exception()
            if error is None:
                done(ended.result())
            elif isinstance(error, Cancelled):
                cancelled()
            else:
                failed(explain_failure(cast(Exception, error), job.doing))

        job.future.add_done_callback(self.relayed(report))

    def retire(self) -> None:
        self._first_start.stop()
        self._relay.close()
        self.host.close()
        if not (self.isRunning() or self.isFinished()):  # only the loop can end the queued jobs
            self.start()

    def run(self) -> None:
        self.host.run()


def as_local(backend: Backend) -> "LocalBackend":
    """Give access to a model's insides. The caller has seen that it is no server's."""
    assert not backend.info.is_server
    return cast("LocalBackend", backend)


def local_only(backends: list[Backend]) -> "list[LocalBackend]":
    return [as_local(each) for each in backends if not each.info.is_server]


def with_local(work: "Callable[[LocalBackend], News]") -> Work[News]:
    """Make a job of brief work with a local model."""
    return lambda backend, _: at_once(partial(work, as_local(backend)))
