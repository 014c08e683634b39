"""Under a reply: its sources, and what the model was given of the chat's documents."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QVBoxLayout, QWidget

from tokenglass.core.messages import Document
from tokenglass.core.sources import Given, Passage, SourcedSentence, warning
from tokenglass.store.records import ChatMessage
from tokenglass.text.sentences import Extent
from tokenglass.ui.documents.query_view import QueryView
from tokenglass.ui.documents.underlines import Underlines
from tokenglass.ui.state.sources import Sources
from tokenglass.ui.widgets.controls import Button, ElidedButton, ElidedLabel, FoldButton, Label, say
from tokenglass.ui.widgets.layouts import column, framed, row, stack_if
from tokenglass.ui.widgets.text_view import TextView

ROOM_FOR_ONE_LINE = 520
MOST_ROWS = 60
QUOTED = 400  # characters
PAGE_MARK = re.compile(r"\A\[\w+ \d+\]\n")
SYMBOLS = {True: "link", False: "question"}  # by whether it is confirmed
MEANINGS = {
    "taken from": "The model took it from here: without this, it would hardly write that.",
    "perhaps from": "The model looked here, but might write the same without it.",
    "no source found": "No sentence of the files drew the model's attention.",
}
LEGEND = (
    "A solid line shows that a sentence was taken from a file, and a dashed line that it perhaps "
    "was. Neither says whether it is true."
)
MOST_NAMED = 8  # of the numbers and names that are not in the files


class SourcesView(QWidget):
    def __init__(self, reply: ChatMessage, given: Given, body: TextView, sources: Sources) -> None:
        super().__init__()
        self._reply = reply
        self._given = given
        self._sources = sources
        self._documents: list[Document] = sources.documents_for(reply)
        self.underlines = Underlines(body, self._explain)
        self.found = FoldButton("Sources", "quiet", False)
        self.given = FoldButton(f"Read {given.summary}", "quiet", False, "What the model was given")
        self.search = Button("Find sources", "magnifying-glass", "quiet")
        self.status = ElidedLabel(look="small")
        self.remarks = Label(look="small", wrap=True)
        self._lists = (
            column(spacing=0, margins=(18, 0, 0, 0)),
            column(spacing=0, margins=(18, 0, 0, 0)),
        )
        self.found_rows, self.given_rows = map(framed, self._lists)
        rest = row(self.found, self.search, self.status, None, spacing=2)
        self._top = row(row(self.given, None), rest, spacing=2)
        self._top.setStretch(1, 1)
        top = framed(self._top)
        top.setMinimumWidth(1)
        self.unfounded = Label(look="error", wrap=True)
        self._unfounded: list[Extent] | None = None
        query = given.query if given.query and given.query.table.is_in(self._documents) else None
        self.query = QueryView(query, self._documents, self._open) if query else None
        above = [self.query] if self.query else []
        self.setLayout(
            column(
                *above,
                self.unfounded,
                top,
                self.remarks,
                self.given_rows,
                self.found_rows,
                spacing=2,
            )
        )

        self.found.toggled.connect(self.refresh)
        self.given.toggled.connect(self.refresh)
        self.search.clicked.connect(lambda: sources.find(reply))
        self.underlines.opened.connect(self._open)
        sources.changed.connect(self._follow)

    @property
    def sentences(self) -> list[SourcedSentence]:
        """An imported or recovered chat may lack a source's document."""
        generation = self._reply.generation
        return [
            replace(
                each, sources=tuple(s for s in each.sources if s.passage.is_in(self._documents))
            )
            for each in (generation and generation.sources) or ()
        ]

    def underline(self) -> None:
        self.underlines.place(self._reply.text, self.sentences, self._unfounded or ())

    def resizeEvent(self, event: QResizeEvent) -> None:
        stack_if(self.width() < ROOM_FOR_ONE_LINE, self._top)

    def refresh(self) -> None:
        reply = self._reply
        generation = reply.generation
        assert generation
        sentences = self.sentences
        progress = self._sources.progress.get(reply.id)
        is_remote = bool(generation.stats and generation.stats.remote)
        obstacle = self._given.obstacle(is_remote)
        is_done = generation.status != "writing"
        firsts = (each.sources[0].passage for each in sentences if each.sources)
        places = [*dict.fromkeys(each.place(self._documents) for each in firsts)]
        more = f", and {len(places) - 1} more" * (len(places) > 1)
        self.found.set_label(
            f"From {_short_place(places[0])}{more}" if places else "No source found"
        )
        if is_done and self._unfounded is None:
            self._unfounded = self._sources.not_in_files(reply)
            self.underline()
        named = [*dict.fromkeys(reply.text[start:end] for start, end in self._unfounded or ())]
        named[MOST_NAMED:] = ["…"] * (len(named) > MOST_NAMED)
        say(self.unfounded, f"Not in what the model was given: {' · '.join(named)}" * bool(named))
        self.given.setVisible(bool(self._given.passages))
        self.found.setVisible(bool(sentences))
        can_search = (
            is_done and bool(reply.text and self._given.passages) and generation.sources is None
        )
        self.search.setVisible(can_search and not (progress or obstacle))
        self.status.setText(str(progress) if progress else "")
        remarks = self._given.caveat, self._sources.problems.get(reply.id, ""), warning(sentences)
        say(self.remarks, " ".join(filter(None, [*remarks, obstacle if is_done else ""])))
        _fill(self._lists[0], self.found_rows, self.found.isChecked(), self._found_rows)
        _fill(self._lists[1], self.given_rows, self.given.isChecked(), self._given_rows)

    def _follow(self, reply_id: str) -> None:
        if reply_id == self._reply.id:
            self.refresh()
            self.underline()

    def _open(self, passage: Passage, *_: object) -> None:
        self._sources.show(self._reply, passage)

    def _found_rows(self) -> Iterator[QWidget]:
        yield Label(LEGEND, "hint", wrap=True)
        for sentence in self.sentences[:MOST_ROWS]:
            yield ElidedLabel(_shortened(self._reply.text[sentence.start : sentence.end]), "plain")
            for source in sentence.sources:
                verdict = source.verdict.capitalize()
                yield self._link(f"{verdict} ", source.passage, SYMBOLS[source.confirmed])
            if not sentence.sources:
                yield ElidedLabel("  No source found", "small")

    def _given_rows(self) -> Iterator[QWidget]:
        given = self._given
        if given.how == "notes":
            yield _left(button := ElidedButton("The notes, written from:", "note-pencil", "quiet"))
            button.clicked.connect(lambda: self._sources.show_notes(given.notes))
        elif given.how == "passages":
            yield Label("A search chose these for your question.", "hint", True)
        passages = [each for each in given.passages if each.is_in(self._documents)]
        yield from (self._link("", passage, "file-text") for passage in passages[:MOST_ROWS])
        if len(passages) > MOST_ROWS:
            yield Label(f"And {len(passages) - MOST_ROWS:,} more.", "hint")

    def _link(self, prefix: str, passage: Passage, symbol: str) -> QWidget:
        label = prefix + self._quoted(passage, ": ")
        button = ElidedButton(label, symbol, "quiet", label)
        button.clicked.connect(partial(self._open, passage))
        return _left(button)

    def _quoted(self, passage: Passage, gap: str) -> str:
        start = replace(passage, end=min(passage.end, passage.start + 2 * QUOTED))
        quote = _shortened(PAGE_MARK.sub("", start.text(self._documents)))
        return f"{passage.place(self._documents)}{gap}“{quote}”"

    def _explain(self, sentence: SourcedSentence) -> str:
        quotes = [self._quoted(each.passage, "\n") for each in sentence.sources[:1]]
        return "\n\n".join([*quotes, MEANINGS[sentence.verdict]])


def _fill(
    layout: QVBoxLayout, frame: QWidget, is_open: bool, rows: Callable[[], Iterator[QWidget]]
) -> None:
    """Build the rows when they are first unfolded."""
    if is_open and not layout.count():
        for each in rows():
            layout.addWidget(each)
    frame.setVisible(is_open)


def _left(button: Button) -> QWidget:
    button.setMinimumWidth(60)
    return framed(row(button, None))


def _short_place(place: str) -> str:
    own = place.rpartition("/")[2]
    return own if len(own) <= 36 else f"{own[:16]}…{own[-18:]}"


def _shortened(text: str) -> str:
    return " ".join(text[:QUOTED].split()) + ("…" if len(text) > QUOTED else "")
