"""The one loop that runs every job: receive, schedule, forward, emit.

The user's jobs and API calls share the cores by time, so a short one never waits for the whole of
a long one. Decode steps on the same model are batched. Idle jobs run, oldest first, when nothing
else wants the cores, and their pass is broken off when something does.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from threading import Event as CancelFlag
from time import perf_counter
from typing import Any, cast

from tokenglass.backends.jobs import WAKE_EVERY_S, Job
from tokenglass.core.backend import EventCallback
from tokenglass.core.errors import Cancelled
from tokenglass.core.steps import Compute, InThread, Priority, Result, Step, Steps, StopWhen, Until
from tokenglass.engine.passes import Forward, run_batch

# An idle step that has waited this long no longer yields to API calls, so that it can't starve.
OVERDUE_S = 2.0
# Idle work waits this long after the user's, so that the window has the cores to draw its end.
SETTLE_S = 0.3
STACK_BYTES = 16 * 2**20  # a system's own choice may be too little for LLVM and deep imports


@dataclass(eq=False)
class _Entry:
    """A job, and the step at which it stands."""

    job: Job[Any]
    steps: Steps[Any]
    step: Step = field(default_factory=lambda: Until(lambda: True))
    since: float = 0.0  # when it reached that step
    used_s: float = 0.0  # of the cores, counted from the scheduler's clock when it last joined
    thread: Future[Any] | None = None  # the outcome of an InThread step


class Scheduler:
    """Runs jobs a step at a time. One thread calls `run`; any may call the other methods."""

    def __init__(self) -> None:
        self._inbox: SimpleQueue[_Entry | None] = SimpleQueue()  # None only wakes the loop
        self._entries: list[_Entry] = []  # the oldest first
        self._arrived = Priority.IDLE  # the highest priority in the inbox
        self._clock = 0.0  # the `used_s` of the job that was last chosen
        self._users_until = 0.0  # the time until which idle jobs keep off the cores
        self._is_closing = self._has_stopped = False
        threading.stack_size(STACK_BYTES)

    def submit(
        self,
        work: Callable[[Job[Result]], Steps[Result]],
        priority: Priority = Priority.USER,
        listener: EventCallback = bool,
        cancelled: CancelFlag | None = None,
        id: str = "",
        doing: str = "running the model",
    ) -> Job[Result]:
        """Queue a job. Its listener is called on whichever thread does its work."""

        def steps() -> Steps[Result]:
            return (yield from work(job))

        job: Job[Result] = Job(priority, doing, self.wake, listener, cancelled, id)
        self._arrived = max(self._arrived, priority)
        self._inbox.put(_Entry(job, steps()))
        if self._has_stopped:
            self._refuse_inbox()
        return job

    def wake(self) -> None:
        self._inbox.put(None)

    def close(self) -> None:
        """Cancel every job. `run` returns once they have ended."""
        self._is_closing = True
        for entry in self._entries.copy():
            entry.job.cancelled.set()
        self.wake()

    def run(self) -> None:
        while self._entries or not self._is_closing:
            self.run_once()
        self._has_stopped = True
        self._refuse_inbox()

    def run_once(self) -> None:
        self._receive()
        if not (batch := self._schedule()):
            return
        began = perf_counter()
        outcomes = self._forward(batch)
        for entry, outcome in zip(batch, outcomes, strict=False):  # none if it was broken off
            self._resume(entry, outcome)  # the job samples a token, and emits it
        for entry in batch:
            entry.used_s += perf_counter() - began

    def _receive(self) -> None:
        """Take in new jobs, and resume those whose wait is over. Sleep if none can go on."""
        can_go_on = any(map(self._is_woken, self._entries)) or self._candidates()
        if not can_go_on:
            with suppress(Empty):
                self._take(self._inbox.get(timeout=WAKE_EVERY_S))
        self._arrived = Priority.IDLE
        while not self._inbox.empty():
            self._take(self._inbox.get())
        for entry in self._entries.copy():
            if self._is_woken(entry):
                entry.used_s = max(entry.used_s, self._clock)  # waiting earns no credit
                self._resume(entry, self._outcome_of_wait(entry))

    def _schedule(self) -> list[_Entry]:
        """Choose the job that is next on the cores, and those that can share its pass."""
        if not (candidates := self._candidates()):
            return []
        oldest_idle = [each for each in candidates if each.job.priority is Priority.IDLE][:1]
        due = [each for each in candidates if each.job.priority is not Priority.IDLE]
        if not due or (oldest_idle and _is_overdue(oldest_idle[0])):
            due += oldest_idle
        chosen = min(due, key=lambda each: (max(each.used_s, self._clock), -each.job.priority))
        self._clock = chosen.used_s = max(chosen.used_s, self._clock)
        step = chosen.step
        if not isinstance(step, Forward):
            return [chosen]
        return [each for each in candidates if each is chosen or step.batches_with(each.step)]

    def _forward(self, batch: list[_Entry]) -> list[object]:
        """Run the batch's pass, and return each job's output or error."""
        first = batch[0]
        job, step = first.job, first.step
        try:
            if not isinstance(step, Forward):
                return [None]
            if len(batch) > 1:
                return [*run_batch([cast(Forward, each.step) for each in batch])]
            if job.priority is not Priority.IDLE:
                return [step.run(job.cancelled)]
            outranking = Priority.USER if _is_overdue(first) else Priority.API
            stop = StopWhen(lambda: job.cancelled.is_set() or self._arrived >= outranking)
            with suppress(Cancelled):
                return [step.run_resumably(stop)]
            return []
        except BaseException as error:  # any of their caches may be half written
            return [_as_fault(error)] * len(batch)

    def _resume(self, entry: _Entry, outcome: object) -> None:
        """Give a job the outcome of its step, and run it to its next step or its end."""
        try:
            if isinstance(outcome, BaseException):
                entry.step = entry.steps.throw(outcome)
            else:
                entry.step = entry.steps.send(outcome)
            entry.since = perf_counter()
            if isinstance(entry.step, InThread):
                entry.thread = self._start_thread(entry.step.work)
        except StopIteration as end:
            self._entries.remove(entry)
            entry.job.finish(end.value)
        except BaseException as error:  # the loop must outlive a fault in one job
            self._entries.remove(entry)
            entry.steps.close()
            entry.job.fail(_as_fault(error))

    def _candidates(self) -> list[_Entry]:
        """List the jobs that want the cores, without idle ones while the user's have them."""
        user_has_cores = any(
            each.job.priority is Priority.USER and _uses_cores(each.step) for each in self._entries
        )
        if user_has_cores:
            self._users_until = perf_counter() + SETTLE_S
        lowest = Priority.API if perf_counter() < self._users_until else Priority.IDLE
        return [
            each
            for each in self._entries
            if isinstance(each.step, Compute) and each.job.priority >= lowest
        ]

    def _is_woken(self, entry: _Entry) -> bool:
        if entry.thread:  # even a cancelled job waits for it, or what it makes would be lost
            return entry.thread.done()
        job, step = entry.job, entry.step
        if job.cancelled.is_set() or job.interruption or self._is_closing:
            return True
        return isinstance(step, Until) and bool(step.condition())

    def _outcome_of_wait(self, entry: _Entry) -> object:
        job = entry.job
        if thread := entry.thread:
            entry.thread = None
            return thread.exception() or thread.result()
        interruption, job.interruption = job.interruption, None
        return Cancelled() if job.cancelled.is_set() or self._is_closing else interruption

    def _take(self, entry: _Entry | None) -> None:
        if entry:
            self._entries.append(entry)

    def _start_thread(self, work: Callable[[], object]) -> Future[Any]:
        outcome: Future[Any] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(_as_fault(error))
            self.wake()

        threading.Thread(target=run, name="job", daemon=True).start()
        return outcome

    def _refuse_inbox(self) -> None:
        with suppress(Empty):
            while True:
                if entry := self._inbox.get_nowait():
                    entry.job.fail(Cancelled())


def _as_fault(error: BaseException) -> Exception:
    """Wrap what is no Exception, such as a panic in a library's Rust code."""
    return error if isinstance(error, Exception) else RuntimeError(error)


def _is_overdue(entry: _Entry) -> bool:
    return perf_counter() - entry.since >= OVERDUE_S


def _uses_cores(step: Step) -> bool:
    return isinstance(step, Compute) or (isinstance(step, InThread | Until) and step.uses_cores)
