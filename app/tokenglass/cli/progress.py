"""Progress on stderr."""

import sys

from tokenglass.core.events import LoadProgress


class StatusLine:
    """One line that is rewritten in place on a terminal. A log gets only downloads' starts."""

    def __init__(self) -> None:
        self._width = 0
        self._announced = False

    def show(self, text: str) -> None:
        if sys.stderr.isatty() and (text or self._width):
            print(f"\r{' ' * self._width}\r{text}", end="", file=sys.stderr, flush=True)
            self._width = len(text)

    def clear(self) -> None:
        self.show("")

    def loading(self, progress: LoadProgress) -> None:
        self.show(f"{progress.step}… {progress.amount}")
        if progress.in_bytes and not (sys.stderr.isatty() or self._announced):
            self._announced = True
            print(f"{progress.step}… {progress.amount}", file=sys.stderr)
