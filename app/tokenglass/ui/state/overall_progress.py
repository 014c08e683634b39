"""Turns the steps of getting a model into one bar, with an estimate of the time left."""

from time import monotonic

from tokenglass.core.events import LoadProgress
from tokenglass.core.units import format_bytes, format_wait

STEPS = 1000
READY_BYTES_S = 2e8  # of a download, that are checked and prepared in a second on a modest CPU
LAST_STEPS_S = 2
SETTLING_S = 0.5  # until a step's speed says anything
DOWNLOADING = ("Looking up", "Downloading")
TOLD_BY_NAME = ("Waiting", "Making room", "Connecting", "Trying", "Starting llama")


class OverallProgress:
    def __init__(self) -> None:
        self._began = self._step_began = monotonic()
        self._step = ""
        self._end: float | None = None  # as last estimated
        self._share = 0.0  # it never goes back

    def follow(self, progress: LoadProgress) -> LoadProgress:
        now = monotonic()
        if progress.step != self._step:
            self._step, self._step_began = progress.step, now
        is_download = progress.step.startswith(DOWNLOADING)
        lacking, spent = progress.total - progress.done, now - self._step_began
        if is_download and progress.bytes_s:
            later = progress.total / READY_BYTES_S + LAST_STEPS_S
            self._end = now + lacking / progress.bytes_s + later
        elif progress.done and spent > SETTLING_S and not progress.step.startswith("Verifying"):
            self._end = now + spent * lacking / progress.done + LAST_STEPS_S
        step = "Downloading" if is_download else "Getting the model ready"
        step = progress.step if progress.step.startswith(TOLD_BY_NAME) else step
        if self._end is None:
            return LoadProgress(step)
        left = max(self._end - now, LAST_STEPS_S)
        self._share = max(self._share, (now - self._began) / (now - self._began + left))
        sizes = f"{format_bytes(progress.done)} of {format_bytes(progress.total)} · "
        remark = f"{sizes * (is_download and progress.in_bytes)}about {format_wait(left)} left"
        if now > self._end - LAST_STEPS_S + SETTLING_S:  # the estimate has been overrun
            remark = "nearly done"
        return LoadProgress(step, round(STEPS * self._share), STEPS, remark=remark)
