"""Shows a document beside the chat, a page at a time: as it looks, as a grid, or as text."""

import csv
import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from PySide6.QtCore import QSignalBlocker, QTimer
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QFrame, QSpinBox, QStackedWidget

from tokenglass.core.messages import Document
from tokenglass.core.sources import Passage
from tokenglass.documents.page_marks import Box
from tokenglass.ui.documents.grid_rows import GridRows
from tokenglass.ui.documents.grid_view import GridView
from tokenglass.ui.documents.opening import is_safe_to_open, open_outside
from tokenglass.ui.documents.page_view import ZOOMS, PageView
from tokenglass.ui.documents.text_page import GIVEN, MARKED, TextPage
from tokenglass.ui.state.real_pages import RealPages, Wanted, has_real_pages
from tokenglass.ui.state.viewer import Viewer
from tokenglass.ui.widgets.charts import Key
from tokenglass.ui.widgets.controls import Button, Choice, Label, say, segments
from tokenglass.ui.widgets.layouts import column, row

LEAST_WIDTH = 280
ROOM_FOR_WORDS = 340
LONGEST_PART = 12_000  # characters laid out at once
WRAPPED = re.compile(r"\n(?<=.{60}\n)(?=\w)")
ONLY_TEXT = "This is the text that the model got."
LOOKING = "Looking for the source on the page…"
NOT_FOUND = "The source can't be marked on this page. Choose Text to see it."


def part_starts(document: Document) -> list[int]:
    """Cut it into its pages, and long ones at line ends."""
    text = document.text
    starts = []
    pages = sorted({0, *(at for at in document.pages if 0 <= at < len(text))})
    for start, end in pairwise([*pages, len(text)]):
        starts.append(start)
        while end - start > LONGEST_PART:
            latest = start + LONGEST_PART
            start = text.rfind("\n", latest - LONGEST_PART // 2, latest) + 1 or latest
            starts.append(start)
    return starts


class DocumentPane(QFrame):
    def __init__(self, viewer: Viewer, pages: RealPages) -> None:
        super().__init__()
        self.setObjectName("panel")
        self.setMinimumWidth(LEAST_WIDTH)
        self._viewer = viewer
        self._pages = pages
        self._documents: Sequence[Document] = ()
        self._starts = [0]
        self._part = 0
        self._wanted: Wanted | None = None
        self._why_text = ""  # why the document on show can't be shown as it looks
        self.file = Choice("File", [])
        self.dismiss = Button(symbol="x", look="quiet", name="Close the document (Esc)")
        self.as_it_looks = Button("Page", look="segment")
        self.as_text = Button("Text", look="segment", name="The text that the model got")
        self._ways = segments(self.as_it_looks, self.as_text)
        self.smaller = Button(symbol="magnifying-glass-minus", look="quiet", name="Zoom out")
        self.larger = Button(symbol="magnifying-glass-plus", look="quiet", name="Zoom in")
        self.open_file = Button(look="quiet")
        self.earlier = Button(symbol="caret-left", look="quiet", name="Previous page")
        self.later = Button(symbol="caret-right", look="quiet", name="Next page")
        self.unit = Label(look="small")
        self.page = QSpinBox(minimum=1)
        self.page.setKeyboardTracking(False)
        self.page.setButtonSymbols(QSpinBox.ButtonSymbols.NoButtons)
        self.page.setAccessibleName("Page")
        self.page.setFixedWidth(56)
        self.count = Label(look="small")
        self.key = Key(GIVEN[0])
        self.note = Label(look="small", wrap=True)
        self.text = TextPage()
        self.picture = PageView()
        self.grid = GridView()
        self._views = QStackedWidget()
        self._lay_out()
        self.hide()

        self.dismiss.clicked.connect(viewer.close)
        self.file.activated.connect(lambda: self._open_at(0))
        self.as_it_looks.clicked.connect(self._change_way)
        self.as_text.clicked.connect(self._change_way)
        self.smaller.clicked.connect(lambda: self.picture.zoom_by(-1))
        self.larger.clicked.connect(lambda: self.picture.zoom_by(1))
        self.open_file.clicked.connect(self._open_outside)
        self.earlier.clicked.connect(lambda: self._show_part(self._part - 1))
        self.later.clicked.connect(lambda: self._show_part(self._part + 1))
        self.page.valueChanged.connect(self._turn_to)
        self.picture.outgrown.connect(self._draw_again)
        pages.drawn.connect(self.picture.show_image)
        pages.located.connect(self._mark_on_page)
        pages.failed.connect(self._fall_back)
        viewer.changed.connect(self._refresh)

    def _lay_out(self) -> None:
        for view in (self.text, self.picture, self.grid):
            self._views.addWidget(view)
        top = row(self.file, self.dismiss)
        top.setStretch(0, 1)
        tools = row(self._ways, self.smaller, self.larger, None, self.open_file, spacing=4)
        pager = row(
            self.earlier, self.unit, self.page, self.count, self.later, None, self.key, spacing=4
        )
        layout = column(top, tools, pager, self._views, self.note, margins=(14, 10, 12, 12))
        layout.setStretchFactor(self._views, 1)
        self.setLayout(layout)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.open_file.show_words(self.width() >= ROOM_FOR_WORDS)

    @property
    def _document(self) -> Document:
        return self._documents[self.file.currentIndex()]

    @property
    def _is_grid(self) -> bool:
        return self._document.is_csv or self._document.page_name == "sheet"

    @property
    def _has_look(self) -> bool:
        """Whether it can be shown as a page or a grid."""
        return (self._is_grid or has_real_pages(self._document)) and not self._why_text

    @property
    def _shows_look(self) -> bool:
        return self._has_look and self.as_it_looks.isChecked()

    @property
    def _extent(self) -> tuple[int, int]:
        start, end = [*self._starts, len(self._document.text)][self._part : self._part + 2]
        return start, end

    @property
    def _source(self) -> Passage | None:
        """The marked passage, if it is on the page on show."""
        opened = self._viewer.opened
        return opened.place if opened and opened.is_marked and self._is_here(opened.place) else None

    def _is_here(self, passage: Passage) -> bool:
        start, end = self._extent
        is_its_own = passage.document == self.file.currentIndex()
        return is_its_own and passage.start < end and passage.end > start

    def _refresh(self) -> None:
        opened = self._viewer.opened
        self._documents = opened.documents if opened else ()
        self.file.clear()
        if opened:
            self.file.addItems([each.name for each in opened.documents])
            self.file.setCurrentIndex(opened.place.document)
            self._open_at(opened.place.start)
        else:
            self.text.clear()
            self.grid.clear()
            self.picture.clear()
            self._want(None)

    def _open_at(self, offset: int) -> None:
        document = self._document
        is_elsewhere = has_real_pages(document) and not document.path
        self._why_text = "It has no file on this machine." if is_elsewhere else ""
        self.as_it_looks.set_face("Grid" if self._is_grid else "Page")
        self.as_it_looks.setChecked(True)
        if is_safe_to_open(document.path):
            self.open_file.set_face("Open the file", "arrow-square-out")
        else:
            self.open_file.set_face("Show its folder", "folder-open")
        self.open_file.setVisible(bool(document.path))
        self._go_to(offset)

    def _change_way(self) -> None:
        start, source = self._extent[0], self._source
        self._go_to(max(source.start, start) if source else start)

    def _fall_back(self, why: str) -> None:
        self._why_text = why
        self._change_way()

    def _go_to(self, offset: int) -> None:
        document = self._document
        if self._shows_look:
            self._starts = sorted(
                {0, *(at for at in document.pages if 0 <= at <= len(document.text))}
            )
        else:
            self._starts = part_starts(document)
        self._show_part(max(bisect_right(self._starts, offset) - 1, 0))

    def _turn_to(self, number: int) -> None:
        self._go_to((self._document.pages or self._starts)[number - 1])

    def _show_part(self, part: int) -> None:
        self._part = part
        self._show_controls()
        say(self.note, self._why_text and f"{self._why_text} {ONLY_TEXT}")
        self.key.show_text("")
        if self._shows_look and not self._is_grid:
            self._show_page()
            return
        self._want(None)
        if self._shows_look:
            self._show_grid()
        else:
            self._show_text()

    def _show_controls(self) -> None:
        document, part = self._document, self._part
        total = len(document.pages or self._starts)
        with QSignalBlocker(self.page):
            self.page.setMaximum(total)
            self.page.setValue(document.page_at(self._extent[0]) or part + 1)
        self.unit.setText(document.page_name.capitalize() if document.pages else "Part")
        self.count.setText(f"of {total:,}")
        for each in (self.earlier, self.unit, self.page, self.count, self.later):
            each.setVisible(len(self._starts) > 1)
        self.earlier.setEnabled(part > 0)
        self.later.setEnabled(part < len(self._starts) - 1)
        self._ways.setVisible(self._has_look)
        for button in (self.smaller, self.larger):
            button.setVisible(self._shows_look and not self._is_grid)

    def _show_text(self) -> None:
        document, (start, end) = self._document, self._extent
        opened = self._viewer.opened
        assert opened
        shown = document.text[start:end]
        if document.name.lower().endswith(".pdf"):  # its lines were broken for a wider page
            shown = WRAPPED.sub(" ", shown)
        marks = [(each, GIVEN) for each in opened.given if self._is_here(each)]
        self.key.show_text("given to the model" if marks else "")
        if source := self._source:
            marks.append((source, MARKED))
        self._views.setCurrentWidget(self.text)
        self.text.show_text(
            shown.removesuffix("\n") if document.is_code else shown,
            [(each.start - start, each.end - start, tint) for each, tint in marks],
            document.line_at(start) if document.is_code else None,
        )

    def _show_grid(self) -> None:
        try:
            rows = GridRows(self._document, *self._extent)
        except csv.Error:
            self._fall_back("It can't be cut into cells.")
            return
        source = self._source
        self._views.setCurrentWidget(self.grid)
        self.grid.show_rows(rows, rows.rows_in(source.start, source.end) if source else range(0))
        say(self.note, rows.title and f"Sheet: {rows.title}")

    def _show_page(self) -> None:
        source = self._source
        self.picture.clear()
        self._views.setCurrentWidget(self.picture)
        say(self.note, LOOKING if source else "")
        sentence = (source.start, source.end) if source else None
        self._want(Wanted(self._document, self._part, self.picture.wanted_width, sentence))
        QTimer.singleShot(0, self, self._draw_again)  # once the pane has its size

    def _draw_again(self) -> None:
        self.smaller.setEnabled(self.picture.zoom > 0)
        self.larger.setEnabled(self.picture.zoom < len(ZOOMS) - 1)
        if self._wanted and self._wanted.width != self.picture.wanted_width:
            self._want(self._wanted._replace(width=self.picture.wanted_width))

    def _want(self, wanted: Wanted | None) -> None:
        self._wanted = wanted
        self._pages.want(wanted)

    def _mark_on_page(self, boxes: list[Box]) -> None:
        say(self.note, "" if boxes else NOT_FOUND)
        self.picture.mark(boxes)

    def _open_outside(self) -> None:
        if remark := open_outside(self._document.path):
            say(self.note, remark)
