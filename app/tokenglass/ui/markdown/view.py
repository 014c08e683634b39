"""Shows streamed Markdown, with a card and buttons for each code block."""

import logging
from bisect import bisect_left
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import islice
from time import monotonic

from PySide6.QtCore import QEvent, QMimeData, QRectF, Qt, QTimer, QUrl, Signal
from PySide6.QtGui import QDesktopServices, QPainter, QPaintEvent, QResizeEvent, QTextCursor

from tokenglass.markdown.dialect import is_safe_link
from tokenglass.markdown.units import Line, is_code
from tokenglass.ui.markdown.code_buttons import CodeButtons
from tokenglass.ui.markdown.copying import selection_as_mime
from tokenglass.ui.markdown.stream import SLICE, BoundedStream, MarkdownStream, PlainStream, Stream
from tokenglass.ui.markdown.styles import CARD_PADDING, QUOTE_INDENT, is_right_to_left, left_edge
from tokenglass.ui.markdown.writer import Decoration, DocumentWriter
from tokenglass.ui.widgets.controls import Button, set_plain_tooltip
from tokenglass.ui.widgets.layouts import discard
from tokenglass.ui.widgets.text_view import TextView
from tokenglass.ui.widgets.theme import colour

log = logging.getLogger(__name__)

TURN_S = 0.02  # of work, before the rest of the window has its turn
CODE_WAIT_S = 0.005  # for a slice with code. One that takes longer is picked up in a later turn.
LONG_PARTS = 1500  # in a document that is too long to lay out again in one turn
MOST_COPY_BUTTONS = 100
MOST_WIDE_TABLES = 20
FENCES = ("```", "~~~")


class _CodeParser:
    """The thread that parses messages with code, since colouring waits for another process."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "code")
        self._latest: Future[int] | None = None

    def append(self, stream: Stream, text: str) -> Future[int]:
        """Wait a moment for it, unless other views are ahead: all their waits would add up."""
        is_free = not self._latest or self._latest.done()
        job = self._latest = self._thread.submit(stream.append, text)
        wait([job], CODE_WAIT_S if is_free else 0)
        return job


CODE_PARSER = _CodeParser()


class MarkdownView(TextView):
    """It parses and draws a little at a time, so that no text holds up the window."""

    drawn = Signal()

    def __init__(self, name: str, plain: bool = False) -> None:
        super().__init__(name)
        self._is_plain = plain
        self._stream: Stream = BoundedStream(PlainStream() if plain else MarkdownStream())
        self._writer = DocumentWriter(self.document())
        self._text = ""
        self._parsed = 0  # characters of the text
        self._has_code = False  # in those characters
        self._parsing: Future[int] | None = None  # until it ends, the stream is another thread's
        self._written = 0  # units that the document has right
        self._styled_for = colour("text")
        self._next_turn = QTimer(self, singleShot=True, interval=1)
        self._next_turn.timeout.connect(self._take_turn)
        self._placed_buttons = 0
        self.code_buttons: list[CodeButtons] = []
        self.more_columns: list[Button] = []  # one on each table that is too wide
        self.horizontalScrollBar().valueChanged.connect(self._mark_wide_tables)
        self.horizontalScrollBar().rangeChanged.connect(self._mark_wide_tables)
        self.anchorClicked.connect(self._open_link)
        self.highlighted.connect(self._show_address)

    @property
    def is_drawn(self) -> bool:
        if self._parsing:
            return False
        units = len(self._stream.units)
        return self._parsed == len(self._text) and self._written == units == len(self._writer.units)

    def show_text(self, text: str) -> None:
        """Quickest when `text` begins with what was shown before."""
        if text == self._text:
            return
        if not text.startswith(self._text[: self._parsed]):
            self._start_over()
        self._text = text
        self._take_turn()

    def createMimeDataFromSelection(self) -> QMimeData:
        return selection_as_mime(self.textCursor())

    def fit(self) -> None:
        super().fit()
        self._mark_wide_tables()

    def padding(self) -> tuple[int, int]:
        units = self._writer.units
        top = CARD_PADDING if units and is_code(units[0]) else 0
        return top, CARD_PADDING + 1 if units and is_code(units[-1]) else 0

    def resizeEvent(self, event: QResizeEvent) -> None:
        is_rewrapped = event.size().width() != event.oldSize().width()
        if is_rewrapped and self._is_long():
            self._redraw()
        super().resizeEvent(event)
        if is_rewrapped:
            self._writer.fit_tables(self.width())
            self.fit()
            self._placed_buttons = 0
            self._place_buttons()

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.FontChange and self._is_long():
            self._redraw()
        super().changeEvent(event)
        if event.type() == QEvent.Type.StyleChange and self._styled_for != colour("text"):
            self._styled_for = colour("text")
            self._redraw()

    def paintEvent(self, event: QPaintEvent) -> None:
        decorations = self._writer.decorations
        top = event.rect().top() - 1.0
        first = bisect_left(decorations, top, key=lambda each: self._area(each).bottom())
        with QPainter(self.viewport()) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for decoration in islice(decorations, first, None):
                area = self._area(decoration)
                if area.top() > event.rect().bottom() + 1:
                    break
                _paint(painter, decoration.kind, area)
        super().paintEvent(event)

    def _take_turn(self) -> None:
        selection = self.textCursor()
        anchor = selection.anchor()
        position = selection.position()
        deadline = monotonic() + TURN_S
        try:
            while not self.is_drawn and self._step(deadline) and monotonic() < deadline:
                pass
        except Exception:  # a fault in drawing must not hide the text
            if self._is_plain:
                raise
            log.exception("A message can't be drawn as Markdown")
            self._is_plain = True
            self._start_over()
            self._redraw()
        if anchor != position:
            end = self.document().characterCount() - 1
            selection = self.textCursor()
            selection.setPosition(min(anchor, end))
            selection.setPosition(min(position, end), QTextCursor.MoveMode.KeepAnchor)
            self.setTextCursor(selection)
        if self.is_drawn:
            self.least_height = 0
            self.highlight_again()
            self.drawn.emit()
        else:
            self._next_turn.start()
        self.fit()
        self._place_buttons()

    def _step(self, deadline: float) -> bool:
        """Write or parse a little. Return False if it must wait for another thread."""
        if self._parsing:
            return self._take_parsed(self._parsing)
        units = self._stream.units
        has_text_left = self._parsed < len(self._text)
        if self._written < len(units) or not has_text_left:
            before = self._written
            self._written = self._writer.catch_up(units, before, self.width(), deadline)
            cards = self._writer.cards
            unmoved = bisect_left(cards, before, key=lambda card: card.first)
            self._placed_buttons = min(self._placed_buttons, unmoved)
            if not before:
                self.fit()  # the first unit decides the padding, which moves every button
            self.document().size()  # lay it out now, so that its time counts
            self._place_buttons()
            return self._written > before
        end = self._parsed + SLICE
        if end < len(self._text):
            end = self._text.rfind("\n", self._parsed, end) + 1 or end
        start, self._parsed = self._parsed, min(end, len(self._text))
        self._has_code |= any(fence in self._text[max(start - 2, 0) : end] for fence in FENCES)
        if self._has_code and not self._is_plain:
            self._parsing = CODE_PARSER.append(self._stream, self._text[start:end])
        else:
            self._written = min(self._written, self._stream.append(self._text[start:end]))
        return True

    def _take_parsed(self, job: Future[int]) -> bool:
        if wait([job], CODE_WAIT_S if job.running() else 0).done:  # polling would slow it down
            self._parsing = None
            self._written = min(self._written, job.result())
        return not self._parsing

    def _start_over(self) -> None:
        """Parse the text again. The document keeps what turns out to be the same."""
        self._stream = BoundedStream(PlainStream() if self._is_plain else MarkdownStream())
        self._parsed = self._written = 0
        self._has_code = False
        self._parsing = None

    def _is_long(self) -> bool:
        return self.document().blockCount() + self.document().characterCount() // 25 > LONG_PARTS

    def _redraw(self) -> None:
        """Write all units again, in turns. The view keeps its height meanwhile."""
        self.least_height = self.height()
        self.document().clear()
        self._writer = DocumentWriter(self.document())
        self._written = 0
        self._next_turn.start()

    def _area(self, decoration: Decoration) -> QRectF:
        document = self.document()
        top, bottom = (
            document.documentLayout().blockBoundingRect(
                document.findBlock(self._writer.position_in(index))
            )
            for index in (decoration.first, decoration.last)
        )
        unit = self._writer.units[decoration.first]
        left = left_edge(unit)
        area = QRectF(left, top.top(), self.viewport().width() - left, bottom.bottom() - top.top())
        if decoration.kind == "quote":
            bar = left - QUOTE_INDENT
            area.moveLeft(self.viewport().width() - bar - 4 if is_right_to_left(unit) else bar)
        area.translate(-self.horizontalScrollBar().value(), 0)
        padding = CARD_PADDING if decoration.kind == "code" else 0
        return area.adjusted(0.5, 0.5 - padding, -0.5, padding - 0.5)

    def _code(self, number: int) -> str:
        card = self._writer.cards[number]
        units = self._writer.units[card.first + 1 : card.last + 1]
        lines = (unit for unit in units if isinstance(unit, Line))
        return "".join(line.text if line.is_split else f"\n{line.text}" for line in lines)[1:]

    def _language(self, number: int) -> str:
        return self._writer.units[self._writer.cards[number].first].text

    def _place_buttons(self) -> None:
        cards = self._writer.cards[:MOST_COPY_BUTTONS]
        buttons = self.code_buttons
        while len(buttons) > len(cards):
            discard(buttons.pop())
        while len(buttons) < len(cards):
            code, language = (partial(read, len(buttons)) for read in (self._code, self._language))
            buttons.append(CodeButtons(code, language))
            buttons[-1].setParent(self.viewport())
            buttons[-1].show()
        for number in range(self._placed_buttons, len(cards)):
            corner = self._area(cards[number]).topRight()
            buttons[number].move(int(corner.x()) - buttons[number].width() - 6, int(corner.y()) + 6)
        self._placed_buttons = len(cards)

    def _mark_wide_tables(self) -> None:
        bar = self.horizontalScrollBar()
        tables = self._writer.wide_tables()[:MOST_WIDE_TABLES] if bar.maximum() else []
        buttons = self.more_columns
        while len(buttons) < len(tables):
            buttons.append(Button(look="sign"))
            buttons[-1].setParent(self)
            buttons[-1].clicked.connect(self._scroll_sideways)
        for button in buttons[len(tables) :]:
            button.hide()
        for button, position in zip(buttons, tables, strict=False):
            cursor = QTextCursor(self.document())
            cursor.setPosition(position)
            button.set_face("More columns ›" if bar.value() < bar.maximum() else "‹ First columns")
            button.adjustSize()
            x = self.width() - button.width() if bar.value() < bar.maximum() else 0
            button.move(x, max(self.cursorRect(cursor).top() - 2, 0))
            button.show()

    def _scroll_sideways(self) -> None:
        bar = self.horizontalScrollBar()
        bar.setValue(bar.value() + self.width() * 2 // 3 if bar.value() < bar.maximum() else 0)

    def _open_link(self, url: QUrl) -> None:
        if is_safe_link(url.toString()):
            QDesktopServices.openUrl(url)

    def _show_address(self, url: QUrl) -> None:
        set_plain_tooltip(self, url.toString())


def _paint(painter: QPainter, kind: str, area: QRectF) -> None:
    painter.setPen(colour("border"))
    if kind == "code":
        painter.setBrush(colour("sunken"))
        painter.drawRoundedRect(area, 8, 8)
    elif kind == "rule":
        painter.fillRect(
            QRectF(area.left(), int(area.center().y()), area.width(), 1), colour("border")
        )
    else:
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(colour("border"))
        painter.drawRoundedRect(QRectF(area.left(), area.top(), 3, area.height()), 1, 1)
