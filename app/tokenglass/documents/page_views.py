"""Draws a page of a PDF or a scan as it looks, and finds where a sentence is on it."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, islice
from pathlib import Path
from threading import Event as CancelFlag
from typing import TYPE_CHECKING, Any, NamedTuple
from unicodedata import east_asian_width

from tokenglass.core.errors import TokenglassError, first_line
from tokenglass.core.messages import Document
from tokenglass.core.pictures import frames_of
from tokenglass.documents.page_marks import Box, Letters, boxes_of, letters_of
from tokenglass.documents.readers.kinds import PICTURE_HEADER
from tokenglass.documents.readers.pieces import OCR_MARK
from tokenglass.documents.reading import Reader

if TYPE_CHECKING:
    from PIL.Image import Image

MOST_PIXELS = 4400  # along the longer side
PAGES_REMEMBERED = 30
STEPS = 100_000  # across a page, for pdfium, which gives places as whole numbers
NARROW = " .,:;'!|ijlIft"


class PageImage(NamedTuple):
    width: int
    height: int
    rgb: bytes


class PageViews:
    """Its calls wait for a child process, so the GUI thread makes none, and one runs at a time."""

    def __init__(self) -> None:
        self._reader = Reader()
        self._letters: dict[tuple[str, float, int], Letters] = {}  # OCR takes seconds a page

    def draw(self, document: Document, page: int, width: int, cancel: CancelFlag) -> PageImage:
        """Draw a page, counted from 0. Raise TokenglassError unless the file is as it was read."""
        try:
            has_changed = Path(document.path).stat().st_mtime > document.read_at
        except (OSError, ValueError) as error:
            raise TokenglassError("The file has been moved or deleted.") from error
        if has_changed:
            raise TokenglassError("The file has changed since it was attached.")
        self._reader.cancel = cancel
        return self._reader.in_child(document.name, _draw, document.path, page, width)

    def locate(
        self, document: Document, page: int, start: int, end: int, cancel: CancelFlag
    ) -> list[Box]:
        """Return where a stretch of the document's text is on a page; nothing if not found."""
        first, last = [*(document.pages or (0,)), len(document.text)][page : page + 2]
        start, end = max(start, first), min(end, last)
        mark = document.text.find(OCR_MARK, first, last)
        if is_scan := mark >= 0:
            first = mark + len(OCR_MARK)
            start = max(start, first)
        self._reader.cancel = cancel
        key = document.path, document.read_at, page
        if key not in self._letters:
            if len(self._letters) == PAGES_REMEMBERED:
                del self._letters[next(iter(self._letters))]
            self._letters[key] = self._reader.in_child(
                document.name, _page_letters, document.path, page, is_scan
            )
        wanted, before = document.text[start:end], document.text[first:start]
        return self._reader.in_child(document.name, boxes_of, wanted, before, self._letters[key])

    def rest(self) -> None:
        """End the child process. The next call starts another."""
        self._reader.__exit__()
        self._reader = Reader()


@contextmanager
def _opened(path: str, number: int) -> Iterator[Any]:
    """In the child, yield a page: pdfium's for a PDF, and otherwise an image."""
    import pypdfium2

    try:
        with Path(path).open("rb") as file:
            is_picture = PICTURE_HEADER.match(file.read(16)) or path.lower().endswith(".bmp")
            file.seek(0)
            if is_picture:
                yield next(islice(frames_of(file.read(), "The file"), number, None))
                return
            with pypdfium2.PdfDocument(file) as document:
                document.init_forms()
                yield document[number]
    except TokenglassError:
        raise
    except Exception as error:  # each library has errors of its own
        raise TokenglassError(f"The page can't be drawn ({first_line(error)}).") from error


def _draw(path: str, number: int, width: int) -> PageImage:
    from PIL.Image import Image, Resampling

    from tokenglass.documents.readers.pdf import page_image

    with _opened(path, number) as page:
        across, down = page.size if isinstance(page, Image) else page.get_size()
        scale = min(width / across, MOST_PIXELS / max(across, down))
        if isinstance(page, Image):
            size = max(round(across * scale), 1), max(round(down * scale), 1)
            image = page.resize(size, Resampling.LANCZOS)
        else:
            image = page_image(page, int(scale * max(across, down)))
        return PageImage(*image.size, image.tobytes())


def _page_letters(path: str, number: int, is_scan: bool) -> Letters:
    from PIL.Image import Image

    from tokenglass.documents.readers.pdf import page_image

    with _opened(path, number) as page:
        if isinstance(page, Image):
            return letters_of(_scanned(page))
        return letters_of(_scanned(page_image(page)) if is_scan else _printed(page))


def _printed(page: Any) -> Iterator[tuple[str, Box]]:
    """Yield a PDF page's characters, each with its place on the page as it is drawn."""
    from pypdfium2 import raw

    def drawn_at(across: float, up: float) -> tuple[float, float]:
        x, y = ctypes.c_int(), ctypes.c_int()
        raw.FPDF_PageToDevice(page, 0, 0, STEPS, STEPS, 0, across, up, x, y)
        return x.value / STEPS, y.value / STEPS

    text = page.get_textpage()
    for place in range(text.count_chars()):
        code = raw.FPDFText_GetUnicode(text, place)
        if code <= sys.maxunicode and chr(code).isalnum():
            left, bottom, right, top = text.get_charbox(place, loose=True)
            yield chr(code), Box.around([drawn_at(left, top), drawn_at(right, bottom)])


def _scanned(image: "Image") -> Iterator[tuple[str, Box]]:
    """Yield a scan's characters. OCR places whole lines, so each gets its share of its line."""
    from tokenglass.documents.readers.scans import scanned_lines

    degrees, lines = scanned_lines(image)
    width, height = image.size[::-1] if degrees % 180 else image.size

    def along(start: tuple[float, float], end: tuple[float, float], share: float) -> Any:
        x = (start[0] + (end[0] - start[0]) * share) / width
        y = (start[1] + (end[1] - start[1]) * share) / height
        return {0: (x, y), 90: (1 - y, x), 180: (1 - x, 1 - y), 270: (y, 1 - x)}[degrees]

    for line in lines:
        top_left, top_right, bottom_right, bottom_left = line.corners
        sides = (top_left, top_right), (bottom_left, bottom_right)
        edges = [*accumulate(map(_usual_width, line.text), initial=0.0)]
        for place, character in enumerate(line.text):
            shares = [edge / edges[-1] for edge in edges[place : place + 2]]
            yield character, Box.around([along(*side, at) for side in sides for at in shares])


def _usual_width(character: str) -> float:
    if east_asian_width(character) in "WF":
        return 2
    return 0.55 if character in NARROW else 1.4 if character.isupper() or character in "mw" else 1
