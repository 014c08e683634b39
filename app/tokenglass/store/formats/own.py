"""Tokenglass's own JSON, which keeps a chat whole."""

import base64
import re
import time
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from tokenglass.core.messages import make_parts
from tokenglass.core.textfiles import well_formed
from tokenglass.store.formats.tree import BadRecord, parents_first, seconds, stable_id
from tokenglass.store.parts import InlineAttachment, InlinePart, inline_parts
from tokenglass.store.records import Chat, ChatMessage, short_name, title_from
from tokenglass.store.rows import generation_info_as_json, read_generation_info
from tokenglass.store.setups import read_setup
from tokenglass.store.traces import pack_trace, unpack_trace
from tokenglass.store.validation import CleanText

VERSION = 1
OUR_ID = re.compile("[0-9a-f]{32}")
# Other programs write "nothing" as null, false, 0 or {}.
_EMPTY_IS_NONE = BeforeValidator(lambda value: value or None)
OptionalText = Annotated[CleanText | None, _EMPTY_IS_NONE]
OptionalAttachments = Annotated[list[InlineAttachment] | None, _EMPTY_IS_NONE]
OptionalParts = Annotated[list[InlinePart] | None, _EMPTY_IS_NONE]


class ExportedMessage(BaseModel):
    """Other programs write these too, so ids and dates can be of any type."""

    id: Any
    parent: Any = None
    role: str
    content: str
    reasoning: OptionalText = None
    created: Any = None
    attachments: OptionalParts = None
    making: Any = None
    trace: OptionalText = None


class ExportedChat(BaseModel):
    id: Any = None
    title: Any = None
    system_prompt: OptionalText = None
    draft: OptionalText = None
    draft_attachments: OptionalAttachments = None
    pinned: Any = False
    folder: Any = None
    setup: Any = None
    created: Any = None
    updated: Any = None
    current: Any = None
    messages: list[ExportedMessage]


def as_record(chat: Chat) -> dict[str, Any]:
    plain = ("id", "title", "system_prompt", "draft", "pinned", "folder", "created", "updated")
    return {name: vars(chat)[name] for name in plain} | {
        "draft_attachments": inline_parts(chat.draft_attachments),
        "setup": chat.setup.as_json(),
        "current": chat.leaf_id,
        "messages": [
            {
                "id": message.id,
                "parent": message.parent_id,
                "role": message.role,
                "content": message.text,
                "reasoning": message.reasoning,
                "created": message.created,
                "attachments": inline_parts(message.other_parts),
                "making": message.generation and generation_info_as_json(message.generation),
                "trace": message.trace and base64.b64encode(pack_trace(message.trace)).decode(),
            }
            for message in chat.messages.values()
        ],
    }


def from_record(record: dict[str, Any], skipped: list[str]) -> Chat:
    """Read a chat. Parts of it that can't be read are named in `skipped`."""
    found = ExportedChat.model_validate(record)
    entries = {str(each.id): each for each in found.messages}
    if not entries or len(entries) < len(found.messages):
        raise BadRecord("two messages have one id" if entries else "it has no messages")
    stated_id = str(found.id)
    is_ours = OUR_ID.fullmatch(stated_id)
    said = [(name, each.content) for name, each in entries.items()]
    chat = Chat(
        id=stated_id if is_ours else stable_id(stated_id, found.title, said),
        title=well_formed(found.title or ""),
        system_prompt=found.system_prompt or "",
        draft=found.draft or "",
        draft_attachments=found.draft_attachments or [],
        pinned=bool(found.pinned),
        folder=short_name(found.folder) if isinstance(found.folder, str) else "",
        setup=read_setup(found.setup),
        created=seconds(found.created) or time.time(),
    )
    # Ids that another program made up need not be unique beyond their chat.
    ids = {
        name: name if is_ours and OUR_ID.fullmatch(name) else stable_id(chat.id, name)
        for name in entries
    }
    for name in parents_first({name: str(each.parent) for name, each in entries.items()}):
        message = chat.add(_message(entries[name], ids, chat.created))
        generation = message.generation
        if (
            (packed := entries[name].trace)
            and generation
            and generation.stats
            and generation.settings
        ):
            with suppress(ValueError):
                message.trace = unpack_trace(base64.b64decode(packed))
            if not message.trace:
                skipped.append("The token details of a reply")
    chat.leaf_id = ids.get(str(found.current), chat.leaf_id)
    chat.updated = seconds(found.updated) or chat.updated
    chat.title = chat.title or title_from(next(iter(chat.messages.values())))
    return chat


def _message(entry: ExportedMessage, ids: dict[str, str], chat_created: float) -> ChatMessage:
    if entry.role not in ("user", "assistant"):
        raise BadRecord("a message is neither the user's nor the assistant's")
    return ChatMessage(
        id=ids[str(entry.id)],
        parent_id=ids.get(str(entry.parent)),
        role=entry.role,
        parts=make_parts(
            well_formed(entry.content), entry.reasoning or "", entry.attachments or ()
        ),
        created=seconds(entry.created) or chat_created,
        generation=read_generation_info(entry.making),
    )
