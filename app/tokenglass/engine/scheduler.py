"""Lets the replies under way share their passes over the weights.

A reply announces the span that it needs, and gives way. Once all have had their turn, the first
to go on runs every announced span. Whoever iterates the replies needs to know only `GaveWay`.
"""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event as CancelFlag
from time import perf_counter

from tokenglass.core.errors import Cancelled
from tokenglass.core.events import Event, GaveWay
from tokenglass.kernels.layout import Floats
from tokenglass.runners.base import Runner, Span

Reading = Generator[Event, None, Floats]


@dataclass(eq=False)
class _Step:
    span: Span
    outcome: Floats | Exception | None = None


class Scheduler:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._replies: dict[str, bool] = {}  # by request id: whether it has reached decode
        self._announced: list[_Step] = []
        self._never = CancelFlag()

    @property
    def has_company(self) -> bool:
        return len(self._replies) > 1

    @property
    def is_sharing(self) -> bool:
        """Whether a pass now serves several replies, so that a draft would need one of its own."""
        return self._runner.shares_steps and self.has_company

    @contextmanager
    def joined(self, request_id: str) -> Iterator[None]:
        self._replies[request_id] = False
        try:
            yield
        finally:
            del self._replies[request_id]

    def give_way(self, request_id: str, cancel: CancelFlag, seconds: float = 0) -> Iterator[Event]:
        """Give the others a turn, and further turns for this long while any of them decodes."""
        until = perf_counter() + seconds
        while self.has_company and not cancel.is_set():
            yield GaveWay(request_id)
            if perf_counter() >= until or not any(self._replies.values()):
                return

    def step(self, request_id: str, span: Span, cancel: CancelFlag) -> Reading:
        """Run one decode step. Spans of a single token go through the model together."""
        self._replies[request_id] = True
        if cancel.is_set():
            raise Cancelled
        if not (self.is_sharing and len(span.token_ids) == 1):
            yield from self.give_way(request_id, cancel)
            return self._runner.forward([span], cancel).logits
        step = _Step(span)
        self._announced.append(step)
        try:
            yield GaveWay(request_id)
            if step.outcome is None:
                self._run_announced()
        finally:
            self._announced = [each for each in self._announced if each is not step]
        if isinstance(step.outcome, Exception):
            raise step.outcome
        assert step.outcome is not None
        return step.outcome

    def _run_announced(self) -> None:
        steps = self._announced
        self._announced = []
        try:
            logits = self._runner.forward([step.span for step in steps], self._never).logits
        except Exception as error:  # any of their caches may be half written
            for step in steps:
                step.outcome = error
        else:
            for row, step in enumerate(steps):
                step.outcome = logits[row : row + 1]
