"""Reads what the user attaches: a picture, a scan, a document or a folder."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tokenglass.core.errors import NoText, TokenglassError
from tokenglass.core.messages import MAX_PICTURES, Attachment, Document, Picture
from tokenglass.core.pictures import (
    SUFFIXES,
    check_file_size,
    count_pages,
    frames_of,
    picture_of,
    read_picture,
)
from tokenglass.core.textfiles import well_formed
from tokenglass.documents.folders import read_path
from tokenglass.documents.readers.kinds import PICTURE_HEADER, SCAN
from tokenglass.documents.readers.pieces import OCR_MARK
from tokenglass.documents.reading import Reader

PAGE_PIXELS = 1600  # along the longer side of a page that a model is shown
LEAST_PAGE_CHARACTERS = 20
ALL_SCANNED = re.compile(rf"(\[Page \d+\]\s+|\[Picture.*\s+)*{re.escape(OCR_MARK)}")


def read_attachments(path: Path, reader: Reader) -> list[Attachment]:
    """Read a file or a folder. Pages in which OCR finds hardly any text become pictures."""
    name = well_formed(path.name)
    try:
        if _is_picture(path):
            check_file_size(path.stat().st_size, name)
            if count_pages(data := path.read_bytes(), name) == 1:
                return [replace(read_picture(data, name), path=str(path.absolute()))]
        with suppress(NoText):
            documents = read_path(path, reader)
            if path.is_dir() or not _is_only_pictures(documents[0]):
                return [*documents]
        return [*reader.in_child(name, _page_pictures, path.read_bytes(), name)]
    except OSError as error:
        raise TokenglassError(f"{name} can't be read: {error.strerror}.") from error


def with_pictures_read(attachments: Sequence[Attachment], reader: Reader) -> list[Attachment]:
    """Replace each picture by its text, for a model that can't see. One without text stays."""
    found: list[Attachment] = []
    for each in attachments:
        try:
            if isinstance(each, Picture):
                document = reader.read(each.data, each.name, SCAN)
                found.append(replace(document, path=each.path, read_at=time.time()))
                continue
        except NoText:
            pass
        found.append(each)
    return found


def _is_only_pictures(document: Document) -> bool:
    """Tell whether OCR read all of it, and found no more than a photograph has on a sign."""
    pages = max(len(document.pages), 1)
    if pages > MAX_PICTURES or not ALL_SCANNED.match(document.text):
        return False
    return len(re.sub(r"\[.*\]|\s", "", document.text)) < LEAST_PAGE_CHARACTERS * pages


def _is_picture(path: Path) -> bool:
    if not os.path.isfile(path):  # noqa: PTH113  (pathlib's raises on a name that is too long)
        return False
    with path.open("rb") as stream:
        return path.suffix.lower() in SUFFIXES or bool(PICTURE_HEADER.match(stream.read(16)))


def _page_pictures(data: bytes, name: str) -> list[Picture]:
    import pypdfium2

    from tokenglass.documents.readers.pdf import page_image

    if PICTURE_HEADER.match(data):
        count, images = count_pages(data, name), frames_of(data, name)
    else:
        count = len(document := pypdfium2.PdfDocument(data))
        images = (page_image(page, PAGE_PIXELS) for page in document)
    if count > MAX_PICTURES:
        raise TokenglassError(
            f"{name} has no text, even by OCR, and its {count:,} pages are more than the "
            f"{MAX_PICTURES} pictures that a message can have. Attach a part of it."
        )
    return [picture_of(image, f"{name}, page {n}") for n, image in enumerate(images, 1)]
