"""Writes a message's parts as JSON, and reads them back.

There are two forms. In the database, a document or a picture is the hash of its contents, which
the `files` table holds once. In an export, and in what releases 0.1 and 0.2 stored, it is inline.
"""

import base64
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, PlainValidator, TypeAdapter

from tokenglass.core.messages import (
    Attachment,
    Document,
    FileChange,
    Part,
    Picture,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from tokenglass.store.validation import CleanText

NO_PARTS = "[]"
LOST_DOCUMENT = "[This file's text was lost when the chat database was damaged.]"

ReadFile = Callable[[str], bytes | None]  # by its hash; None if it is lost


def files_in(parts: Iterable[Part]) -> Iterator[Attachment]:
    for part in parts:
        if isinstance(part, Attachment):
            yield part
        elif isinstance(part, ToolResult):
            yield from part.documents
            yield from part.pictures


def parts_as_column(parts: Iterable[Part]) -> str:
    column = json.dumps([*map(_stored, parts)], ensure_ascii=False)
    return column.encode(errors="backslashreplace").decode()  # a path need not be valid Unicode


def _stored(part: Part) -> dict[str, object]:
    match part:
        case Text():  # its words are in a column of their own, where they can be searched
            return {"kind": "text", "length": len(part.text)}
        case Reasoning():
            return {"kind": "reasoning", "length": len(part.text)}
        case Document():
            fields = ("name", "pages", "page_name", "path", "read_at", "stamp", "linked")
            return {"kind": "document", "file": part.digest.hex(), **_fields(part, fields)}
        case Picture():
            size = _fields(part, ("name", "width", "height"))
            return {"kind": "picture", "file": part.digest.hex(), **size}
        case ToolCall():
            return {"kind": "tool_call", **vars(part)}
        case ToolResult():
            return {
                "kind": "tool_result",
                **vars(part),
                "documents": [*map(_stored, part.documents)],
                "pictures": [*map(_stored, part.pictures)],
                "change": part.change and vars(part.change),
            }


def _fields(part: Part, names: Iterable[str]) -> dict[str, object]:
    return {name: getattr(part, name) for name in names}


def parts_from_column(
    column: str, read_file: ReadFile, text: str = "", reasoning: str = ""
) -> list[Part]:
    """Read a column's parts. A damaged column has none, and a lost picture is left out."""
    unread = {"text": text, "reasoning": reasoning}

    def read(stored: dict[str, Any]) -> Part | None:
        kind = stored.pop("kind")
        if kind in unread:
            whole = unread[kind]
            unread[kind] = whole[stored["length"] + 1 :]  # a column joins its parts by line breaks
            return (Text if kind == "text" else Reasoning)(whole[: stored["length"]])
        if kind == "tool_call":
            return ToolCall(**stored)
        if kind == "tool_result":
            stored["documents"] = tuple(map(read, stored["documents"]))
            stored["pictures"] = tuple(filter(None, map(read, stored.get("pictures", ()))))
            stored["change"] = FileChange(**stored["change"]) if stored.get("change") else None
            return ToolResult(**stored)
        return _attachment(kind, stored, read_file)

    try:
        return [*filter(None, map(read, json.loads(column)))]
    except (ValueError, LookupError, TypeError, AttributeError):
        return []


def _attachment(kind: str, stored: dict[str, Any], read_file: ReadFile) -> Attachment | None:
    file_hash = stored.pop("file")
    data = read_file(file_hash)
    if data is None:  # a document keeps its place, by which replies' passages name the later ones
        return Document(stored["name"], LOST_DOCUMENT) if kind == "document" else None
    attachment: Attachment
    if kind == "document":
        stored |= {"text": data.decode(errors="replace"), "pages": tuple(stored["pages"])}
        attachment = Document(**stored)
    else:
        attachment = Picture(data=data, **stored)
    vars(attachment)["digest"] = bytes.fromhex(file_hash)  # so that saving needn't hash it again
    return attachment


def upgrade_column(column: str) -> tuple[str, list[Attachment]]:
    """Return a column of any version in today's form, and the files that were inline in it.

    Raise ValueError if it is damaged.
    """
    match stored := json.loads(column):
        case []:
            return column, []
        case [{"kind": _} as first, *_] if not {"name", "text"} <= first.keys():
            return column, []  # every inline part has both
    parts = _INLINE_PARTS.validate_python(stored)
    return parts_as_column(parts), [*files_in(parts)]


def inline_parts(parts: Iterable[Part]) -> list[dict[str, object]]:
    """Write parts as an export has them. A document's path stays on this machine."""
    return [*map(_inline, parts)]


def _inline(part: Part) -> dict[str, object]:
    match part:
        case Document():
            pages = {"pages": list(part.pages), "page_name": part.page_name} if part.pages else {}
            linked = {"linked": True} if part.linked else {}
            return {"name": part.name, "text": part.text, **pages, **linked}
        case Picture():
            size = {"width": part.width, "height": part.height}
            data = base64.b64encode(part.data).decode()
            return {"part": "picture", "name": part.name, "text": "", **size, "data": data}
        case ToolCall():
            return {"part": "tool_call", "name": part.name, "text": part.arguments, "id": part.id}
        case ToolResult():
            return {
                "part": "tool_result",
                "name": "A tool's result",
                "text": part.text,
                "call_id": part.call_id,
                "outcome": part.outcome,
                "documents": inline_parts(part.documents),
                **({"pictures": inline_parts(part.pictures)} if part.pictures else {}),
            }
    raise TypeError("Text and reasoning have keys of their own.")


class _Inline(BaseModel):
    model_config = ConfigDict(defer_build=True)

    name: CleanText
    text: CleanText


class _InlineDocument(_Inline):
    pages: tuple[int, ...] = ()
    page_name: CleanText = "page"
    linked: bool = False

    def read(self) -> Document:
        return Document(self.name, self.text, self.pages, self.page_name, linked=self.linked)


class _InlinePicture(_Inline):
    data: Base64Bytes
    width: int = Field(ge=1)
    height: int = Field(ge=1)

    def read(self) -> Picture:
        return Picture(self.name, self.data, self.width, self.height)


class _InlineCall(_Inline):
    id: CleanText

    def read(self) -> ToolCall:
        return ToolCall(self.id, self.name, self.text)


class _InlineResult(_Inline):
    call_id: CleanText
    outcome: Literal["done", "failed", "refused"]
    documents: tuple[_InlineDocument, ...] = ()
    pictures: tuple[_InlinePicture, ...] = ()

    def read(self) -> ToolResult:
        documents = tuple(each.read() for each in self.documents)
        pictures = tuple(each.read() for each in self.pictures)
        return ToolResult(self.call_id, self.text, self.outcome, documents, pictures)


def _read_inline_attachment(stored: object) -> Attachment:
    is_picture = isinstance(stored, dict) and stored.get("part") == "picture"
    return (_InlinePicture if is_picture else _InlineDocument).model_validate(stored).read()


def _read_inline_part(stored: object) -> Part:
    match stored:
        case {"part": "tool_call"}:
            return _InlineCall.model_validate(stored).read()
        case {"part": "tool_result"}:
            return _InlineResult.model_validate(stored).read()
    return _read_inline_attachment(stored)


InlineAttachment = Annotated[Attachment, PlainValidator(_read_inline_attachment)]
InlinePart = Annotated[Part, PlainValidator(_read_inline_part)]
_INLINE_PARTS = TypeAdapter(list[InlinePart])
