"""A message is a role and a list of parts."""

import base64
import hashlib
import json
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Literal

from tokenglass.core.errors import PromptError

MAX_MESSAGE_CHARACTERS = 1_000_000
MAX_DOCUMENTS = 1000  # of one message
MAX_DOCUMENT_CHARACTERS = 10_000_000  # in all of them
FROM_A_TOOL = "The tool gave this. Go on with my request."  # beside a result's pictures
BEFORE_A_PICTURE = "The result has a picture."
UNSEEN_PICTURE = "[The result has a picture, which you can't see.]"
MAX_PICTURES = 20  # of one message
CODE_SUFFIXES = frozenset(
    """asm bash bat c cc cfg clj cmake cpp cs css cu cxx dart dockerfile el erl ex exs f90 fs go
    gradle groovy h hpp hs ini java jl js json jsx kt kts less lisp lua m makefile mjs ml mm nix php
    pl proto ps1 py pyi r rb rs scala scss sh sql svelte swift tf toml ts tsx v vb vue xml yaml yml
    zig zsh""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Reasoning:
    """What a model wrote before its answer. Few chat templates show it to the model again."""

    text: str


@dataclass(frozen=True)
class Document:
    """The text of an attached file."""

    name: str  # with its path inside the folder, if a folder was attached
    text: str
    pages: tuple[int, ...] = ()  # where each page, slide or sheet begins in the text
    page_name: str = "page"
    # Where and when it was read, if from a file on this machine. No model or export gets them.
    path: str = field(default="", compare=False, repr=False)
    read_at: float = field(default=0.0, compare=False, repr=False)  # in Unix seconds
    stamp: str = field(default="", compare=False, repr=False)  # it changes when the file does
    # It is a project's. A reply keeps it for its sources, and it is no part of that reply's text.
    linked: bool = field(default=False, compare=False, repr=False)

    @property
    def data(self) -> bytes:
        return self.text.encode(errors="replace")

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.data).digest()

    @property
    def opening_tag(self) -> str:
        return f"<file name={json.dumps(self.name, ensure_ascii=False)}>"

    @property
    def prompt_text(self) -> str:
        return f"{self.opening_tag}\n{self.text}\n</file>"

    @property
    def is_code(self) -> bool:
        return not self.pages and _suffix(self.name) in CODE_SUFFIXES

    @property
    def is_csv(self) -> bool:
        return not self.pages and _suffix(self.name) in ("csv", "tsv")

    def line_at(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def page_at(self, offset: int) -> int | None:
        """Return the page's number, from 1, or None if the document has no pages."""
        return bisect_right(self.pages, offset) or None

    def place_of(self, offset: int) -> str:
        """Name the file, and the page or the line of code, for people."""
        if self.is_code:
            return f"{self.name}, line {self.line_at(offset):,}"
        page = self.page_at(offset)
        return f"{self.name}, {self.page_name} {page}" if page else self.name


@dataclass(frozen=True)
class Picture:
    """An upright RGB picture, as a PNG or JPEG file without metadata."""

    name: str
    data: bytes = field(repr=False)
    width: int
    height: int
    path: str = field(default="", compare=False, repr=False)  # until it is stored

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.data).digest()

    @property
    def kind(self) -> str:
        return "png" if self.data.startswith(b"\x89PNG") else "jpeg"

    @property
    def data_url(self) -> str:
        return f"data:image/{self.kind};base64,{base64.b64encode(self.data).decode()}"


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON


@dataclass(frozen=True)
class FileChange:
    """What undoes a tool's edit: the changed text before and after, with some around it."""

    path: str
    before: str
    after: str


@dataclass(frozen=True)
class ToolResult:
    """What a tool call gave. It is a part of the assistant's message that has the call."""

    call_id: str
    text: str
    outcome: Literal["done", "failed", "refused"] = "done"
    documents: tuple[Document, ...] = ()  # such as the pages that a search read
    pictures: tuple[Picture, ...] = ()
    change: FileChange | None = field(default=None, compare=False)  # no model or export gets it

    @property
    def prompt_text(self) -> str:
        return _paragraphs([*(document.prompt_text for document in self.documents), self.text])


Attachment = Document | Picture
Part = Text | Reasoning | Attachment | ToolCall | ToolResult


def check_size(attachments: Sequence[Attachment]) -> None:
    """Raise PromptError if these are too many or too long for one message."""
    documents = only_documents(attachments)
    if len(attachments) - len(documents) > MAX_PICTURES:
        raise PromptError(f"A message can have {MAX_PICTURES} pictures at most. Attach fewer.")
    if len(documents) > MAX_DOCUMENTS:
        raise PromptError(f"A message can have {MAX_DOCUMENTS:,} files at most. Attach fewer.")
    if sum(len(each.text) for each in documents) > MAX_DOCUMENT_CHARACTERS:
        raise PromptError(
            f"A message's files can have {MAX_DOCUMENT_CHARACTERS:,} characters in all. "
            "Attach fewer, or a part."
        )


def make_parts(
    text: str = "", reasoning: str = "", others: Iterable[Part] = ()
) -> tuple[Part, ...]:
    """Build a message's parts. Files come first, so that the model reads the question last."""
    written = (part for part in (Reasoning(reasoning), Text(text)) if part.text)
    return (*others, *written)


class HasParts:
    """Reads the parts of a message by their kind."""

    parts: tuple[Part, ...]

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def reasoning(self) -> str:
        return "\n".join(part.text for part in self.parts if isinstance(part, Reasoning))

    @property
    def other_parts(self) -> list[Part]:
        """Those that are neither text nor reasoning."""
        return [part for part in self.parts if not isinstance(part, Text | Reasoning)]

    @property
    def attachments(self) -> list[Attachment]:
        return [p for p in self.parts if isinstance(p, Attachment) and not _is_linked(p)]

    @property
    def pictures(self) -> list[Picture]:
        return [part for part in self.parts if isinstance(part, Picture)]

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def tool_results(self) -> list[ToolResult]:
        return [part for part in self.parts if isinstance(part, ToolResult)]

    @property
    def documents(self) -> list[Document]:
        """The attached ones, and then those that tools gave."""
        attached = [part for part in self.parts if isinstance(part, Document)]
        return attached + [each for result in self.tool_results for each in result.documents]

    @property
    def prompt_text(self) -> str:
        """The attached documents and the text as one string, as a chat template takes them."""
        return _prompt_text(self.parts)

    @property
    def blocks(self) -> list[str | Picture]:
        """The pictures, and the `prompt_text` of what stands between them."""
        blocks: list[str | Picture] = []
        for are_pictures, run in groupby(self.parts, lambda part: isinstance(part, Picture)):
            parts = list(run)
            if are_pictures:
                blocks += [part for part in parts if isinstance(part, Picture)]
            elif text := _prompt_text(parts):
                blocks.append(text)
        return blocks

    @property
    def all_text(self) -> str:
        """The `prompt_text`, with any calls and their results. It tells a message's size."""
        calls = (f"{call.name} {call.arguments}" for call in self.tool_calls)
        results = (result.prompt_text for result in self.tool_results)
        return _paragraphs([self.prompt_text, *calls, *results])

    @property
    def is_empty(self) -> bool:
        return all(map(_is_linked, self.other_parts)) and not self.text.strip()

    def result_of(self, call: ToolCall) -> ToolResult | None:
        return next((each for each in self.tool_results if each.call_id == call.id), None)


@dataclass(frozen=True)
class Message(HasParts):
    role: str  # system, user or assistant
    parts: tuple[Part, ...]

    @classmethod
    def of(cls, role: str, text: str) -> "Message":
        return cls(role, make_parts(text))

    @property
    def awaits_reply(self) -> bool:
        return bool(self.tool_calls) or (self.role == "user" and not self.is_empty)


def documents_in(messages: Iterable[HasParts]) -> list[Document]:
    return [document for message in messages for document in message.documents]


def latest_versions(attachments: Sequence[Attachment]) -> list[int]:
    """List the places of those that no later one replaces, as a file attached again does."""
    kept = []
    seen: set[object] = set()  # later attachments, and the paths and names of later files
    for place, each in reversed([*enumerate(attachments)]):
        is_file = isinstance(each, Document)
        if each not in seen and not (is_file and (each.path or each.name) in seen):
            kept.append(place)
        seen |= {each, each.path, each.name} if is_file and each.path else {each}
    return kept[::-1]


def only_documents(attachments: Iterable[Attachment]) -> list[Document]:
    return [each for each in attachments if isinstance(each, Document)]


def pictures_in(messages: Iterable[HasParts]) -> list[Picture]:
    return [picture for message in messages for picture in message.pictures]


def showing_pictures(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Move the pictures in tools' results to a message after them: templates take only the user's.

    A turn of the assistant comes between, since some need the roles to alternate.
    """
    shown: list[Message] = []
    for message in messages:
        shown.append(_without_tool_pictures(message, note=""))
        if pictures := [each for result in message.tool_results for each in result.pictures]:
            shown.append(Message.of("assistant", BEFORE_A_PICTURE))
            shown.append(Message("user", (*pictures, Text(FROM_A_TOOL))))
    return tuple(shown)


def noting_pictures(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Put a note in the place of the pictures in tools' results, for a model that can't see."""
    return tuple(_without_tool_pictures(message, UNSEEN_PICTURE) for message in messages)


def without_pictures(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Put a note in the place of each attached picture."""

    def noted(part: Part) -> Part:
        is_picture = isinstance(part, Picture)
        return Text("[A picture, which you can't see]") if is_picture else part

    return tuple(Message(each.role, (*map(noted, each.parts),)) for each in messages)


def _without_tool_pictures(message: Message, note: str) -> Message:
    parts = (
        replace(part, text=_paragraphs([part.text, note]), pictures=())
        if isinstance(part, ToolResult) and part.pictures
        else part
        for part in message.parts
    )
    return Message(message.role, tuple(parts))


def alternating(messages: Iterable[Message]) -> list[Message]:
    """Drop empty messages and join neighbours of one role, as many chat templates require."""
    runs: list[list[Message]] = []
    for message in messages:
        if message.is_empty:
            continue
        if runs and runs[-1][-1].role == message.role and not runs[-1][-1].tool_calls:
            runs[-1].append(message)
        else:
            runs.append([message])
    return [_joined(run) for run in runs]


def _joined(run: list[Message]) -> Message:
    parts: list[Part] = []
    blocks = (block for message in run for block in message.blocks)
    for are_texts, alike in groupby(blocks, lambda block: isinstance(block, str)):
        if are_texts:
            parts.append(Text("\n\n".join(map(str, alike))))
        else:
            parts += [block for block in alike if isinstance(block, Picture)]
    reasoning = make_parts(reasoning=_paragraphs(message.reasoning for message in run))
    last = run[-1]
    return Message(last.role, (*reasoning, *parts, *last.tool_calls, *last.tool_results))


def _prompt_text(parts: Sequence[Part]) -> str:
    documents = [p.prompt_text for p in parts if isinstance(p, Document) and not p.linked]
    return _paragraphs([*documents, "\n".join(p.text for p in parts if isinstance(p, Text))])


def _is_linked(part: Part) -> bool:
    return isinstance(part, Document) and part.linked


def _suffix(name: str) -> str:
    """Return what follows the last dot, or the whole of a name such as Makefile."""
    return name.rpartition("/")[2].rpartition(".")[2].lower()


def _paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))
