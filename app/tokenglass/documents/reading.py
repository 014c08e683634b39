"""Turns one file into a document."""

import stat
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from threading import Event as CancelFlag

from tokenglass.core.errors import Cancelled, TokenglassError, first_line
from tokenglass.core.messages import MAX_DOCUMENT_CHARACTERS, Document
from tokenglass.core.textfiles import well_formed
from tokenglass.documents.kinds import PDF, Kind, kind_of
from tokenglass.documents.readers.pieces import NewPage, Pieces, too_long_error


def read_document(
    file: Path, name: str, cancel: CancelFlag, warn: Callable[[str], object] = bool
) -> Document:
    try:
        if not stat.S_ISREG(file.stat().st_mode):
            raise TokenglassError(f"{name} is not an ordinary file.")
        kind = kind_of(file, name)
        read_at = time.time()
        data = file.read_bytes()
    except OSError as error:
        raise TokenglassError(f"{name} can't be read: {error.strerror}.") from error
    except TokenglassError:
        raise
    except Exception as error:
        raise _damaged_error(name, error) from error
    document = document_from(data, name, kind, cancel, warn)
    return replace(document, path=str(file.absolute()), read_at=read_at)


def document_from(
    data: bytes, name: str, kind: Kind, cancel: CancelFlag, warn: Callable[[str], object] = bool
) -> Document:
    read = kind.read
    try:
        pages, page_name = _collect(read(data, name), name, cancel)
    except (TokenglassError, Cancelled):
        raise
    except Exception as error:  # each library has errors of its own for what it can't parse
        raise _damaged_error(name, error) from error
    blank = sum(not page.strip() for page in pages)
    if blank == len(pages):
        raise TokenglassError(f"{name} is empty, or holds only pictures.")
    if blank and kind is PDF:
        warn(f"{name} has no text on {blank:,} of its {len(pages):,} pages. Scans need OCR first.")
    return _joined(name, pages, page_name)


def _collect(pieces: Pieces, name: str, cancel: CancelFlag) -> tuple[list[str], str]:
    """Return the pages' texts, and what a page is called. A file without pages is one, unnamed."""
    pages: list[list[str]] = [[]]
    page_name = ""
    length = 0
    for piece in pieces:
        if cancel.is_set():
            raise Cancelled
        if isinstance(piece, NewPage):
            if page_name:
                pages.append([])
            page_name = piece.name
        else:
            pages[-1].append(piece)
            length += len(piece)
        if length > MAX_DOCUMENT_CHARACTERS:
            raise too_long_error(name)
    return [well_formed("".join(page)).strip("\n") for page in pages], page_name


def _joined(name: str, pages: list[str], page_name: str) -> Document:
    if not page_name:
        return Document(name, pages[0])
    if len(pages) > 1:  # so that the model can tell the page
        label = page_name.capitalize()
        pages = [f"[{label} {number}]\n{page}" for number, page in enumerate(pages, 1)]
    starts = [0]
    for page in pages[:-1]:
        starts.append(starts[-1] + len(page) + 2)
    return Document(name, "\n\n".join(pages), tuple(starts), page_name)


def _damaged_error(name: str, error: Exception) -> TokenglassError:
    cause = "is nested too deeply" if isinstance(error, RecursionError) else "is damaged"
    return TokenglassError(
        f"{name} {cause} ({first_line(error)}). Save a new copy, and attach that."
    )
