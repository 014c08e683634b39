"""A loaded model, and the caches that live from one request to the next."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from threading import Event as CancelFlag
from time import perf_counter

from tokenglass.core.backend import Channel
from tokenglass.core.errors import Cancelled, PromptError
from tokenglass.core.events import Failed, Finished, Origin, PrefillProgress, Reuse, Stats
from tokenglass.core.failures import explain_failure
from tokenglass.core.kv import PACKINGS
from tokenglass.core.memory import is_memory_short
from tokenglass.core.messages import Message, Picture, pictures_in
from tokenglass.core.pictures import refuse_unseen
from tokenglass.core.requests import Prompt, Request
from tokenglass.core.settings import Decoding
from tokenglass.core.steps import Compute, InThread, Priority, Steps, Until
from tokenglass.engine.ahead import encode_ahead, settled_prompt
from tokenglass.engine.cache.cached_model import CachedModel, reusable
from tokenglass.engine.cache.compression import SAMPLE, key_means
from tokenglass.engine.cache.openings import LONG_OPENING, WORTH_RESTORING, Openings
from tokenglass.engine.cache.pool import WORTH_KEEPING, CachePool
from tokenglass.engine.cache.store import KVStore
from tokenglass.engine.drafters import DraftModel
from tokenglass.engine.generation import Reply, prefill
from tokenglass.engine.partings import change_from, opening_length
from tokenglass.engine.payoff import Payoff
from tokenglass.engine.sight import PictureSight
from tokenglass.engine.speculation import SpeculativeStepper, Stepper
from tokenglass.runners.base import Runner
from tokenglass.runners.codec import Codec, KeyMean
from tokenglass.text.chat_format import ChatFormat
from tokenglass.text.prompt import prefix_for, prompt_for


class Engine:
    def __init__(self, runner: Runner, chat: ChatFormat, context: int, identity: str = "") -> None:
        """`identity` tells this model, in this form, from any other."""
        self.model = CachedModel(runner)  # the cache at hand: that of the chat answered last
        self.chat = chat
        self._pool = CachePool(runner, None)
        self.context = context
        self.longest_context = context  # that the model could be opened with
        self.identity = identity
        self.store = KVStore(identity)
        self.openings = Openings(self.store)
        self.kv = "auto"
        self.sight: PictureSight | None = None
        self.drafter: DraftModel | None = None
        self._payoff = Payoff()
        self.bandwidth_bytes_s: float | None = None
        self._chat_id = ""  # whose tokens the cache at hand holds
        self._lent: dict[CachedModel, str] = {}  # chats' caches that replies are writing, with ids
        self._reading_ahead: CancelFlag | None = None  # while that has the cache at hand
        self._replies = 0  # under way, and not idle work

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
        self.model.drop_unsent()
        if self._chat_id and self.model.token_ids:
            self.store.put(self._chat_id, self._format, self.model.cache.snapshot())
        self._chat_id = ""

    def forget(self, chat_id: str) -> None:
        self.store.forget(chat_id)
        self._lent = {model: owner for model, owner in self._lent.items() if owner != chat_id}
        if chat_id == self._chat_id:
            self._chat_id = ""
            self.model.clear()

    def reply(self, request: Request, channel: Channel) -> Steps[Finished | Failed]:
        """Write a reply, and tell its events. The last is also returned."""
        started = perf_counter()
        ending: Finished | Failed
        awaiting = ExitStack()
        try:
            if channel.cancelled.is_set():
                raise Cancelled
            self.chat.check_ids(request.logit_bias, "logit_bias")
            pictures = pictures_in(request.messages)
            awaiting.enter_context(self.sight.awaiting(pictures) if self.sight else nullcontext())
            yield from self.know_pictures(pictures)
            while self._reading_ahead and request.priority is Priority.USER and not request.scratch:
                self._reading_ahead.set()
                yield Until(lambda: not self._reading_ahead or not self._reading_ahead.is_set())
            prompt = prompt_for(request, self.chat, self.context)
            prefix = prefix_for(request, prompt, self.chat, self.context)
            request = replace(request, prefix_tokens=prefix)
            ending = yield from self.generate(request, prompt, channel, started)
        except Cancelled:
            ending = Finished(request.id, "cancelled", None)
        except PromptError as error:
            ending = Failed.refusal(request.id, error)
        except Exception as error:
            ending = Failed(request.id, explain_failure(error, "writing the reply"))
        finally:
            awaiting.close()
        channel.tell(ending)
        self.store.spill()
        return ending

    def read_ahead(self, request: Request, channel: Channel) -> Steps[None]:
        """Put the settled part of a prompt that is still being typed into its chat's cache."""
        yield from self.know_pictures(pictures_in(request.messages))
        token_ids, typed_from = settled_prompt(request, self.chat, self.context)
        if self.sight:
            yield from encode_ahead(self.sight, token_ids, channel.cancelled, lambda: self._replies)
        yield Until(lambda: not self._lent)
        yield Compute()
        if self._lent:
            return
        wanted = [*token_ids, 0]  # it needs no logits, so its last token can be reused too
        with self._cache_for(request, wanted) as (model, origin):
            stats = self._rewind_to(wanted, model, origin, Prompt(token_ids))
            stats = replace(stats, prompt_tokens=len(token_ids))
            reused = stats.reused_tokens
            unsent_from = reused - stats.ahead_tokens

            def report(end: int) -> None:
                progress = replace(stats, prefilled_tokens=end - reused, kv_tokens=end)
                channel.tell(PrefillProgress(request.id, progress))

            self._reading_ahead = channel.cancelled
            model.unsent_from = unsent_from
            model.unsent_reuse = stats.reuse, stats.cache_origin
            try:
                report(reused)
                if reused < len(token_ids):
                    # An edit of the typed text then goes back no further than its start.
                    stops = {unsent_from, typed_from}
                    yield from prefill(model, Stepper(model), token_ids, stops, report)
            except Cancelled:
                pass  # what has been read is kept
            finally:
                self._reading_ahead = None
        self.store.spill()

    def know_pictures(self, pictures: Sequence[Picture]) -> Steps[None]:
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
        yield InThread(partial(self.sight.know, pictures))  # the first has to import torch

    def generate(
        self,
        request: Request,
        prompt: Prompt,
        channel: Channel,
        started: float,
        may_stop: bool = True,
    ) -> Steps[Finished]:
        """Write the reply to a prompt. Without `may_stop`, it goes on past stop tokens."""
        token_ids = [*prompt.token_ids, *request.prefix_tokens]
        constraint = self.chat.constraint(request, prompt.token_ids)
        if request.decoding.beams > 1 and (constraint or request.offer.tools):
            raise PromptError("Beam search doesn't go with a schema or tools. Use one beam.")
        if request.priority is Priority.API:
            yield from self._compare_with_other_calls(token_ids, channel)
        with self._counted(request), self._cache_for(request, token_ids) as (model, origin):
            shared = reusable(model.token_ids, token_ids)
            stats = self._rewind_to(token_ids, model, origin, prompt)
            reply = Reply(
                model,
                self.chat,
                request,
                prompt,
                self._stepper(request.decoding, model, token_ids),
                constraint,
                stats,
                channel,
                lambda: model.runner.shares_steps and self._replies > 1,
                started,
            )
            if not may_stop:
                reply.stop_ids = ()
            reply.sight = self.sight
            self._prepare_for_later_prompts(reply, request, token_ids, model, shared)
            return (yield from reply.generate())

    def _compare_with_other_calls(self, token_ids: list[int], channel: Channel) -> Steps[None]:
        """Wait for any that is reading the same start, and tell where this prompt leaves theirs."""
        while ends := self._pool.being_read(token_ids):
            yield Until(partial(self._pool.have_read, ends))
        if change := change_from(self._pool.nearest(token_ids), token_ids, self.chat, channel.id):
            channel.tell(change)

    def _prepare_for_later_prompts(
        self, reply: Reply, request: Request, token_ids: list[int], model: CachedModel, shared: int
    ) -> None:
        """Have prefill keep its state at the opening's end, and where this prompt left the last."""
        reused, opening = model.cache.length, 0
        is_call = request.priority is Priority.API
        needs_opening = is_call or not model.cache.rewinds_anywhere
        if needs_opening and len(token_ids) - reused > WORTH_KEEPING:
            opening = opening_length(request, token_ids, self.chat, self.context)
        reply.partings = [at for at in (opening, shared) if at - reused >= WORTH_KEEPING]
        if is_call and opening >= max(LONG_OPENING, reused + WORTH_RESTORING):
            reply.opening = opening
            reply.on_opening = partial(self.openings.save, model, self._format)

    def _stepper(self, decoding: Decoding, model: CachedModel, token_ids: list[int]) -> Stepper:
        runner = model.runner
        if not (decoding.speculation and runner.longest_draft and decoding.beams == 1):
            return Stepper(model)
        drafter = self.drafter if self.drafter and not is_memory_short() else None
        if drafter and drafter.runner.gpu and not runner.gpu:  # that GPU has failed
            drafter = self.drafter = None
        # On a GPU, a token's logits vary slightly with the length of its pass. A reply that is
        # meant to be repeatable must then not have its drafts depend on the clock.
        is_repeatable = decoding.seed is not None or decoding.is_greedy
        is_exact = runner.placement.device == "cpu"
        payoff = Payoff(uses_clock=False) if is_repeatable and not is_exact else self._payoff
        return SpeculativeStepper(model, token_ids, drafter, payoff)

    @contextmanager
    def _counted(self, request: Request) -> Iterator[None]:
        counts = not request.scratch  # titles and notes must not cost a reply its drafts
        self._replies += counts
        try:
            yield
        finally:
            self._replies -= counts

    @contextmanager
    def _cache_for(
        self, request: Request, token_ids: Sequence[int]
    ) -> Iterator[tuple[CachedModel, Origin]]:
        """Lend the cache that holds most of the prompt."""
        with ExitStack() as afterwards:
            origin: Origin = ""
            if request.scratch or not request.decoding.cache:
                model = CachedModel(self.model.runner, self.model.codec)
            elif request.priority is Priority.API:
                model = self._pool.take(token_ids)
                origin = "at hand"
                afterwards.callback(self._pool.give_back, model, self.store.limits.memory_bytes)
            else:
                origin = self.bring_to_hand(request.chat_id, token_ids)
                model = self._lend()
                afterwards.callback(self._take_back, model)
            try:
                is_pooled = origin and request.priority is Priority.API
                if is_pooled and self.openings.restore(model, token_ids, self._format):
                    origin = "disk"
                yield model, origin
            except PromptError:
                raise
            except Exception:
                model.clear()  # it may be half written, and its memory may be what is lacking
                raise

    def _lend(self) -> CachedModel:
        """Hand over the cache at hand, so that another chat can be answered meanwhile."""
        model = self.model
        self._lent[model] = self._chat_id
        self.model = CachedModel(model.runner, model.codec)
        self._chat_id = ""
        return model

    def _take_back(self, model: CachedModel) -> None:
        """Keep a chat's cache at hand, unless the chat was deleted or the format changed."""
        chat_id = self._lent.pop(model, None)
        if chat_id is not None and model.codec is self.model.codec:
            if chat_id != self._chat_id:
                self.put_away()
            self.model = model
            self._chat_id = chat_id

    def _rewind_to(
        self, token_ids: Sequence[int], model: CachedModel, origin: Origin, prompt: Prompt
    ) -> Stats:
        """Keep what the cache has of the prompt, and return the reply's first figures."""
        held = model.cache.length
        shared = reusable(model.token_ids, token_ids)
        reused = model.cache.rewind(shared)
        unsent_from, model.unsent_from = model.unsent_from, None
        reuse = _why(origin, held, shared, reused, len(token_ids))
        if unsent_from is not None and reused >= unsent_from:
            reuse, origin = model.unsent_reuse
        return Stats(
            context=self.context,
            prompt_tokens=len(token_ids),
            reused_tokens=reused,
            ahead_tokens=0 if unsent_from is None else max(reused - unsent_from, 0),
            reuse=reuse,
            cache_origin=origin,
            left_out_turns=prompt.left_out_turns,
            left_out_tokens=prompt.left_out_tokens,
            kv_format=self.kv,
            step_bytes=model.runner.placement.step_bytes,
            bandwidth_bytes_s=self.bandwidth_bytes_s,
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

    def bring_to_hand(self, chat_id: str, token_ids: Sequence[int]) -> Origin:
        """Make the cache at hand this chat's, with as much of these tokens as can be had."""
        if chat_id == self._chat_id:
            return "at hand"
        self.put_away()
        if not chat_id:  # or the count of cached tokens would tell a program what a chat says
            self.model.clear()
        self._chat_id = chat_id
        if chat_id and (found := self.store.take(chat_id, self._format)):
            snapshot, origin = found
            if reusable(snapshot.token_ids, token_ids) >= reusable(self.model.token_ids, token_ids):
                try:
                    self.model.cache.restore(snapshot)
                except Exception:
                    self.model.clear()  # it may be half written
                    raise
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
