"""Writes chats out, as JSON or Markdown."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from threading import Event as CancelFlag

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import Cancelled
from tokenglass.core.events import LoadProgress
from tokenglass.core.messages import Picture
from tokenglass.store.database import ChatStore
from tokenglass.store.formats import own
from tokenglass.store.formats.tool_calls import fenced
from tokenglass.store.markdown import image, literal, quoted, rewritten, typed
from tokenglass.store.records import Chat, ChatMessage

FORMATS = {
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "html",
    ".htm": "html",
    ".pdf": "pdf",
}
SPEAKERS = {"user": "You", "assistant": "Assistant"}


def format_for(file: Path) -> str:
    return FORMATS.get(file.suffix.lower(), "json")


def file_name_for(title: str) -> str:
    """Make a file name, without a suffix, that is safe on every system."""
    return "chat " + " ".join(re.sub(r"[^\w\- ]", " ", title).split())[:60].strip()


def stored_chats(
    store: ChatStore, chat_ids: list[str], report: ProgressCallback, cancel: CancelFlag
) -> Iterator[Chat]:
    for done, chat_id in enumerate(chat_ids):
        if cancel.is_set():
            raise Cancelled
        if done % 20 == 0:
            report(LoadProgress("Exporting", done, len(chat_ids)))
        if chat := store.load(chat_id):
            yield chat


def exported(
    store: ChatStore, chat_ids: list[str], kind: str, report: ProgressCallback, cancel: CancelFlag
) -> Iterator[str]:
    chats = stored_chats(store, chat_ids, report, cancel)
    if kind == "markdown":
        yield from (
            ("\n" if n else "") + "\n\n".join(_markdown(chat)) + "\n"
            for n, chat in enumerate(chats)
        )
        return
    yield f'{{"version": {own.VERSION}, "chats": ['
    for number, chat in enumerate(chats):
        for message in chat.messages.values():
            message.trace = store.load_trace(message.id) if message.generation else None
        yield ("," if number else "") + "\n" + json.dumps(own.as_record(chat), ensure_ascii=False)
    yield "\n]}\n"


def _markdown(chat: Chat) -> Iterator[str]:
    """Write the branch on show as Markdown."""
    yield f"# {literal(chat.title)}"
    if chat.system_prompt.strip():
        yield from ("## System prompt", typed(chat.system_prompt))
    for message in chat.branch():
        yield f"## {SPEAKERS[message.role]}"
        for each in message.attachments:
            if isinstance(each, Picture):
                yield image(each.name, each.data_url)
            else:
                yield from (f"Attached: {literal(each.name)}", fenced(each.text))
        if reasoning := rewritten(message.reasoning):
            yield quoted(reasoning)
        if text := _text(message):
            yield text
        yield from _calls(message)
        if sources := "\n".join(_sources(chat, message)):
            yield from ("Sources:", sources)


def _text(message: ChatMessage) -> str:
    if message.role == "user":
        return typed(message.text)
    if message.text and message.generation and message.generation.schema is not None:
        return fenced(message.text, "json")
    return rewritten(message.text)


def _calls(message: ChatMessage) -> Iterator[str]:
    for call in message.tool_calls:
        yield from (f"Tool call to {literal(call.name)}:", fenced(call.arguments, "json"))
        if result := message.result_of(call):
            yield from (f"Result ({result.outcome}):", fenced(result.prompt_text))


def cited(chat: Chat, message: ChatMessage) -> Iterator[tuple[str, list[str]]]:
    """Yield each sentence of a reply with its sources, or else each passage that it was given."""
    generation = message.generation
    if not (generation and generation.given):
        return
    documents = chat.documents_for(message)
    if (query := generation.given.query) and query.table.is_in(documents):
        opening, *result = query.lines(documents)
        yield opening, result
    for sentence in generation.sources or ():
        passages = (each.passage for each in sentence.sources if each.passage.is_in(documents))
        quotes = [f"{each.place(documents)}: “{each.text(documents)}”" for each in passages]
        yield f"{message.text[sentence.start : sentence.end]} ({sentence.verdict})", quotes
    if generation.sources is None and generation.given.how == "passages":
        passages = (each for each in generation.given.passages if each.is_in(documents))
        if places := "; ".join(dict.fromkeys(each.place(documents) for each in passages)):
            yield f"The model read passages of: {places}", []


def _sources(chat: Chat, message: ChatMessage) -> Iterator[str]:
    for line, quotes in cited(chat, message):
        yield f"- {literal(line)}"
        yield from (f"  - {literal(quote)}" for quote in quotes)
