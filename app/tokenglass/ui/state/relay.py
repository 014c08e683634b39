"""Carries calls from other threads to the GUI thread, in order, through a queued signal."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from tokenglass.ui.state.throttle import FRAME_MS

News = TypeVar("News")


class Relay(QObject):
    _woken = Signal(bool)  # with whether the call may wait

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._is_closed = False
        self._calls: deque[tuple[bool, Callable[[], object]]] = deque()
        self._is_polling = False
        self._next_frame = QTimer(self, singleShot=True, interval=FRAME_MS)
        self._next_frame.timeout.connect(self._poll)
        self._woken.connect(self._on_gui_thread, Qt.ConnectionType.QueuedConnection)

    def send(self, callback: Callable[[News], object], news: News, may_wait: bool = False) -> None:
        """`may_wait` holds it for the next frame: waking the window takes a core from the model."""
        self._calls.append((may_wait, partial(callback, news)))
        if not (may_wait and self._is_polling):
            with suppress(RuntimeError):  # the window is gone
                self._woken.emit(may_wait)

    def close(self) -> None:
        """Drop all later calls."""
        self._is_closed = True

    def _poll(self) -> None:
        self._is_polling = False
        if self._calls:
            self._on_gui_thread(may_wait=True)

    def _on_gui_thread(self, may_wait: bool) -> None:
        """Make the calls that have waited, and then the one that couldn't, if that woke us."""
        if may_wait and not self._is_polling:
            self._is_polling = True
            self._next_frame.start()
        while self._calls and not self._is_closed and (self._calls[0][0] or not may_wait):
            has_waited, call = self._calls.popleft()
            call()
            if not has_waited:
                return
