"""The forward pass as a step of a job, and batching several of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from threading import Event as CancelFlag
from typing import TYPE_CHECKING, Any, cast

from tokenglass.core.errors import Cancelled
from tokenglass.core.steps import Compute, InThread, Result, Step, Steps

if TYPE_CHECKING:  # the window starts without NumPy
    from tokenglass.runners.base import Runner, Span
    from tokenglass.runners.observing import Output, Watch


@dataclass(eq=False)
class Forward(Compute):
    runner: "Runner"
    span: "Span"
    watch: "Watch | None" = None
    _held_before: list[int] | None = None  # the cache's tokens, if a pass may have been broken off

    def batches_with(self, other: Step | None) -> bool:
        """Tell whether both can go through the model in one pass over its weights."""
        return (
            isinstance(other, Forward)
            and other.runner is self.runner
            and self._is_decode_step
            and other._is_decode_step
        )

    def run(self, stop: CancelFlag) -> "Output":
        if stop.is_set():
            raise Cancelled
        if self.watch:
            return self.runner.forward([self.span], stop, self.watch)
        return self.runner.forward([self.span], stop)

    def run_resumably(self, stop: CancelFlag) -> "Output":
        """As `run`, but it can be called again after `stop` has broken the pass off."""
        cache = self.span.cache
        if self._held_before is None:
            self._held_before = cache.token_ids.copy()
        elif lost := self._held_before[cache.rewind(len(self._held_before)) :]:
            self.runner.forward([replace(self.span, token_ids=lost, logit_rows=1)], stop)
        return self.run(stop)

    @property
    def _is_decode_step(self) -> bool:
        is_plain = not (self.watch or self.span.wants_states) and self._held_before is None
        return self.runner.shares_steps and len(self.span.token_ids) == 1 and is_plain


def forward(runner: "Runner", span: "Span", watch: "Watch | None" = None) -> "Steps[Output]":
    return cast("Output", (yield Forward(runner, span, watch)))


def run_batch(steps: Sequence[Forward]) -> "list[Output]":
    """Run decode steps in one pass. It is brief and serves several jobs, so none can stop it."""
    output = steps[0].runner.forward([step.span for step in steps], CancelFlag())
    return [type(output)(output.logits[row : row + 1]) for row in range(len(steps))]


def run_alone(steps: Steps[Result], cancel: CancelFlag | None = None) -> Result:
    """Run one job to its end on this thread, with no scheduler. Benchmarks do."""
    cancel = cancel or CancelFlag()
    try:
        step = next(steps)
        while True:
            result: Any = None
            try:
                if isinstance(step, Forward):
                    result = step.run(cancel)
                elif isinstance(step, InThread):
                    result = step.work()
            except Exception as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as end:
        return cast(Result, end.value)
