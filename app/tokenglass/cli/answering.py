"""Runs one of `ask`'s requests on the host, and shows its progress and its tokens."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from threading import Event as CancelFlag

from tokenglass.backends.host import ModelHost
from tokenglass.cli.progress import StatusLine
from tokenglass.cli.terminal import as_text
from tokenglass.core.errors import Cancelled
from tokenglass.core.events import (
    BeamStep,
    DocumentsGiven,
    Event,
    Failed,
    Finished,
    ModelInfo,
    PrefillProgress,
    PromptTokens,
    ReadingDocuments,
    Token,
)
from tokenglass.core.messages import Message, documents_in, make_parts
from tokenglass.core.requests import Request
from tokenglass.core.sources import Given, SourcedSentence, Written
from tokenglass.core.units import count_of


@dataclass
class Answer:
    ending: Finished | Failed
    tokens: list[Token] = field(default_factory=list)
    prompt_ids: tuple[int, ...] = ()  # only of a traced request
    given: Given | None = None
    model: ModelInfo | None = None  # as it is after the reply

    @property
    def text(self) -> str:
        return "".join(token.text for token in self.tokens)

    @property
    def message(self) -> Message:
        reasoning = "".join(token.reasoning for token in self.tokens)
        calls = [call for token in self.tokens for call in token.calls]
        return Message("assistant", make_parts(self.text, reasoning, calls))

    @property
    def token_ids(self) -> list[int]:
        return [token.token_id for token in self.tokens if token.token_id is not None]


def get_answer(host: ModelHost, request: Request, status: StatusLine, echo: bool) -> Answer:
    answer = Answer(Finished(request.id, "cancelled", None))

    def show(event: Event) -> None:
        if isinstance(event, ReadingDocuments):
            status.loading(event.progress)
        elif isinstance(event, DocumentsGiven):
            answer.given = event.given
        elif isinstance(event, PromptTokens):
            answer.prompt_ids = event.token_ids
        elif isinstance(event, PrefillProgress):
            status.show(f"Prefill… {event.stats.kv_tokens:,} of {event.stats.prompt_tokens:,}")
        elif isinstance(event, Token):
            status.clear()
            answer.tokens.append(event)
            if echo:
                _echo(event)
        elif isinstance(event, BeamStep):
            if not (echo and answer.tokens):
                status.show(f"Searching… {count_of(event.stats.reply_tokens, 'token')}")
        elif isinstance(event, Finished | Failed):
            answer.ending = event

    reply = host.submit(request, show)
    with _on_interrupt(partial(host.cancel, request.id)):
        answer.model = host.wait_for(reply)
    if echo and answer.tokens and (answer.text or not answer.message.tool_calls):
        print(flush=True)
    return answer


def find_sources(
    host: ModelHost, request: Request, answer: Answer, status: StatusLine
) -> tuple[SourcedSentence, ...]:
    assert answer.given
    documents = documents_in(request.messages)
    reply = Written(
        answer.prompt_ids,
        answer.token_ids,
        answer.text,
        documents,
        answer.given.passages,
        next(each.text for each in reversed(request.messages) if each.role == "user"),
    )
    cancel = CancelFlag()
    found = host.call_local(lambda backend: backend.find_sources(reply, status.loading, cancel))
    try:
        with _on_interrupt(cancel.set):
            return host.wait_for(found)
    except Cancelled:
        raise KeyboardInterrupt from None
    finally:
        status.clear()


def _echo(token: Token) -> None:
    for text, stream in ((token.reasoning, sys.stderr), (token.text, sys.stdout)):
        stream.write(as_text(text, stream))
        stream.flush()


@contextmanager
def _on_interrupt(cancel: Callable[[], None]) -> Iterator[None]:
    previous = signal.signal(signal.SIGINT, lambda *_: cancel())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
