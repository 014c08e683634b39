"""Turns a server's chunks into tokens and figures."""

import math
from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter
from typing import Any

from tokenglass.core.errors import ServerError
from tokenglass.core.events import FinishReason, Stats, Token
from tokenglass.core.messages import ToolCall
from tokenglass.core.requests import Request
from tokenglass.core.textfiles import well_formed
from tokenglass.core.tools import as_json
from tokenglass.core.trace import MIN_LOGPROB, NO_ID, NO_RANKING, Candidate, TokenRecord
from tokenglass.text.calls.parser import new_call_id
from tokenglass.text.splitters import ServerSplitter
from tokenglass.text.streaming import TextDelta

BROKEN_OFF = ("abort", "error", "content_filter")


class ChunkReader:
    """Times are taken as chunks arrive. Counts are estimates until the server gives its own."""

    def __init__(self, request: Request, stats: Stats) -> None:
        self._request = request
        self.stats = stats
        self._splitter = ServerSplitter(may_be_open=not any(request.prefix_text))
        self._started = self._last_arrival = perf_counter()
        self._first_tokens = 0  # they arrived together, so decode didn't time them
        self._calls: list[ToolCall] = []  # as far as they have come
        self._places: dict[object, int] = {}  # in that list, by the server's index
        self.has_reasoned = False
        self.reason: FinishReason | None = None

    def read(self, chunk: dict[str, Any]) -> Iterator[Token]:
        choice = (chunk.get("choices") or [{}])[0]
        delta = choice.get("delta") or choice.get("message") or {}
        text = well_formed(delta.get("content") or "")
        reasoning = well_formed(delta.get("reasoning_content") or delta.get("reasoning") or "")
        entries = (choice.get("logprobs") or {}).get("content") or []
        if text or reasoning or entries:
            seconds = self._count(len(entries) or 1)
            piece = self._splitter.push(text, reasoning)
            self.has_reasoned |= bool(piece.reasoning)
            for entry in entries or [None]:
                record = entry and _record(entry, seconds)
                yield Token(self._request.id, None, *piece, self.stats, record)
                piece = TextDelta()
        if calls := delta.get("tool_calls"):
            for call in calls:
                self._add_to_calls(call)
            if not (text or reasoning or entries):
                self._count(1)
            yield Token(self._request.id, None, "", "", self.stats, is_calling=True)
        if reason := choice.get("finish_reason"):
            if reason in BROKEN_OFF:
                raise ServerError(
                    f"The server broke the reply off, and gave the reason “{reason}”."
                )
            self.reason = "length" if reason == "length" else "stop"
        self._take_figures(chunk.get("usage") or {}, chunk.get("timings") or {})

    def flush(self) -> Iterator[Token]:
        """Yield what was held back. A call that was cut off can't be run, so it comes as text."""
        held_back = self._splitter.flush()
        calls = tuple(replace(call, arguments=call.arguments or "{}") for call in self._calls)
        if calls and self.reason != "stop":
            held_back = held_back.then(
                TextDelta("".join(f"\n{c.name} {c.arguments}" for c in calls))
            )
            calls = ()
        if any(held_back) or calls:
            yield Token(self._request.id, None, *held_back, self.stats, calls=calls)

    def _add_to_calls(self, delta: dict[str, Any]) -> None:
        function = delta.get("function") or {}
        arguments = function.get("arguments") or ""
        arguments = well_formed(arguments if isinstance(arguments, str) else as_json(arguments))
        name = well_formed(function.get("name") or "")
        index = delta.get("index")
        place = self._places.get(index)
        # Some servers give every call the same index. Ids are our own, since some repeat those too.
        if place is None or (name and self._calls[place].arguments):
            place = self._places[index] = len(self._calls)
            self._calls.append(ToolCall(new_call_id(), "", ""))
        call = self._calls[place]
        self._calls[place] = ToolCall(call.id, call.name or name, call.arguments + arguments)

    def _count(self, tokens: int) -> float:
        """Count tokens that have just arrived, and return the time that each took."""
        now = perf_counter()
        stats = self.stats
        self._first_tokens = self._first_tokens or tokens
        ttft_s = stats.ttft_s or now - self._started
        self.stats = replace(
            stats,
            reply_tokens=stats.reply_tokens + tokens,
            decode_steps=stats.reply_tokens + tokens - self._first_tokens,
            decode_s=max(now - self._started - ttft_s, 0.0),
            ttft_s=ttft_s,
        )
        span = now - self._last_arrival
        self._last_arrival = now
        return span / tokens

    def _take_figures(self, usage: dict[str, Any], timings: dict[str, Any]) -> None:
        stats = self.stats
        if written := int(usage.get("completion_tokens") or 0):
            hidden = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
            untimed = self._first_tokens + int(hidden) * (not self.has_reasoned)
            steps = max(written - untimed, 0)
            stats = replace(stats, reply_tokens=written, decode_steps=steps, estimated=False)
        if prompt := int(usage.get("prompt_tokens") or 0):
            stats = replace(stats, prompt_tokens=prompt)
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
            if cached is not None:
                fresh = prompt - int(cached)
                stats = replace(
                    stats, reused_tokens=int(cached), prefilled_tokens=fresh, reuse="server"
                )
        if milliseconds := timings.get("prompt_ms"):  # llama.cpp's
            stats = replace(stats, prefill_s=float(milliseconds) / 1000)
        self.stats = stats


def _record(entry: dict[str, Any], seconds: float) -> TokenRecord:
    chosen = _candidate(entry)
    # llama.cpp gives a chosen token the bytes of the whole character that it ends.
    top_logprobs = [
        each
        for each in map(_candidate, entry.get("top_logprobs") or ())
        if (each.piece != chosen.piece if each.token_id == NO_ID else each[0] != chosen.token_id)
    ]
    ranked = sorted([chosen, *top_logprobs], key=lambda each: -each.score)
    probability = math.exp(chosen.score)
    return TokenRecord(
        tuple(ranked), ranked.index(chosen), probability, seconds, NO_RANKING, NO_RANKING
    )


def _candidate(entry: dict[str, Any]) -> Candidate:
    piece = bytes(list(entry.get("bytes") or ())) or well_formed(entry.get("token") or "").encode()
    score = entry.get("logprob")
    token_id = entry.get("id")
    is_number = isinstance(score, int | float) and score > MIN_LOGPROB
    return Candidate(
        token_id if isinstance(token_id, int) else NO_ID,
        piece,
        min(float(entry["logprob"]), 0.0) if is_number else MIN_LOGPROB,
        False,
    )
