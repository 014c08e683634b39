"""A reply's events, as the parts that every protocol sends."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from tokenglass.core.events import (
    Event,
    Failed,
    Finished,
    Logprob,
    PrefillProgress,
    Progress,
    PromptChanged,
    Stats,
    Token,
)
from tokenglass.core.messages import ToolCall
from tokenglass.core.requests import Request
from tokenglass.server.calls import CallRecord
from tokenglass.server.errors import ApiError, interrupted, too_long

Json = dict[str, Any]
LONGEST_SILENCE_S = 5.0  # of a stream; agents give up on one that sends only comments


@dataclass
class Part:
    """A piece of a reply. An empty one only shows the client that its call is alive."""

    text: str = ""
    reasoning: str = ""
    calls: Sequence[ToolCall] = ()
    logprobs: list[Sequence[Logprob]] = field(default_factory=list)  # a token each
    reason: str | None = None  # only the last has one: stop, length or tool_calls

    @property
    def is_empty(self) -> bool:
        return not (self.text or self.reasoning or self.calls or self.reason)


class Reply:
    """Takes in a call's events, notes them in its record, and gives them out as parts."""

    def __init__(self, model: str, record: CallRecord) -> None:
        self.model = model
        self.stats = Stats.blank()  # so far
        self.reasoning_tokens = 0
        self.stop_text = ""
        self.made_at = self.model_ready_at = monotonic()
        self._context = 0
        self._record = record
        self._events: asyncio.Queue[Token | Finished | ApiError] = asyncio.Queue()
        self._has_begun = asyncio.Event()  # prefill, or else the call has ended
        self._refusal: ApiError | None = None

    def begin(self, context: int) -> None:
        """Note that the model is loaded. The scheduler's thread calls it."""
        self._context, self.model_ready_at = context, monotonic()

    def hear(self, event: Event) -> None:
        record = self._record
        if not record.doing:
            return
        match event:
            case Progress():
                record.doing = event.progress.step
            case PromptChanged():
                record.change = event
            case PrefillProgress():
                record.doing, record.stats = "Reading the prompt", event.stats
                self.stats = event.stats
                self._has_begun.set()
            case Token() if self._has_begun.is_set() or event.stats.ttft_s is not None:
                self._has_begun.set()  # any earlier text was the client's own prefix
                record.doing, record.stats = "Writing", event.stats
                self._events.put_nowait(event)
            case Finished() if event.reason != "cancelled":
                record.doing, record.stats = "", event.stats
                self._events.put_nowait(event)
                self._has_begun.set()
            case Finished() | Failed():
                error = self._error_of(event)
                record.doing, record.error = "", str(error)
                self._refusal = None if self._has_begun.is_set() else error
                self._events.put_nowait(error)
                self._has_begun.set()

    async def wait_for_prefill(self) -> None:
        """Raise a refusal while it can still have its own status. A long wait is given up."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_begun.wait(), LONGEST_SILENCE_S)
        if self._refusal:
            raise self._refusal

    async def parts(self) -> AsyncIterator[Part]:
        """Yield the parts. Log probabilities wait for their text, so none leak a stop text."""
        waiting: list[Sequence[Logprob]] = []
        has_called = False
        last_sent = monotonic()
        while True:
            event = await self._next_event(last_sent + LONGEST_SILENCE_S - monotonic())
            part = Part()
            if isinstance(event, ApiError):
                raise event
            if isinstance(event, Finished):
                self.stats, self.stop_text = event.stats or self.stats, event.stop_text
                reason = "tool_calls" if has_called and event.reason == "stop" else event.reason
                yield Part(logprobs=waiting * (reason == "length"), reason=reason)
                return
            if event:
                waiting += [event.logprobs] if event.logprobs else []
                has_called |= bool(event.calls)
                if event.reasoning:
                    self.reasoning_tokens = event.stats.reply_tokens
                if not (event.text or event.reasoning or event.calls):
                    continue
                part, waiting = Part(event.text, event.reasoning, event.calls, waiting), []
            yield part
            last_sent = monotonic()

    async def joined(self) -> Part:
        parts = [part async for part in self.parts()]
        return Part(
            "".join(part.text for part in parts),
            "".join(part.reasoning for part in parts),
            [call for part in parts for call in part.calls],
            [token for part in parts for token in part.logprobs],
            parts[-1].reason,
        )

    async def _next_event(self, patience_s: float) -> Token | Finished | ApiError | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s):
                return await self._events.get()
        return None

    def _error_of(self, event: Finished | Failed) -> ApiError:
        if isinstance(event, Finished):
            return interrupted()
        if event.too_long:
            return too_long(self._context, event.message)
        if event.refused:
            return ApiError(400, event.message, "invalid_value")
        return ApiError(500, event.message)


class Exchange:
    """One call in one protocol: what it asks, and how its reply is written."""

    request: Request
    model: str  # as the caller names it
    streams: bool
    media_type = "text/event-stream"
    keep_alive_s: float | None = None  # how long the model is to stay, if the caller says
    least_context = 0  # that the caller counts on
    only_loads = False  # it asks for no reply, so it has no request

    async def whole(self, reply: Reply) -> Json:
        raise NotImplementedError

    def chunks(self, reply: Reply) -> AsyncIterator[str]:
        raise NotImplementedError


def named_event(content: Json) -> str:
    return f"event: {content['type']}\ndata: {json.dumps(content)}\n\n"
