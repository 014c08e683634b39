"""What the model is given of a long chat, in which a summary may stand in for the first turns."""

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from tokenglass.backends.host import ModelHost
from tokenglass.backends.pool import Model
from tokenglass.backends.side_requests import write_note
from tokenglass.core.backend import Channel
from tokenglass.core.errors import Cancelled, ContextError
from tokenglass.core.messages import Document, Message, documents_in
from tokenglass.core.settings import ModelOptions
from tokenglass.core.sources import Given, Passage
from tokenglass.store.records import Chat, ChatMessage

INTRODUCTION = "A summary of the earlier part of this conversation:"
SPEAKERS = {"user": "User", "assistant": "Assistant"}
SUMMARY_TOKENS = 600  # at most, and a sixth of the context
PART_TOKENS = 3000  # read at a time
PROMPT_TOKENS = 96  # of the instruction around a part
INSTRUCTION = (
    "That was a conversation. Summarise it in at most {} words of plain prose, in its language. "
    "Say what the user asked for and what was decided. Keep names, numbers and facts."
)
OPENING = "The user"  # without it, a small model copies the conversation


class HistorySummary(NamedTuple):
    text: str
    messages: int  # that it stands in for; 0 if there is none
    last_id: str  # of those


class History(NamedTuple):
    messages: tuple[Message, ...]  # to send
    summarised: int  # the chat's first messages, for which a summary stands in
    given: dict[int, Given]  # by the places of the replies that were given it


def summary_in(chat: Chat, path: Sequence[ChatMessage]) -> HistorySummary:
    """Find the summary that covers most of a branch, and leaves its last question."""
    summaries = chat.setup.history_summaries
    has_question = False
    for place in reversed(range(len(path) if summaries else 0)):
        message = path[place]
        if has_question and message.id in summaries:
            return HistorySummary(summaries[message.id], place + 1, message.id)
        has_question = has_question or message.role == "user"
    return HistorySummary("", 0, "")


def first_seen(path: Sequence[ChatMessage], summary: HistorySummary) -> int:
    """Return the place of the first message that the model still reads word for word."""
    for message in reversed(path):
        if (generation := message.generation) and (stats := generation.stats):
            if not stats.left_out_turns:
                break
            cut = min(generation.summarised + stats.left_out_turns, len(path) - 2)
            return max(cut, summary.messages)
    return summary.messages


def history_for(chat: Chat, question_id: str | None, instructions: str = "") -> History:
    """Build the messages up to a question. A project's `instructions` open the system prompt."""
    path = chat.path_to(question_id)
    summary = summary_in(chat, path)
    system = [each for each in (instructions, chat.system_prompt) if each.strip()]
    system += [f"{INTRODUCTION}\n{summary.text}"] if summary.messages else []
    messages = [Message(each.role, each.parts) for each in path[summary.messages :]]
    if documents := documents_in(path[: summary.messages]):  # they can still be asked about
        first = next(place for place, each in enumerate(messages) if each.role == "user")
        messages[first] = Message("user", (*documents, *messages[first].parts))
    opening = [Message.of("system", "\n\n".join(system))] if system else []
    replies = enumerate((each.generation for each in path[summary.messages :]), len(opening))
    given = {at: each.given for at, each in replies if each and each.given}
    return History((*opening, *messages), summary.messages, given)


def as_transcript(earlier: HistorySummary, messages: Sequence[ChatMessage]) -> str:
    said = (f"{SPEAKERS[each.role]}: {each.text}" for each in messages if each.text.strip())
    return "\n\n".join(filter(None, [earlier.text, *said]))


def summarise(transcript: str, host: ModelHost, options: ModelOptions, channel: Channel) -> str:
    """Write a summary, and wait for it. The model is loaded if need be."""
    with host.holding(options, channel) as model:
        return _summarise(transcript, host, model, channel)


def _summarise(transcript: str, host: ModelHost, model: Model, channel: Channel) -> str:
    from tokenglass.documents.passages import split
    from tokenglass.documents.summaries import take_notes

    if not (backend := model.backend):
        raise Cancelled
    context = backend.usable_context(channel.cancelled)
    room = min(context // 6, SUMMARY_TOKENS)
    part_tokens = min(context - PROMPT_TOKENS - context // 4, PART_TOKENS)
    if part_tokens < PROMPT_TOKENS:
        raise ContextError(f"A context of {context:,} tokens is too small to write a summary in.")
    if not transcript.strip():
        raise ContextError("These messages have no text to summarise.")

    def write(part: Message, limit: int) -> str:
        text = "\n\n".join(document.text for document in part.documents)
        question = Message.of("user", f"{text}\n\n---\n{INSTRUCTION.format(limit // 2)}")
        opening = "" if model.info.is_server else OPENING  # not every server can continue a text
        work = partial(write_note, question, limit, opening=opening)
        return tidy_note(host.submit(model, work, cancelled=channel.cancelled).result())

    documents = [Document("conversation", transcript)]
    count = backend.count_tokens
    passages = [Passage(0, *extent) for extent in split(documents[0])]
    return take_notes(documents, passages, part_tokens, room, count, write, channel.report).notes


def tidy_note(note: str) -> str:
    """Drop repeated sentences, and a last one that was cut off."""
    sentences = [*dict.fromkeys(filter(None, re.split(r"(?<=[.!?])\s+|(?<=[。！？])", note)))]
    if len(sentences) > 1 and not sentences[-1].endswith(tuple(".!?。！？")):
        sentences.pop()
    return " ".join(sentences)
