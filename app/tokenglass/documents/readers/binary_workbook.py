"""Reads the cells of an .xls or .xlsb workbook."""

from tokenglass.documents.readers.converter import Writer, parse
from tokenglass.documents.readers.pieces import Pieces
from tokenglass.documents.readers.sheets import rows_by_sheet, sheet


def read(data: bytes, name: str) -> Pieces:
    for title, rows in rows_by_sheet(parse(data, name, "xlsx"), Writer()).items():
        yield from sheet(title, rows)
