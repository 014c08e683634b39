"""Reads an e-mail, as .eml or as Outlook's .msg: its headers, its text and its attachments."""

import codecs
import email
import email.policy
import struct
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from email.message import MIMEPart
from typing import NamedTuple, cast

from tokenglass.core.textfiles import as_utf8, decode_text
from tokenglass.documents.readers.kinds import OLD_OFFICE_HEADER, kind_of
from tokenglass.documents.readers.pieces import NewPage, Pieces, heading, paragraph, unread
from tokenglass.documents.readers.web_page import as_markdown

HEADERS = ("From", "To", "Cc", "Date", "Subject")
SUPERSETS = {"ascii": "", "iso8859-1": "cp1252", "gb2312": "gb18030"}  # which senders mean
# Outlook's numbers for a message's properties.
OUTLOOK_HEADERS = {"From": "0C1A", "To": "0E04", "Cc": "0E03", "Subject": "0037"}
SENDER_ADDRESSES = "5D01", "0C1F", "0065"
BODY, HTML_BODY, FILE_NAME, FILE_DATA = "1000", "1013", "3707", "3701"
SENT_AT, CODE_PAGE = 0x00390040, 0x3FFD0003


class _Mail(NamedTuple):
    headers: dict[str, str]
    text: str
    files: list[tuple[str, bytes]]


def read(data: bytes, name: str) -> Pieces:
    mail = _from_outlook(data) if data.startswith(OLD_OFFICE_HEADER) else _from_mime(data, name)
    yield paragraph("\n".join(f"{key}: {value}" for key, value in mail.headers.items() if value))
    yield paragraph(mail.text.replace("\r\n", "\n"))
    for file_name, content in mail.files:
        try:
            pieces = [*_attached(content, file_name)]
        except Exception:  # whatever is wrong with it, the rest of the mail is worth having
            pieces = [paragraph(unread("Attachment", file_name))]
        yield from pieces


def _attached(content: bytes, name: str) -> Pieces:
    yield heading(f"Attachment: {name}", 2)
    for piece in kind_of(content, name).read(content, name):
        if not isinstance(piece, NewPage):
            yield piece
    yield "\n\n"


def _from_mime(data: bytes, name: str) -> _Mail:
    message = email.message_from_bytes(
        data.removeprefix(b"\xef\xbb\xbf"), policy=email.policy.default
    )
    body = message.get_body(("html", "plain"))  # the plain version has lost any tables
    text = _text_of(body, name) if body else ""
    if body and body.get_content_subtype() == "html":
        plain = message.get_body(("plain",))
        text = as_markdown(text) or (_text_of(plain, name) if plain else "")
    headers = {key: str(message.get(key, "")) for key in HEADERS}
    return _Mail(headers, text, [*_files_in(message, body)])


def _text_of(part: MIMEPart, name: str) -> str:
    content = cast(bytes, part.get_payload(decode=True))
    charset = _charset(part)
    return content.decode(charset, "replace") if charset else decode_text(content, name)


def _charset(part: MIMEPart) -> str:
    """Return the encoding that a part states. ASCII is also stated by senders that don't know."""
    try:
        stated = codecs.lookup(part.get_content_charset("ascii")).name
    except LookupError:
        return ""
    return SUPERSETS.get(stated, stated)


def _files_in(part: MIMEPart, body: MIMEPart | None) -> Iterator[tuple[str, bytes]]:
    if part.get_content_type() == "message/rfc822":
        yield part.get_filename("forwarded.eml"), part.get_content().as_bytes()
    elif part.is_multipart():
        has_body = any(each is body for each in part.walk())
        are_versions = has_body and part.get_content_subtype() == "alternative"
        for each in part.iter_parts():
            if not (are_versions and each.get_content_type() in ("text/plain", "text/html")):
                yield from _files_in(each, body)
    elif part is not body and (content := cast(bytes, part.get_payload(decode=True))).strip():
        name = part.get_filename(f"part.{part.get_content_subtype()}")
        charset = _charset(part) if part.get_content_maintype() == "text" else ""
        yield name, as_utf8(content, charset, name) if charset else content


def _from_outlook(data: bytes) -> _Mail:
    import olefile

    with olefile.OleFileIO(data) as storage:

        def content(path: str) -> bytes:
            return bytes(storage.openstream(path).read()) if storage.exists(path) else b""

        fixed = content("__properties_version1.0")[32:]
        numbers = {tag: value for tag, _, value in struct.iter_unpack("<IIQ", fixed)}
        code_page = f"cp{numbers.get(CODE_PAGE, 1252) % 2**32}"

        def text(number: str, folder: str = "") -> str:
            wide, narrow = (content(f"{folder}__substg1.0_{number}001{kind}") for kind in "FE")
            return (wide.decode("utf-16-le", "replace") or narrow.decode(code_page)).strip("\0")

        headers = {key: text(number) for key, number in OUTLOOK_HEADERS.items()}
        address = next((each for each in map(text, SENDER_ADDRESSES) if "@" in each), "")
        if address not in headers["From"]:
            headers["From"] = f"{headers['From']} <{address}>".lstrip()
        if sent := numbers.get(SENT_AT):  # in tenths of a microsecond
            date = datetime(1601, 1, 1, tzinfo=UTC) + timedelta(microseconds=sent // 10)
            headers["Date"] = f"{date:%Y-%m-%d %H:%M} UTC"
        folders = sorted({f"{path[0]}/" for path in storage.listdir() if "__attach" in path[0]})
        files = [(text(FILE_NAME, f), content(f"{f}__substg1.0_{FILE_DATA}0102")) for f in folders]
        page = content(f"__substg1.0_{HTML_BODY}0102").decode(errors="replace")
        return _Mail(headers, text(BODY) or as_markdown(page) or unread("Message text"), files)
