"""The decode loop: reuse what is cached, prefill the rest, then take one cached step a token."""

from collections.abc import Collection, Generator, Iterator
from dataclasses import replace
from threading import Event as CancelFlag
from time import perf_counter
from typing import Any

import torch

from tokenglass.core.errors import Cancelled, PromptError
from tokenglass.core.events import (
    Event,
    Failed,
    Finished,
    FinishReason,
    PrefillProgress,
    Stats,
    Token,
)
from tokenglass.core.requests import Request
from tokenglass.engine.cached_model import CachedModel
from tokenglass.engine.devices import free_gpu_memory
from tokenglass.engine.failures import explain_failure
from tokenglass.engine.prompt import Prompt, build_prompt
from tokenglass.engine.runner import Runner
from tokenglass.engine.sampling import Sampler
from tokenglass.engine.speculation import Stepper
from tokenglass.engine.template import ChatFormat

# The next prompt may differ from this one near its end, where a template opens the reply.
CHECKPOINT_MARGIN = 8
GPU_LOOK_EVERY_S = 0.5


class Engine:
    """A loaded model. Its cache lives from one request to the next."""

    def __init__(self, runner: Runner[Any], chat: ChatFormat, context: int) -> None:
        self.model = CachedModel(runner)
        self.chat = chat
        self.context = context
        self.on_gpu = runner.placement.device == "cuda"

    def stream(self, request: Request, cancel: CancelFlag) -> Iterator[Event]:
        if cancel.is_set():
            yield Finished(request.id, "cancelled", None)
            return
        started = perf_counter()
        closing: Event
        try:
            limit = request.decoding.max_tokens
            prompt = build_prompt(self.chat, request.turns, self.context, limit)
            closing = yield from Reply(
                self, request, prompt, cancel, started, self.chat.stop_ids
            ).generate()
        except PromptError as error:
            closing = Failed(request.id, str(error), refused=True)
        except Exception as error:
            self.model.clear()  # it may be half written, and its memory may be what is lacking
            closing = Failed(request.id, explain_failure(error, "writing the reply"))
        yield closing


class Reply:
    """The generation of one reply."""

    def __init__(
        self,
        engine: Engine,
        request: Request,
        prompt: Prompt,
        cancel: CancelFlag,
        started: float,
        stop_ids: Collection[int],
    ) -> None:
        self._model = engine.model
        self._stop_ids = stop_ids
        self._request = request
        self._prompt_ids = prompt.token_ids
        self._cancel = cancel
        self._started = self._next_gpu_look = started
        self._on_gpu = engine.on_gpu
        self._sampler = Sampler(prompt.token_ids, request.decoding.seed)
        self._text = engine.chat.reply_text(prompt.token_ids, request.decoding.stop)
        self._stepper = Stepper(self._model, prompt.token_ids, engine.context, request, cancel)
        self._stats = Stats(
            context=engine.context,
            prompt_tokens=len(prompt.token_ids),
            reused_tokens=self._model.reuse(prompt.token_ids),
            left_out_turns=prompt.left_out_turns,
            seed=self._sampler.seed,
        )

    def generate(self) -> Generator[Event, None, Finished]:
        reason: FinishReason
        try:
            logits = yield from self._prefill()
            reason = yield from self._decode(logits)
        except Cancelled:
            reason = "cancelled"
        self._model.rewind(len(self._prompt_ids) + self._stats.decode_steps)  # an unused draft
        stats = self._measure()
        held_back = self._text.flush()
        if any(held_back):
            yield Token(self._request.id, None, *held_back, stats)
        return Finished(self._request.id, reason, stats)

    def _prefill(self) -> Generator[Event, None, torch.Tensor]:
        """Read the uncached part of the prompt, many tokens a pass."""
        model, prompt_ids, reused = self._model, self._prompt_ids, self._stats.reused_tokens
        checkpoint = len(prompt_ids) - CHECKPOINT_MARGIN
        ends = {*range(reused, len(prompt_ids), model.runner.prefill_chunk), len(prompt_ids)}
        if not model.cache.rewinds_anywhere:
            ends.add(checkpoint)

        yield PrefillProgress(self._request.id, self._measure())
        began = perf_counter()
        for end in sorted(end for end in ends if end > reused):
            if model.cache.length == max(checkpoint, reused):
                model.cache.checkpoint()
            logits = model.read(prompt_ids[model.cache.length : end], self._cancel)[-1]
            float(logits[0])  # a GPU works ahead of Python: wait, so that the time is true
            stats = self._measure(prefilled_tokens=end - reused, prefill_s=perf_counter() - began)
            yield PrefillProgress(self._request.id, stats)
        return logits

    def _decode(self, logits: torch.Tensor) -> Generator[Event, None, FinishReason]:
        """Choose a token, show it, read it, and go round again."""
        room = self._stats.context - len(self._prompt_ids)
        token_id = self._sampler.choose(logits, self._request.decoding)
        began = perf_counter()
        self._measure(ttft_s=began - self._started)

        while token_id not in self._stop_ids:
            written = self._stats.reply_tokens + 1
            piece = self._text.push(token_id)
            yield Token(self._request.id, token_id, *piece, self._measure(reply_tokens=written))
            if self._text.stopped:
                break
            if written >= min(self._request.decoding.max_tokens, room):
                return "length"
            token_id = self._sampler.choose(
                self._stepper.logits_after(token_id), self._request.decoding
            )
            self._stats = replace(
                self._stats, decode_steps=written, decode_s=perf_counter() - began
            )
        return "stop"

    def _measure(self, **changes: Any) -> Stats:
        cache = self._model.cache
        if self._on_gpu and perf_counter() >= self._next_gpu_look:
            self._next_gpu_look = perf_counter() + GPU_LOOK_EVERY_S
            changes["gpu_free_bytes"] = free_gpu_memory()
        self._stats = replace(
            self._stats,
            kv_tokens=cache.length,
            kv_bytes=cache.used_bytes,
            kv_reserved_bytes=cache.reserved_bytes,
            drafted_tokens=self._stepper.drafted,
            accepted_tokens=self._stepper.accepted,
            **changes,
        )
        return self._stats
