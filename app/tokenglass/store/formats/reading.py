"""Reads the chats in files, zips and folders, and tells their format by their content."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tokenglass.core.errors import TokenglassError
from tokenglass.core.textfiles import well_formed
from tokenglass.store.formats import (
    ai_studio,
    backup,
    chatgpt,
    claude,
    jan,
    llama_cpp,
    lm_studio,
    open_webui,
    own,
    plain_lists,
    sillytavern,
)
from tokenglass.store.formats.files import ChatFile, find_files
from tokenglass.store.formats.json_records import Located, looks_like_json, records
from tokenglass.store.formats.tree import BadRecord, Record
from tokenglass.store.records import Assistant, Chat

KNOWN = (
    "Tokenglass, ChatGPT, Claude, Google AI Studio, Open WebUI, LM Studio, Jan, SillyTavern, "
    "llama.cpp, OpenAI messages or ShareGPT"
)
BAD_FIELDS = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)


class NotAChat(BadRecord):
    """A record in no format that we know."""


class Found(NamedTuple):
    what: Chat | Assistant | str  # a string says what was skipped, and why
    share: float  # of the whole import, up to here


class LineFormat(NamedTuple):
    """A format that writes a chat as a header and then a record for each message."""

    is_header: Callable[[Record], bool]
    is_message: Callable[[Record], bool]
    read: Callable[[Record, list[Record], str], Chat]  # it is given the file's name too


LINE_FORMATS = (
    LineFormat(jan.is_header, jan.is_message, lambda header, lines, _: jan.read(header, lines)),
    LineFormat(sillytavern.is_header, sillytavern.is_message, sillytavern.read),
    LineFormat(
        llama_cpp.is_header,
        llama_cpp.is_message,
        lambda header, lines, _: llama_cpp.read_lines(header, lines),
    ),
)
WHOLE_CHAT_KEYS = frozenset(
    ("mapping", "history", "chat", "conversations", "messages", "chat_messages", "chunkedPrompt")
)


@dataclass
class Lines:
    """The records of one chat in a line format."""

    format: LineFormat
    number: int  # of its first record
    header: Record = field(default_factory=dict)
    messages: list[Record] = field(default_factory=list)


def read_chats(paths: list[Path]) -> Iterator[Found]:
    with ExitStack() as archives:
        files = find_files(paths, archives)
        done = 0
        total = sum(file.size for file in files) or 1
        for file in files:
            try:
                for what, share in _from_file(file):
                    yield Found(what, (done + share * file.size) / total)
            except TokenglassError as error:
                if len(files) == 1:
                    raise
                yield Found(str(error), (done + file.size) / total)
            done += file.size


def _from_file(file: ChatFile) -> Iterator[Found]:
    if isinstance(file.path, Path) and file.path.suffix == ".db":
        yield from (Found(chat, share) for chat, share in backup.read(file.path))
        return
    text = file.text()
    if file.header:
        try:
            text = f"{file.header.text()}\n{text}"
        except TokenglassError as error:  # the messages make a chat without it
            yield Found(str(error), 0)
    if not looks_like_json(text):
        raise TokenglassError(f"{file.name} is not JSON. Tokenglass imports chats from {KNOWN}.")
    for number, (record, end) in _gathered(records(text, file.name)):
        skipped_parts: list[str] = []
        try:
            what: Chat | str = _as_chat(record, file, skipped_parts)
        except (BadRecord, *BAD_FIELDS) as error:
            if isinstance(error, NotAChat) and file.is_beside_chats:
                continue
            why = error if isinstance(error, BadRecord) else "its fields are not as expected"
            what = f"Record {number:,} of {file.name}{_named(record)} was skipped: {why}."
        yield Found(what, end / len(text))
        for part in skipped_parts:
            where = f"record {number:,} of {file.name}{_named(record)}"
            yield Found(
                f"{part} in {where} were skipped: they are damaged or too large.", end / len(text)
            )


def _named(record: Any) -> str:
    if isinstance(record, Lines):
        record = record.header
    if isinstance(record, dict) and isinstance(record.get("conv"), dict):
        record = record["conv"]
    title = isinstance(record, dict) and (record.get("title") or record.get("name"))
    return f" ({well_formed(title[:60])!r})" if title and isinstance(title, str) else ""


def _gathered(found: Iterator[Located]) -> Iterator[tuple[int, Located]]:
    """Number the records, and make one of those that are a chat in a line format."""
    lines = None
    end = 0
    for number, (record, end) in enumerate(found, start=1):
        line_format = _line_format(record)
        if not line_format:
            yield number, (record, end)
            continue
        is_header = line_format.is_header(record)
        if lines is None or is_header or line_format is not lines.format:
            if lines:
                yield lines.number, (lines, end)
            lines = Lines(line_format, number)
        if is_header:
            lines.header = record
        else:
            lines.messages.append(record)
    if lines:
        yield lines.number, (lines, end)


def _line_format(record: Any) -> LineFormat | None:
    if not isinstance(record, dict) or not WHOLE_CHAT_KEYS.isdisjoint(record):
        return None
    matching = (each for each in LINE_FORMATS if each.is_header(record) or each.is_message(record))
    return next(matching, None)


def _as_chat(record: Any, file: ChatFile, skipped_parts: list[str]) -> Chat:
    if isinstance(record, BadRecord):
        raise record
    if isinstance(record, Lines):
        return record.format.read(record.header, record.messages, file.name)
    if isinstance(record, list) and record:
        record = {"conversations" if "from" in record[0] else "messages": record}
    if isinstance(record, dict):
        if "mapping" in record:
            return chatgpt.read(record)
        if "history" in record or "chat" in record:
            return open_webui.read(record)
        if "conversations" in record:
            return plain_lists.sharegpt(record)
        if "messages" in record:
            first: Any = next(iter(record["messages"]), {})
            if "versions" in first:
                return lm_studio.read(record)
            if "parent" not in first:
                return plain_lists.openai_messages(record)
            return (
                llama_cpp.read(record)
                if "conv" in record
                else own.from_record(record, skipped_parts)
            )
        if "chat_messages" in record:
            return claude.read(record)
        if "chunkedPrompt" in record:
            return ai_studio.read(record, file.name, file.modified)
    raise NotAChat(f"it is not a chat from {KNOWN}")
