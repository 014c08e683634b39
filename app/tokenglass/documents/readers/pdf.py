"""Reads a PDF: its text, its tables, what was typed into its forms, and its scanned pages."""

import ctypes
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import pypdfium2
from pypdfium2 import raw

from tokenglass.core.errors import TokenglassError, first_line
from tokenglass.core.events import LoadProgress
from tokenglass.core.messages import MAX_DOCUMENT_CHARACTERS
from tokenglass.documents.readers.layout import BROKEN, Layout
from tokenglass.documents.readers.pdf_words import PageWords
from tokenglass.documents.readers.pieces import (
    NewPage,
    Pieces,
    comment,
    encrypted_error,
    paragraph,
    too_long_error,
    unread,
)

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PAGES = 10_000
SCAN_PIXELS = 2000  # along a page's longer side
LEAST_PICTURE = 0.02  # of the page's area; smaller ones are logos and icons
LEAST_SCAN = 0.5  # of the page's area, if it also has a little text, such as a scanner's stamp
MOST_STAMP_CHARACTERS = 120
LEAST_DRAWN = 30  # shapes on a page without text, whose letters may have been turned into outlines
MOST_OBJECTS = 5000  # looked at on a page
UNMAPPED = re.compile("[\x01-\x08\x0e-\x1f\ufffd\ue000-\uefff]")  # from fonts that name no letters
# pdfium puts a space and an Arabic vowel sign before the letter that bears the sign.
EARLY_VOWEL = re.compile("(?<=\\w) ([\u064b-\u0652]+)(\\w)")
BROKEN_WORD = re.compile(rf"(?<!\w)(\w*){BROKEN} ?(?=(\w*))")
COMPOUND = re.compile(r"(?<!\w)(\w+)-(?=(\w+))")


def read(data: bytes, name: str) -> Pieces:
    pages: list[str] = []
    scanned = []
    try:
        with closing(pypdfium2.PdfDocument(data)) as document:
            if len(document) > MAX_PAGES:
                raise TokenglassError(
                    f"{name} has {len(document):,} pages, and the limit is {MAX_PAGES:,}."
                )
            document.init_forms()
            layout, length = Layout(), 0
            for number, page in enumerate(document):
                yield LoadProgress(f"Reading {name}", number, len(document))
                with closing(page):
                    text, is_scan = _page_text(page, layout, document.formenv)
                pages.append(text)
                scanned += [number] * is_scan
                if (length := length + len(text)) > MAX_DOCUMENT_CHARACTERS:
                    raise too_long_error(name)
            for done, number in enumerate(scanned):
                from tokenglass.documents.readers.scans import scanned_text

                yield LoadProgress(f"Reading the scanned pages of {name}", done, len(scanned))
                with closing(document[number]) as page:
                    pages[number] = scanned_text(page_image(page), layout) or pages[number]
    except pypdfium2.PdfiumError as error:
        if "password" in first_line(error):
            raise encrypted_error(name) from error
        raise TokenglassError(f"{name} is a damaged PDF. Save a new copy, and use that.") from error
    for text in _with_whole_words("\f".join(pages)).split("\f"):
        yield NewPage()
        yield paragraph(text)


def page_image(page: Any, pixels: int = SCAN_PIXELS) -> "Image":
    """Draw a page, with this many pixels along its longer side."""
    image: Image = page.render(pixels / max(*page.get_size(), 1)).to_pil().convert("RGB")
    return image


def _page_text(page: Any, layout: Layout, form: Any) -> tuple[str, bool]:
    """Return what can be read of a page without OCR, and whether it needs that."""
    with closing(page.get_textpage()) as text_page:
        text = layout.text(PageWords(page, text_page).words())
        unmapped = len(UNMAPPED.findall(text_page.get_text_range()))
    text = text if text.isascii() else EARLY_VOWEL.sub(r"\2\1", text)
    shares = [*_picture_shares(page)]
    if text.strip():
        is_stamped = len(text) < MOST_STAMP_CHARACTERS and sum(shares) > LEAST_SCAN
        is_scan = is_stamped or unmapped > max(len(text) / 4, 20)
    else:
        is_scan = bool(shares or unmapped) or raw.FPDFPage_CountObjects(page) >= LEAST_DRAWN
    is_under_text = not is_scan and sum(shares) > 0.9  # a background, or a scan that had OCR
    pictures = [unread("Picture") for each in shares if each > LEAST_PICTURE and not is_under_text]
    added = dict.fromkeys(_added(page, form))
    return "\n".join([text, *added, *pictures[:3]]).strip(), is_scan


def _picture_shares(page: Any) -> Iterator[float]:
    """Yield the share of the page that each of its pictures covers."""
    area = max(page.get_width() * page.get_height(), 1)
    edges = [ctypes.c_float() for _ in range(4)]
    for place in range(min(raw.FPDFPage_CountObjects(page), MOST_OBJECTS)):
        if _is_picture(drawn := raw.FPDFPage_GetObject(page, place)):
            raw.FPDFPageObj_GetBounds(drawn, *edges)
            left, bottom, right, top = (edge.value for edge in edges)
            yield (right - left) * (top - bottom) / area


def _is_picture(drawn: Any, depth: int = 3) -> bool:
    """Tell whether an object is an image, or a small group that holds one."""
    kind = raw.FPDFPageObj_GetType(drawn)
    if kind != raw.FPDF_PAGEOBJ_FORM or not depth:
        return bool(kind == raw.FPDF_PAGEOBJ_IMAGE)
    inner = range(count) if (count := raw.FPDFFormObj_CountObjects(drawn)) < 10 else ()
    return any(_is_picture(raw.FPDFFormObj_GetObject(drawn, each), depth - 1) for each in inner)


def _added(page: Any, form: Any) -> Iterator[str]:
    """Yield the page's form fields as "name: value", and the text and comments added to it."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        said = partial(raw.FPDFAnnot_GetStringValue, annotation)
        value = label = ""
        if kind == raw.FPDF_ANNOT_FREETEXT:
            value = _string(partial(said, b"Contents"))
        elif kind in (raw.FPDF_ANNOT_TEXT, raw.FPDF_ANNOT_HIGHLIGHT):
            value = comment(_string(partial(said, b"Contents")), _string(partial(said, b"T")))
        elif kind == raw.FPDF_ANNOT_WIDGET and form:
            value = _string(partial(raw.FPDFAnnot_GetFormFieldValue, form, annotation))
            label = _string(partial(raw.FPDFAnnot_GetFormFieldAlternateName, form, annotation))
            label = label or _string(partial(raw.FPDFAnnot_GetFormFieldName, form, annotation))
        raw.FPDFPage_CloseAnnot(annotation)
        if value:
            yield f"{label.rstrip(':')}: {value}" if label else value.strip()


def _string(get: Callable[[Any, int], int]) -> str:
    """Call one of pdfium's getters, first for the string's size and then for the string."""
    size = get(None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    get(buffer, size)
    return "\n".join(bytes(buffer).decode("utf-16-le", "replace").strip("\0 ").splitlines())


def _with_whole_words(text: str) -> str:
    """Join words broken at a line's end. The hyphen stays where it looks like a compound's own."""
    if BROKEN not in text:
        return text.replace("\N{SOFT HYPHEN}", "")
    compounds = set(COMPOUND.findall(text.lower()))

    def join(broken: re.Match[str]) -> str:
        start, end = broken.groups()
        is_compound = (start.lower(), end.lower()) in compounds
        begins_anew = start[-1:].islower() and not end[:1].islower()  # non-English, over-18
        return f"{start}-" if is_compound or begins_anew or end[:1].isdigit() else start

    return BROKEN_WORD.sub(join, text).replace("\N{SOFT HYPHEN}", "")
