"""Puts a chat's documents into its messages, as far as the context and the wait allow.

What an earlier turn was given stays where it was, so each prompt begins with the one before it,
and the KV cache holds. Only a file that has changed is taken out.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from threading import Event as CancelFlag
from typing import NamedTuple

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import ContextError
from tokenglass.core.messages import (
    Document,
    Message,
    Part,
    Text,
    ToolResult,
    documents_in,
    latest_versions,
)
from tokenglass.core.requests import Request, reply_budget
from tokenglass.core.sources import Given, Passage
from tokenglass.documents import briefing
from tokenglass.documents.choosing import (
    EARLIER_GIVEN,
    NEAREST_GIVEN,
    NOTHING_GIVEN,
    SLACK,
    Chooser,
    Exchange,
    Question,
    Reader,
)
from tokenglass.documents.library import Library
from tokenglass.documents.linked import Linked
from tokenglass.documents.passages import excerpts

LEAST_ROOM = 64
BRIEFING_SHARE = 16  # of the context, at most, for the list of files
BRIEFING_TOKENS = 80  # for the rest of the briefing
UNMATCHED = {
    NOTHING_GIVEN: briefing.NO_MATCH,
    NEAREST_GIVEN: briefing.POOR_MATCH,
    EARLIER_GIVEN: briefing.POOR_MATCH,
}


class Fitted(NamedTuple):
    messages: tuple[Message, ...]  # to send
    given: Given
    kept: tuple[Document, ...]  # linked files that it names, which the reply must keep


def fit_documents(
    request: Request,
    linked: Linked,
    reader: Reader,
    library: Library,
    report: ProgressCallback,
    cancel: CancelFlag,
) -> Fitted:
    chat = _Chat(request, linked.documents)
    files = [*chat.current.values()]
    listed = briefing.listing(
        files, min(briefing.MOST_LISTED, reader.context // BRIEFING_SHARE * 3)
    )
    budget = reply_budget(reader.context, request.decoding.max_tokens)
    whole = Given("whole", tuple(Passage(n, 0, len(chat.documents[n].text)) for n in chat.in_order))
    lines = [*linked.missing, *[listed] * (len(files) > 1 and not chat.was_told(listed))]
    is_quick = request.read_all or not chat.unread
    is_quick = is_quick or reader.tokens_if_within(chat.unread, reader.quick_tokens) is not None
    fits_in_place = is_quick and chat.fits_whole(reader, budget)
    room = 0 if fits_in_place else chat.room(reader, budget)
    if not fits_in_place and room < LEAST_ROOM:
        raise ContextError(
            f"With the system prompt, this message leaves its files no room in the context of "
            f"{reader.context:,} tokens. Shorten it, or use a larger context."
        )
    room -= reader.count_text("\n".join([*linked.missing, listed])) + min(
        BRIEFING_TOKENS, room // 5
    )
    among = chat.found_by_tools if chat.follows_tools else chat.current
    chooser = Chooser(chat.documents, among, chat.question, room, reader, library, report, cancel)

    if (
        fits_in_place
        or not files
        or (is_quick and reader.tokens_if_within(files, room) is not None)
    ):
        given = replace(whole, query=None if chat.follows_tools else chooser.query())
    elif chat.follows_tools and not among:  # the question's own passages are still in place
        given = chat.last_given or Given("passages", ())
    else:
        given = chooser.best_passages() if chat.follows_tools else chooser.choose()
        if not (given.passages or given.query):
            lines = [*linked.missing, listed]
        lines += [told for caveat, told in UNMATCHED.items() if caveat in given.caveat]
    if not chat.follows_tools:
        lines += briefing.briefing(given, chat.documents, chat.question.text)
        caveat = " ".join([*linked.missing, *linked.problems, given.caveat]).strip()
        given = replace(given, briefing="\n".join(lines), caveat=caveat)
    is_in_place = fits_in_place or given.how != "whole"
    messages = chat.whole(given) if fits_in_place else chat.with_excerpts(given, is_in_place)
    return Fitted(messages, *chat.as_stored(given))


class _Chat:
    """A request's documents: those of its messages, and then the linked ones that are new to it."""

    def __init__(self, request: Request, linked: Sequence[Document]) -> None:
        self._request = request
        messages = self._messages = request.messages
        self.documents = documents_in(messages)
        self._stored = len(self.documents)
        ends = [*accumulate(len(each.documents) for each in messages)]
        self._owned = [range(a, b) for a, b in zip([0, *ends], ends, strict=False)]
        own = [n for n, each in enumerate(self.documents) if not each.linked]
        places = {each: n for n, each in enumerate(self.documents) if each.linked}
        for document in linked:
            if document in places:
                self.documents[places[document]] = document  # an imported one has no path
            else:
                places[document] = len(self.documents)
                self.documents.append(document)
        # A linked file is as it is on the disk now, so it replaces an attached copy.
        candidates = [*own, *map(places.__getitem__, linked)]
        latest = latest_versions([self.documents[each] for each in candidates])
        self.current = {candidates[at]: self.documents[candidates[at]] for at in latest}
        self._linked = [n for n, each in self.current.items() if each.linked]
        self.in_order = [*self._linked, *(n for n in self.current if not self.documents[n].linked)]
        self._asked = max(
            (at for at, each in enumerate(messages) if each.role == "user"), default=0
        )
        self.follows_tools = bool(messages[-1].tool_results)
        self.found_by_tools = {n: self.documents[n] for n in self._attached(len(messages) - 1)}
        stored = self.documents[: self._stored]
        self._given: Mapping[int, Given] = {
            at: given
            for at, given in request.given.items()
            if all(each.is_in(stored) for each in given.places)
            # If its question was deleted, it would go into a reply or the system prompt.
            and (messages[at - 1].role == "user" or messages[at - 1].tool_results)
        }
        self.last_given = self._given[max(self._given)] if self._given else None

    @property
    def unread(self) -> list[Document]:
        """Those that were not all in the last prompt, and so would have to be waited for."""
        last = self.last_given
        read = {each.document for each in last.passages} if last and last.how == "whole" else ()
        return [each for number, each in self.current.items() if number not in read]

    @property
    def question(self) -> Question:
        messages, asked = self._messages, self._asked
        before = None
        if at := next((at + 1 for at in reversed(range(asked)) if messages[at].role == "user"), 0):
            given = self._given.get(at, Given("passages", ()))
            before = Exchange(messages[at - 1].text, messages[asked - 1].text, given)
        latest = next(filter(None, map(self._attached, range(asked, -1, -1))), [])
        has_files = bool(self._attached(asked))
        return Question(messages[asked].text, before, latest, has_files, self._request.read_all)

    def was_told(self, line: str) -> bool:
        """Tell whether an earlier briefing has it, and stays in a prompt with whole files."""
        whole = (each for each in self._given.values() if each.how == "whole")
        return any(line in self._briefing(each) for each in whole)

    def fits_whole(self, reader: Reader, budget: int) -> bool:
        if reader.tokens_if_within([*self.current.values()], reader.context) is None:
            return False
        if all(each.role == "system" for each in self._messages[:-1]):  # no turn can be pushed out
            budget = reader.context - min(self._request.decoding.max_tokens, reader.context // 8)
        return reader.count_prompt(self.whole(Given("whole", ()))) <= budget

    def room(self, reader: Reader, budget: int) -> int:
        """Count the tokens left by this turn, and by a share for the rest of the chat."""
        sent = self.with_excerpts(Given("passages", ()), True)
        system = [each for each in sent[: self._asked] if each.role == "system"]
        fixed = reader.count_prompt([*system, *sent[self._asked :]])
        return budget - fixed - min(reader.count_prompt(sent) - fixed, budget // 4) - SLACK

    def whole(self, given: Given) -> tuple[Message, ...]:
        """Leave each document in its message. Linked ones go into the first question."""
        sent = []
        for at, message in enumerate(self._messages):
            earlier = given if at == len(self._messages) - 1 else self._given.get(at + 1)
            told = self._briefing(earlier) if earlier and earlier.how == "whole" else ""
            sent.append(_holding(message, [*self._read_whole(at, self.current)], told))
        return tuple(sent)

    def with_excerpts(self, given: Given, is_in_place: bool) -> tuple[Message, ...]:
        """Give each message what its reply was given. Unless `is_in_place`, the last gets all."""
        sent = []
        last = len(self._messages) - 1
        # A project may have grown since it was read whole.
        whole = (each for each in (*self._given.values(), given) if each.how == "whole")
        read = {passage.document for each in whole for passage in each.passages}
        for at, message in enumerate(self._messages):
            own = given if at == last else self._given.get(at + 1) if is_in_place else None
            if not own or not (
                own.briefing or own.how == "whole" or message.tool_results or at == last
            ):
                documents = []  # also for release 0.2's long passages, which have no briefing
            elif own.how == "whole" and is_in_place:
                documents = [*self._read_whole(at, read)]
            elif own.how == "notes":
                notes = Document("Notes on the attached files, in order", own.notes)
                documents = [notes] * self._is_current(own)
            else:
                wanted = (
                    self._attached(at) if message.tool_results and is_in_place else self.current
                )
                documents = excerpts(
                    self.documents, [p for p in own.passages if p.document in wanted]
                )
            sent.append(_holding(message, documents, self._briefing(own) if own else ""))
        return tuple(sent)

    def as_stored(self, given: Given) -> tuple[Given, tuple[Document, ...]]:
        """Number the linked files that are new to the chat as its reply will keep them."""
        new = sorted({each.document for each in given.places if each.document >= self._stored})
        numbers = {old: number for number, old in enumerate(new, self._stored)}

        def moved(passage: Passage) -> Passage:
            return replace(passage, document=numbers.get(passage.document, passage.document))

        query = given.query and replace(given.query, table=moved(given.query.table))
        stored = replace(given, passages=tuple(map(moved, given.passages)), query=query)
        return stored, tuple(self.documents[each] for each in new)

    def _attached(self, at: int) -> list[int]:
        return [n for n in self._owned[at] if n in self.current and not self.documents[n].linked]

    def _read_whole(self, at: int, among: Container[int]) -> Iterator[Document]:
        is_first = all(each.role != "user" for each in self._messages[:at])
        for number in self._linked if is_first and self._messages[at].role == "user" else ():
            if number in among:
                yield replace(self.documents[number], linked=False)
        yield from map(self.documents.__getitem__, self._attached(at))

    def _is_current(self, given: Given) -> bool:
        return all(each.document in self.current for each in given.places)

    def _briefing(self, given: Given) -> str:
        return given.briefing if self._is_current(given) else ""


def _holding(message: Message, documents: Sequence[Document], told: str) -> Message:
    """Return a message with these documents in place of its own, and with a briefing."""
    if message.tool_results:
        own = {each for result in message.tool_results for each in result.documents}
        rest = tuple(each for each in documents if each not in own)
        last = message.tool_results[-1]

        def fitted(part: Part) -> Part:
            if not isinstance(part, ToolResult):
                return part
            kept = tuple(each for each in part.documents if each in documents)
            return replace(part, documents=kept + rest * (part is last))

        parts = [fitted(each) for each in message.parts if not isinstance(each, Document)]
        return Message(message.role, tuple(parts))
    if message.role != "user":
        told = ""
    if not told and [*documents] == message.documents:
        return message
    parts = [each for each in message.parts if not isinstance(each, Document)]
    if message.role == "user" and message.documents and not message.text.strip():
        parts.append(Text("Summarise the attached files."))
    return Message(message.role, (*documents, *[Text(f"{told}\n")] * bool(told), *parts))
