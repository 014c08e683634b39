"""A job: work for the scheduler, and the handle by which its caller follows it."""

import logging
import traceback
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from threading import Event as CancelFlag
from typing import Any, Generic

from tokenglass.core.backend import Channel, EventCallback
from tokenglass.core.errors import Cancelled, PromptError
from tokenglass.core.events import Event, Failed, Finished
from tokenglass.core.failures import explain_failure
from tokenglass.core.steps import Priority, Result

log = logging.getLogger(__name__)

WAKE_EVERY_S = 0.2  # on Windows, a wait with no timeout can't be interrupted by Ctrl+C


class Job(Channel, Generic[Result]):
    """A handle on submitted work, by which to wait for it, cancel it or adjust it.

    Its listener hears exactly one Finished or Failed, and nothing after that.
    Any thread, or a signal handler, may cancel or adjust it.
    """

    def __init__(
        self,
        priority: Priority,
        doing: str,
        wake: Callable[[], None],
        listener: EventCallback,
        cancelled: CancelFlag | None,
        id: str,
    ) -> None:
        super().__init__(listener, cancelled, id)
        self.priority = priority
        self.future: Future[Result] = Future()  # a cancelled job's has the error Cancelled
        self.future.set_running_or_notify_cancel()
        self.interruption: BaseException | None = None  # to be raised in it at its next step
        self.doing = doing  # completes "Something failed while …"
        self._wake = wake
        self._has_ended = False

    def cancel(self) -> None:
        self.cancelled.set()
        self._wake()

    def join(self, *sooner: Future[Any]) -> None:
        """Wait for its end, or for any of `sooner`. The scheduler's thread must not call this."""
        while not wait([self.future, *sooner], WAKE_EVERY_S, FIRST_COMPLETED).done:
            if self.cancelled.is_set():  # the flag may be the caller's, set without a word to us
                self._wake()

    def result(self) -> Result:
        """Wait for its end, and return its result or raise its error."""
        self.join()
        return self.future.result()

    def tell(self, event: Event) -> None:
        if self._has_ended:
            return
        self._has_ended = isinstance(event, Finished | Failed)
        try:
            super().tell(event)
        except Exception:  # a listener's fault must not reach the jobs that share its pass
            log.exception("A listener failed")
            self.cancel()

    def finish(self, result: Result) -> None:
        """End it well. A reply has told its own final event by now."""
        self.tell(Finished(self.id, "stop", None))
        self.future.set_result(result)

    def fail(self, error: Exception) -> None:
        if isinstance(error, Cancelled):
            self.tell(Finished(self.id, "cancelled", None))
            error = Cancelled()  # the traceback would keep a model that is being unloaded
        elif isinstance(error, PromptError):
            self.tell(Failed.refusal(self.id, error))
        else:
            self.tell(Failed(self.id, explain_failure(error, self.doing)))
        traceback.clear_frames(error.__traceback__)  # they may hold half a model
        self.future.set_exception(error)
