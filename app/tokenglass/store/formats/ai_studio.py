"""Google AI Studio's prompts, as it saves them in Google Drive.

A file has one branch, and no ids or title. Branching copies the file, so the copies are given
the ids of their original, and join it in the store.
"""

import base64
import re
from contextlib import suppress
from itertools import groupby

from tokenglass.core.errors import TokenglassError
from tokenglass.core.textfiles import decode_text
from tokenglass.store.formats.tool_calls import tool_call
from tokenglass.store.formats.tree import (
    BadRecord,
    Node,
    Record,
    build_chat,
    dicts,
    paragraphs,
    text_of,
)
from tokenglass.store.records import Chat

MARKS = {
    "driveImage": "[image]",
    "inlineImage": "[image]",
    "driveAudio": "[audio]",
    "inlineAudio": "[audio]",
    "driveVideo": "[video]",
    "youtubeVideo": "[video]",
    "driveDocument": "[file in Google Drive]",
}
BRANCH_PREFIX = re.compile("^(Branch of )+")
COPY_NUMBER = re.compile(r" ?\(\d+\)$")


def read(record: Record, file_name: str, modified: float | None) -> Chat:
    chunks = record["chunkedPrompt"].get("chunks") or []
    if not chunks:
        raise BadRecord("it has no messages")
    nodes: list[Node] = []
    for role, turn in groupby(chunks, lambda chunk: chunk["role"]):
        nodes.append(_node(nodes[-1].id if nodes else None, role, list(turn)))
    instruction = record.get("systemInstruction") or {}
    system = text_of(instruction.get("text") or instruction.get("parts"))
    title = _title(chunks, file_name)
    began = chunks[0].get("createTime")
    return build_chat(
        ("ai-studio", began or COPY_NUMBER.sub("", title), system, nodes[0].id),
        nodes,
        title=title,
        system=system,
        created=began or modified,
    )


def _title(chunks: list[Record], file_name: str) -> str:
    """Name a chat after its file, and a branch after the file that it was made from."""
    origins = dicts([chunk.get("branchParent") for chunk in chunks])
    name = text_of(origins[0].get("displayName")) if origins else ""
    return BRANCH_PREFIX.sub("", name or re.sub(r"(?i)\.(json|txt)$", "", file_name))


def _node(parent: str | None, role: str, chunks: list[Record]) -> Node:
    """Join the chunks of one turn: files and the question, or thoughts and the reply."""
    node = Node("", parent, role, created=chunks[0].get("createTime"))
    texts = []
    thoughts = []
    for chunk in chunks:
        parts = dicts(chunk.get("parts"))
        thought = "".join(text_of(part.get("text")) for part in parts if part.get("thought"))
        said = "".join(text_of(part.get("text")) for part in parts if not part.get("thought"))
        text = text_of(chunk.get("text"))  # after an edit, the parts are out of date
        if chunk.get("isThought"):
            thoughts.append(text or thought + said)
        else:
            thoughts.append(thought)
            texts.append(said if text in ("", thought + said) else text)
        programs = dicts([part.get("executableCode") for part in parts])
        for program in programs or dicts([chunk.get("executableCode")]):
            thoughts.append(tool_call("python", program.get("code"), "python"))
        node.files += [mark for key, mark in MARKS.items() if key in chunk]
        for file in dicts([chunk.get("inlineFile"), *(part.get("inlineData") for part in parts)]):
            if not str(file.get("mimeType")).startswith("image/"):
                node.attach(None, _file_text(file))
            elif "inlineImage" not in chunk:
                node.files.append("[image]")
    node.text = paragraphs(texts)
    node.reasoning = paragraphs(thoughts)
    node.name_by_content()
    return node


def _file_text(file: Record) -> str:
    if re.match("text/|application/(json|xml)", str(file.get("mimeType"))):
        with suppress(TokenglassError, ValueError):
            return decode_text(base64.b64decode(file.get("data") or ""), "The file", may_guess=True)
    return ""
