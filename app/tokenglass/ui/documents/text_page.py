"""Shows a part of a document's text with tinted passages, and code with its line numbers."""

from collections.abc import Sequence

from PySide6.QtCore import QRectF, Qt, QTimer
from PySide6.QtGui import QPainter, QPaintEvent, QResizeEvent, QTextCursor
from PySide6.QtWidgets import QPlainTextEdit, QTextEdit, QWidget

from tokenglass.ui.documents.positions import qt_position
from tokenglass.ui.widgets.controls import restyle_as
from tokenglass.ui.widgets.theme import colour, tinted

Tint = tuple[str, int]  # a colour, and its opacity
MARKED, GIVEN = ("prefill", 110), ("accent", 34)
GAP = 8  # between a line's number and its text


class TextPage(QPlainTextEdit):
    def __init__(self) -> None:
        super().__init__(readOnly=True, tabChangesFocus=True)
        self.setAccessibleName("The document's text")
        self.first_line: int | None = None
        self.numbers = LineNumbers(self)
        self.updateRequest.connect(lambda *_: self.numbers.update())

    def show_text(
        self, text: str, marks: Sequence[tuple[int, int, Tint]], first_line: int | None
    ) -> None:
        """With `first_line`, it is code. It scrolls to the last mark if that is a source's."""
        self.first_line = first_line
        restyle_as(self, "code" if first_line else "")
        self.setLineWrapMode(
            self.LineWrapMode.NoWrap if first_line else self.LineWrapMode.WidgetWidth
        )
        self.setPlainText(text)
        self.setTabStopDistance(4 * self.fontMetrics().horizontalAdvance("0"))
        self._place_numbers()
        selections = [self._selection(text, *mark) for mark in marks]
        self.setExtraSelections(selections)
        if marks and marks[-1][2] == MARKED:
            cursor = self.textCursor()
            cursor.setPosition(selections[-1].cursor.selectionStart())
            self.setTextCursor(cursor)
            QTimer.singleShot(0, self, self.centerCursor)  # once the pane has its size

    def visible_lines(self) -> list[tuple[int, QRectF]]:
        """Return the number and the place of each line of code that is in view."""
        lines = []
        block = self.firstVisibleBlock()
        while self.first_line and block.isValid():
            place = self.blockBoundingGeometry(block).translated(self.contentOffset())
            if place.top() > self.viewport().height():
                break
            lines.append((self.first_line + block.blockNumber(), place))
            block = block.next()
        return lines

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._place_numbers()

    def _place_numbers(self) -> None:
        width = 0
        if self.first_line:
            widest = str(self.first_line + self.blockCount())
            width = self.fontMetrics().horizontalAdvance(widest) + GAP
        if width != self.viewportMargins().left():
            self.setViewportMargins(width, 0, 0, 0)
        text = self.viewport().geometry()
        self.numbers.setGeometry(text.left() - width, text.top(), width, text.height())

    def _selection(self, text: str, start: int, end: int, tint: Tint) -> QTextEdit.ExtraSelection:
        cursor = QTextCursor(self.document())
        last = self.document().characterCount() - 1
        cursor.setPosition(min(qt_position(text, max(start, 0)), last))
        cursor.setPosition(min(qt_position(text, end), last), QTextCursor.MoveMode.KeepAnchor)
        selection = QTextEdit.ExtraSelection()
        selection.cursor = cursor
        selection.format.setBackground(tinted(*tint))
        return selection


class LineNumbers(QWidget):
    def __init__(self, page: TextPage) -> None:
        super().__init__(page)
        self._page = page

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setFont(self._page.font())
            painter.setPen(colour("muted"))
            for number, line in self._page.visible_lines():
                place = QRectF(0, line.top(), self.width() - GAP + 1, line.height())
                painter.drawText(place, Qt.AlignmentFlag.AlignRight, str(number))
