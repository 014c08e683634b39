"""What a runner can be asked to report of a pass, and how the fast runners work that out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenglass.arch.ops import Tap, TapPlace
from tokenglass.arch.spec import ModelSpec
from tokenglass.core.insight import Head
from tokenglass.kernels.layout import Floats
from tokenglass.runners.cache import KVCache

MOST_OBSERVED = 128  # tokens in one pass; a sliding layer still has all that they attended to
NO_ATTENTION = np.zeros((0, 0, 0), np.float32)
ChosenExperts = tuple[tuple[int, float], ...]  # each with its weight
Tapped = Mapping[TapPlace, NDArray[Any]]  # each [rows, …]


class AttentionLayer(NamedTuple):
    layer: int
    heads: int
    is_sliding: bool


@dataclass(frozen=True)
class Watch:
    heads: Sequence[Head] = ()
    hidden: range = range(0)  # cached tokens that no attention layer may see
    layers: bool = False  # report each layer's guess and experts, for the last token

    def taps(self, layer_count: int) -> frozenset[TapPlace]:
        """List what a fast runner must keep of its pass."""
        names: tuple[Tap, ...] = ("stream", "experts", "expert_weights") if self.layers else ()
        places: set[TapPlace] = {(name, layer) for name in names for layer in range(layer_count)}
        names = "queries", "relative", "own_sinks"
        return frozenset(places | {(name, head.layer) for name in names for head in self.heads})


class Output(NamedTuple):
    logits: Floats  # [rows, vocabulary]
    attention: Floats = NO_ATTENTION  # [watched heads, rows, all tokens so far]
    layer_logits: Floats | None = None  # [layers, vocabulary]
    experts: Sequence[ChosenExperts] = ()  # by layer
    states: Floats | None = None  # [rows, hidden], after the last norm, of the last tokens
    recurrent_inputs: Tapped | None = None  # of a pass that checks a draft, for taking it back


def attention_layers(spec: ModelSpec) -> list[AttentionLayer]:
    return [
        AttentionLayer(index, layer.attention.heads, bool(layer.attention.window))
        for index, layer in enumerate(spec.layers)
        if layer.attention
    ]


def chosen_experts(tapped: Tapped, layer: int) -> ChosenExperts:
    """Return the last token's experts in this layer, if it has any."""
    if ("experts", layer) not in tapped:
        return ()
    experts, weights = tapped["experts", layer][-1], tapped["expert_weights", layer][-1]
    return tuple(zip(experts.tolist(), weights.tolist(), strict=True))


def attention_weights(
    spec: ModelSpec,
    watch: Watch,
    tapped: Tapped,
    rows: int,
    cache: KVCache,
    vector: Callable[[str], Floats],
) -> Floats:
    """Work the weights out from the queries and the cached keys: fused kernels never hold them."""
    end = cache.length
    found = np.zeros((len(watch.heads), rows, end), np.float32)
    place, keys = None, None
    for number, head in sorted(enumerate(watch.heads), key=lambda each: each[1]):
        attention = spec.layers[head.layer].attention
        assert attention
        window = attention.window or end
        seen = range(max(end - rows - window + 1, 0), end)
        owner = head.layer if attention.kv_from is None else attention.kv_from
        kv_head = head.head // (attention.heads // attention.kv_heads)
        if place != (owner, kv_head):
            place, keys = (owner, kv_head), cache.keys(owner, seen, slice(kv_head, kv_head + 1))
        assert keys is not None
        queries = tapped["queries", head.layer][-rows:].reshape(rows, attention.heads, -1)
        # Unlike @, einsum starts no threads, which would go on spinning on the kernels' cores.
        scores = np.einsum("rd,td->rt", queries[:, head.head], keys[0])
        positions = np.arange(seen.start, end)
        age = np.arange(end - rows, end)[:, None] - positions
        sinks = vector(f"{head.layer}.sinks")[head.head] if attention.sinks else -np.inf
        if attention.relative:
            sinks = tapped["own_sinks", head.layer][-rows:, head.head, None]
            scores += _relative_bias(spec, head, tapped, age, end, vector)
        hidden = (positions >= watch.hidden.start) & (positions < watch.hidden.stop)
        scores[(age < 0) | (age >= window) | hidden] = -np.inf
        highest = scores.max(1, keepdims=True)
        shares = np.exp(scores - highest)
        total = shares.sum(1, keepdims=True) + np.exp(sinks - highest)
        found[number, :, seen.start :] = shares / total
    return found


def _relative_bias(
    spec: ModelSpec,
    head: Head,
    tapped: Tapped,
    ages: NDArray[Any],
    end: int,
    vector: Callable[[str], Floats],
) -> Floats:
    """Return what a head adds to the scores of keys with these ages, for the rows up to `end`."""
    attention, rows = spec.layers[head.layer].attention, len(ages)
    assert attention and attention.relative
    size, extent = attention.relative
    weights = tapped["relative", head.layer][-rows:].reshape(rows, -1, size)[:, head.head]
    if attention.position_scale:
        weights = weights * attention.position_scale.factors(np.arange(end - rows, end))[:, None]
    biases = vector(f"{spec.stored_as(head.layer)}.distance_biases").reshape(extent, size)
    by_age = np.einsum("rs,as->ra", weights, np.pad(biases, ((0, 1), (0, 0))))
    return np.take_along_axis(by_age, ages.clip(0, extent), 1)
