"""One reply: prefill what the cache lacks of the prompt, then take one cached step a token."""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from tokenglass.core.backend import Channel
from tokenglass.core.errors import Cancelled, PromptError
from tokenglass.core.events import (
    Adjusted,
    BeamStep,
    Finished,
    FinishReason,
    LoadProgress,
    Logprob,
    PrefillProgress,
    PromptTokens,
    Stats,
    Token,
)
from tokenglass.core.picture_tokens import picture_runs, text_tokens
from tokenglass.core.requests import Prompt, Request
from tokenglass.core.steps import Compute, InThread, Steps
from tokenglass.core.trace import TokenRecord
from tokenglass.engine.beams import Beam, BeamSearch
from tokenglass.engine.cache.cached_model import CachedModel
from tokenglass.engine.cache.uncached import UncachedRows
from tokenglass.engine.loops import LoopGuard
from tokenglass.engine.recording import record_allowed, record_token, token_logprobs
from tokenglass.engine.sampling import LogitBias, Sampler, TokenIds
from tokenglass.engine.sight import PictureSight
from tokenglass.engine.speculation import Stepper
from tokenglass.kernels.layout import Floats
from tokenglass.runners.base import Rows
from tokenglass.text.chat_format import ChatFormat
from tokenglass.text.streaming import TextDelta

# The next prompt may differ from this one near its end, where a template opens the reply.
CHECKPOINT_MARGIN = 8
GPU_LOOK_EVERY_S = 0.5
ROOM_FOR_AN_ANSWER = 1024  # tokens, or a quarter of the limit, that reasoning may not take
SHORTEST_SHARED_LIMIT = 64


class LogitsMask(Protocol):
    def allowed(self, vocabulary: int) -> TokenIds:
        """List the tokens that may come next, in ascending order."""

    def add(self, token_id: int) -> None:
        """Take note of a token that the reply has."""


def prefill(
    model: CachedModel,
    stepper: Stepper,
    token_ids: Sequence[int],
    checkpoints: Collection[int],
    report: Callable[[int], None],
    pause: int = 0,
) -> Steps[Floats]:
    """Read the tokens that the cache lacks, many a pass, and return the logits after the last.

    Afterwards the cache can be rewound to each of `checkpoints`. `report` hears its new lengths,
    of which `pause` is one.
    """
    cache, runner = model.cache, model.runner
    start = cache.length
    ends = {*range(start, len(token_ids), runner.prefill_chunk), len(token_ids), pause}
    if not cache.rewinds_anywhere:
        ends.update(checkpoints)
    for run in picture_runs(token_ids) if runner.reads_pictures_whole else ():
        ends.difference_update(run[1:])
    for end in sorted(end for end in ends if end > start):
        if cache.length in checkpoints:
            cache.checkpoint()
        logits = yield from stepper.prefill(token_ids[cache.length : end], len(token_ids) - end)
        report(end)
    return logits


class Reply:
    def __init__(
        self,
        model: CachedModel,
        chat: ChatFormat,
        request: Request,
        prompt: Prompt,
        stepper: Stepper,
        constraint: LogitsMask | None,
        stats: Stats,
        channel: Channel,
        is_batched: Callable[[], bool],
        started: float,
    ) -> None:
        self._model = model
        self._chat = chat
        self._request = request
        self._prompt = prompt
        self._channel = channel
        self._tell = channel.tell
        self._cancel = channel.cancelled
        self._is_batched = is_batched
        self._decoding = request.decoding  # its sampling and its limit may change in mid-reply
        self.stop_ids: Collection[int] = chat.stop_ids
        self.sight: PictureSight | None = None
        self.partings: Collection[int] = ()  # lengths at which later prompts may leave this one
        self.opening = 0  # the length at which `on_opening` is called
        self.on_opening: Callable[[], object] = bool
        self._prompt_ids = [*prompt.token_ids, *request.prefix_tokens]
        self._last_choice = self._next_gpu_look = started
        self._step_s = 0.0
        self._vocabulary = 0  # the length of the model's logits, once there are any
        self._sampler = Sampler(
            text_tokens(prompt.token_ids), request.decoding.seed, request.penalty_window
        )
        self._bias = LogitBias(request.logit_bias)
        self._constraint = constraint
        self._calls = chat.call_parser(request.offer)
        self._text = chat.reply_text(
            prompt.token_ids, request.decoding.stop, request.raw_prompt is not None, self._calls
        )
        self._written = TextDelta()
        self._stepper = stepper
        self._rows: Rows | None = None
        self._closing: deque[int] = deque()
        is_guarded = request.decoding.loop_guard and request.schema is None
        self._guard = LoopGuard(text_tokens(prompt.token_ids), chat.piece) if is_guarded else None
        self._stats = replace(stats, seed=self._sampler.seed)

    def generate(self) -> Steps[Finished]:
        reason: FinishReason
        try:
            self._begin()
            logits = yield from self._prefill()
            self._take_adjustment()
            if not self._request.decoding.cache:
                self._rows = UncachedRows(self._model, self._prompt_ids)
                self._model.rewind(0)
            searches = self._request.decoding.beams > 1
            reason = yield from self._search(logits) if searches else self._decode(logits)
        except Cancelled:
            reason = "cancelled"
        self._rows = None
        self._stepper.take_back()
        self._model.rewind(len(self._prompt_ids) + self._stats.decode_steps)
        stats = self._measure()
        held_back = self._token(None, self._text.flush(), stats)
        if held_back.text or held_back.reasoning or held_back.calls:
            self._tell(held_back)
        return Finished(self._request.id, reason, stats, self._text.stop_text)

    def _begin(self) -> None:
        request = self._request
        prompt_ids = tuple(self._prompt.token_ids)
        if request.traced:
            piece = self._chat.piece
            prefix = request.prefix_tokens if any(request.prefix_text) else ()
            given = tuple((token_id, piece(token_id)) for token_id in prefix)
            self._tell(PromptTokens(request.id, prompt_ids, tuple(map(piece, prompt_ids)), given))
        for token_id in request.prefix_tokens:
            self._add(token_id)
            if self._guard:
                self._guard.add(token_id)
            self._written = self._written.then(
                self._text.push(token_id, not any(request.prefix_text))
            )
        if request.prefix_tokens:
            self._tell(self._token(None, self._written, self._measure()))

    def _prefill(self) -> Steps[Floats]:
        prompt_ids = self._prompt_ids
        reused = self._stats.reused_tokens
        self._tell(PrefillProgress(self._request.id, self._measure()))
        yield from self._encode_pictures(prompt_ids[reused:])
        began = perf_counter()

        def report(end: int) -> None:
            stats = self._measure(prefilled_tokens=end - reused, prefill_s=perf_counter() - began)
            self._tell(PrefillProgress(self._request.id, stats))
            if end == self.opening:
                self.on_opening()

        checkpoints = {*self.partings, max(len(prompt_ids) - CHECKPOINT_MARGIN, reused)}
        return (
            yield from prefill(
                self._model, self._stepper, prompt_ids, checkpoints, report, self.opening
            )
        )

    def _encode_pictures(self, token_ids: Sequence[int]) -> Steps[None]:
        """Run the vision encoder beside the other jobs. Prefill would hold them all up for it."""
        keys = self.sight.unencoded(token_ids) if self.sight else []
        for done, key in enumerate(keys):
            assert self.sight
            which = f"picture {done + 1} of {len(keys)}" if keys[1:] else "the picture"
            self._channel.report(LoadProgress(f"Looking at {which}"))
            yield InThread(partial(self.sight.encode, key, self._cancel), uses_cores=True)
            self._tell(PrefillProgress(self._request.id, self._stats))

    def _decode(self, logits: Floats) -> Steps[FinishReason]:
        """Choose a token, show it, read it, and go round again."""
        request = self._request
        sampler = self._sampler
        self._vocabulary = len(logits)
        written = 0
        while True:
            token_id = request.next_token
            allowed = self._constraint.allowed(len(logits)) if self._constraint else None
            if written or token_id is None:
                token_id = sampler.choose(self._bias.added_to(logits), self._decoding, allowed)
                token_id = self._unless_closing(token_id, written, allowed)
            elif allowed is not None and token_id not in allowed:
                raise PromptError("That token doesn't fit the schema.")
            timing = self._time_step(written)
            record = self._record(logits, sampler.seen, token_id, allowed)
            if token_id in self.stop_ids:
                stats = self._measure(**timing)
                if record:
                    self._tell(Token(request.id, None, "", "", stats, record))
                return "stop"
            self._add(token_id)
            written += 1
            stats = self._measure(reply_tokens=written, **timing)
            logprobs = token_logprobs(logits, token_id, request.top_logprobs, self._chat.piece)
            self._tell(self._token(token_id, self._text.push(token_id), stats, record, logprobs))
            self._take_adjustment()
            if self._text.stopped or self._ends_in_a_loop(token_id, written):
                return "stop"
            if written >= self._limit():
                return "length"
            if self._cancel.is_set():
                return "cancelled"
            if self._rows:
                yield Compute()
                logits = self._rows.forward([token_id], self._cancel)[0]
            else:
                # Beside other replies, a draft would need a pass of its own.
                room = 0 if self._is_batched() else self._limit() - written - 1
                logits = yield from self._stepper.logits_after(token_id, room, self._as_sampled)

    def _as_sampled(self, logits: Floats, guesses: Sequence[int]) -> Floats:
        """Give a drafter's logits the reply's bias and penalties, or it would guess in vain."""
        if lacking := max(self._vocabulary - len(logits), 0):
            logits = np.pad(logits, (0, lacking), constant_values=-np.inf)
        return self._sampler.penalised(self._bias.added_to(logits), self._decoding, guesses)

    def _unless_closing(self, chosen: int, written: int, allowed: TokenIds | None) -> int:
        """Return the chosen token, or the next of those that close the reasoning for the model."""
        limit = self._limit()
        room = min(limit // 4, ROOM_FOR_AN_ANSWER) if limit >= SHORTEST_SHARED_LIMIT else 0
        is_spent = written >= min(self._decoding.thinking_budget, limit - room)
        if self._text.is_reasoning and (is_spent or chosen in self.stop_ids):
            self._close_reasoning(written)
        while self._closing:
            if allowed is None or self._closing[0] in allowed:
                return self._closing.popleft()
            self._closing.popleft()
        return chosen

    def _close_reasoning(self, written: int) -> None:
        """It is done once, since a model that opens its reasoning again might never end."""
        if self._stats.reasoning_cut_at is None:
            self._stats = replace(self._stats, reasoning_cut_at=written)
            self._closing.extend(self._chat.encode_closing())

    def _ends_in_a_loop(self, token_id: int, written: int) -> bool:
        """A loop in the reasoning ends only that."""
        start = self._guard.add(token_id) if self._guard else None
        if start is None or self._closing or (self._calls and self._calls.is_in_call):
            return False
        if self._text.is_reasoning and self._stats.reasoning_cut_at is None:
            self._close_reasoning(written)
            return False
        self._stats = replace(self._stats, loop_at=start)
        return True

    def _search(self, logits: Floats) -> Steps[FinishReason]:
        """Grow the beams a token at a time. Tokens go out once every beam agrees on them."""

        def describe(
            row: Floats, seen: Collection[int], token_id: int
        ) -> tuple[bytes, TokenRecord | None]:
            return self._chat.piece(token_id), self._record(row, seen, token_id)

        request = self._request
        steps = 0
        logits = logits[None]
        sent = 0
        root = Beam((), 0.0, self._text, self._written, frozenset(self._sampler.seen))
        search = BeamSearch(root, request, self.stop_ids, describe)
        rows = self._rows = self._rows or self._model.runner.fork(self._model.cache)
        reason: FinishReason = "cancelled"
        try:
            while True:
                stats = self._measure(reply_tokens=steps + 1, **self._time_step(steps))
                only = None if steps else request.next_token
                steps += 1
                nodes = search.advance(logits, steps >= self._limit(), only)
                for step in search.agreed(sent):
                    sent += 1
                    self._written = self._written.then(step.piece)
                    self._tell(Token(request.id, step.token_id, *step.piece, stats, step.record))
                lead = search.leader.written.after(self._written)
                self._tell(BeamStep(request.id, tuple(nodes), search.endings, *lead, stats))
                self._take_adjustment()
                if not search.running:
                    reason = "stop" if search.leader.has_stopped else "length"
                    break
                if self._cancel.is_set():
                    break
                yield Compute()
                rows.select_rows([beam.row for beam in search.running])
                last_tokens = [beam.steps[-1].token_id or 0 for beam in search.running]
                logits = rows.forward(last_tokens, self._cancel)
        except Cancelled:
            pass
        best = search.leader
        self._text = best.text
        stats = self._measure(reply_tokens=sum(step.token_id is not None for step in best.steps))
        self._tell(BeamStep(request.id, (), search.endings, "", "", stats))
        for step in best.steps[sent:]:
            self._tell(Token(request.id, step.token_id, *step.piece, stats, step.record))
        return reason

    def _take_adjustment(self) -> None:
        if decoding := self._channel.take_adjustment():
            self._decoding = decoding
            self._tell(Adjusted(self._request.id, decoding))

    def _add(self, token_id: int) -> None:
        self._sampler.add(token_id)
        if self._constraint:
            self._constraint.add(token_id)

    def _token(
        self,
        token_id: int | None,
        piece: TextDelta,
        stats: Stats,
        record: TokenRecord | None = None,
        logprobs: tuple[Logprob, ...] = (),
    ) -> Token:
        calls = self._calls.take() if self._calls else ()
        is_calling = bool(self._calls and self._calls.is_in_call)
        return Token(self._request.id, token_id, *piece, stats, record, logprobs, calls, is_calling)

    def _limit(self) -> int:
        return min(self._decoding.max_tokens, self._stats.context - len(self._prompt_ids))

    def _time_step(self, steps: int) -> dict[str, float]:
        now = perf_counter()
        self._step_s = now - self._last_choice
        self._last_choice = now
        if not steps:
            return {"ttft_s": self._step_s}
        return {"decode_steps": steps, "decode_s": self._stats.decode_s + self._step_s}

    def _record(
        self, logits: Floats, seen: Collection[int], token_id: int, allowed: TokenIds | None = None
    ) -> TokenRecord | None:
        if not self._request.traced:
            return None
        if allowed is not None:
            return record_allowed(logits, allowed, seen, token_id, self._step_s, self._chat.piece)
        return record_token(logits, seen, token_id, self._step_s, self._chat.piece)

    def _measure(self, **changes: Any) -> Stats:
        cache = self._model.cache
        rows = self._rows
        if (gpu := self._model.runner.gpu) and perf_counter() >= self._next_gpu_look:
            self._next_gpu_look = perf_counter() + GPU_LOOK_EVERY_S
            changes["gpu_free_bytes"] = gpu.free_memory()
        layer_bytes = cache.layer_bytes
        in_rows = self._stats.decode_steps if rows and cache.length else 0
        used = rows.held_bytes if rows else sum(layer_bytes)
        self._stats = replace(
            self._stats,
            kv_tokens=cache.length + in_rows,
            kv_bytes=used,
            kv_layer_bytes=layer_bytes,
            kv_reserved_bytes=max(cache.reserved_bytes, used),
            drafted_tokens=self._stepper.drafted,
            accepted_tokens=self._stepper.accepted,
            drafter=self._stepper.drafter_name,
            **changes,
        )
        return self._stats
