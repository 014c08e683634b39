"""Finds the tables in a document's text, and their headers."""

import csv
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, islice, pairwise
from weakref import WeakKeyDictionary

from tokenglass.core.messages import MAX_DOCUMENT_CHARACTERS, Document
from tokenglass.text.sentences import Extent, records

ROWS_TRIED = 24  # for a table's header, which may lie under a title or an account's details
LEAST_ROWS = 20  # of a table in a text, to be queried
LEAST_SHEET_ROWS = 4
MOST_BETWEEN = 400  # characters between two parts of one table, such as a page's foot and head
ROWS_SAMPLED = 200
VALUES_NAMED = 6  # of each column, in a description
FIGURE = re.compile(r"\W{0,3}\d")
DAY_OR_AMOUNT = re.compile(r"\d{1,4}([-./])\d\d?\1\d{1,4}|-?\d+[.,]\d\d")
LINE = re.compile(".+\n?")
BLOCK = re.compile(r"^(?:\|.*\n?)++", re.MULTILINE)
CELL_EDGE = re.compile(r"(?<!\\)\|")
TITLE = re.compile(r"([^\n]{1,120})\s*\Z")

Row = list[str]

csv.field_size_limit(MAX_DOCUMENT_CHARACTERS)


@dataclass
class Table:
    """Rows of a document, in one stretch of its text or, over several pages, in some."""

    text: str  # all of the document's
    name: str
    parts: list[Extent]
    delimiter: str = ""  # of a CSV file

    @property
    def extent(self) -> Extent:
        return self.parts[0][0], self.parts[-1][1]

    @cached_property
    def _opening(self) -> tuple[list[Extent], list[Row], slice]:
        start, end = self.parts[0]
        extents = [each for each in islice(records(self.text, start), ROWS_TRIED) if each[0] < end]
        rows = [self._cells(self.text[first:last]) for first, last in extents]
        return extents, rows, _header_rows(rows, bool(self.delimiter))

    @property
    def header_extents(self) -> list[Extent]:
        extents, _, header = self._opening
        return extents[header]

    @property
    def header(self) -> Row:
        """The columns' names. Those of a header of two rows are joined."""
        _, rows, header = self._opening
        width = max(map(len, rows[header.start :]), default=0)
        padded = (row + [""] * (width - len(row)) for row in rows[header] or [[]])
        return [" ".join(dict.fromkeys(names)).strip() for names in zip(*padded, strict=True)]

    def rows(self) -> Iterator[Row]:
        """Yield the rows under the header, but for empty ones and the header's repeats."""
        _, opening, header = self._opening
        body = max((end for _, end in self.header_extents), default=0)
        for start, end in self.parts:
            if self.delimiter:
                rows = _csv_rows(self.text, max(start, body), self.delimiter)
            else:
                lines = LINE.finditer(self.text, max(start, body), end)
                rows = (self._cells(each[0]) for each in lines)
            for row in rows:
                if "".join(row).strip("-:") and row not in opening[header]:
                    yield row

    @cached_property
    def description(self) -> str:
        """Its name, its columns and some of their values, by which a search finds it."""
        sample = [*islice(self.rows(), ROWS_SAMPLED)]
        lines = [f"Table {self.name}"]
        for place, name in enumerate(self.header[:60]):
            values = dict.fromkeys(row[place][:40] for row in sample if row[place:])
            words = [each for each in values if each and not FIGURE.match(each)]
            lines.append(f"{name}: {', '.join(words[:VALUES_NAMED] or [*values][:1])}")
        return "\n".join(lines)

    def _cells(self, line: str) -> Row:
        if self.delimiter:
            cells = _csv_cells(line, self.delimiter)
        else:
            cells = CELL_EDGE.split(line.rstrip().removesuffix("|"))[1:]
        return [cell.strip().replace("\\|", "|") for cell in cells]


_FOUND: WeakKeyDictionary[Document, list[Table]] = WeakKeyDictionary()


def tables_in(document: Document) -> list[Table]:
    if (found := _FOUND.get(document)) is None:
        found = _FOUND[document] = [] if document.is_code else _find(document)
    return found


def table_at(document: Document, place: int) -> Table | None:
    tables = tables_in(document)
    after = bisect_right(tables, place, key=lambda table: table.parts[0][0])
    table = tables[after - 1] if after else None
    return table if table and any(start <= place < end for start, end in table.parts) else None


def long_tables_in(document: Document) -> list[Table]:
    """List those that a model should not work through by itself."""
    is_sheet = document.is_csv or document.page_name == "sheet" or ".xls" in document.name
    least = LEAST_SHEET_ROWS if is_sheet else LEAST_ROWS
    return [
        table
        for table in tables_in(document)
        if sum(document.text.count("\n", *part) for part in table.parts) >= least
    ]


def _find(document: Document) -> list[Table]:
    text = document.text
    if document.is_csv:
        lines = [text[start:end] for start, end in islice(records(text), 2 * ROWS_TRIED)]
        return [Table(text, document.name, [(0, len(text))], _delimiter(lines))]
    tables: list[Table] = []
    for block in BLOCK.finditer(text) if "|" in text else ():
        title = TITLE.search(text, max(block.start() - 130, 0), block.start())
        name = f"{document.name}, {title[1].strip('# ')}" if title else document.name
        table = Table(text, name, [(block.start(), block.end() - block[0].endswith("\n"))])
        last = tables[-1] if tables else None
        if last and document.page_name == "page" and _goes_on(document, last, table):
            last.parts += table.parts
        else:
            tables.append(table)
    return tables


def _goes_on(document: Document, last: Table, table: Table) -> bool:
    end, start = last.extent[1], table.extent[0]
    is_next_page = document.page_at(end - 1) != document.page_at(start)
    return is_next_page and start - end < MOST_BETWEEN and last.header == table.header


def _csv_cells(line: str, delimiter: str) -> Row:
    """Split one row. A quote that is never closed counts as an ordinary character."""
    line = line.replace("\n", " ")
    with suppress(csv.Error):
        if line.count('"') % 2 == 0:
            return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return line.split(delimiter)


def _csv_rows(text: str, start: int, delimiter: str) -> Iterator[Row]:
    """Yield the rows from `start` on. One that is malformed doesn't swallow those after it."""
    read = start

    def lines() -> Iterator[str]:
        nonlocal read
        for line in LINE.finditer(text, start):
            read = line.end()
            yield line[0]

    while True:
        try:
            for row in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True):
                start = read
                yield [cell.strip() for cell in row]
            return
        except csv.Error:
            line = next(LINE.finditer(text, start))
            start = line.end()
            yield [cell.strip() for cell in _csv_cells(line[0], delimiter)]


def _delimiter(lines: Sequence[str]) -> str:
    """Choose the one that cuts most lines into equally many cells. A comma may be a decimal's."""

    def evenness(mark: str) -> int:
        widths = [width for line in lines if (width := len(_csv_cells(line, mark))) > 1]
        return max(map(widths.count, widths), default=0)

    return max("\t;|,"[:: 1 if any(map(evenness, "\t;|")) else -1], key=evenness)


def _header_rows(rows: list[Row], is_csv: bool) -> slice:
    """Find the rows that name the columns: the first that is about as full as the fullest.

    If that has merged cells, the row under it tells their columns apart, and counts too.
    """
    if is_csv and _opens_with_data(rows):
        return slice(0, 0)
    filled = [[cell for cell in row if cell.strip(" -:")] for row in rows]
    filled = [cells if is_csv or len(set(cells)) > 1 else cells[:1] for cells in filled]  # a title
    most = max(map(len, filled), default=0)
    place = next((n for n, cells in enumerate(filled) if 2 * len(cells) > most), 0)
    if most == 2 and place and len(filled[place - 1]) == 1 and not rows[place - 1][0]:
        return slice(place - 1, place)  # its corner is empty
    # Details such as "Account, 123" may stand above a header, and are narrower than it.
    fullest = next((n for n, cells in enumerate(filled) if len(cells) == most), 0)
    has_figures = [any(map(FIGURE.match, cells)) for cells in filled[fullest : fullest + 2]]
    if has_figures == [False, True] and not any(any(row[most - 1 :]) for row in rows[:fullest]):
        place = fullest
    if not (rows[place + 1 :] and any(a == b for a, b in pairwise(filled[place]))):
        return slice(place, place + 1)
    first, second, *body = rows[place:]
    if any(map(FIGURE.match, filled[place + 1][1:])):  # years, if the first column has no value
        has_second = not is_csv and second[0] in ("", first[0])
    else:  # a CSV file merges nothing, so its headings may just be the same
        pairs = (pair for row in body for pair in zip(second[1:], row[1:], strict=False))
        has_second = not is_csv or any(a[:1].isalpha() and FIGURE.match(b) for a, b in pairs)
    return slice(place, place + 1 + has_second)


def _opens_with_data(rows: list[Row]) -> bool:
    """Tell whether the first row is like the second, with dates or amounts in the same places."""
    shapes = [[bool(DAY_OR_AMOUNT.fullmatch(cell)) for cell in row] for row in rows[:2]]
    if len(shapes) < 2 or shapes[0] != shapes[1] or not any(shapes[0]):
        return False
    marks = [[re.sub(r"^-|\d", "", cell) for cell in compress(row, shapes[0])] for row in rows[:2]]
    return marks[0] == marks[1] and sum(map(bool, rows[0])) > 1
