"""A loaded model, and the caches that live from one request to the next."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from threading import Event as CancelFlag
from time import perf_counter

from tokenglass.core.errors import PromptError
from tokenglass.core.events import Event, Failed, Finished, Origin, Reuse, Stats
from tokenglass.core.failures import explain_failure
from tokenglass.core.kv import PACKINGS
from tokenglass.core.messages import Message, Picture, pictures_in
from tokenglass.core.pictures import refuse_unseen
from tokenglass.core.requests import Prompt, Request
from tokenglass.core.settings import Decoding
from tokenglass.engine.cache.cached_model import CachedModel, reusable
from tokenglass.engine.cache.compression import SAMPLE, key_means
from tokenglass.engine.cache.pool import CachePool
from tokenglass.engine.cache.store import KVStore
from tokenglass.engine.generation import LogitsMask, Reply
from tokenglass.engine.scheduler import Scheduler
from tokenglass.engine.sight import PictureSight
from tokenglass.engine.speculation import PromptLookup
from tokenglass.runners.base import Runner
from tokenglass.runners.codec import Codec, KeyMean
from tokenglass.text.chat_format import ChatFormat
from tokenglass.text.prompt import prefix_for, prompt_for


class Engine:
    def __init__(self, runner: Runner, chat: ChatFormat, context: int, identity: str = "") -> None:
        """`identity` tells this model, in this form, from any other."""
        self.model = CachedModel(runner)
        self.chat = chat
        self._scheduler = Scheduler(runner)
        self._pool = CachePool(runner, None)
        self.context = context
        self.longest_context = context  # that the model could be opened with
        self.identity = identity
        self.store = KVStore(identity)
        self.kv = "auto"
        self.sight: PictureSight | None = None
        self.bandwidth_bytes_s: float | None = None
        self._own_reply: Reply | None = None  # the one under way that is not shared
        self._chat_id = ""  # whose tokens the cache holds

    def codec(self, kv: str) -> Codec:
        return Codec(PACKINGS[kv], self._key_means)

    def use_kv(self, kv: str) -> None:
        if kv != self.kv:
            codec = self.codec(kv) if kv in PACKINGS else None
            self.put_away()
            self.model = CachedModel(self.model.runner, codec)
            self._pool = CachePool(self.model.runner, codec)
            self.kv = kv

    def put_away(self) -> None:
        if self._chat_id and self.model.token_ids:
            self.store.put(self._chat_id, self._format, self.model.cache.snapshot())
        self._chat_id = ""

    def forget(self, chat_id: str) -> None:
        self.store.forget(chat_id)
        if chat_id == self._chat_id:
            self._chat_id = ""
            self.model.clear()

    def stream(self, request: Request, cancel: CancelFlag) -> Iterator[Event]:
        if cancel.is_set():
            yield Finished(request.id, "cancelled", None)
            return
        started = perf_counter()
        closing: Event
        try:
            self.chat.check_ids(request.logit_bias, "logit_bias")
            self.know_pictures(pictures_in(request.messages))
            prompt = prompt_for(request, self.chat, self.context)
            prefix = prefix_for(request, prompt, self.chat, self.context)
            request = replace(request, prefix_tokens=prefix)
            closing = yield from self.generate(request, prompt, cancel, started)
        except PromptError as error:
            closing = Failed.refusal(request.id, error)
        except Exception as error:
            closing = Failed(request.id, explain_failure(error, "writing the reply"))
        yield closing
        self.store.spill()

    def know_pictures(self, pictures: Sequence[Picture]) -> None:
        """Raise PromptError unless the model, as it is set up, can read them."""
        if not pictures:
            return
        if not self.sight:
            refuse_unseen(pictures, self.chat.why_blind)
            return
        if self.sight.needs_plain_cache and self.model.codec:
            raise PromptError(
                "This model can't read pictures with a compressed KV cache. Set its format to auto."
            )
        self.sight.know(pictures)

    def adjust(self, decoding: Decoding) -> None:
        """Change the settings of the reply under way, from its next token on."""
        if self._own_reply:
            self._own_reply.decoding = decoding

    def generate(
        self,
        request: Request,
        prompt: Prompt,
        cancel: CancelFlag,
        started: float,
        may_stop: bool = True,
    ) -> Generator[Event, None, Finished]:
        """Write the reply to a prompt. Without `may_stop`, it goes on past stop tokens."""
        token_ids = [*prompt.token_ids, *request.prefix_tokens]
        constraint = self.chat.constraint(request, prompt.token_ids)
        if request.decoding.beams > 1 and (constraint or request.offer.tools):
            raise PromptError("Beam search doesn't go with a schema or tools. Use one beam.")
        with self._scheduler.joined(request.id), self._cache_for(request, token_ids) as found:
            reply = self._reply(request, prompt, constraint, *found, cancel, started)
            if not may_stop:
                reply.stop_ids = ()
            reply.sight = self.sight
            if request.shared:
                return (yield from reply.generate())
            self._own_reply = reply
            try:
                return (yield from reply.generate())
            finally:
                self._own_reply = None

    @contextmanager
    def _cache_for(
        self, request: Request, token_ids: Sequence[int]
    ) -> Iterator[tuple[CachedModel, Origin]]:
        """Lend the cache that holds most of the prompt."""
        with ExitStack() as afterwards:
            origin: Origin = ""
            if request.scratch or not request.decoding.cache:
                model = CachedModel(self.model.runner, self.model.codec)
            elif request.shared:
                model = self._pool.take(token_ids)
                origin = "at hand"
                afterwards.callback(self._pool.give_back, model, self.store.limits.memory_bytes)
            else:
                model = self.model
            try:
                if model is self.model:
                    origin = self._fetch(request.chat_id, token_ids)
                yield model, origin
            except PromptError:
                raise
            except Exception:
                model.clear()  # it may be half written, and its memory may be what is lacking
                raise

    def _reply(
        self,
        request: Request,
        prompt: Prompt,
        constraint: LogitsMask | None,
        model: CachedModel,
        origin: Origin,
        cancel: CancelFlag,
        started: float,
    ) -> Reply:
        token_ids = [*prompt.token_ids, *request.prefix_tokens]
        held = model.cache.length
        shared = reusable(model.token_ids, token_ids)
        reused = model.cache.rewind(shared)
        stats = Stats(
            context=self.context,
            prompt_tokens=len(token_ids),
            reused_tokens=reused,
            reuse=_why(origin, held, shared, reused, len(token_ids)),
            cache_origin=origin,
            left_out_turns=prompt.left_out_turns,
            left_out_tokens=prompt.left_out_tokens,
            kv_format=self.kv,
            step_bytes=model.runner.placement.step_bytes,
            bandwidth_bytes_s=self.bandwidth_bytes_s,
        )
        can_draft = model.runner.longest_draft > 0
        drafter = PromptLookup(token_ids) if request.decoding.speculation and can_draft else None
        return Reply(
            model,
            self._scheduler,
            self.chat,
            request,
            prompt,
            drafter,
            constraint,
            stats,
            cancel,
            started,
        )

    @cached_property
    def _key_means(self) -> tuple[KeyMean | None, ...]:
        return key_means(self.model.runner, self._sample)

    @cached_property
    def _sample(self) -> list[int]:
        return self.chat.encode([Message.of("user", SAMPLE)])[: min(self.context, 256)]

    @property
    def _format(self) -> str:
        """Packed keys are of use only with the same means, and a template can hold the date."""
        return f"{self.kv} {self._sample}" if self.model.codec else self.kv

    def _fetch(self, chat_id: str, token_ids: Sequence[int]) -> Origin:
        if chat_id == self._chat_id:
            return "at hand"
        self.put_away()
        if not chat_id:  # or the count of cached tokens would tell a program what a chat says
            self.model.clear()
        self._chat_id = chat_id
        if chat_id and (found := self.store.take(chat_id, self._format)):
            snapshot, origin = found
            if reusable(snapshot.token_ids, token_ids) >= reusable(self.model.token_ids, token_ids):
                self.model.cache.restore(snapshot)
                return origin
        return ""


def _why(origin: Origin, held: int, shared: int, reused: int, prompt_tokens: int) -> Reuse:
    if not (origin and held):
        return "first"
    if reused < shared:
        return "rewound"
    if shared == prompt_tokens - 1:
        return "whole"
    return "changed" if shared < held else "continued"
