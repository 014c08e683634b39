"""Finds the tables in a document's text, and their headers."""

import csv
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from weakref import WeakKeyDictionary

from tokenglass.core.messages import Document
from tokenglass.text.sentences import Extent, records

ROWS_TRIED = 8  # for a table's header, which may lie under a title
LEAST_ROWS = 20  # of a table in a text, to be queried
LEAST_SHEET_ROWS = 4
MOST_BETWEEN = 400  # characters between two parts of one table, such as a page's foot and head
ROWS_SAMPLED = 200
VALUES_NAMED = 6  # of each column, in a description
FIGURE = re.compile(r"\W{0,3}\d")
BLOCK = re.compile(r"^(?:\|.*\n?)++", re.MULTILINE)
CELL_EDGE = re.compile(r"(?<!\\)\|")
TITLE = re.compile(r"([^\n]{1,120})\s*\Z")

Row = list[str]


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
        return extents, rows, _header_rows(rows)

    @property
    def header_extents(self) -> list[Extent]:
        extents, _, header = self._opening
        return extents[header]

    @property
    def header(self) -> Row:
        """The columns' names. Those of a header of two rows are joined."""
        _, rows, header = self._opening
        width = max(map(len, rows[header.start :]), default=0)
        padded = (row + [""] * (width - len(row)) for row in rows[header])
        return [" ".join(dict.fromkeys(names)).strip() for names in zip(*padded, strict=True)]

    def rows(self) -> Iterator[Row]:
        """Yield the rows under the header, but for empty ones and the header's repeats."""
        _, opening, header = self._opening
        body = self.header_extents[-1][1] if opening else len(self.text)
        for start, end in self.parts:
            lines = (
                each[0] for each in re.compile(".+\n?").finditer(self.text, max(start, body), end)
            )
            if self.delimiter:
                cells = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
                rows: Iterator[Row] = ([cell.strip() for cell in row] for row in cells)
            else:
                rows = map(self._cells, lines)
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
            one_line = line.replace("\n", " ")
            cells = next(csv.reader([one_line], delimiter=self.delimiter, skipinitialspace=True))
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
        lines = [text[start:end] for start, end in islice(records(text), 3 * ROWS_TRIED)]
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


def _delimiter(lines: Sequence[str]) -> str:
    """Choose the one that cuts most lines into equally many cells. A comma may be a decimal's."""

    def evenness(mark: str) -> int:
        rows = csv.reader((line.replace("\n", " ") for line in lines), delimiter=mark)
        widths = [len(row) for row in rows if len(row) > 1]
        return max(map(widths.count, widths), default=0)

    return max("\t;|,"[:: 1 if any(map(evenness, "\t;|")) else -1], key=evenness)


def _header_rows(rows: list[Row]) -> slice:
    """Find the rows that name the columns: the first that is about as full as the fullest.

    If that has merged cells, the row under it tells their columns apart, and counts too.
    """
    filled = [[cell for cell in row if cell.strip(" -:")] for row in rows]
    most = max(map(len, filled), default=0)
    place = next((n for n, cells in enumerate(filled) if 2 * len(cells) > most), 0)
    if most == 2 and place and len(filled[place - 1]) == 1 and not rows[place - 1][0]:
        return slice(place - 1, place)  # its corner is empty
    has_merged = bool(rows) and any(a == b for a, b in pairwise(filled[place]))
    below = filled[place + 1 : place + 2]
    has_second = has_merged and below and not any(map(FIGURE.match, below[0][1:]))
    return slice(place, place + 1 + bool(has_second))
