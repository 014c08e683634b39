"""Reads the documents in a folder. A file that fails is named, and the others still load."""

import mimetypes
import os
from collections.abc import Iterator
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
    files = _files(path, name, reader.warn)
    documents = []
    length = 0
    for done, file in enumerate(files):
        if reader.cancel.is_set():
            raise Cancelled
        reader.report(LoadProgress(f"Reading {name}", done, len(files)))
        inner_name = well_formed(f"{name}/{file.relative_to(path).as_posix()}")
        try:
            documents.append(reader.read_file(file, inner_name))
        except TokenglassError as error:
            if not _is_empty(file):  # such as py.typed, of which nothing is lost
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


def _files(folder: Path, name: str, warn: Warn) -> list[Path]:
    entries = list(islice(_walk(folder, name, warn), MAX_ENTRIES + 1))
    links = {each for each in entries if each.is_symlink()}
    files = [each for each in entries if each not in links and not each.is_dir()]
    readable = sorted(file for file in files if not _is_media(file))
    if len(entries) > MAX_ENTRIES or len(readable) > MAX_DOCUMENTS:
        raise TokenglassError(
            f"{name} has too many files: the limit is {MAX_DOCUMENTS:,} documents, among "
            f"{MAX_ENTRIES:,} files of any kind. Attach one of its folders."
        )
    if media := len(files) - len(readable):
        warn(f"Left out of {name}: {count_of(media, 'picture, sound or video file')}.")
    if links:
        warn(f"Left out of {name}: {count_of(len(links), 'link')} to files elsewhere.")
    return readable


def _walk(folder: Path, name: str, warn: Warn) -> Iterator[Path]:
    def report(error: OSError) -> None:
        warn(well_formed(f"{error.filename} can't be read: {error.strerror}."))

    for parent, folders, files in os.walk(folder, onerror=report):
        folders[:] = filter(_is_the_users, folders)
        if folders and len(Path(parent).parts) - len(folder.parts) == MAX_DEPTH:
            warn(f"Left out of {name}: folders that lie over {MAX_DEPTH} deep.")
            folders.clear()
        yield from (Path(parent, each) for each in (*folders, *filter(_is_the_users, files)))


def _is_the_users(name: str) -> bool:
    """Pass over hidden files, Office's lock files, and what programs put there."""
    return not name.startswith((".", "~$")) and name not in NOT_THE_USERS


def _is_media(file: Path) -> bool:
    """Tell whether it is a picture, a sound or a video. A TIFF is mostly a scan, and so is none."""
    kind, _ = MEDIA_TYPES.guess_type(f"file{file.suffix}")
    return (kind or "").startswith(("image/", "audio/", "video/")) and kind != "image/tiff"


def _is_empty(file: Path) -> bool:
    try:
        return file.is_file() and file.stat().st_size < 100 and not file.read_bytes().strip()
    except OSError:
        return False
