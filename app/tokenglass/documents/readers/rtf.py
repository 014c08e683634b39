"""Reads an RTF document.

The converter follows bold and italic through the file's groups, and we have no use for them. So
they are made to stand for what it passes over: italic for raised text, and bold for hidden text.
"""

import re
from typing import Any

from tokenglass.documents.readers.converter import Writer, parse, raising_italics
from tokenglass.documents.readers.pieces import Pieces, Remark
from tokenglass.documents.readers.symbols import in_unicode, is_symbol_font

CONTROL_WORD = re.compile(rb"\\\\|(\{\\\*\\annotation)\b|\\([a-z]+)(-?\d*)")
FONT = re.compile(rb"\\f(\d+)\b(?:\\[a-z]+-?\d* ?|\{\\\*[^{}]*\}| )*([^;\\{}]+)[;{]")
SYMBOL_FIELD = re.compile(
    rb'\{\\field\s*\{\\\*\\fldinst[^"]{0,400}?SYMBOL (\d+) \\\\f "([^"]+)"[^{}]*\}+\s*'
    rb"\{\\fldrslt[^{}]*(?:\{[^{}]*\})?\}\}"
)
AFTER_FONT = rb"((?:\\(?!f\d|plain|par|u-?\d|fcharset)[a-z]+-?\d*\s?)*\s?)"
CHARACTER = rb"\\u(-?\d+) ?(?:\\'..|\?)?|\\'(..)|([^\\{}\r\n])"
MARGINS = (b"header", b"footer")


def read(data: bytes, name: str) -> Pieces:
    data = SYMBOL_FIELD.sub(lambda found: _escaped(chr(int(found[1])), found[2].decode()), data)
    for number, font in {*FONT.findall(data)}:
        if is_symbol_font(font.decode("latin-1")):
            data = _with_symbols(data, number, font.decode())
    data = CONTROL_WORD.sub(_renamed, data)
    yield from Writer(restyle=_restyled).write(parse(data, name, "rtf"))
    if data.count(b"{") > data.count(b"}") and not data.rstrip(b"\0 \r\n").endswith(b"}"):
        yield Remark("is cut short, so its end is missing.")


def _renamed(found: re.Match[bytes]) -> bytes:
    word, number = found[2] or b"", found[3]
    if found[1]:
        return rb"{\footnote Comment:\~"
    if word in (b"b", b"i") or (word[:6] in MARGINS and word[6:] in (b"", b"l", b"r", b"f")):
        return rb"\outl0"  # which does nothing here. A header is then read like any other text
    if word in (b"super", b"up", b"sub", b"nosupersub"):
        return rb"\i" if word in (b"super", b"up") and number != b"0" else rb"\i0"
    return rb"\b" + number if word in (b"v", b"deleted") else found[0]


def _restyled(text: str, style: Any) -> str:
    return "" if style.bold else raising_italics(text, style)


def _with_symbols(data: bytes, number: bytes, font: str) -> bytes:
    """Rewrite the text that follows each change to a symbol font."""

    def character(found: re.Match[bytes]) -> bytes:
        code = int(found[1]) % 2**16 if found[1] else int(found[2], 16) if found[2] else found[3][0]
        return _escaped(chr(code), font)

    def run(found: re.Match[bytes]) -> bytes:
        return b"\\f%b%b%b" % (number, found[1], re.sub(CHARACTER, character, found[2]))

    return re.sub(rb"\\f%b(?!\d)%b((?:%b)+)" % (number, AFTER_FONT, CHARACTER), run, data)


def _escaped(text: str, font: str) -> bytes:
    units = memoryview(in_unicode(text, font).encode("utf-16-le", "replace")).cast("h")
    return b"{\\uc0%b }" % b"".join(b"\\u%d" % unit for unit in units)
