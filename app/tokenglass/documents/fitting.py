"""Chooses what a model gets of a chat's documents: all, the best passages, or notes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from threading import Event as CancelFlag

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import ContextError
from tokenglass.core.messages import (
    MAX_MESSAGE_CHARACTERS,
    Document,
    Message,
    Text,
    ToolResult,
    documents_in,
)
from tokenglass.core.sources import Given, Passage
from tokenglass.documents.library import Library
from tokenglass.documents.passages import excerpts
from tokenglass.documents.summaries import Write, take_notes
from tokenglass.documents.summary_requests import names_file, wants_summary
from tokenglass.text.prompt import reply_budget

MOST_CHARACTERS_PER_TOKEN = 12  # longer documents aren't even counted
MOST_PASSAGE_TOKENS = 3000  # more would lengthen the wait, and rarely hold the answer
LEAST_ROOM = 64
SLACK = 8  # tokens, for the joins between texts that were counted apart
MOST_MISSES = 3  # passages in a row that don't fit
ANSWER_CHARACTERS = 300  # of the last one, that join a follow-up's query


@dataclass(frozen=True)
class Reader:
    """The model that will read the documents."""

    context: int
    count_text: Callable[[str], int]
    count_prompt: Callable[[Sequence[Message]], int]
    write: Write


def fit_documents(
    messages: Sequence[Message],
    reply_limit: int,
    reader: Reader,
    library: Library,
    report: ProgressCallback,
    cancel: CancelFlag,
) -> tuple[tuple[Message, ...], Given]:
    """Return the chat to send. Unless it all fits, its documents move to the last message."""
    documents = documents_in(messages)
    whole = Given("whole", tuple(Passage(n, 0, len(each.text)) for n, each in enumerate(documents)))
    budget = reply_budget(reader.context, reply_limit)
    length = sum(len(each.text) + len(each.opening_tag) + 12 for each in documents)
    longest = MAX_MESSAGE_CHARACTERS - max(len(message.text) for message in messages)
    may_fit = length <= min(MOST_CHARACTERS_PER_TOKEN * reader.context, longest)
    system = [message for message in messages[:-1] if message.role == "system"]
    is_first = len(messages) == len(system) + 1  # so no earlier turn can be pushed out
    limit = reader.context - min(reply_limit, reader.context // 8) if is_first else budget
    if may_fit and reader.count_prompt(messages) <= limit:
        return tuple(messages), whole

    bare = [*map(_without_documents, messages)]
    asked = max((at for at, each in enumerate(bare) if each.role == "user"), default=0)
    room = _room_for_files([*system, *bare[asked:]], bare, budget, reader)

    # A short file that came after a long one goes in whole, and the search gets what is left.
    latest = _attached_last(messages)
    share = room if messages[-1].documents else room // 2
    taken = _tokens_if_within(documents[latest.start :], share, reader)
    short = whole.passages[latest.start :] if taken else ()
    question = messages[asked].text
    if may_fit and _tokens(documents, reader) <= room:
        given = whole
        parts = documents
    elif wants_summary(question) and (question.strip() or messages[asked].documents) and not short:
        given = _summarise(messages, question, reader, room, report)
        parts = [Document("Notes on the attached files, in order", given.notes)]
    else:
        ranking = library.rank(documents, _queries(messages[: asked + 1]), report, cancel)
        ranked = [each for each in ranking.passages if not (short and each.document in latest)]
        ranked = _favouring(ranked, latest) if messages[-1].documents else ranked
        left = min(room - taken, MOST_PASSAGE_TOKENS)
        passages = (*_best(documents, ranked if left >= LEAST_ROOM else [], left, reader), *short)
        given = Given("passages", passages, caveat=ranking.caveat)
        parts = excerpts(documents, passages)
    return (*bare[:-1], _with_documents(bare[-1], parts)), given


def _room_for_files(
    needed: Sequence[Message], chat: Sequence[Message], budget: int, reader: Reader
) -> int:
    """Count the tokens left by the `needed` messages, and by a share for the rest of the chat."""
    fixed = reader.count_prompt(needed)
    room = budget - fixed - min(reader.count_prompt(chat) - fixed, budget // 4) - SLACK
    if room < LEAST_ROOM:
        raise ContextError(
            f"This message takes {fixed:,} tokens with the system prompt, which leaves its files "
            f"no room in the context of {reader.context:,}. Shorten it, or use a larger context."
        )
    return room


def _favouring(ranked: list[Passage], documents: range) -> list[Passage]:
    """Give these documents at least every second passage."""
    theirs = (each for each in ranked if each.document in documents)
    return [*dict.fromkeys(filter(None, chain(*zip_longest(theirs, ranked))))]


def _without_documents(message: Message) -> Message:
    parts = [
        replace(part, documents=()) if isinstance(part, ToolResult) else part
        for part in message.parts
        if not isinstance(part, Document)
    ]
    if message.documents and message.role == "user" and not message.text.strip():
        parts.append(Text("Summarise the attached files."))
    return Message(message.role, tuple(parts))


def _with_documents(message: Message, documents: Sequence[Document]) -> Message:
    if not message.tool_results:
        return Message(message.role, (*documents, *message.parts))
    last = message.tool_results[-1]
    given = replace(last, documents=tuple(documents))
    return Message(message.role, tuple(given if part is last else part for part in message.parts))


def _tokens(documents: Sequence[Document], reader: Reader) -> int:
    return reader.count_text("\n\n".join(each.prompt_text for each in documents))


def _tokens_if_within(documents: Sequence[Document], most: int, reader: Reader) -> int:
    """Return 0 if they take more."""
    length = sum(len(each.text) for each in documents)
    if length > min(MOST_CHARACTERS_PER_TOKEN * most, MAX_MESSAGE_CHARACTERS // 2):
        return 0
    tokens = _tokens(documents, reader) + SLACK
    return tokens if tokens <= most else 0


def _attached_last(messages: Sequence[Message]) -> range:
    latest = next(message.documents for message in reversed(messages) if message.documents)
    count = len(documents_in(messages))
    return range(count - len(latest), count)


def _queries(messages: Sequence[Message]) -> list[str]:
    """A follow-up, such as "And who built it?", may name its subject only in the turns before."""
    *earlier, question = (message.text for message in messages if message.role == "user")
    if not earlier:
        return [question]
    answer = messages[-2].text[:ANSWER_CHARACTERS] if messages[-2].role == "assistant" else ""
    return [question, "\n".join([question, *earlier[:-3:-1], answer])]


def _best(
    documents: Sequence[Document], ranked: Sequence[Passage], room: int, reader: Reader
) -> tuple[Passage, ...]:
    chosen: list[Passage] = []
    misses = 0
    left = room
    for passage in ranked:
        size = _tokens(excerpts(documents, [passage]), reader)
        while not chosen and size > room and passage.end - passage.start > 1:  # a tiny context
            end = passage.start + max((passage.end - passage.start) * room // size - 20, 1)
            passage = Passage(passage.document, passage.start, end)
            size = _tokens(excerpts(documents, [passage]), reader)
        if size <= left:
            chosen.append(passage)
            left -= size
        elif (misses := misses + 1) == MOST_MISSES:
            break
    return tuple(sorted(chosen))


def _summarise(
    messages: Sequence[Message], question: str, reader: Reader, room: int, report: ProgressCallback
) -> Given:
    """ "This" means the files that the question names, or else those attached last."""
    documents = documents_in(messages)
    named = [n for n, each in enumerate(documents) if names_file(question, each.name)]
    wanted = named or _attached_last(messages)
    overhead = reader.count_prompt([Message.of("user", "Summarise.")]) + 40
    part_tokens = min(
        reader.context - overhead - min(200, reader.context // 4), MOST_PASSAGE_TOKENS
    )
    room = min(room, MOST_PASSAGE_TOKENS) - 24  # for the tags around the notes
    return take_notes(documents, wanted, part_tokens, room, reader.count_text, reader.write, report)
