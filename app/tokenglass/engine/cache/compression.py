"""Fits TurboQuant to a model, and measures what it saves and costs."""

from collections.abc import Mapping, Sequence
from threading import Event as CancelFlag

import numpy as np

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import ModelError
from tokenglass.core.events import Compression, LoadProgress
from tokenglass.core.steps import Steps
from tokenglass.engine.passes import forward
from tokenglass.engine.sampling import log_softmax
from tokenglass.runners.base import Runner, Span
from tokenglass.runners.codec import Codec, KeyMean

# Any ordinary text gives nearly the same means. A fixed one makes replies repeatable.
SAMPLE = """\
Our ferry leaves at 7:45 on Tuesday, and the tickets cost $38 each. Could you check my sums, and \
then write a short, friendly note to the others?

The island was settled by fishing families, who built their houses from stone because few trees \
survive its winters. Today most people work in tourism. "We still watch the weather," one of them \
said, "but for different reasons."

def total(prices, discount=0.1):
    return round(sum(p * (1 - discount) for p in prices), 2)

1. Bring a coat, water and a map.
2. Meet by the north gate. Merci, und bis bald!"""
TORCH_STEP = 8


def key_means(runner: Runner, token_ids: Sequence[int]) -> tuple[KeyMean | None, ...]:
    cache = runner.new_cache()
    runner.forward([Span(token_ids, cache)], CancelFlag())
    means = tuple(
        None if (keys := cache.keys(layer)) is None or keys.shape[2] % 8 else KeyMean.of(keys, rope)
        for layer, rope in enumerate(runner.ropes)
    )
    if not any(means):
        raise ModelError(
            "This model has no full-attention layer that can be compressed. "
            "Leave the KV format on auto."
        )
    return means


def measure_compression(
    runner: Runner,
    codecs: Mapping[str, Codec],
    token_ids: Sequence[int],
    compared: int,
    report: ProgressCallback,
) -> Steps[list[Compression]]:
    """Read the tokens into a cache of each kind, and compare the last `compared` predictions."""
    plain = runner.new_cache()
    length = len(token_ids)
    caches = {name: runner.new_cache(codec) for name, codec in codecs.items()}
    first = max(length - compared, 0)
    # transformers sees a pass's own tokens exactly, so long passes would flatter it.
    step = TORCH_STEP if runner.placement.runner == "transformers" else 64
    starts = [*range(0, first, min(runner.prefill_chunk, length)), *range(first, length, step)]
    divergence = dict.fromkeys(codecs, 0.0)
    agreed = dict.fromkeys(codecs, 0)
    for start, end in zip(starts, [*starts[1:], length], strict=True):
        report(LoadProgress("Measuring", start, length))
        chunk = token_ids[start:end]
        rows = end - start if start >= first else 1
        expected = log_softmax((yield from forward(runner, Span(chunk, plain, rows))).logits)
        for name, cache in caches.items():
            found = log_softmax((yield from forward(runner, Span(chunk, cache, rows))).logits)
            if start >= first:
                divergence[name] += float(np.nansum(np.exp(expected) * (expected - found)))
                agreed[name] += int((expected.argmax(1) == found.argmax(1)).sum())
    return [
        Compression(
            kv=name,
            tokens=length,
            compared=length - first,
            plain_bytes=sum(plain.layer_bytes),
            packed_bytes=sum(cache.layer_bytes),
            mean_kl=max(divergence[name], 0) / (length - first),
            same_best=agreed[name] / (length - first),
        )
        for name, cache in caches.items()
    ]
