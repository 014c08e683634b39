"""Gets the page of a PDF or a scan for the viewer, off the GUI thread."""

from pathlib import PurePath
from threading import Event as CancelFlag
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QImage

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.heavy_imports import importing
from tokenglass.core.messages import Document
from tokenglass.core.pictures import SUFFIXES
from tokenglass.documents.page_marks import Box
from tokenglass.documents.readers.pieces import OCR_MARK
from tokenglass.ui.state.tasks import Tasks

if TYPE_CHECKING:
    from tokenglass.documents.page_views import PageViews


def has_real_pages(document: Document) -> bool:
    is_named_so = PurePath(document.name).suffix.lower() in (".pdf", *SUFFIXES)
    return is_named_so or document.text.startswith((OCR_MARK, f"[Page 1]\n{OCR_MARK}"))


class Wanted(NamedTuple):
    document: Document
    page: int  # from 0
    width: int  # in the screen's own pixels
    sentence: tuple[int, int] | None  # its extent in the document's text


class RealPages(QObject):
    """Works on one page at a time, and tells only of the one that was wanted last."""

    drawn = Signal(QImage)
    located = Signal(object)  # with the sentence's boxes, if there is a sentence
    failed = Signal(str)

    def __init__(self, tasks: Tasks, parent: QObject) -> None:
        super().__init__(parent)
        self._tasks = tasks
        self._views: PageViews | None = None
        self._wanted: Wanted | None = None
        self._running: tuple[Wanted, CancelFlag] | None = None
        self._is_locating = False

    def want(self, wanted: Wanted | None) -> None:
        """With None, nothing is wanted any more, and the child process ends."""
        self._wanted = wanted
        if not self._running:
            self._begin()
            return
        running, cancel = self._running
        # Cancelling costs a new process, so it is only for OCR of a page that was left.
        if not wanted or (self._is_locating and wanted[:2] != running[:2]):
            cancel.set()

    def close(self) -> None:
        """End the child process, once the tasks have been stopped."""
        if self._views:
            self._views.rest()

    def _begin(self) -> None:
        self._running, self._is_locating = None, False
        if not (wanted := self._wanted):
            self.close()
            return

        def show(image: QImage) -> None:
            self._is_locating = bool(wanted.sentence)
            if wanted is self._wanted:
                self.drawn.emit(image)
            elif self._wanted and self._is_locating and self._wanted[:2] != wanted[:2]:
                cancel.set()

        def end(boxes: list[Box], problem: str = "") -> None:
            if wanted is not self._wanted:
                self._begin()
                return
            self._running = None
            if problem:
                self.failed.emit(problem)
            elif wanted.sentence:
                self.located.emit(boxes)

        def work(report: ProgressCallback, cancel: CancelFlag) -> list[Box]:
            with importing():
                from tokenglass.documents.page_views import PageViews

            views = self._views = self._views or PageViews()
            document, page, width, sentence = wanted
            across, down, rgb = views.draw(document, page, width, cancel)
            image = QImage(rgb, across, down, 3 * across, QImage.Format.Format_RGB888)
            report(image.convertToFormat(QImage.Format.Format_RGB32))  # type: ignore[arg-type]
            if not sentence or wanted is not self._wanted:  # OCR would hold up the next drawing
                return []
            return views.locate(document, page, *sentence, cancel)

        cancel = self._tasks.start(work, end, lambda problem: end([], problem), show)
        self._running = wanted, cancel
