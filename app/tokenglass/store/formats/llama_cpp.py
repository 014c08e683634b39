"""The exports of llama.cpp's web UI: `conv` with its `messages`, or the same a line each."""

import json
from contextlib import suppress

from tokenglass.store.formats.tool_calls import function_calls
from tokenglass.store.formats.tree import (
    Node,
    Record,
    build_chat,
    dicts,
    link_orphans,
    paragraphs,
    seconds,
    text_of,
)
from tokenglass.store.records import Chat

REASONING_START = "<<<reasoning_content_start>>>"
REASONING_END = "<<<reasoning_content_end>>>"


def is_header(record: Record) -> bool:
    return record.get("type") == "session" and ("currNode" in record or "lastModified" in record)


def is_message(record: Record) -> bool:
    message = record.get("message")
    return record.get("type") == "message" and isinstance(message, dict) and "convId" in message


def read(record: Record) -> Chat:
    return _chat(record["conv"], record["messages"])


def read_lines(session: Record, lines: list[Record]) -> Chat:
    return _chat(session, [line["message"] for line in lines])


def _chat(conversation: Record, messages: list[Record]) -> Chat:
    nodes = sorted(map(_node, messages), key=lambda node: seconds(node.created) or 0)
    link_orphans(nodes)
    return build_chat(
        ("llama.cpp", conversation.get("id") or (messages[0]["convId"] if messages else None)),
        nodes,
        title=conversation.get("name"),
        current=conversation.get("currNode"),
        updated=conversation.get("lastModified"),
    )


def _node(message: Record) -> Node:
    parent = message.get("parent")  # the first web UI had numbers for ids, and -1 for none
    node = Node(str(message["id"]), None if parent in (None, -1) else str(parent), message["role"])
    node.created = message.get("timestamp")
    node.text = text_of(message.get("content"))
    thoughts = [text_of(message.get("reasoningContent") or message.get("thinking"))]
    if node.role == "assistant" and REASONING_START in node.text:
        first, *rest = node.text.split(REASONING_START)
        pieces = [piece.partition(REASONING_END) for piece in rest]
        thoughts += [thought.strip() for thought, _, _ in pieces]
        node.text = "".join([first, *(said for _, _, said in pieces)]).strip()
    calls = message.get("toolCalls")
    if isinstance(calls, str):
        with suppress(ValueError):
            calls = json.loads(calls)
    node.reasoning = paragraphs([*thoughts, *function_calls(calls)])
    for file in dicts(message.get("extra")):
        node.attach(file.get("name"), file.get("content"))
    return node
