"""Writes a spreadsheet's cells as tables, whichever kind of file they came from."""

import re
from collections.abc import Iterator

import anydoc

from tokenglass.documents.readers.converter import Writer
from tokenglass.documents.readers.pieces import NewPage, Pieces, heading, table

WHOLE_MINUTES = re.compile(r"(\d{4}-\d\d-\d\d )?-?\d+:\d\d:00")
WITH_SECONDS = re.compile(r"\d:\d\d:(?!00)\d\d")
DIGIT = re.compile(r"\d")
SIGN = re.compile(r"[-−–(]|[CD]R")
COLOUR_ALONE = re.compile(
    r"(?i)([^;<>=]*;)(\[(?:red|blue|green|magenta|color ?\d+)\])([^;]*[0#][^;]*)"
)

Rows = list[list[str]]


def rows_by_sheet(document: anydoc.Document, writer: Writer) -> dict[str, Rows]:
    """Return the sheets that have cells, by name. The only sheet of a file has no name."""
    sheets: dict[str, Rows] = {}
    title = ""
    for block in document.blocks:
        if block.kind == "heading":
            title = "".join(each.text or "" for each in block.content or ())
        elif found := block.table:
            sheets.setdefault(title, []).extend(writer.rows(found.grid))
    return sheets


def sheet(title: str, rows: Rows) -> Pieces:
    yield NewPage("sheet")
    yield heading(title, 2)
    yield from map(table, _tables(rows))


def without_zero_seconds(rows: Rows) -> Rows:
    """Show 41:30 as such. The converter writes every time with seconds, whatever its format."""
    times = [(row, at) for row in rows for at, cell in enumerate(row) if ":" in cell]
    with_seconds = {at for row, at in times if WITH_SECONDS.search(row[at])}
    for row, at in times:
        if at not in with_seconds and WHOLE_MINUTES.fullmatch(row[at]):
            row[at] = row[at].removesuffix(":00")
    return rows


def signed(form: str) -> str:
    """Give a number format a minus if it shows negative numbers by their colour alone.

    The minus takes the colour's place, so the format keeps its length.
    """
    found = COLOUR_ALONE.match(form)
    if not found or SIGN.search(re.sub(r"\[.*?\]|_.", "", found[3])):
        return form
    pairs, is_even = divmod(len(found[2]) - 1, 2)
    minus = "\\" * is_even + "-" + '""' * pairs
    return found[1] + minus + form[found.end(2) :]


def _tables(rows: Rows) -> Iterator[Rows]:
    """Begin another table where figures are followed by an empty row, and then by headings."""
    start = 0
    had_figures = is_after_gap = False
    for place, row in enumerate(rows):
        if not any(row):
            is_after_gap = True
            continue
        if is_after_gap and had_figures and len({*row} - {""}) > 1 and not _has_figures(row):
            yield rows[start:place]
            start, had_figures = place, False
        had_figures = had_figures or _has_figures(row)
        is_after_gap = False
    yield rows[start:]


def _has_figures(row: list[str]) -> bool:
    return any(DIGIT.search(cell[:2]) and not re.fullmatch(r"(19|20)\d\d", cell) for cell in row)
