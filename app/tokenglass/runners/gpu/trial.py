"""The trials of a card, on small random models. They run in a child process."""

import random
from itertools import cycle
from threading import Event as CancelFlag
from time import perf_counter
from typing import Any

import numpy as np

from tokenglass.arch.layers.attention import Attention
from tokenglass.arch.layers.experts import Experts
from tokenglass.arch.layers.mlp import Mlp
from tokenglass.arch.ops import Activation
from tokenglass.arch.rope import unscaled_rope
from tokenglass.arch.spec import Embedding, Head, LayerSpec, ModelSpec, Norms, Unsupported
from tokenglass.core.errors import GpuFailure
from tokenglass.formats.parts import FLOAT_BITS, Part
from tokenglass.kernels.cpu.pool import Pool
from tokenglass.kernels.layout import Floats
from tokenglass.runners.base import Placement, Span
from tokenglass.runners.cpu.executor import CpuExecutor
from tokenglass.runners.fast import FastRunner
from tokenglass.runners.gpu.cards import GGML_CPU, Card
from tokenglass.runners.gpu.device import Device
from tokenglass.runners.gpu.executor import GpuExecutor
from tokenglass.runners.gpu.weights import GpuPart, GpuWeights
from tokenglass.runners.preparing import random_weights, require_cpu_kernels
from tokenglass.runners.threads import default_threads

TOLERANCE = 0.05  # of the logits' spread; rounding alone gives about 0.01
HEAD_SIZE = 64
SILU = Activation("silu")
TIMED_PROMPT, TIMED_STEPS = 128, 12
USUAL_PROMPT, USUAL_REPLY = 512, 256  # the turn by whose wait the race is decided
NOWHERE = Placement(runner="", device="", device_label="", weights="", weight_bytes=0, step_bytes=0)


def check(*card: Any) -> float:
    """Raise GpuFailure unless a prefill and some steps give the logits of ggml's CPU backend."""
    mlp = Mlp(intermediate=128, activation=SILU)
    spec = _spec(128, [mlp, Experts(count=2, active=2, expert=mlp)])
    parts = _parts(spec, [8])
    found, expected = (_logits(_gpu_runner(spec, parts, each)) for each in (Card(*card), GGML_CPU))
    error = float(((found - expected).std(1) / expected.std(1)).max())
    if not error <= TOLERANCE:
        raise GpuFailure(f"it gave wrong results in a trial, off by {error:.0%}")
    return error


def race(*card: Any) -> float:
    """Return the card's speed in a usual turn of a chat, as a multiple of the CPU runner's."""
    spec = _spec(2048, [Mlp(intermediate=8192, activation=SILU)] * 6)  # larger than any cache
    parts = _parts(spec, [8])
    try:
        require_cpu_kernels()
    except Unsupported:  # then the CPU has only transformers
        return 1.0
    on_cpu = CpuExecutor(spec, random_weights(parts), Pool(default_threads()), NOWHERE)
    return _turn_s(FastRunner(spec, on_cpu)) / _turn_s(_gpu_runner(spec, parts, Card(*card)))


def _spec(hidden: int, feed_forwards: list[Mlp | Experts]) -> ModelSpec:
    attention = Attention(
        heads=hidden // HEAD_SIZE,
        kv_heads=max(hidden // HEAD_SIZE // 4, 1),
        head_size=HEAD_SIZE,
        scale=4 * HEAD_SIZE**-0.5,  # sharp enough for a wrong position to show
        window=None,
        rope=unscaled_rope(1e4, HEAD_SIZE),
        qk_norm=True,
    )
    norms = Norms(epsilon=1e-6)
    return ModelSpec(  # its vocabulary fills no whole tile, as in many real models
        embedding=Embedding(vocabulary=4 * hidden + 4, hidden=hidden),
        layers=tuple(LayerSpec(mixer=attention, ffn=ffn, norms=norms) for ffn in feed_forwards),
        head=Head(epsilon=1e-6, tied=False),
    )


def _parts(spec: ModelSpec, widths: list[int]) -> list[Part]:
    bits = cycle(widths)
    return [
        Part(
            name,
            name,
            rows,
            columns,
            FLOAT_BITS if columns == 1 or "router" in name else next(bits),
            experts=2 * ("experts" in name),
        )
        for name, (rows, columns) in spec.shapes().items()
    ]


def _gpu_runner(spec: ModelSpec, parts: list[Part], card: Card) -> FastRunner:
    device = Device(card, is_trial=True)
    weights = GpuWeights(device, [GpuPart.of(device, part, None) for part in parts])
    weights.upload(random_weights(parts), None, default_threads(), lambda _: None, CancelFlag())
    return FastRunner(spec, GpuExecutor(spec, weights, NOWHERE))


def _logits(runner: FastRunner) -> Floats:
    token_ids = random.Random(0).choices(range(256), k=43)
    cache = runner.new_cache()
    spans = [Span(token_ids[:40], cache, 40), *(Span([each], cache) for each in token_ids[40:])]
    return np.concatenate([runner.forward([span], CancelFlag()).logits for span in spans])


def _turn_s(runner: FastRunner) -> float:
    """Take the quickest of several passes: the first compiles, and other programs may run."""
    cache = runner.new_cache()

    def seconds(tokens: int, kept: int) -> float:
        cache.rewind(kept)
        began = perf_counter()
        runner.forward([Span(range(tokens), cache)], CancelFlag())
        return (perf_counter() - began) / tokens

    prefill = min(seconds(TIMED_PROMPT, 0) for _ in range(3))
    decode = min(seconds(1, TIMED_PROMPT) for _ in range(TIMED_STEPS))
    return USUAL_PROMPT * prefill + USUAL_REPLY * decode
