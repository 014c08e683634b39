"""Tells which reader a file needs, and refuses what is locked or too large before reading it."""

import re
from collections.abc import Callable
from importlib import import_module
from io import BytesIO
from pathlib import PurePosixPath
from typing import NamedTuple
from zipfile import ZipFile

from tokenglass.core.errors import TokenglassError
from tokenglass.core.pictures import MAX_FILE_BYTES as MAX_PICTURE_BYTES
from tokenglass.core.units import format_bytes
from tokenglass.documents.readers.pieces import Pieces, encrypted_error

MAX_TEXT_BYTES = 16 * 2**20
MAX_FILE_BYTES = 128 * 2**20
MAX_UNPACKED_BYTES = 256 * 2**20
MAX_MARKUP_BYTES = 64 * 2**20  # of those; parsed, it takes ten times as much memory
MAX_PARTS = 20_000
START_BYTES = 2048  # that tell a file's kind, unless it is a container
# Mail programs and web servers can put up to 1 KiB before a PDF's header.
PDF_HEADER = re.compile(rb"%PDF-|.{1,1024}?%PDF-\d\.\d[ \t]*[\r\n]+(%|\d+ \d+ obj)", re.DOTALL)
RTF_HEADER = re.compile(rb"(\xef\xbb\xbf)?\s*\{\\rtf")
HTML_HEADER = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|table)", re.IGNORECASE)
PICTURE_HEADER = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|....ftyp(hei[cx]|mif1|avif)",
    re.DOTALL,
)
ZIP_HEADER = b"PK\x03\x04"
OLD_OFFICE_HEADER = bytes.fromhex("d0cf11e0a1b11ae1")  # an encrypted new file has it too
MEDIA = re.compile(r"\.(png|jpe?g|gif|bmp|tiff?|[ew]mf|mp[34]|m4a|wav|mov|[ot]tf|bin)$", re.I)


class Kind(NamedTuple):
    reader: str  # its module, which is imported only when needed
    label: str
    most_bytes: int = MAX_FILE_BYTES

    @property
    def read(self) -> Callable[[bytes, str], Pieces]:
        return import_module(f"tokenglass.documents.readers.{self.reader}").read  # type: ignore[no-any-return]


PDF = Kind("pdf", "a PDF")
TEXT = Kind("plain_text", "text", MAX_TEXT_BYTES)
HTML = Kind("web_page", "HTML", MAX_TEXT_BYTES)
SCAN = Kind("scans", "a picture", MAX_PICTURE_BYTES)
MAIL = Kind("mail", "an e-mail")
BINARY_WORKBOOK = Kind("binary_workbook", "an Excel file")
OPEN_DOCUMENT = Kind("open_document", "an OpenDocument file")
BY_HEADER = {PDF_HEADER: PDF, RTF_HEADER: Kind("rtf", "an RTF file"), PICTURE_HEADER: SCAN}
BY_SUFFIX = dict.fromkeys((".html", ".htm", ".xhtml"), HTML) | {".eml": MAIL, ".mht": MAIL}
BY_SUFFIX[".ipynb"] = Kind("notebook", "a notebook")
BY_PART = {
    "xl/workbook.bin": BINARY_WORKBOOK,
    "word/": Kind("word", "a Word file"),
    "ppt/": Kind("powerpoint", "a PowerPoint file"),
    "xl/": Kind("excel", "an Excel file"),
    "META-INF/container.xml": Kind("epub", "an EPUB"),
    "META-INF/manifest.xml": OPEN_DOCUMENT,
}
BY_STREAM = {
    "__properties_version1.0": MAIL,
    "WordDocument": Kind("old_word", "a Word file"),
    "PowerPoint Document": Kind("old_powerpoint", "a PowerPoint file"),
    "Workbook": BINARY_WORKBOOK,
    "Book": BINARY_WORKBOOK,
}


def kind_of(data: bytes, name: str, size: int | None = None) -> Kind:
    """With `size`, `data` is only the start of a file that is too large for any kind."""
    suffix = PurePosixPath(name).suffix.lower()
    start = data[:START_BYTES]
    if start.startswith((OLD_OFFICE_HEADER, ZIP_HEADER)):
        is_zip = start.startswith(ZIP_HEADER)
        whole = _kind_of_archive if is_zip else _kind_of_storage
        kind = Kind("", "an office file") if size else whole(data, name)
    elif suffix in (".xls", ".doc") and HTML_HEADER.match(start):  # as many web apps export
        kind = HTML
    else:
        known = (kind for header, kind in BY_HEADER.items() if header.match(start))
        kind = next(known, BY_SUFFIX.get(suffix, TEXT))
    if (size := size or len(data)) > kind.most_bytes:
        raise TokenglassError(
            f"{name} is too large: it has {format_bytes(size)}, and the limit for {kind.label} is "
            f"{format_bytes(kind.most_bytes)}. Attach a part of it."
        )
    return kind


def _kind_of_archive(data: bytes, name: str) -> Kind:
    with ZipFile(BytesIO(data)) as archive:
        parts = archive.infolist()
        found = (
            kind
            for start, kind in BY_PART.items()
            if any(part.filename.startswith(start) for part in parts)
        )
        if not (kind := next(found, None)):
            raise TokenglassError(f"{name} is an archive. Unpack it, and attach the folder.")
        if len(parts) > MAX_PARTS:
            raise TokenglassError(f"{name} has {len(parts):,} parts; the limit is {MAX_PARTS:,}.")
        markup = [part for part in parts if not MEDIA.search(part.filename)]
        for counted, limit in ((parts, MAX_UNPACKED_BYTES), (markup, MAX_MARKUP_BYTES)):
            if (size := sum(part.file_size for part in counted)) > limit:
                raise TokenglassError(
                    f"{name} is too large: it unpacks to {format_bytes(size)}, and the limit is "
                    f"{format_bytes(limit)}. Attach a part of it."
                )
        is_locked = any(part.flag_bits & 1 for part in parts)
        if kind is OPEN_DOCUMENT and not is_locked:
            is_locked = b"encryption-data" in archive.read("META-INF/manifest.xml")
    if is_locked:
        raise encrypted_error(name)
    return kind


def _kind_of_storage(data: bytes, name: str) -> Kind:
    """Tell the kinds of Microsoft's compound file apart by their streams."""
    import olefile

    with olefile.OleFileIO(BytesIO(data)) as storage:
        if storage.exists("EncryptedPackage") or storage.exists("EncryptedSummary"):
            raise encrypted_error(name)
        if kind := next((kind for each, kind in BY_STREAM.items() if storage.exists(each)), None):
            return kind
    raise TokenglassError(
        f"{name} is an old Office file of no kind that Tokenglass reads. Save it as a PDF."
    )
