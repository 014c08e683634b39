"""Underlines a reply's sentences by their sources. Hovering quotes one, and a click opens it."""

import html
from collections.abc import Callable, Sequence
from itertools import pairwise

from PySide6.QtCore import QEvent, QObject, QPoint, Qt, Signal
from PySide6.QtGui import QHelpEvent, QMouseEvent, QTextCharFormat, QTextCursor
from PySide6.QtWidgets import QTextEdit, QToolTip

from tokenglass.core.sources import SourcedSentence
from tokenglass.text.sentences import Extent
from tokenglass.ui.documents.positions import as_drawn
from tokenglass.ui.widgets.text_view import TextView
from tokenglass.ui.widgets.theme import colour

Style = QTextCharFormat.UnderlineStyle
# Neither is green, which would be read as "true".
LINES = {"taken from": Style.SingleUnderline, "perhaps from": Style.DashUnderline}
NOT_IN_FILES = "This stands nowhere in what the model was given."
MOST_UNDERLINED = 300
LONGEST_REPLY = 100_000  # characters


class Underlines(QObject):
    opened = Signal(object)  # with a Passage

    def __init__(self, view: TextView, explain: Callable[[SourcedSentence], str]) -> None:
        super().__init__(view)
        self._view = view
        self._explain = explain
        self.placed: list[tuple[Extent, SourcedSentence]] = []
        self.unfounded: list[Extent] = []

    def place(
        self, text: str, sentences: Sequence[SourcedSentence], unfounded: Sequence[Extent]
    ) -> None:
        view = self._view
        if not (sentences or unfounded or self.placed) or len(text) > LONGEST_REPLY:
            return
        sentences = sentences[:MOST_UNDERLINED]
        drawn = view.document().toRawText()
        extents = as_drawn(text, [(each.start, each.end) for each in sentences], drawn)
        self.placed = [(at, each) for at, each in zip(extents, sentences, strict=True) if at]
        # A number alone could be found too early, so the text between them is followed too.
        edges = [0, *(edge for extent in unfounded[:MOST_UNDERLINED] for edge in extent)]
        self.unfounded = [*filter(None, [*as_drawn(text, [*pairwise(edges)], drawn)][1::2])]
        marks = [
            self._mark(extent, "muted", LINES[sentence.verdict])
            for extent, sentence in self.placed
            if sentence.sources
        ]
        marks += [self._mark(each, "danger", Style.WaveUnderline) for each in self.unfounded]
        view.set_underlines(marks)
        view.viewport().installEventFilter(self)

    def _mark(self, extent: Extent, tint: str, style: Style) -> QTextEdit.ExtraSelection:
        cursor = QTextCursor(self._view.document())
        cursor.setPosition(extent[0])
        cursor.setPosition(extent[1], QTextCursor.MoveMode.KeepAnchor)
        mark = QTextEdit.ExtraSelection()
        mark.cursor = cursor
        mark.format.setUnderlineColor(colour(tint))
        mark.format.setUnderlineStyle(style)
        if style == Style.WaveUnderline:
            mark.format.setForeground(colour(tint))
        return mark

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            position = self._position_at(event.pos())
            if any(start <= position <= end for start, end in self.unfounded):
                QToolTip.showText(event.globalPos(), NOT_IN_FILES, self._view)
                return True
        if isinstance(event, QHelpEvent) and (sentence := self._sentence_at(event.pos())):
            shown = html.escape(self._explain(sentence)).replace("\n", "<br>")
            QToolTip.showText(event.globalPos(), f"<p>{shown}</p>", self._view)
            return True
        if isinstance(event, QMouseEvent) and not self._view.anchorAt(
            point := event.position().toPoint()
        ):
            sentence = self._sentence_at(point)
            source = sentence.sources[0] if sentence and sentence.sources else None
            shapes = Qt.CursorShape
            self._view.viewport().setCursor(
                shapes.PointingHandCursor if source else shapes.ArrowCursor
            )
            is_click = (
                event.type() == QEvent.Type.MouseButtonRelease
                and event.button() == Qt.MouseButton.LeftButton
                and not self._view.textCursor().hasSelection()
            )
            if source and is_click:
                self.opened.emit(source.passage)
        return False

    def _position_at(self, point: QPoint) -> int:
        view = self._view
        if view.anchorAt(point):
            return -1
        inside = point + QPoint(view.horizontalScrollBar().value(), 0)
        return view.document().documentLayout().hitTest(inside, Qt.HitTestAccuracy.ExactHit)

    def _sentence_at(self, point: QPoint) -> SourcedSentence | None:
        position = self._position_at(point)
        return next((each for (start, end), each in self.placed if start <= position <= end), None)
