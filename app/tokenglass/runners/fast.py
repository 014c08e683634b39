"""The CPU and GPU runners: it cuts spans into steps, and has an executor run each.

If the GPU fails, it takes a CPU executor and reads each cache's tokens again, so the reply goes on.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from threading import Event as CancelFlag
from typing import Any, Protocol
from weakref import WeakSet

import numpy as np

from tokenglass.arch.ops import TapPlace
from tokenglass.arch.spec import ModelSpec
from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import Cancelled, GpuFailure, ModelError
from tokenglass.core.kv import SPARE_EXACT, CacheShape
from tokenglass.kernels.layout import Floats
from tokenglass.runners.base import EmbedPictures, Gpu, Placement, Rows, Span
from tokenglass.runners.cache import KVCache, Storage
from tokenglass.runners.codec import Codec
from tokenglass.runners.observing import (
    Output,
    Tapped,
    Watch,
    attention_layers,
    attention_weights,
    chosen_experts,
)
from tokenglass.runners.pictures import from_picture_start, no_pictures, passes, picture_rows

MOST_SEQUENCES = 8  # in one step
LONGEST_DRAFT = 7  # both kinds of kernels multiply up to 8 rows for about the price of one
EXPERTS_DRAFT = 3  # each further token brings in further experts
STATES: TapPlace = "states", None


@dataclass(frozen=True)
class Step:
    """One pass over the weights: a chunk of one sequence, or a token of each of several."""

    spans: Sequence[Span]
    token_ids: Sequence[int]  # of all spans; the spec's `picture_token` stands in for a picture's
    logit_rows: int
    picture_rows: Sequence[int] = ()
    pictures: Floats | None = None  # the embeddings of those rows
    hidden: range = range(0)  # positions that attention passes over
    taps: frozenset[TapPlace] = frozenset()
    given: Tapped = field(default_factory=dict)
    is_replay: bool = False  # only recurrent layers read the tokens, which the span then lacks


class Executor(Protocol):
    """Runs arch/forward.py on one kind of hardware."""

    placement: Placement
    cache_shape: CacheShape
    prefill_chunk: int
    most_rows: int  # in a step, which a picture that is read whole must fit

    def new_storage(self, codec: Codec | None) -> Storage[Any]: ...

    def held_bytes(self, storages: Sequence[Any]) -> int:
        """Add up their memory, counting what they share once."""

    def run(self, step: Step, cancel: CancelFlag) -> tuple[Floats, Tapped]:
        """Add the tokens to the storages, but not to the caches' `token_ids`."""

    def logits_of(self, streams: Floats) -> Floats: ...

    def vector(self, name: str) -> Floats: ...

    @property
    def gpu(self) -> Gpu | None: ...


Fallback = Callable[[GpuFailure, ProgressCallback, CancelFlag], Executor]


class FastRunner:
    shares_steps = True

    def __init__(
        self, spec: ModelSpec, executor: Executor, fallback: Fallback | None = None
    ) -> None:
        self._spec = spec
        self._fallback = fallback
        self._caches: WeakSet[KVCache] = WeakSet()
        self._failure: GpuFailure | None = None  # until the CPU has taken over
        self.report: ProgressCallback = lambda progress: None  # of the CPU's taking over
        self.embed_pictures: EmbedPictures = no_pictures
        self.reads_pictures_whole = spec.reads_pictures_whole
        has_experts = any(layer.experts for layer in spec.layers)
        self.longest_draft = EXPERTS_DRAFT if has_experts else LONGEST_DRAFT
        self.ropes = spec.layer_ropes
        self.attention_layers = attention_layers(spec)
        self._recurrent_inputs: frozenset[TapPlace] = frozenset(
            (name, layer) for layer, each in spec.recurrences for name in each.inputs
        )
        self._use(executor)

    @property
    def gpu(self) -> Gpu | None:
        return self.executor.gpu

    def new_cache(self, codec: Codec | None = None) -> KVCache:
        self._caches.add(cache := KVCache(self.executor.new_storage(codec), codec))
        return cache

    def take_back(self, cache: KVCache, count: int, output: Output) -> None:
        length = cache.length - count
        inputs = output.recurrent_inputs
        start = cache.length - len(output.logits)
        if not (inputs and cache.cut_for_replay(length, start)):
            cache.rewind(length)
            return
        given = {place: rows[: length - start] for place, rows in inputs.items()}
        step = Step([Span([], cache, 0)], cache.token_ids[start:], 0, given=given, is_replay=True)
        try:
            self.executor.run(step, CancelFlag())
        except GpuFailure:  # the next pass meets it too, and moves to the CPU
            cache.cut(start)

    def fork(self, cache: KVCache) -> Rows:
        return ForkedRows(self, cache)

    def forward(
        self, spans: Sequence[Span], cancel: CancelFlag, watch: Watch | None = None
    ) -> Output:
        """Run spans of one token in a shared pass over the weights, and longer ones in turn."""
        for span in spans:
            self._spec.check_tokens(span.token_ids)
        if self._failure:
            self._move_to_cpu(self._failure, cancel)
        if not self._fallback:
            return self._forward(spans, cancel, watch)
        before = [span.cache.token_ids.copy() for span in spans]
        try:
            return self._forward(spans, cancel, watch)
        except GpuFailure as failure:
            self._failure = failure.with_traceback(None)  # its frames hold the GPU's memory
        for span, token_ids in zip(spans, before, strict=True):
            span.cache.token_ids = token_ids
            span.cache.move_to(self.executor.new_storage(span.cache.codec))
        return self.forward(spans, cancel, watch)

    def _use(self, executor: Executor) -> None:
        self.executor = executor
        self.placement = executor.placement
        self.cache_shape = executor.cache_shape
        self.prefill_chunk = executor.prefill_chunk

    def _move_to_cpu(self, failure: GpuFailure, cancel: CancelFlag) -> None:
        assert self._fallback
        self._use(self._fallback(failure, self.report, cancel))
        self._failure = self._fallback = None
        for cache in self._caches:
            cache.move_to(self.executor.new_storage(cache.codec))

    def _forward(self, spans: Sequence[Span], cancel: CancelFlag, watch: Watch | None) -> Output:
        if watch:
            (span,) = spans
            return self._observe(span, watch, cancel)
        results = []
        for batch in self._batches(spans):
            steps = [batch] if len(batch) > 1 else ([chunk] for chunk in self._chunks(batch[0]))
            results += [self._run(step, cancel) for step in steps]
        logits, tapped = results[-1]
        if len(results) > 1:
            return Output(np.concatenate([rows for rows, _ in results]), states=tapped.get(STATES))
        inputs = {place: tapped[place] for place in self._recurrent_inputs & tapped.keys()}
        return Output(logits, states=tapped.get(STATES), recurrent_inputs=inputs)

    def _observe(self, span: Span, watch: Watch, cancel: CancelFlag) -> Output:
        assert not span.cache.codec
        spec = self._spec
        if span.cache.is_lost:  # its tokens must be read again with nothing hidden
            lost = span.cache.token_ids.copy()
            span.cache.rewind(0)
            self._forward([Span(lost, span.cache)], cancel, None)
        results = [self._run([chunk], cancel, watch) for chunk in self._chunks(span)]
        results = [each for each in results if len(each[0])]
        logits = results[0][0] if len(results) == 1 else np.concatenate([x for x, _ in results])
        tapped = {
            place: np.concatenate([taps[place][-len(rows) :] for rows, taps in results])
            for place in results[-1][1]
        }
        vector = self.executor.vector
        attention = attention_weights(spec, watch, tapped, len(logits), span.cache, vector)
        if not watch.layers:
            return Output(logits, attention)
        layers = range(len(spec.layers))
        lens = self.executor.logits_of(np.stack([tapped["stream", each][-1] for each in layers]))
        return Output(logits, attention, lens, [chosen_experts(tapped, each) for each in layers])

    def _batches(self, spans: Sequence[Span]) -> list[list[Span]]:
        batches: list[list[Span]] = []
        for span in spans:
            if batches and len(batches[-1]) < MOST_SEQUENCES and self._match(batches[-1][0], span):
                batches[-1].append(span)
            else:
                batches.append([span])
        return batches

    def _match(self, first: Span, second: Span) -> bool:
        """Tell whether two spans can go through one step."""
        return all(
            len(span.token_ids) == span.logit_rows == 1
            and span.token_ids[0] >= 0
            and not span.cache.is_lost
            and span.cache.codec is first.cache.codec
            and span.cache.long_rope == first.cache.long_rope
            and span.cache.long_rope == self._spec.uses_long_rope(span.cache.length + 1)
            for span in (first, second)
        )

    def _chunks(self, span: Span) -> Iterator[Span]:
        """Cut a span into steps. First it takes back any cached tokens that must be read again."""
        cache = span.cache
        token_ids = span.token_ids
        long = self._spec.uses_long_rope(cache.length + len(token_ids))
        if cache.is_lost or long != cache.long_rope:
            token_ids = [*cache.token_ids, *token_ids]
            cache.long_rope = long
            cache.rewind(0)
        if self.reads_pictures_whole:
            token_ids = from_picture_start(cache, token_ids)
        first_with_logits = len(token_ids) - span.logit_rows
        size = self.prefill_chunk
        has_shared_layers = self._spec.last_caching_layer < len(self._spec.layers) - 1
        if cache.codec and has_shared_layers and span.logit_rows > SPARE_EXACT:
            size = SPARE_EXACT  # they come after the ring has taken in the whole chunk
        for places in passes(token_ids, size, self.reads_pictures_whole):
            if len(places) > self.executor.most_rows:
                raise ModelError("This model's pictures are too large for the fast runners.")
            logit_rows = min(max(places.stop - first_with_logits, 0), len(places))
            yield replace(
                span, token_ids=token_ids[places.start : places.stop], logit_rows=logit_rows
            )

    def _run(
        self, spans: Sequence[Span], cancel: CancelFlag, watch: Watch | None = None
    ) -> tuple[Floats, Tapped]:
        if cancel.is_set():
            raise Cancelled
        spec = self._spec
        token_ids = [token_id for span in spans for token_id in span.token_ids]
        pictures = None
        if pictured := picture_rows(token_ids):  # first, since it may fail
            pictures = self.embed_pictures([token_ids[row] for row in pictured])
            token_ids = [spec.picture_token if each < 0 else each for each in token_ids]
        logit_rows = sum(span.logit_rows for span in spans)
        hidden = watch.hidden if watch else range(0)
        taps = watch.taps(len(spec.layers)) if watch and logit_rows else frozenset()
        first = spans[0].cache
        if spec.is_recurrent and len(token_ids) > len(spans):
            first.checkpoint_before_pass()
            if logit_rows == len(token_ids) <= self.longest_draft + 1:
                taps |= self._recurrent_inputs
        if logit_rows and spans[0].wants_states:
            taps |= {STATES}
        given = {} if spans[0].states is None else {STATES: spans[0].states}
        step = Step(spans, token_ids, logit_rows, pictured, pictures, hidden, taps, given)
        try:
            result = self.executor.run(step, cancel)
        except Cancelled:  # only a chunk of one sequence is broken off
            first.cut(first.length)
            raise
        for span in spans:
            span.cache.token_ids += span.token_ids
        return result


class ForkedRows:
    """Beams, with a cache each. The cache of a dropped row is used again for a copy."""

    def __init__(self, runner: FastRunner, root: KVCache) -> None:
        self._runner = runner
        self._root = root
        self._rows = [runner.new_cache(root.codec)]
        self._rows[0].copy_from(root)

    @property
    def held_bytes(self) -> int:
        return self._runner.executor.held_bytes([c.storage for c in (self._root, *self._rows)])

    def select_rows(self, indices: Sequence[int]) -> None:
        dropped = [cache for index, cache in enumerate(self._rows) if index not in indices]
        rows = []
        for place, index in enumerate(indices):
            cache = self._rows[index]
            if index in indices[:place]:
                cache = dropped.pop() if dropped else self._runner.new_cache(self._root.codec)
                cache.copy_from(self._rows[index])
            rows.append(cache)
        self._rows = rows

    def forward(self, token_ids: Sequence[int], cancel: CancelFlag) -> Floats:
        pairs = zip(token_ids, self._rows, strict=True)
        spans = [Span([token_id], cache) for token_id, cache in pairs]
        return self._runner.forward(spans, cancel).logits
