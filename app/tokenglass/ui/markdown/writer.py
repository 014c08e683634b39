"""Writes units into a QTextDocument, touching only those that changed."""

from dataclasses import dataclass

from PySide6.QtGui import (
    QImage,
    QTextCharFormat,
    QTextCursor,
    QTextDocument,
    QTextFormat,
    QTextImageFormat,
)

from tokenglass.markdown.units import Line, Row, Run, Runs, Unit, is_code
from tokenglass.ui.markdown.formulas import Formulas
from tokenglass.ui.markdown.styles import block_format, char_format
from tokenglass.ui.markdown.tables import Section

CHARACTERS_PER_PART = 10
MOST_PARTS = 200  # runs and cells written between two layouts, which take most of the time


@dataclass
class Decoration:
    """Consecutive units that the view paints behind: a code card, a quote's bar or a rule."""

    kind: str
    first: int
    last: int


class DocumentWriter:
    def __init__(self, document: QTextDocument) -> None:
        self._cursor = QTextCursor(document)
        self._formats: dict[object, QTextCharFormat] = {}
        self._formulas = Formulas()
        self._ends: list[int] = []  # each unit's last position in the document
        self._sections: list[Section] = []
        self.units: list[Unit] = []
        self.decorations: list[Decoration] = []
        self.cards: list[Decoration] = []  # those of code

    def position_in(self, index: int) -> int:
        return self._ends[index]

    def catch_up(self, wanted: list[Unit], first: int, room: int, deadline: float) -> int:
        """Write some of the units from `first` on. Return how many of them are now right.

        It stops at a unit whose formulas are not ready by the deadline.
        """
        while first < min(len(wanted), len(self.units)) and wanted[first] == self.units[first]:
            first += 1
        end = first
        parts = 0
        while end < len(wanted) and parts < MOST_PARTS:
            unit = wanted[end]
            if not self._formulas.prepare(unit, deadline):
                break
            parts += 2 + len(unit.runs) + (3 * len(unit.cells) if isinstance(unit, Row) else 0)
            parts += len(unit.text) // CHARACTERS_PER_PART
            end += 1
        if end > first or first == len(wanted) < len(self.units):
            self._cursor.beginEditBlock()
            self._truncate(first)
            for unit in wanted[first:end]:
                self._append(unit)
            self.fit_tables(room, first)
            self._cursor.endEditBlock()
        return end

    def wide_tables(self) -> list[int]:
        """List the positions of the tables that are wider than the room."""
        return [each.start for each in self._sections if each.is_too_wide]

    def fit_tables(self, room: int, first: int = 0) -> None:
        for section in reversed(self._sections):
            section.fit(self.units, room)
            if section.first < first:
                break

    def _truncate(self, count: int) -> None:
        while self._sections and self._sections[-1].first >= count:
            self._sections.pop()
        ends_in_table = count and isinstance(self.units[count - 1], Row)
        if ends_in_table:
            self._cursor.setPosition(self._sections[-1].end)
        else:
            self._cursor.setPosition(self._ends[count - 1] if count else 0)
        self._cursor.movePosition(QTextCursor.MoveOperation.End, QTextCursor.MoveMode.KeepAnchor)
        self._cursor.removeSelectedText()
        if ends_in_table:
            self._sections[-1].cut(count)
        del self.units[count:], self._ends[count:]
        for decorations in (self.decorations, self.cards):
            while decorations and decorations[-1].first >= count:
                decorations.pop()
            if decorations:
                decorations[-1].last = min(decorations[-1].last, count - 1)

    def _append(self, unit: Unit) -> None:
        above = self.units[-1] if self.units else None
        if isinstance(unit, Row):
            self._append_row(unit, above)
        else:
            if isinstance(above, Line):
                self._cursor.insertBlock()  # the start, and the end of a table, have one already
            self._cursor.setBlockFormat(block_format(unit, above))
            self._cursor.setBlockCharFormat(self._char_format(Run(""), unit))
            marker = (Run(f"\t{unit.marker}\t", colour="muted"),) if unit.marker else ()
            self._write(self._cursor, marker + unit.runs, unit)
            self._decorate(unit)
        self.units.append(unit)
        self._ends.append(self._cursor.position())

    def _append_row(self, row: Row, above: Unit | None) -> None:
        last = self._sections[-1] if isinstance(above, Row) and not row.is_heading else None
        if last and last.takes(row):
            last.add_row()
        else:
            self._sections.append(Section(self._cursor, row, len(self.units), above, last))
        for cursor, runs in zip(self._sections[-1].last_cells(row), row.cells, strict=True):
            self._write(cursor, runs, Line("heading" if row.is_heading else "text"))
        self._cursor.movePosition(QTextCursor.MoveOperation.End)

    def _decorate(self, line: Line) -> None:
        index = len(self.units)
        kind = "code" if is_code(line) else "rule" if line.kind == "rule" else "quote"
        if kind == "quote" and not line.quotes:
            return
        last = self.decorations[-1] if self.decorations else None
        if last and (last.kind, last.last) == (kind, index - 1) and line.kind != "code_title":
            last.last = index
            return
        self.decorations.append(Decoration(kind, index, index))
        if kind == "code":
            self.cards.append(self.decorations[-1])

    def _write(self, cursor: QTextCursor, runs: Runs, line: Line) -> None:
        for run in runs:
            if run.latex and (picture := self._formulas.picture(run)) is not None:
                _insert_picture(cursor, picture, run.text)
                continue
            style = self._char_format(run, line)
            if run.link:
                style = QTextCharFormat(style)
                style.setAnchor(True)
                style.setAnchorHref(run.link)
            cursor.insertText(run.text, style)

    def _char_format(self, run: Run, line: Line) -> QTextCharFormat:
        key = run.styles, run.colour, bool(run.link), line.kind, line.level
        if key not in self._formats:
            self._formats[key] = char_format(run, line)
        return self._formats[key]


def _insert_picture(cursor: QTextCursor, picture: QImage, source: str) -> None:
    style = QTextImageFormat()
    style.setProperty(QTextFormat.Property.ImageAltText, source)
    size = picture.deviceIndependentSize()
    style.setName(f"formula:{picture.cacheKey()}")
    style.setWidth(size.width())
    style.setHeight(size.height())
    style.setVerticalAlignment(QTextCharFormat.VerticalAlignment.AlignMiddle)
    cursor.document().addResource(QTextDocument.ResourceType.ImageResource, style.name(), picture)
    cursor.insertImage(style)
