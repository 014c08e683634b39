"""Selectable text that is as tall as its content, for stacking in the transcript."""

import math
from typing import Any

from PySide6.QtCore import QPoint, QSize, Qt, QUrl
from PySide6.QtGui import QResizeEvent, QTextCursor, QTextOption, QWheelEvent
from PySide6.QtWidgets import QTextBrowser, QTextEdit

from tokenglass.ui.widgets.layouts import ANY_HEIGHT
from tokenglass.ui.widgets.theme import tinted

MOST_MARKED = 300


class TextView(QTextBrowser):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setOpenLinks(False)
        self.setUndoRedoEnabled(False)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.setTabStopDistance(32)
        self.document().setDocumentMargin(0)
        self.setFixedHeight(0)
        self._current = QTextCursor()
        self._highlighted: tuple[list[str], int | None] = [], None
        self._underlines: list[QTextEdit.ExtraSelection] = []
        self.least_height = 0

    def highlight(self, words: list[str], current: int | None = None) -> None:
        """Mark where the words are, and one of those places more strongly."""
        self._highlighted = words, current
        found: list[QTextCursor] = []
        for word in words:
            cursor = QTextCursor(self.document())
            while (
                len(found) < MOST_MARKED
                and not (cursor := self.document().find(word, cursor)).isNull()
            ):
                found.append(cursor)
        self._current = (
            found[min(current, len(found) - 1)] if found and current is not None else QTextCursor()
        )
        marks = []
        for cursor in found:
            mark = QTextEdit.ExtraSelection()
            mark.cursor = cursor
            mark.format.setBackground(tinted("prefill", 170 if cursor is self._current else 60))
            marks.append(mark)
        self.setExtraSelections([*self._underlines, *marks])

    def set_underlines(self, underlines: list[QTextEdit.ExtraSelection]) -> None:
        self._underlines = underlines
        self.highlight(*self._highlighted)

    def highlight_again(self) -> None:
        """Mark the same words in text that has changed."""
        if self._highlighted[0]:
            self.highlight(*self._highlighted)

    def current_match(self) -> QPoint:
        return QPoint() if self._current.isNull() else self.cursorRect(self._current).topLeft()

    def padding(self) -> tuple[int, int]:
        """Room to leave above and below the text."""
        return 0, 0

    def fit(self) -> None:
        document = self.document()
        top, bottom = self.padding()
        frame = document.rootFrame().frameFormat()
        if frame.topMargin() != top:
            frame.setTopMargin(top)
            document.rootFrame().setFrameFormat(frame)
        is_wide = document.size().width() > self.viewport().width() + 1
        policy = Qt.ScrollBarPolicy
        self.setHorizontalScrollBarPolicy(
            policy.ScrollBarAlwaysOn if is_wide else policy.ScrollBarAlwaysOff
        )
        bottom += self.horizontalScrollBar().sizeHint().height() if is_wide else 0
        height = 0 if document.isEmpty() else math.ceil(document.size().height()) + bottom
        self.setFixedHeight(min(max(height, self.least_height), ANY_HEIGHT))
        self.verticalScrollBar().setValue(0)

    def minimumSizeHint(self) -> QSize:
        return QSize(0, 0)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if event.size().width() != event.oldSize().width():
            self.fit()

    def wheelEvent(self, event: QWheelEvent) -> None:
        if abs(event.angleDelta().x()) > abs(event.angleDelta().y()):
            super().wheelEvent(event)
        else:
            event.ignore()  # the transcript scrolls

    def loadResource(self, kind: int, name: QUrl | str) -> Any:
        return None
