"""Reads a PowerPoint 97 to 2003 presentation."""

from tokenglass.documents.readers.converter import Writer, parse
from tokenglass.documents.readers.pieces import Pieces, Remark


def read(data: bytes, name: str) -> Pieces:
    yield from Writer().write(parse(data, name, "ppt"), quote_prefix="Notes: ")
    yield Remark(
        "is in an old format, whose slide numbers, charts, tables' columns and superscripts "
        "can't be read: 10⁴ becomes 104. Save it as .pptx to keep them."
    )
