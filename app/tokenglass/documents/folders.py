"""Reads the documents in a folder. A file that fails is named, and the others still load."""

import mimetypes
import os
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path

from tokenglass.core.errors import Cancelled, TokenglassError
from tokenglass.core.events import LoadProgress
from tokenglass.core.messages import MAX_DOCUMENT_CHARACTERS, MAX_DOCUMENTS, Document
from tokenglass.core.textfiles import well_formed
from tokenglass.core.units import count_of
from tokenglass.documents.reading import Reader, Warn

MAX_ENTRIES = 20_000  # files and folders of any kind
MAX_DEPTH = 100
NOT_THE_USERS = ("node_modules", "__pycache__", "__MACOSX", "venv", "Thumbs.db", "desktop.ini")
MEDIA_TYPES = mimetypes.MimeTypes()  # Python's own table, which is the same on every machine


def read_path(path: Path, reader: Reader) -> list[Document]:
    """Read a file or a folder. Raise TokenglassError if it gives no document."""
    name = well_formed(Path(os.path.abspath(path)).name)  # noqa: PTH100  (a link keeps its name)
    if not os.path.isdir(path):  # noqa: PTH112  (pathlib's raises on a name that is too long)
        reader.report(LoadProgress(f"Reading {name}"))
        return [reader.read_file(path, name)]
    files = files_under(path, name, reader.warn)
    documents = []
    length = 0
    for done, (file, inner_name) in enumerate(files):
        if reader.cancel.is_set():
            raise Cancelled
        reader.report(LoadProgress(f"Reading {name}", done, len(files)))
        try:
            documents.append(reader.read_file(Path(file), inner_name))
        except TokenglassError as error:
            if not is_empty(Path(file)):  # such as py.typed, of which nothing is lost
                reader.warn(str(error))
            continue
        length += len(documents[-1].text)
        if length > MAX_DOCUMENT_CHARACTERS:
            raise TokenglassError(
                f"{name} has over {MAX_DOCUMENT_CHARACTERS:,} characters. Attach a part of it."
            )
    if not documents:
        raise TokenglassError(f"{name} has no file that can be read.")
    return documents


def files_under(folder: Path, name: str, warn: Warn) -> list[tuple[str, str]]:
    """List the paths of a folder's documents, each with its name."""
    entries = list(islice(_walk(os.path.abspath(folder), name, 0, warn), MAX_ENTRIES + 1))  # noqa: PTH100
    links = sum(entry.is_symlink() for entry, _ in entries)
    files = [pair for pair in entries if not (pair[0].is_symlink() or pair[0].is_dir())]
    readable = [(e.path, inner) for e, inner in files if not _is_media(e.name.rpartition(".")[2])]
    if len(entries) > MAX_ENTRIES or len(readable) > MAX_DOCUMENTS:
        raise TokenglassError(
            f"{name} has too many files: the limit is {MAX_DOCUMENTS:,} documents, among "
            f"{MAX_ENTRIES:,} files of any kind. Attach one of its folders."
        )
    if media := len(files) - len(readable):
        warn(f"Left out of {name}: {count_of(media, 'picture, sound or video file')}.")
    if links:
        warn(f"Left out of {name}: {count_of(links, 'link')} to files elsewhere.")
    return readable


def _walk(folder: str, name: str, depth: int, warn: Warn) -> Iterator[tuple[os.DirEntry[str], str]]:
    try:
        with os.scandir(folder) as listed:
            entries = sorted(islice(listed, MAX_ENTRIES + 1), key=lambda entry: entry.name)
    except OSError as error:
        warn(well_formed(f"{error.filename} can't be read: {error.strerror}."))
        return
    for entry in (each for each in entries if _is_the_users(each.name)):
        yield entry, (inner := f"{name}/{well_formed(entry.name)}")
        if entry.is_dir(follow_symlinks=False) and depth < MAX_DEPTH:
            yield from _walk(entry.path, inner, depth + 1, warn)
        elif entry.is_dir(follow_symlinks=False):
            warn(f"Left out of {name.partition('/')[0]}: folders that lie over {MAX_DEPTH} deep.")


def _is_the_users(name: str) -> bool:
    """Pass over hidden files, Office's lock files, and what programs put there."""
    return not name.startswith((".", "~$")) and name not in NOT_THE_USERS


@cache
def _is_media(suffix: str) -> bool:
    """Tell whether it is a picture, a sound or a video. A TIFF is mostly a scan, and so is none."""
    kind, _ = MEDIA_TYPES.guess_type(f"file.{suffix}")
    return (kind or "").startswith(("image/", "audio/", "video/")) and kind != "image/tiff"


def is_empty(file: Path) -> bool:
    try:
        return file.is_file() and file.stat().st_size < 100 and not file.read_bytes().strip()
    except OSError:
        return False
