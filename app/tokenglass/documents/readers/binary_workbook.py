"""Reads the cells of an .xls or .xlsb workbook."""

import struct
from collections.abc import Iterator

import olefile

from tokenglass.documents.readers.converter import Writer, parse
from tokenglass.documents.readers.kinds import OLD_OFFICE_HEADER
from tokenglass.documents.readers.pieces import Pieces, paragraph, unread
from tokenglass.documents.readers.sheets import rows_by_sheet, sheet

# The numbers of [MS-XLS]'s records.
SHEET, ROW, COLUMNS, NOTE, CHART = 0x85, 0x208, 0x7D, 0x1C, 0x1002


def read(data: bytes, name: str) -> Pieces:
    for title, rows in rows_by_sheet(parse(data, name, "xlsx"), Writer()).items():
        yield from sheet(title, rows)
    if data.startswith(OLD_OFFICE_HEADER):
        yield from (paragraph(unread(kind)) for kind in dict.fromkeys(_left_out(data)))


def _left_out(data: bytes) -> Iterator[str]:
    """Name what an .xls file has that the converter passes over."""
    with olefile.OleFileIO(data) as storage:
        stream = storage.openstream("Workbook" if storage.exists("Workbook") else "Book").read()
    place = 0
    while place + 4 <= len(stream):
        kind, size = struct.unpack_from("<HH", stream, place)
        record = stream[place + 4 : place + 4 + size].ljust(13, b"\0")
        place += 4 + size
        if kind == SHEET and record[4] & 3:
            yield "Hidden sheet"
        elif kind == ROW and record[12] & 0x20:
            yield "Hidden rows"
        elif kind == COLUMNS and record[8] & 1:
            yield "Hidden columns"
        elif kind in (NOTE, CHART):
            yield "Comments" if kind == NOTE else "Chart"
