"""Gets a PDF page's words and their places from pdfium, and mends what that reads wrongly."""

import ctypes
import math
import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

from pypdfium2 import raw

from tokenglass.documents.readers.layout import BROKEN, Word
from tokenglass.documents.readers.pieces import lowered, raised
from tokenglass.documents.readers.symbols import PRIVATE, in_unicode, without_private

WORD = re.compile(f"[^\\s\0{BROKEN}]+{BROKEN}?")
SYMBOL_FONT = re.compile("(wingdings|symbol)[ -]?([23])?")
DIGIT = re.compile(r"\d")
ARABIC = re.compile("[\u0621-\u06d3]{2,}")
LATIN_THEN_ARABIC = re.compile("(?<=[A-Za-z])(?=[\u0621-\u06d3])")  # pdfium moves the space away
WIDEST_LETTER = 1.1  # in heights of the line
LEAST_SHIFT, MOST_SHIFT = 0.12, 0.7  # of a superscript's baseline, in heights of the line
# Fonts draw a radical and its ideograph with one glyph, and a PDF may name either.
RADICALS = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0x2F00, 0x2FD6)}
RADICALS |= zip(
    map(ord, "⺟⺠⻁⻄⻅⻆⻉⻋⻑⻓⻔⻘⻙⻚⻛⻜⻝⻢⻣⻤⻥⻦⻧⻨⻩⻫⻬⻭⻮⻯⻰⻲⻳"),
    "母民虎西见角贝车長长门青韦页风飞食马骨鬼鱼鸟卤麦黄斉齐歯齿竜龙亀龟",
    strict=True,
)

Box = tuple[float, float, float, float]  # left, right, top, bottom


class PageWords:
    def __init__(self, page: Any, text_page: Any) -> None:
        self._page = text_page.raw
        self._rect = raw.FS_RECTF()
        self._x, self._y = ctypes.c_double(), ctypes.c_double()
        self._sizes: dict[float, float] = {}  # of the type, by the height of its boxes
        count = text_page.count_chars()
        text = text_page.get_text_range()
        if len(text) != count:  # a place in the text must be the number of its character
            codes = (raw.FPDFText_GetUnicode(self._page, place) for place in range(count))
            text = "".join(chr(code) if code < 0x110000 else "\ufffd" for code in codes)
        self.text = re.sub("[\x01\x03-\x08\x0e-\x1f]", " ", text.replace("\x02", BROKEN))
        samples = (WORD.search(self.text, at) for at in range(0, count, count // 7 + 1))
        starts = [found.start() for found in samples if found]  # a space has no angle
        angles = [raw.FPDFText_GetCharAngle(self._page, place) for place in starts] or [0]
        self._turns = round(sorted(angles)[len(angles) // 2] / (math.pi / 2)) % 4
        left, bottom, right, top = page.get_bbox()
        self._visible = self._upright(left, right, top, bottom)

    def words(self) -> list[Word]:
        """List the words that are on the visible page, with the page turned upright."""
        words: list[Word] = []
        base_y = 0.0  # the baseline of the last word that is not shifted
        left, right, top, bottom = self._visible
        for start, end, is_spaced in self._runs():
            first, last = self._box(start), self._box(end - 1)
            box = min(first[0], last[0]), max(first[1], last[1]), first[2], first[3]
            if box[1] - box[0] > WIDEST_LETTER * (end - start) * (box[3] - box[2]) > 0:
                words += self._parted(start, end)
                continue
            if box[1] < left or box[0] > right or box[3] < top or box[2] > bottom:
                continue
            y = self._baseline(start)
            word = Word(self._mended(start, end), *self._full(box, start, y), is_spaced)
            if not (words and y != base_y and _join_if_shifted(words[-1], word, base_y - y)):
                if words and y != base_y and not is_spaced:
                    _part_numbers(words[-1], word, base_y - y)
                words.append(word)
                base_y = y
        return words

    def _runs(self) -> Iterator[tuple[int, int, bool]]:
        """Yield each word's extent, cut where a number's baseline changes."""
        for found in WORD.finditer(self.text):
            start, end = found.span()
            cuts = [start, end]
            if end - start > 1 and DIGIT.search(found[0]):
                levels = [round(self._baseline(place)) for place in range(start, end)]
                cuts[1:1] = (start + n for n, (a, b) in enumerate(pairwise(levels), 1) if a != b)
            for first, last in pairwise(cuts):
                yield first, last, first == start

    def _parted(self, start: int, end: int) -> Iterator[Word]:
        """Cut what pdfium gives as one word at its gaps, such as the ticks of two cells."""
        boxes = [self._box(place) for place in range(start, end)]
        gaps = (n for n, (a, b) in enumerate(pairwise(boxes), 1) if b[0] - a[1] > a[3] - a[2])
        for first, last in pairwise([0, *gaps, len(boxes)]):
            left, _, top, bottom = boxes[first]
            text = self._mended(start + first, start + last)
            box = left, boxes[last - 1][1], top, bottom
            yield Word(text, *self._full(box, start + first, self._baseline(start + first)))

    def _mended(self, start: int, end: int) -> str:
        text = self.text[start:end]
        if len(text) == 1 and "ingdings" in (font := self._symbol_font(start)):
            return without_private(in_unicode(text, font))  # a tick or a bullet
        if text.isascii():
            return text

        def in_order(letters: re.Match[str]) -> str:
            """pdfium turns Arabic round letter by letter, even those of one glyph, such as لا."""
            places = range(start + letters.start(), start + letters.end())
            glyphs = (list(each) for _, each in groupby(places, self._box))
            return "".join(self.text[place] for glyph in glyphs for place in reversed(glyph))

        def symbol(sign: re.Match[str]) -> str:
            return in_unicode(sign[0], self._symbol_font(start + sign.start()))

        text = PRIVATE.sub(symbol, ARABIC.sub(in_order, text))
        return without_private(LATIN_THEN_ARABIC.sub(" ", text)).translate(RADICALS)

    def _box(self, place: int) -> Box:
        rect = self._rect
        raw.FPDFText_GetLooseCharBox(self._page, place, rect)
        return self._upright(rect.left, rect.right, rect.top, rect.bottom)

    def _full(self, box: Box, place: int, baseline: float) -> Box:
        """Make a box as tall as its type. It is flatter if the font misstates its descent."""
        left, right, top, bottom = box
        if (size := self._sizes.get(height := round(bottom - top, 2))) is None:
            raw.FPDFText_GetMatrix(self._page, place, matrix := raw.FS_MATRIX())
            size = raw.FPDFText_GetFontSize(self._page, place) * math.hypot(matrix.c, matrix.d)
            self._sizes[height] = size
        if not size / 2 < height < 0.9 * size:
            return box
        return left, right, min(top, baseline - 0.7 * size), max(bottom, baseline + 0.2 * size)

    def _baseline(self, place: int) -> float:
        raw.FPDFText_GetCharOrigin(self._page, place, self._x, self._y)
        x, y = self._x.value, self._y.value
        return (-y, -x, y, x)[self._turns]

    def _upright(self, left: float, right: float, top: float, bottom: float) -> Box:
        """Turn a box with the page's text. pdfium counts upwards, and we count downwards."""
        if self._turns == 0:
            return left, right, -top, -bottom
        turned = (
            (-top, -bottom, -right, -left),
            (-right, -left, bottom, top),
            (bottom, top, left, right),
        )
        return turned[self._turns - 1]

    def _symbol_font(self, place: int) -> str:
        """Return the usual name of a character's font, if that is a font of symbols."""
        name = ctypes.create_string_buffer(256)
        raw.FPDFText_GetFontInfo(self._page, place, name, len(name), None)
        found = SYMBOL_FONT.search(name.value.decode(errors="replace").lower())
        return " ".join(filter(None, found.groups())) if found else ""


def _part_numbers(first: Word, second: Word, rise: float) -> None:
    """Keep digits of two sizes from becoming one number, such as a note's mark and its text."""
    if not (first.text[-1:].isdigit() and second.text[:1].isdigit()):
        return
    ratio = (first.bottom - first.top) / max(second.bottom - second.top, 1e-3)
    if rise < 0 and ratio < 0.9:
        first.text, second.is_spaced = raised(first.text), True
    elif rise < 0 and ratio > 1.1:
        second.text = lowered(second.text, first.text)


def _join_if_shifted(base: Word, word: Word, rise: float) -> bool:
    """Add a superscript or a subscript to the word that it belongs to, if it is one."""
    height = base.bottom - base.top
    is_close = -0.3 * height < word.left - base.right < 0.25 * height
    is_smaller = word.bottom - word.top < 0.92 * height
    if not (is_close and LEAST_SHIFT * height < abs(rise) < MOST_SHIFT * height):
        return False
    if not (is_smaller or rise > 2 * LEAST_SHIFT * height) or word.bottom - word.top > 1.1 * height:
        return False
    shifted = raised(word.text) if rise > 0 else lowered(word.text, base.text)
    if base.text.endswith(")") and shifted[:2] in ("^(", "_(") and shifted[:2] in base.text:
        base.text = base.text[:-1] + shifted[2:]  # its further part
    else:
        base.text += shifted
    base.right = word.right
    return True
