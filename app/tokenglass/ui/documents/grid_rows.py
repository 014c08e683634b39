"""Cuts a sheet's or a CSV file's text into rows, and a row into cells when it is looked at."""

import csv
import re
from bisect import bisect_right
from itertools import accumulate

from tokenglass.core.messages import Document

BAR = re.compile(r"(?<!\\)\|")
SHEET_TITLE = re.compile(r"(?:\[Sheet \d+\]\n)?(?:## (.*)\n*)?")
LINE = re.compile(r".+")
ROWS_TRIED = 8  # for the header, which may lie under a title
SNIFFED_CHARACTERS = 4000


class GridRows:
    """Raises csv.Error if a CSV file can't be parsed."""

    def __init__(self, document: Document, start: int, end: int) -> None:
        self._text = text = document.text
        self._end = end
        self._delimiter = ""
        self.title = ""
        self.starts: list[int] = []
        self.columns = 1
        if document.is_csv:
            self._delimiter = _delimiter_of(document)
            self._find_records()
            is_one_table = True
        else:
            title = SHEET_TITLE.match(text, start, end)
            assert title  # all its parts are optional
            self.title = title[1] or ""
            for line in LINE.finditer(text, title.end(), end):
                self.starts.append(line.start())
                self.columns = max(self.columns, line[0].count(" |"))
            is_one_table = text.find("\n\n|", title.end(), end) < 0
        self.header = self._find_header() if is_one_table else None

    def cells(self, row: int) -> list[str]:
        start, end = [*self.starts[row : row + 2], self._end][:2]
        line = self._text[start:end].strip("\n")
        if self._delimiter:
            return next(csv.reader([line], delimiter=self._delimiter), [])
        if not line.startswith("|"):  # such as a note on a chart
            return [line]
        return [cell.strip().replace(r"\|", "|") for cell in BAR.split(line)[1:-1]]

    def rows_in(self, start: int, end: int) -> range:
        """Return the rows that a stretch of the document's text touches."""
        return range(
            max(bisect_right(self.starts, start) - 1, 0), bisect_right(self.starts, end - 1)
        )

    def _find_records(self) -> None:
        lines = self._text.split("\n")
        line_starts = [*accumulate((len(line) + 1 for line in lines), initial=0)]
        records = csv.reader(lines, delimiter=self._delimiter)
        line = 0
        for cells in records:  # a quoted cell can run over several lines
            if cells:
                self.starts.append(line_starts[line])
                self.columns = max(self.columns, len(cells))
            line = records.line_num

    def _find_header(self) -> int | None:
        """Return the first row that is about as full as the fullest."""
        rows = range(min(len(self.starts), ROWS_TRIED))
        filled = [sum(map(bool, self.cells(row))) for row in rows]
        return next((row for row in rows if 2 * filled[row] > max(filled)), None)


def _delimiter_of(document: Document) -> str:
    if document.name.lower().endswith(".tsv"):
        return "\t"
    sample = document.text[:SNIFFED_CHARACTERS]
    try:
        return csv.Sniffer().sniff(sample.rpartition("\n")[0] or sample, ",;\t|").delimiter
    except csv.Error:
        return max(",;\t|", key=sample.partition("\n")[0].count)
