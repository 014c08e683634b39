"""What a model was given of a chat's documents, and where its reply's sentences came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tokenglass.core.messages import Document, Picture
from tokenglass.core.units import count_of


@dataclass(frozen=True, order=True)
class Passage:
    """A stretch of a document's text."""

    document: int  # its place among all those that the chat had by then
    start: int
    end: int

    def is_in(self, documents: Sequence[Document]) -> bool:
        """Check one that was imported or recovered, whose document may be missing."""
        if not 0 <= self.document < len(documents):
            return False
        return 0 <= self.start < self.end <= len(documents[self.document].text)

    def text(self, documents: Sequence[Document]) -> str:
        return documents[self.document].text[self.start : self.end]

    def place(self, documents: Sequence[Document]) -> str:
        return documents[self.document].place_of(self.start)


@dataclass(frozen=True)
class Query:
    """A query that the model wrote, and that was run over all rows of a table."""

    table: Passage
    sql: str = ""
    words: str = ""  # what it does, for people
    rows: int = 0  # of the table
    result: str = ""  # empty if no row matched
    notes: str = ""  # on how the table was read
    error: str = ""

    @property
    def outcome(self) -> str:
        if self.error:
            return f"The query failed: {self.error}. Nothing was computed."
        return self.result or "No row matches."

    def heading(self, documents: Sequence[Document]) -> str:
        place = self.table.place(documents)
        return (
            f"Query on {place}"
            if self.error
            else f"Computed from {count_of(self.rows, 'row')} of {place}"
        )

    def lines(self, documents: Sequence[Document]) -> list[str]:
        opening = ": ".join(filter(None, [self.heading(documents), self.words]))
        return [opening, *self.outcome.splitlines(), *filter(None, [self.notes])]


@dataclass(frozen=True)
class Given:
    """The model got the documents whole, passages found by a search, or its own notes on them."""

    how: Literal["whole", "passages", "notes"]
    passages: tuple[Passage, ...]  # with notes, those that they were written from
    notes: str = ""
    caveat: str = ""  # for the user
    briefing: str = ""  # what the model was told with them, such as which files there are
    query: Query | None = None

    @property
    def places(self) -> list[Passage]:
        """The passages, and any table that was queried."""
        return [*self.passages, *([self.query.table] if self.query else ())]

    @property
    def summary(self) -> str:
        if not self.passages:
            return "a query's result" if self.query and self.query.result else "no passage"
        files = count_of(len({passage.document for passage in self.passages}), "file")
        if self.how == "passages":
            return f"{count_of(len(self.passages), 'passage')} of {files}"
        return f"its own notes on {files}" if self.how == "notes" else f"all of {files}"

    def obstacle(self, is_remote: bool) -> str:
        """Say why the reply can have no sources; empty if it can, or was given no passage."""
        if not self.passages:
            return ""
        if self.how == "notes":
            return "This reply has no sources: the model wrote it from its notes."
        if is_remote:
            return "A server doesn't tell what its model read, so this reply has no sources."
        return ""


@dataclass(frozen=True)
class Written:
    """A reply whose sources are wanted."""

    prompt_ids: Sequence[int]
    reply_ids: Sequence[int]
    text: str
    documents: Sequence[Document]
    passages: Sequence[Passage]  # those in the prompt
    question: str = ""
    pictures: Sequence[Picture] = ()  # in the prompt


@dataclass(frozen=True)
class Source:
    passage: Passage  # one sentence
    attention: float  # the share of the retrieval heads' attention that it got
    drop: float  # nats that the reply's sentence loses without it
    confirmed: bool
    off_topic: bool = False  # the reply rests on it, but it couldn't be tied to the question

    @property
    def verdict(self) -> str:
        """It tells where a sentence came from, and never whether it is true."""
        return "taken from" if self.confirmed else "perhaps from"


@dataclass(frozen=True)
class SourcedSentence:
    start: int  # in the reply's text
    end: int
    sources: tuple[Source, ...]  # the best first

    @property
    def verdict(self) -> str:
        if not self.sources:
            return "no source found"
        return self.sources[0].verdict


def warning(sentences: Sequence[SourcedSentence]) -> str:
    if any(source.off_topic for sentence in sentences for source in sentence.sources):
        return "No source could be tied to the question, so the files may not hold the answer."
    return ""
