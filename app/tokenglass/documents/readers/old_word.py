"""Reads a Word 97 to 2003 document.

The converter passes over hidden, deleted and raised text, and symbol fonts. They are properties of
runs, in the pages that [MS-DOC] calls ChpxFkp, so they are mended there before it reads the file.
We have no use for italic, so it is made to stand for raised text.
"""

import re
import struct
from collections.abc import Iterator
from io import BytesIO

import olefile

from tokenglass.documents.readers.converter import Writer, keeping_strikes, parse, raising_italics
from tokenglass.documents.readers.pieces import Pieces, paragraph, unread
from tokenglass.documents.readers.symbols import in_unicode, is_symbol_font

# Places in the file's header, the FIB.
FLAGS, STYLES, RUN_PAGES, FONT_TABLE, PIECE_TABLE = 0x0A, 0xA2, 0xFA, 0x112, 0x1A2
SECOND_TABLE, ENCRYPTED = 0x0200, 0x0100
WORD_97 = 0xC0
LEFT_OUT = {0x54: "Headers and footers", 0x5C: "Comments", 0x64: "Text boxes"}  # their lengths
EMPTY_HEADERS = 24  # characters, since the notes' separator lines are kept with them
# The properties of a run, or sprms.
DELETED, HIDDEN, POSITION, FONT, SYMBOL = 0x0800, 0x083C, 0x2A48, 0x4A4F, 0x6A09
RISE, ITALIC, OUTLINED = 0x4845, 0x0836, 0x0838  # the converter passes over the last
LEAST_RISE = 5  # half points
ITALIC_ON = re.compile(rb"\x36(?=\x08[\x01\x81])")
OPERAND_BYTES = (1, 1, 2, 4, 2, 2, None, 3)
ON = (b"\x01", b"\x81")
PAGE = 512
ONE_BYTE_TEXT = 0x40000000


def read(data: bytes, name: str) -> Pieces:
    with olefile.OleFileIO(file := BytesIO(data), write_mode=True) as storage:
        stream = bytearray(storage.openstream("WordDocument").read())
        flags = _number(stream, FLAGS, "H")
        restyle = keeping_strikes
        if _number(stream, 2, "H") >= WORD_97 and not flags & ENCRYPTED:
            table_name = "1Table" if flags & SECOND_TABLE else "0Table"
            tables = storage.openstream(table_name).read()
            _mend_runs(stream, tables)
            storage.write_stream("WordDocument", bytes(stream))
            styles = _part(stream, tables, STYLES)
            plain = ITALIC_ON.sub(bytes([OUTLINED % 256]), styles)
            storage.write_stream(table_name, tables.replace(styles, plain, 1))
            restyle = raising_italics
        data = file.getvalue()
    yield from Writer(restyle=restyle).write(parse(data, name, "doc"))
    for place, kind in LEFT_OUT.items():
        if _number(stream, place) > EMPTY_HEADERS * (place == min(LEFT_OUT)):
            yield paragraph(unread(kind))


def _mend_runs(stream: bytearray, tables: bytes) -> None:
    """Edit the runs in place."""
    fonts, wide_texts = _fonts(_part(stream, tables, FONT_TABLE)), _wide_texts(stream, tables)
    runs = [(text, at, dict(_properties(stream, at))) for text, at in _runs(stream, tables)]
    for text, at, values in runs:
        kept = {
            sprm: value for sprm, value in values.items() if sprm not in (ITALIC, POSITION, RISE)
        }
        if (
            values.get(POSITION) == b"\x01"
            or _number(values.get(RISE, b"\0\0"), 0, "h") >= LEAST_RISE
        ):
            kept[ITALIC] = b"\x01"
        written = b"".join(struct.pack("<H", sprm) + value for sprm, value in kept.items())
        stream[at : at + 1 + len(written)] = bytes([len(written)]) + written
        is_wide = any(text.start in each for each in wide_texts)
        encoding = "utf-16-le" if is_wide else "cp1252"
        before = shown = stream[text].decode(encoding, "replace")
        font = fonts.get(_number(values.get(SYMBOL) or values.get(FONT) or b"\xff\xff", 0, "H"), "")
        if values.get(HIDDEN) in ON or values.get(DELETED) in ON:
            shown = "".join(each if each < " " else "\0" for each in shown)  # structure stays
        elif SYMBOL in values:
            shown = in_unicode(chr(_number(values[SYMBOL], 2, "H")), font) * len(shown)
        elif is_symbol_font(font):
            shown = in_unicode(shown, font)
        if shown != before:
            shown = shown if is_wide else shown.replace("μ", "µ").replace("−", "-")
            length = text.stop - text.start
            stream[text] = shown.encode(encoding, "replace").ljust(length, b"\0")[:length]


def _runs(stream: bytearray, tables: bytes) -> Iterator[tuple[slice, int]]:
    """Yield where each formatted run's text is, and where its properties are."""
    listed = _part(stream, tables, RUN_PAGES)
    for place in range((len(listed) + 4) // 2, len(listed), 4):
        page = _number(listed, place) % 2**22 * PAGE
        count = stream[page + PAGE - 1]
        edges = struct.unpack_from(f"<{count + 1}I", stream, page)
        for number, offset in enumerate(stream[page + 4 * (count + 1) : page + 5 * count + 4]):
            if offset:
                yield slice(*edges[number : number + 2]), page + 2 * offset


def _properties(stream: bytearray, start: int) -> Iterator[tuple[int, bytes]]:
    place, end = start + 1, start + 1 + stream[start]
    while place + 2 < end:
        sprm = _number(stream, place, "H")
        size = OPERAND_BYTES[sprm >> 13] or stream[place + 2] + 1
        yield sprm, bytes(stream[place + 2 : min(place + 2 + size, end)])
        place += 2 + size


def _wide_texts(stream: bytearray, tables: bytes) -> list[range]:
    """List the stretches of the stream whose text takes two bytes a character."""
    pieces = _part(stream, tables, PIECE_TABLE)
    while pieces[0] == 1:  # lists of properties come first
        pieces = pieces[3 + _number(pieces, 1, "H") :]
    count = (_number(pieces, 1) - 4) // 12
    edges = struct.unpack_from(f"<{count + 1}I", pieces, 5)
    starts = (_number(pieces, 5 + 4 * (count + 1) + 8 * each + 2) for each in range(count))
    return [
        range(start, start + 2 * (edges[number + 1] - edges[number]))
        for number, start in enumerate(starts)
        if not start & ONE_BYTE_TEXT
    ]


def _fonts(listed: bytes) -> dict[int, str]:
    names, place = {}, 4
    for number in range(_number(listed, 0, "H") if listed else 0):
        end = place + 1 + listed[place]
        names[number] = listed[place + 40 : end].decode("utf-16-le", "replace").partition("\0")[0]
        place = end
    return names


def _part(stream: bytearray, tables: bytes, place: int) -> bytes:
    start = _number(stream, place)
    return tables[start : start + _number(stream, place + 4)]


def _number(data: bytes | bytearray, place: int, form: str = "I") -> int:
    return int(struct.unpack_from(f"<{form}", data, place)[0])
