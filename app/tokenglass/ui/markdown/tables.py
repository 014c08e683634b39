"""Draws tables. Qt lays a table out whole at each change, so a long one is cut into sections."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from PySide6.QtCore import Qt
from PySide6.QtGui import (
    QFont,
    QFontMetrics,
    QTextBlockFormat,
    QTextCursor,
    QTextLength,
    QTextTable,
    QTextTableCellFormat,
    QTextTableFormat,
)
from PySide6.QtWidgets import QApplication

from tokenglass.markdown.units import Row, Runs, Unit
from tokenglass.ui.markdown.styles import CARD_PADDING, gap_above, left_edge
from tokenglass.ui.widgets.theme import colour, zoomed

CELL_PADDING = 12
UNBROKEN, LONGEST_WORD = 14, 24  # characters
LONGEST_CELL = 60  # characters that count towards a column's width
MOST_ROWS, MOST_CELLS, MOST_CHARACTERS = 20, 200, 6000  # in a section
ALIGNMENTS = {"right": Qt.AlignmentFlag.AlignRight, "center": Qt.AlignmentFlag.AlignHCenter}


class Section:
    """Consecutive rows. All the sections of a table take their widths from the first."""

    def __init__(
        self, cursor: QTextCursor, row: Row, first: int, above: Unit | None, last: "Section | None"
    ) -> None:
        """`first` is the row's index among the units, and `last` the section that it continues."""
        self.first = first
        self._head: Section = last._head if last else self
        self._sizes: list[int] = []  # of each row's text
        self._is_continued = False
        self.is_too_wide = False  # set only in a table's first section
        style = QTextTableFormat()
        style.setBorder(0)
        style.setBorderCollapse(True)
        style.setCellSpacing(0)
        style.setTopMargin(0 if last else gap_above(row, above))
        style.setBottomMargin(CARD_PADDING + 6)
        style.setLeftMargin(left_edge(row))
        if last:
            last._is_continued = True
            before = last._table.format()
            before.setBottomMargin(0)
            last._table.setFormat(before)
        self._table: QTextTable = cursor.insertTable(1, len(row.cells), style)

    @property
    def start(self) -> int:
        return self._table.firstPosition()

    @property
    def end(self) -> int:
        return self._table.lastPosition() + 1

    def takes(self, row: Row) -> bool:
        rows = len(self._sizes) + 1
        has_room = rows <= MOST_ROWS and rows * len(row.cells) <= MOST_CELLS
        has_room = has_room and sum(self._sizes) < MOST_CHARACTERS
        return has_room and len(row.cells) == self._table.columns()

    def add_row(self) -> None:
        self._table.appendRows(1)

    def cut(self, end: int) -> None:
        """Drop the rows from the unit with this index on."""
        kept = end - self.first
        self._table.removeRows(kept, len(self._sizes) - kept)
        del self._sizes[kept:]

    def last_cells(self, row: Row) -> Iterator[QTextCursor]:
        """Style the last row's cells, and yield a cursor in each."""
        self._sizes.append(len(row.text))
        style = _cell_format(row.is_heading)
        for column, alignment in enumerate(row.alignments):
            cell = self._table.cellAt(len(self._sizes) - 1, column)
            cell.setFormat(style)
            cursor = cell.firstCursorPosition()
            block = QTextBlockFormat()
            block.setAlignment(ALIGNMENTS.get(alignment, Qt.AlignmentFlag.AlignLeft))
            cursor.setBlockFormat(block)
            yield cursor

    def fit(self, units: Sequence[Unit], room: int) -> None:
        """Set the widths. Rather than break its words, a table outgrows the room, and scrolls."""
        head = self._head
        rows = [
            each
            for each in units[head.first : head.first + len(head._sizes)]
            if isinstance(each, Row)
        ]
        room -= left_edge(rows[0])
        least, widths = zip(
            *map(_column_widths, zip(*(row.cells for row in rows), strict=True)), strict=True
        )
        head.is_too_wide = sum(least) > room
        if head.is_too_wide:
            widths = least
        elif not head._is_continued:
            widths = ()  # Qt knows best
        elif sum(widths) > room:
            share = (room - sum(least)) / (sum(widths) - sum(least))
            widths = tuple(int(a + share * (b - a)) for a, b in zip(least, widths, strict=True))
        wanted = [QTextLength(QTextLength.Type.FixedLength, width) for width in widths]
        style = self._table.format()
        if wanted != style.columnWidthConstraints():
            style.setColumnWidthConstraints(wanted)
            self._table.setFormat(style)


def _column_widths(cells: Sequence[Runs]) -> tuple[int, int]:
    """Return the least width that breaks no word, and the width that breaks no line."""
    widths = [_cell_widths("".join(run.text for run in cell), zoomed(15)) for cell in cells]
    return max(least for least, _ in widths), max(whole for _, whole in widths)


@lru_cache(4096)
def _cell_widths(text: str, size: int) -> tuple[int, int]:
    font = QApplication.font()
    font.setPixelSize(size)
    font.setWeight(QFont.Weight.DemiBold)
    width = QFontMetrics(font).horizontalAdvance
    longest_word = max(text.split(), key=len, default="")[:LONGEST_WORD]
    least = max(width(text[:UNBROKEN]), width(longest_word))
    padding = 2 * CELL_PADDING + 2
    spare = width("00")  # for later rows, whose numbers tend to be longer
    return least + padding, max(least, width(text[:LONGEST_CELL])) + spare + padding


def _cell_format(heading: bool) -> QTextTableCellFormat:
    style = QTextTableCellFormat()
    style.setPadding(6)
    style.setLeftPadding(CELL_PADDING)
    style.setRightPadding(CELL_PADDING)
    style.setBottomBorder(1)
    style.setBottomBorderStyle(QTextTableFormat.BorderStyle.BorderStyle_Solid)
    style.setBottomBorderBrush(colour("border"))
    if heading:
        style.setBackground(colour("raised"))
    return style
