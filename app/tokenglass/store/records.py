"""A chat is a tree of messages: a regenerated reply is a sibling of the one it replaces."""

import re
import time
from dataclasses import dataclass, field
from typing import Any, Literal

from tokenglass.core.events import Stats
from tokenglass.core.messages import Attachment, Document, HasParts, Part, documents_in, make_parts
from tokenglass.core.requests import new_id
from tokenglass.core.settings import Decoding, ModelRef
from tokenglass.core.sources import Given, SourcedSentence
from tokenglass.core.textfiles import well_formed
from tokenglass.core.trace import Trace
from tokenglass.store.setups import Setup

TITLE_LENGTH = 60
NAME_LENGTH = 40
Status = Literal["writing", "stop", "length", "cancelled", "failed", "interrupted"]


@dataclass(kw_only=True)
class GenerationInfo:
    """How a reply was made."""

    status: Status = "writing"
    error: str = ""
    model: str = ""
    model_ref: ModelRef | None = None  # by which to load it again
    device: str = ""
    weights: str = ""
    stats: Stats | None = None
    # Each setting in force, with the number of reply tokens written before it took over.
    settings: list[tuple[int, Decoding]] = field(default_factory=list)
    taken_tokens: int | None = None  # from another version
    chosen_token: int | None = None  # by the user, to follow them
    avoids_loop: bool = False  # it parts from a version where that began to repeat itself
    rerun_of: str = ""  # the version that it repeats, with or without the cache
    beam: int = 0  # its place among another version's finished beams, if it was kept from them
    schema: dict[str, Any] | None = None  # that the answer was held to
    summarised: int = 0  # the chat's first messages, for which a summary stood in
    given: Given | None = None  # of the chat's documents
    sources: tuple[SourcedSentence, ...] | None = None  # None until they have been looked for


@dataclass(kw_only=True)
class ChatMessage(HasParts):
    """A message with its place in a chat."""

    role: str
    parts: tuple[Part, ...] = ()
    generation: GenerationInfo | None = None
    trace: Trace | None = field(default=None, compare=False)  # read from the store when wanted
    parent_id: str | None = None
    id: str = field(default_factory=new_id)
    created: float = field(default_factory=time.time)

    def append(self, text: str, reasoning: str) -> None:
        self.parts = make_parts(self.text + text, self.reasoning + reasoning, self.other_parts)


@dataclass(frozen=True)
class ChatSummary:
    id: str
    title: str
    updated: float
    pinned: bool
    folder: str = ""
    temporary: bool = False


@dataclass(kw_only=True)
class Chat:
    title: str = ""
    system_prompt: str = ""
    draft: str = ""
    draft_attachments: list[Attachment] = field(default_factory=list)
    pinned: bool = False
    folder: str = ""
    setup: Setup = field(default_factory=Setup)
    temporary: bool = False  # it is never saved
    deleted: bool = False  # it is in the bin
    leaf_id: str | None = None  # the end of the branch on show
    messages: dict[str, ChatMessage] = field(default_factory=dict)  # oldest first
    id: str = field(default_factory=new_id)
    created: float = field(default_factory=time.time)
    updated: float = field(default_factory=time.time)

    @property
    def cache_id(self) -> str:
        """The id under which its KV cache is kept. A cache without one never goes to disk."""
        return "" if self.temporary else self.id

    def add(self, message: ChatMessage) -> ChatMessage:
        self.messages[message.id] = message
        self.leaf_id = message.id
        self.updated = message.created
        return message

    def path_to(self, message_id: str | None) -> list[ChatMessage]:
        path = []
        while message := self.messages.get(message_id or ""):
            path.append(message)
            message_id = message.parent_id
        return path[::-1]

    def question_of(self, message: ChatMessage) -> ChatMessage | None:
        """Return the nearest message of the user's, at or above this one."""
        return next((each for each in self.path_to(message.id)[::-1] if each.role == "user"), None)

    def documents_for(self, message: ChatMessage) -> list[Document]:
        """List those attached up to this message. A reply's passages name them by their place."""
        return documents_in(self.path_to(message.id))

    def branch(self) -> list[ChatMessage]:
        return self.path_to(self.leaf_id)

    def versions(self, message: ChatMessage) -> list[ChatMessage]:
        return [other for other in self.messages.values() if other.parent_id == message.parent_id]

    def below(self, message: ChatMessage) -> list[ChatMessage]:
        """List the messages that follow this one in any branch, oldest first."""
        found = {message.id: message}
        for other in self.messages.values():
            if other.parent_id in found:
                found[other.id] = other
        return [*found.values()][1:]

    def show(self, message: ChatMessage) -> None:
        """Switch to the newest branch that passes through this message."""
        self.leaf_id = [message, *self.below(message)][-1].id


@dataclass(frozen=True, kw_only=True)
class Assistant:
    """What a project's chats begin with, and share. Its documents are as they were last read."""

    name: str = ""
    system_prompt: str = ""
    setup: Setup = field(default_factory=Setup)
    attachments: tuple[Attachment, ...] = ()
    id: str = field(default_factory=new_id)


def short_name(typed: str) -> str:
    """Tidy the name of a folder, a preset or an assistant."""
    return " ".join(well_formed(typed).split())[:NAME_LENGTH].strip()


def title_from(message: ChatMessage) -> str:
    """Make a title of a question's first line, cut at a sentence or a word if it is too long."""
    lines = (line for line in message.text[:2000].splitlines() if not line.startswith("```"))
    first = next(filter(None, (" ".join(line.lstrip("#> ").split()) for line in lines)), "")
    if len(first) <= TITLE_LENGTH:
        return first or next((each.name for each in message.attachments), "Chat")
    if sentence := re.match(r".{15,}?([.?!](?= )|[。？！])", first[:TITLE_LENGTH]):
        return sentence[0].rstrip(".")
    return re.sub(r" \S{0,15}$", "", first[: TITLE_LENGTH - 1]) + "…"
