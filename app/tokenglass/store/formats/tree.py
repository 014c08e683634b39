"""From another app's messages to a chat."""

import hashlib
import re
import time
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from tokenglass.core.messages import Document, make_parts
from tokenglass.core.textfiles import well_formed
from tokenglass.store.records import Chat, ChatMessage, title_from

ROLES = {
    "human": "user",
    "gpt": "assistant",
    "model": "assistant",
    "chatgpt": "assistant",
    "bing": "assistant",
    "bard": "assistant",
    "developer": "system",
}
UNSPOKEN = re.compile("$|tool|function|observation|ipython")
LATEST_DATE = 2**32
MAX_REASONING_COPIES = 100

Record = dict[str, Any]


class BadRecord(Exception):
    """Its message completes "… was skipped: "."""


@dataclass
class Node:
    id: str
    parent: str | None
    role: str = ""  # one that is neither the user nor the assistant is left out
    text: str = ""
    reasoning: str = ""
    created: Any = None
    files: list[str] = field(default_factory=list)  # marks for those whose text is not given
    documents: list[Document] = field(default_factory=list)
    is_call: bool = False  # its reasoning is a message to a tool

    @property
    def speaks(self) -> bool:
        return bool(self.text.strip() or self.files or self.documents)

    def attach(self, name: Any, text: Any = None) -> None:
        """Attach a file's text, or only name the file if the export has no text for it."""
        name = " ".join(well_formed(str(name or "")).split())
        if isinstance(text, str) and text.strip():
            self.documents.append(Document(name or "Pasted text", well_formed(text)))
        else:
            self.files.append(f"[file: {name}]" if name else "[file]")

    def name_by_content(self) -> None:
        """Make an id for a message that has none, the same in each file that shares its branch."""
        attached = [(each.name, each.text) for each in self.documents]
        self.id = stable_id(self.parent, self.role, self.text, self.reasoning, self.files, attached)


class Thought(NamedTuple):
    """Reasoning that waits for its reply. It is linked, as joining at each step is quadratic."""

    text: str
    before: "Thought | None"
    is_call: bool

    def joined(self) -> str:
        texts = []
        thought: Thought | None = self
        while thought:
            texts.append(thought.text)
            thought = thought.before
        return paragraphs(texts[::-1])


def paragraphs(texts: list[str]) -> str:
    return "\n\n".join(filter(None, texts))


def stable_id(*parts: object) -> str:
    """Make an id that is the same for the same record, so that importing it again adds nothing."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def seconds(moment: Any) -> float | None:
    """Read a time given in seconds, in milliseconds or as an ISO date."""
    try:
        value = float(moment)
    except (TypeError, ValueError, OverflowError):
        try:
            value = datetime.fromisoformat(moment).timestamp()
        except (TypeError, ValueError, OverflowError, OSError):
            return None
    value /= 1000 if value > LATEST_DATE else 1
    return value if 86_400 < value < LATEST_DATE else None


def text_of(content: Any) -> str:
    """Read the text of a string or a list of parts. A picture leaves a mark."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if not isinstance(content, dict):
        raise BadRecord("a message's content is not text")
    if "text" in content:
        return text_of(content["text"])
    return "[image]" if "image" in str(content.get("type") or content.get("content_type")) else ""


def dicts(value: Any) -> list[Record]:
    """Return the objects in an optional list. A chat is not refused for anything else in it."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def in_a_row(turns: list[tuple[Any, Any]]) -> list[Node]:
    """Build a chat without branches from roles and contents."""
    return [Node(str(n), str(n - 1), role, text_of(text)) for n, (role, text) in enumerate(turns)]


def link_orphans(nodes: list[Node]) -> None:
    """Hang messages whose parent is not in the file under the message before them."""
    ids = {node.id for node in nodes}
    stand_ins: dict[str, str | None] = {}
    rooted: set[str | None] = {None}  # only these can be a parent without making a loop
    previous = None
    for node in nodes:
        if node.parent is not None and node.parent not in ids:
            node.parent = stand_ins.setdefault(node.parent, previous)
        if node.parent in rooted:
            rooted.add(node.id)
            previous = node.id


def parents_first(parents: dict[str, str | None]) -> list[str]:
    """Order messages so that parents come first, and otherwise keep their order."""
    ordered: dict[str, None] = {}
    waiting = defaultdict(list)
    for first, parent in parents.items():
        if parent in parents and parent not in ordered:
            waiting[parent].append(first)
            continue
        ready = [first]
        for each in ready:
            ordered[each] = None
            ready += waiting.pop(each, ())
    if waiting:
        raise BadRecord("its messages form a loop")
    return list(ordered)


def _role(stated: str) -> str:
    name = unicodedata.normalize("NFKC", stated).strip(" .").lower()
    if (role := ROLES.get(name, name)) in ("user", "assistant", "system") or UNSPOKEN.match(name):
        return role
    raise BadRecord(f"a message has the unknown role {stated[:30]!r}")


def build_chat(
    key: object,
    nodes: list[Node],
    *,
    title: Any = None,
    system: Any = None,
    current: Any = None,
    created: Any = None,
    updated: Any = None,
) -> Chat:
    by_id = {node.id: node for node in nodes}
    ordered = [by_id[each] for each in parents_first({node.id: node.parent for node in nodes})]
    for node in ordered:
        node.role = _role(node.role)
    dates = [date for node in nodes if (date := seconds(node.created))]
    began = seconds(created) or min(dates, default=time.time())
    prompts = (node.text for node in ordered if node.role == "system" and node.text)
    prompt = well_formed(text_of(system) or next(prompts, ""))
    chat = Chat(id=stable_id(key), system_prompt=prompt, created=began)
    kept = _add_messages(chat, ordered)
    if not chat.messages:
        raise BadRecord("it has no messages")
    chat.leaf_id = kept.get(str(current)) or chat.leaf_id
    chat.updated = seconds(updated) or max([began, *dates])
    named = " ".join(well_formed(title).split()) if isinstance(title, str) else ""
    chat.title = named or title_from(next(iter(chat.messages.values())))
    return chat


def _add_messages(chat: Chat, nodes: list[Node]) -> dict[str | None, str | None]:
    """Add the nodes that are messages. Return, for each node, the message that stands for it."""
    kept: dict[str | None, str | None] = {}
    waiting: dict[str | None, Thought | None] = {}
    # Which node keeps reasoning that has no reply decides a stored id, so it must not change.
    before_reply = _followed_by(nodes, lambda node: node.speaks or node.is_call)
    before_assistant = _followed_by(nodes, lambda node: True)
    allowance = MAX_REASONING_COPIES * sum(len(node.reasoning) + len(node.text) for node in nodes)
    for node in nodes:
        above = kept.get(node.parent)
        kept[node.id] = above
        thought = waiting.get(node.parent)
        if node.reasoning:
            thought = Thought(node.reasoning, thought, node.is_call)
        if node.is_call:
            stands_alone = node.id not in before_reply
        else:
            has_thought = thought is not None and not thought.is_call
            stands_alone = has_thought and node.id not in before_assistant
        if not (_is_spoken(node) or (node.role == "assistant" and stands_alone)):
            waiting[node.id] = thought
            continue
        reasoning = thought.joined() if thought and node.role == "assistant" else ""
        allowance -= len(reasoning)
        if allowance < 0:
            raise BadRecord(f"over {MAX_REASONING_COPIES} replies share the same reasoning")
        text = node.text
        if node.role == "assistant" and text.startswith("<think>") and "</think>" in text:
            inline, _, text = map(str.strip, text.removeprefix("<think>").partition("</think>"))
            reasoning = reasoning if inline in reasoning else paragraphs([reasoning, inline])
        text = paragraphs([text, "\n".join(node.files)])
        message = ChatMessage(
            id=stable_id(chat.id, node.id),
            parent_id=above,
            role=node.role,
            parts=make_parts(well_formed(text), well_formed(reasoning), node.documents),
            created=seconds(node.created) or (chat.messages[above] if above else chat).created,
        )
        kept[node.id] = chat.add(message).id
    return kept


def _is_spoken(node: Node) -> bool:
    return node.role in ("user", "assistant") and node.speaks


def _followed_by(nodes: list[Node], is_wanted: Callable[[Node], bool]) -> set[str | None]:
    """Find the nodes that a wanted node of the assistant follows, with nothing said between."""
    found: set[str | None] = set()
    for node in reversed(nodes):
        passes_on = node.id in found and not _is_spoken(node)
        if passes_on or (node.role == "assistant" and is_wanted(node)):
            found.add(node.parent)
    return found
