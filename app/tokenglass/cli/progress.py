"""Progress on stderr."""

import math
import sys
from time import monotonic

from tokenglass.cli.terminal import as_text
from tokenglass.core.events import LoadProgress, on_progress

LOG_EVERY_S = 10


class StatusLine:
    """One line that is rewritten in place on a terminal. A log gets a download's, now and then."""

    def __init__(self) -> None:
        self.follow = on_progress(self.loading)  # a listener for jobs
        self._width = 0
        self._next_logged = -math.inf

    def show(self, text: str) -> None:
        if sys.stderr.isatty() and (text or self._width):
            text = as_text(text, sys.stderr)
            print(f"\r{' ' * self._width}\r{text}", end="", file=sys.stderr, flush=True)
            self._width = len(text)

    def clear(self) -> None:
        self.show("")

    def loading(self, progress: LoadProgress) -> None:
        line = str(progress)
        self.show(line)
        if progress.in_bytes and not sys.stderr.isatty() and monotonic() >= self._next_logged:
            self._next_logged = monotonic() + LOG_EVERY_S
            print(line, file=sys.stderr, flush=True)
