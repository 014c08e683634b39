"""Chooses what a model gets of long documents: passages, a query's result, or notes."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from threading import Event as CancelFlag
from typing import TYPE_CHECKING, NamedTuple

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import ModelError
from tokenglass.core.events import LoadProgress
from tokenglass.core.messages import MAX_MESSAGE_CHARACTERS, Document, Message
from tokenglass.core.sources import Given, Passage, Query
from tokenglass.documents.intents import Intent, intent_of
from tokenglass.documents.library import Hit, Library, Search
from tokenglass.documents.passages import excerpts, split
from tokenglass.documents.scopes import NUMBER, named_files, named_section, without_names
from tokenglass.documents.summaries import Write, take_notes
from tokenglass.documents.tables import querying
from tokenglass.documents.tables.finding import Table, long_tables_in
from tokenglass.documents.tables.mentions import MONTHS

if TYPE_CHECKING:
    from tokenglass.documents.embedder import Embedder

MOST_CHARACTERS_PER_TOKEN = 12  # longer documents aren't even counted
WAIT_S = 5  # for which files are read whole, unasked
LEAST_QUICK_TOKENS = 1200  # so many count as quick on any machine
MOST_PASSAGE_TOKENS = 3000  # more would lengthen the wait, and rarely hold the answer
SLACK = 8  # tokens, for the joins between texts that were counted apart
ROOMY_CONTEXT = 4096  # in which the last turn's passages are still there, and need no repeating
LONGEST_FOLLOW_UP = 6  # words
FEW_PASSAGES = 4  # so many are given even if that is not quick
MOST_MISSES = 3  # passages in a row that don't fit
# In a search's scores.
NEAR_THE_BEST = 0.11
NEAR_MISS = -0.025
TELLING_SHARE = 0.4
SURE_MARGIN = 0.12  # a follow-up that matches by this much needs no help from earlier turns
TABLE_LEEWAY = 0.06  # a question asks for totals in words that no table has
LEAST_TABLE_MARGIN = -0.13

NO_MATCH = "Nothing in the files matches this message"
NOTHING_GIVEN = f"{NO_MATCH}."
NEAREST_GIVEN = f"{NO_MATCH} well, so the model was given only what comes nearest."
EARLIER_GIVEN = f"{NO_MATCH} by itself, so the model has only what it was given before."
WHOLE_GIVEN = f"{NO_MATCH}, so the model was given the whole."


@dataclass(frozen=True)
class Reader:
    """The model that will read the documents."""

    context: int
    count_text: Callable[[str], int]
    count_prompt: Callable[[Sequence[Message]], int]
    write: Write
    write_query: querying.Write
    prefill_tok_s: float | None = None  # None if another program runs it
    is_large: bool = False

    @property
    def quick_tokens(self) -> float:
        """How many it reads in a wait that needs no asking."""
        return max(WAIT_S * (self.prefill_tok_s or float("inf")), LEAST_QUICK_TOKENS)

    def tokens_if_within(self, documents: Sequence[Document], most: float) -> int | None:
        length = sum(len(each.text) + len(each.opening_tag) for each in documents)
        if length > min(MOST_CHARACTERS_PER_TOKEN * most, MAX_MESSAGE_CHARACTERS // 2):
            return None
        tokens = self.count_text("\n\n".join(each.prompt_text for each in documents))
        return tokens if tokens <= most else None


class Exchange(NamedTuple):
    question: str
    answer: str
    given: Given


@dataclass(frozen=True)
class Question:
    text: str
    before: Exchange | None
    latest: Sequence[int]  # the documents that were attached last
    is_with_files: bool  # those came with it
    read_all: bool


@dataclass
class Chooser:
    """Makes one choice. Passages name documents by their places in `documents`."""

    documents: Sequence[Document]
    current: Mapping[int, Document]  # those that it may choose from
    question: Question
    room: int  # in tokens
    reader: Reader
    library: Library
    report: ProgressCallback
    cancel: CancelFlag

    def choose(self) -> Given:
        """Choose for documents that are too long, or too slow, to be read whole."""
        question, intent = self.question, self._intent
        if intent in ("files", "chat"):
            return Given("passages", ())
        if (intent != "question" or question.read_all) and (scope := self._scope()):
            return self._all_of(scope)
        return self._searched()

    def query(self) -> Query | None:
        """Compute the answer, if the question is one about a long table."""
        if not any(map(long_tables_in, self.current.values())) or self._intent != "question":
            return None
        if not (found := self._table()):
            return None
        number, table = found
        place = Passage(number, *table.extent)
        before = self.question.before
        last = before.given.query if before else None
        is_same = last and last.table == place and last.result
        earlier = [(before.question, last.sql)] if before and last and is_same else []
        self.report(LoadProgress(f"Querying {self.documents[number].name}"))
        reader = self.reader
        querier = querying.Querier(reader.write_query, reader.is_large, self._embedder, self.cancel)
        return querier.ask(self.documents[number], table, place, self._unnamed, earlier)

    def best_passages(self) -> Given:
        """Choose those that come nearest, whether or not they match."""
        return Given("passages", self._fitting(_near_the_best(self._search.hits[0]), self.room))

    @cached_property
    def _embedder(self) -> "Embedder | None":
        with suppress(ModelError):  # the search tells of it
            return self.library.model.open(self.report, self.cancel)
        return None

    @cached_property
    def _named(self) -> list[int]:
        return named_files(self.question.text, self.current)

    @cached_property
    def _unnamed(self) -> str:
        return without_names(self.question.text, [self.current[n].name for n in self._named])

    @cached_property
    def _intent(self) -> Intent:
        if not self.question.text.strip():
            return "summary" if self.question.is_with_files else "question"
        return intent_of(self._unnamed, self._embedder) if self._embedder else "question"

    @cached_property
    def _search(self) -> Search:
        """A follow-up, such as "And who built it?", may name its subject only earlier."""
        queries = [self.question.text]
        if before := self.question.before:
            queries.append("\n".join([self.question.text, before.question, before.answer[:300]]))
        numbers = self._named or [*self.current]
        documents = [self.current[each] for each in numbers]
        hits, caveat = self.library.search(documents, queries, self.report, self.cancel)

        def renumbered(hit: Hit) -> Hit:
            return hit._replace(
                passage=replace(hit.passage, document=numbers[hit.passage.document])
            )

        return Search([[*map(renumbered, each)] for each in hits], caveat)

    def _whole(self, numbers: Sequence[int]) -> list[Passage]:
        return [Passage(each, 0, len(self.documents[each].text)) for each in numbers]

    def _scope(self) -> list[Passage]:
        """Return what "this" means: a section, the files named, or else those attached last."""
        question = self.question
        is_all = question.read_all and self._intent == "question"
        numbers = self._named or (() if is_all else question.latest) or [*self.current]
        if self._embedder and self._intent != "question":
            for among in (numbers, self._named or [*self.current]):
                documents = {each: self.current[each] for each in among}
                section = named_section(self._unnamed, documents, self._embedder)
                if section and (NUMBER.search(self._unnamed) or self._is_a_part(section)):
                    return [section]
        return self._whole(numbers)

    def _is_a_part(self, section: Passage) -> bool:
        return section.end - section.start < 0.9 * len(self.documents[section.document].text)

    def _all_of(self, scope: list[Passage]) -> Given:
        reader = self.reader
        if reader.tokens_if_within(excerpts(self.documents, scope), self.room) is not None:
            return Given("passages", tuple(scope), query=self.query())
        if (query := self.query()) and query.result:  # it has read all rows
            return Given("passages", (), query=query)
        overhead = reader.count_prompt([Message.of("user", self.question.text[:300])]) + 40
        part_tokens = reader.context - overhead - min(200, reader.context // 4)
        room = min(self.room, MOST_PASSAGE_TOKENS) - 24  # for the tags around the notes
        passages = [
            Passage(each.document, max(start, each.start), min(end, each.end))
            for each in scope
            for start, end in split(self.documents[each.document])
            if start < each.end and each.start < end
        ]
        focus = self.question.text[:300] if self._intent == "question" else ""
        sizes = min(part_tokens, MOST_PASSAGE_TOKENS), room
        count, write = reader.count_text, reader.write
        return take_notes(self.documents, passages, *sizes, count, write, self.report, focus)

    def _searched(self) -> Given:
        question, reader = self.question, self.reader
        query = self.query()
        # A short file that is named, or that has just come, goes in whole.
        short = self._named or (question.latest if question.is_with_files else ())
        quick = min(self.room, reader.quick_tokens)
        taken = reader.tokens_if_within([self.documents[each] for each in short], quick)
        whole = self._whole(short if taken else ())
        (own, *with_history), caveat = self._search
        is_matched = bool((own and own[0].margin >= 0) or self._named)
        matches = _near_the_best(own)
        if not is_matched:  # a fact in one sentence hardly shows in its paragraph's meaning
            matches = [h for h in own if h.margin >= NEAR_MISS or h.share >= TELLING_SHARE][:2]
        is_roomy = reader.context >= ROOMY_CONTEXT
        in_prompt = question.before.given.passages if question.before and is_roomy else ()
        if query and query.result:
            is_follow_up = question.before and question.before.given.query
            matches = [h for h in matches[:2] if h.margin >= SURE_MARGIN and not is_follow_up]
            matches = [each for each in matches if not self._table_of(each)]
        elif with_history and not (own and own[0].margin >= SURE_MARGIN) and not whole:
            earlier = [each for each in _near_the_best(with_history[0]) if each.margin >= 0]
            earlier = earlier[: 1 if matches else 2]
            matches = [*matches[:1], *earlier, *matches[1:]]
            matches = [
                h for h in matches if h.passage not in in_prompt or (h in own and is_matched)
            ]
        matches = [each for each in matches if not (taken and each.passage.document in short)]
        passages = (*self._fitting(matches, self.room - (taken or 0) - SLACK), *whole)
        if not (is_matched or whole or query):
            attached = [self.documents[each] for each in short]
            # It may be a task for the whole file, of a kind that `intents` has no example of.
            is_task = not question.text.rstrip().endswith(("?", "？"))
            if is_task and attached and reader.tokens_if_within(attached, self.room):
                return Given("passages", tuple(self._whole(short)), caveat=WHOLE_GIVEN)
            told = NEAREST_GIVEN if passages else EARLIER_GIVEN if in_prompt else NOTHING_GIVEN
            caveat = f"{told} {caveat}"
        return Given("passages", tuple(sorted(passages)), caveat=caveat.strip(), query=query)

    def _table_of(self, hit: Hit) -> tuple[int, Table] | None:
        number, start = hit.passage.document, hit.passage.start
        tables = long_tables_in(self.documents[number])
        return next(((number, t) for t in tables if t.extent[0] <= start < t.extent[1]), None)

    def _table(self) -> tuple[int, Table] | None:
        """Find the table that the question is about, unless it is more about some text."""
        hits = self._search.hits[0]
        hit = next((each for each in hits if self._table_of(each)), None)
        text = next((each for each in hits if not self._table_of(each)), None)
        last = self.question.before.given.query if self.question.before else None
        if last and last.table.document in self.current:  # as in "And in the South?"
            found = self._table_of(Hit(last.table, 0, 0, 0))
            is_short = len(self.question.text.split()) <= LONGEST_FOLLOW_UP
            if found and is_short and self._names_part_of(found[1]):
                return found
        if not hit or (text and text.margin >= 0 and hit.score < text.score - TABLE_LEEWAY):
            return None
        found = self._table_of(hit)
        is_likely = len(self._named or self.current) == 1 or (
            found and self._names_part_of(found[1])
        )
        return found if hit.margin >= (LEAST_TABLE_MARGIN if is_likely else NEAR_MISS) else None

    def _names_part_of(self, table: Table) -> bool:
        """Tell whether the question has a number, a month, or one of a table's words."""
        asked, described = (
            {word[:5] for word in re.findall(r"\w{4,}", text.casefold())}
            for text in (self._unnamed, table.description)
        )
        period = re.search(rf"\d|\b({'|'.join(MONTHS)})\b", self._unnamed, re.IGNORECASE)
        return bool(period or asked & described)

    def _fitting(self, hits: Sequence[Hit], room: int) -> tuple[Passage, ...]:
        """Take passages in order, as long as they fit and are quick to read."""
        chosen: list[Passage] = []
        misses = 0
        left = room = min(room, MOST_PASSAGE_TOKENS)

        def size_of(passage: Passage) -> int:
            return self.reader.count_text(excerpts(self.documents, [passage])[0].prompt_text)

        for passage in dict.fromkeys(each.passage for each in hits if room > 4 * SLACK):
            if passage.start == passage.end:
                continue
            size = size_of(passage)
            while not chosen and size > room and passage.end - passage.start > 1:  # a tiny context
                end = passage.start + max((passage.end - passage.start) * room // size - 20, 1)
                size = size_of(passage := replace(passage, end=end))
            if len(chosen) >= FEW_PASSAGES and room - left + size > self.reader.quick_tokens:
                break
            if size <= left:
                chosen.append(passage)
                left -= size
            elif (misses := misses + 1) == MOST_MISSES:
                break
        return tuple(sorted(chosen))


def _near_the_best(hits: list[Hit]) -> list[Hit]:
    return [each for each in hits if each.score >= hits[0].score - NEAR_THE_BEST]
