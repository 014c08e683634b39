"""Turns one file into a document.

Any file but plain text is read in a child process. The libraries that parse it are native code,
which a damaged file could crash, hang or make take all memory.
"""

import gc
import os
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event as CancelFlag
from typing import NamedTuple, Self

from tokenglass.core import worker_process
from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import EncodingInDoubt, NoText, TokenglassError, first_line
from tokenglass.core.events import LoadProgress
from tokenglass.core.messages import MAX_DOCUMENT_CHARACTERS, Document
from tokenglass.core.textfiles import as_utf8, well_formed
from tokenglass.core.units import format_bytes
from tokenglass.core.worker_process import NoAnswer, T, Worker
from tokenglass.documents.readers.kinds import (
    MAX_FILE_BYTES,
    OLD_OFFICE_HEADER,
    PDF,
    SCAN,
    START_BYTES,
    TEXT,
    ZIP_HEADER,
    Kind,
    kind_of,
)
from tokenglass.documents.readers.pieces import (
    OCR_MARK,
    NewPage,
    Pieces,
    Remark,
    count_unread,
    has_text,
    too_long_error,
)

PATIENCE_S = 120  # for a file, or for each page of one that tells its progress
MOST_MEMORY = 4 * 2**30
GC_AFTER_OBJECTS = 2_000_000  # at Python's default, collecting takes a third of a sheet's time
REPORT_EVERY_S = 0.1

Warn = Callable[[str], object]
ChooseEncoding = Callable[[EncodingInDoubt], str]  # it raises TokenglassError if none is chosen


def stamp_of(facts: os.stat_result) -> str:
    return f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"


def refuse_doubt(doubt: EncodingInDoubt) -> str:
    raise doubt


@dataclass
class Reader:
    """Reads some files, one after the other. Use it in a `with` block, which ends its process."""

    report: ProgressCallback = lambda progress: None
    cancel: CancelFlag = field(default_factory=CancelFlag)
    warn: Warn = bool
    choose_encoding: ChooseEncoding = refuse_doubt
    _worker: Worker = field(default_factory=Worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.close()

    def read_file(self, file: Path, name: str) -> Document:
        try:
            facts = file.stat()
            if not stat.S_ISREG(facts.st_mode):
                raise TokenglassError(f"{name} is not an ordinary file.")
            read_at = time.time()
            with file.open("rb") as stream:
                if facts.st_size > MAX_FILE_BYTES:
                    kind_of(stream.read(START_BYTES), name, facts.st_size)  # which refuses it
                data = stream.read()
        except OSError as error:
            raise TokenglassError(f"{name} can't be read: {error.strerror}.") from error
        path = os.path.abspath(file)  # noqa: PTH100  (it drops "..", but follows no link)
        return replace(self.read(data, name), path=path, read_at=read_at, stamp=stamp_of(facts))

    def read(self, data: bytes, name: str, kind: Kind | None = None) -> Document:
        """Raise TokenglassError if it has no text, or can't be read."""
        try:
            document, remarks = self._converted(data, name, kind)
        except EncodingInDoubt as doubt:
            data = as_utf8(data, self.choose_encoding(doubt), name)
            document, remarks = self._converted(data, name, kind)
        for remark in remarks:
            self.warn(f"{name} {remark}")
        return document

    def in_child(self, name: str, function: Callable[..., T], *arguments: object) -> T:
        """Call a function that parses the file of this name."""
        try:
            answer: T = self._worker.call(
                PATIENCE_S, _capped, function, *arguments, cancel=self.cancel, report=self.report
            )
        except NoAnswer as error:
            raise TokenglassError(
                f"{name} can't be read: it is damaged in a way that stopped or hung its reader. "
                "Save a new copy, and use that."
            ) from error
        return answer

    def _converted(self, data: bytes, name: str, kind: Kind | None) -> "_Converted":
        if not (kind or data.startswith((ZIP_HEADER, OLD_OFFICE_HEADER))):
            kind = kind_of(data, name)
        if kind == TEXT:
            return _convert(data, name, kind, self.report)
        return self.in_child(name, _convert_in_child, data, name, kind)


class _Converted(NamedTuple):
    document: Document
    remarks: list[str]  # each follows the file's name


def _capped(function: Callable[..., T], *arguments: object) -> T:
    gc.set_threshold(GC_AFTER_OBJECTS)
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # the limit is lower already
            resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    return function(*arguments)


def _convert_in_child(data: bytes, name: str, kind: Kind | None) -> _Converted:
    return _convert(data, name, kind, worker_process.report)


def _convert(data: bytes, name: str, kind: Kind | None, report: ProgressCallback) -> _Converted:
    try:
        kind = kind or kind_of(data, name)
        pages, page_name, remarks = _collect(kind.read(data, name), name, report)
    except TokenglassError:
        raise
    except MemoryError as error:
        raise TokenglassError(
            f"{name} takes over {format_bytes(MOST_MEMORY)} of memory to read. Attach a part of it."
        ) from error
    except Exception as error:  # each library has errors of its own for what it can't parse
        cause = "is nested too deeply" if isinstance(error, RecursionError) else "is damaged"
        raise TokenglassError(
            f"{name} {cause} ({first_line(error)}). Save a new copy, and use that."
        ) from error
    if not any(map(has_text, pages)):
        if kind in (PDF, SCAN):
            raise NoText(f"{name} has no text, even by OCR.")
        raise TokenglassError(f"{name} is empty, or holds only pictures.")
    document = _joined(name, pages, page_name)
    return _Converted(document, remarks if kind == TEXT else remarks + _remarks_on(pages))


def _collect(
    pieces: Pieces, name: str, report: ProgressCallback
) -> tuple[list[str], str, list[str]]:
    """Return the pages' texts, what a page is called, and the remarks.

    A file without pages is one, unnamed.
    """
    pages: list[list[str]] = [[]]
    page_name = ""
    remarks = []
    length = 0
    next_report = 0.0
    for piece in pieces:
        if isinstance(piece, str):
            pages[-1].append(piece)
            if (length := length + len(piece)) > MAX_DOCUMENT_CHARACTERS:
                raise too_long_error(name)
        elif isinstance(piece, NewPage):
            pages += [[]] if page_name else []
            page_name = piece.name
        elif isinstance(piece, Remark):
            remarks.append(piece.text)
        elif isinstance(piece, LoadProgress) and (not piece.done or time.monotonic() > next_report):
            next_report = time.monotonic() + REPORT_EVERY_S
            report(piece)
    texts = [well_formed("".join(page)).rstrip("\n") for page in pages]
    return texts, page_name, remarks


def _remarks_on(pages: list[str]) -> list[str]:
    remarks = []
    if unread := count_unread("".join(pages)):
        kinds = (f"{kind} ({count:,})" if count > 1 else kind for kind, count in unread.items())
        remarks.append(f"has parts that are not read: {', '.join(kinds)}.")
    if scanned := sum(OCR_MARK in page for page in pages):
        share = f" on {scanned:,} of its {len(pages):,} pages" * (scanned < len(pages))
        remarks.append(f"was read by OCR{share}, so check any figure that matters.")
    return remarks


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
