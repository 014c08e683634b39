"""The problems and news that the banner shows."""

from collections.abc import Callable
from typing import NamedTuple

from PySide6.QtCore import QObject, Signal


class Offer(NamedTuple):
    """The button of a notice."""

    label: str
    act: Callable[[], object]


class Notices(QObject):
    problem = Signal(str)
    news = Signal(str, object)  # with any Offer
    withdrawn = Signal(str)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.last_mistake = ""

    def report_mistake(self, message: str) -> None:
        """Show a problem until the user's next try. An empty message only clears the last."""
        self.withdrawn.emit(self.last_mistake)
        self.last_mistake = message
        if message:
            self.problem.emit(message)

    def report_news(self, message: str, offer: Offer | None = None) -> None:
        """Show good news until the user's next try."""
        self.report_mistake("")
        self.last_mistake = message
        self.news.emit(message, offer)
