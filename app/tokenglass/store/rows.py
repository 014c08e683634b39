"""Turns chats, messages and assistants into the database's rows, and back.

A value that damage has spoiled takes its default, and the others are kept.
"""

import json
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import asdict
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tokenglass.core.errors import TokenglassError
from tokenglass.core.messages import Attachment, Reasoning, Text, make_parts
from tokenglass.store.parts import ReadFile, parts_as_column, parts_from_column
from tokenglass.store.records import Assistant, Chat, ChatMessage, GenerationInfo
from tokenglass.store.setups import read_setup

MAX_BAD_VALUES = 20
GENERATION = TypeAdapter(GenerationInfo)

Row = Mapping[str, Any]


def chat_as_row(chat: Chat) -> Row:
    return vars(chat) | {
        "draft_attachments": parts_as_column(chat.draft_attachments),
        "setup": json.dumps(chat.setup.as_json()),
    }


def chat_from_rows(row: Row, message_rows: Iterable[Row], read_file: ReadFile) -> Chat:
    messages = (_message_from_row(each, read_file) for each in message_rows)
    columns = dict(row)
    columns |= {name: bool(columns.get(name)) for name in ("pinned", "deleted")}
    columns["draft_attachments"] = _attachments(row["draft_attachments"], read_file)
    columns["setup"] = read_setup(_json(row["setup"]))
    return Chat(**columns, messages={message.id: message for message in messages})


def message_as_row(chat: Chat, message: ChatMessage) -> Row:
    text, reasoning, others = message.text, message.reasoning, message.other_parts
    # In the usual order, the text and the reasoning need no entries to mark their places.
    is_usual = message.parts == make_parts(text, reasoning, others)
    return vars(message) | {
        "chat_id": chat.id,
        "content": text,
        "reasoning": reasoning,
        "making": message.generation and json.dumps(generation_info_as_json(message.generation)),
        "attachments": parts_as_column(others if is_usual else message.parts),
    }


def _message_from_row(row: Row, read_file: ReadFile) -> ChatMessage:
    written = row["content"], row["reasoning"]
    parts = parts_from_column(row["attachments"], read_file, *written)
    has_places = any(isinstance(part, Text | Reasoning) for part in parts)
    return ChatMessage(
        id=row["id"],
        parent_id=row["parent_id"],
        role=row["role"],
        parts=tuple(parts) if has_places else make_parts(*written, parts),
        created=row["created"],
        generation=read_generation_info(_json(row["making"])),
    )


def assistant_as_row(assistant: Assistant) -> Row:
    return vars(assistant) | {
        "setup": json.dumps(assistant.setup.as_json()),
        "attachments": parts_as_column(assistant.attachments),
    }


def assistant_from_row(row: Row, read_file: ReadFile) -> Assistant:
    columns = dict(row)
    columns["setup"] = read_setup(_json(row["setup"]))
    columns["attachments"] = tuple(_attachments(row["attachments"], read_file))
    return Assistant(**columns)


def generation_info_as_json(generation: GenerationInfo) -> dict[str, Any]:
    whole = asdict(generation)
    for key in ("given", "sources", "schema", "model_ref"):  # many replies have none
        if whole[key] is None:
            del whole[key]
    for key in ("briefing", "query") if generation.given else ():
        if not whole["given"][key]:
            del whole["given"][key]
    if not whole["summarised"]:
        del whole["summarised"]
    return whole


def read_generation_info(stored: object) -> GenerationInfo | None:
    if not isinstance(stored, dict):
        return None
    for _ in range(MAX_BAD_VALUES):
        try:
            generation = GENERATION.validate_python(stored)
        except ValidationError as error:
            stored = _without(stored, error.errors()[0]["loc"])
        except TokenglassError:  # a sampling setting is out of range
            stored = _without(stored, ("settings",))
        else:
            if generation.status == "writing":
                generation.status = "interrupted"
            return generation
    return None


def _without(stored: dict[str, Any], path: tuple[int | str, ...]) -> dict[str, Any]:
    """Copy a value without the innermost key on this path that exists."""
    copy = deepcopy(stored)
    owner = copy
    key = str(path[0])
    node = copy
    for step in path:
        try:
            inner = node[step]  # type: ignore[index]
        except (LookupError, TypeError):
            break
        if isinstance(node, dict):
            owner = node
            key = str(step)
        node = inner
    owner.pop(key, None)
    return copy


def _attachments(column: str, read_file: ReadFile) -> list[Attachment]:
    return [each for each in parts_from_column(column, read_file) if isinstance(each, Attachment)]


def _json(column: str | None) -> object:
    try:
        return json.loads(column) if column else None
    except ValueError:
        return None
