"""Reads the cells of an .xls or .xlsb workbook."""

import struct
from collections.abc import Iterator
from io import BytesIO

import olefile

from tokenglass.documents.readers.converter import Writer, parse
from tokenglass.documents.readers.kinds import OLD_OFFICE_HEADER
from tokenglass.documents.readers.pieces import Pieces, paragraph, unread
from tokenglass.documents.readers.sheets import rows_by_sheet, sheet, signed, without_zero_seconds

# The numbers of [MS-XLS]'s records.
SHEET, ROW, COLUMNS, NOTE, CHART, FORMAT = 0x85, 0x208, 0x7D, 0x1C, 0x1002, 0x41E


def read(data: bytes, name: str) -> Pieces:
    left_out: dict[str, None] = {}
    if data.startswith(OLD_OFFICE_HEADER):
        with olefile.OleFileIO(file := BytesIO(data), write_mode=True) as storage:
            part = "Workbook" if storage.exists("Workbook") else "Book"
            stream = bytearray(original := storage.openstream(part).read())
            left_out = dict.fromkeys(_mend(stream))
            if stream != original:
                storage.write_stream(part, bytes(stream))
                data = file.getvalue()
    for title, rows in rows_by_sheet(parse(data, name, "xlsx"), Writer()).items():
        yield from sheet(title, without_zero_seconds(rows))
    yield from (paragraph(unread(kind)) for kind in left_out)


def _mend(stream: bytearray) -> Iterator[str]:
    """Edit an .xls file's number formats, and name what it has that the converter passes over."""
    place = 0
    while place + 4 <= len(stream):
        kind, size = struct.unpack_from("<HH", stream, place)
        record = stream[place + 4 : place + 4 + size].ljust(13, b"\0")
        place += 4 + size
        if kind == FORMAT and b";" in record:
            encoding = "utf-16-le" if record[4] & 1 else "latin-1"
            form = record[5:size].decode(encoding, "replace")
            if signed(form) != form:
                stream[place - size + 5 : place] = signed(form).encode(encoding)
        elif kind == SHEET and record[4] & 3:
            yield "Hidden sheet"
        elif kind == ROW and record[12] & 0x20:
            yield "Hidden rows"
        elif kind == COLUMNS and record[8] & 1:
            yield "Hidden columns"
        elif kind in (NOTE, CHART):
            yield "Comments" if kind == NOTE else "Chart"
