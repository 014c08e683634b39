"""Times the real decode loop, sampling included, and the memory that limits it."""

import random
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from statistics import median
from time import perf_counter

import numpy as np

from tokenglass.arch.spec import Unsupported
from tokenglass.core.backend import Channel, ProgressCallback
from tokenglass.core.errors import GpuFailure, TokenglassError
from tokenglass.core.events import LoadProgress, Speeds, Stats
from tokenglass.core.memory import available_memory, peak_memory
from tokenglass.core.requests import Prompt, Request
from tokenglass.core.settings import Decoding
from tokenglass.engine.engine import Engine
from tokenglass.engine.passes import run_alone
from tokenglass.kernels.cpu.pool import Pool
from tokenglass.kernels.cpu.program import Program
from tokenglass.runners.base import Gpu
from tokenglass.runners.preparing import require_cpu_kernels
from tokenglass.runners.releasing import release_memory
from tokenglass.runners.threads import default_threads

FILLER_IDS = range(100, 250)  # ordinary tokens in any vocabulary
SWEEP_BYTES = 2**29  # well beyond a processor's caches
SWEEPS = 15
GPU_PASSES = 4  # in one sweep, or launching it would take much of the time
LONGEST_SWEEPING_S = 1.0


def timed_reply(engine: Engine, prompt_tokens: int, reply_tokens: int) -> Stats:
    """Time a reply of exactly this length, reusing what the cache has of the prompt."""
    prompt = Prompt(random.Random(0).choices(FILLER_IDS, k=prompt_tokens))
    request = Request(
        (), Decoding(seed=0, max_tokens=reply_tokens, speculation=False, loop_guard=False)
    )
    ending = run_alone(engine.generate(request, prompt, Channel(), perf_counter(), may_stop=False))
    assert ending.stats
    return ending.stats


def measure(
    engine: Engine,
    prompt_tokens: int,
    depth: int,
    reply_tokens: int,
    runs: int,
    threads: int | None,
    report: ProgressCallback,
) -> Speeds:
    if (needed := max(prompt_tokens + 1, depth + reply_tokens)) > engine.context:
        raise TokenglassError(
            f"The benchmark needs {needed:,} tokens of context, and has {engine.context:,}. "
            "Lower --prompt-tokens or --depth."
        )
    placement, gpu = engine.model.runner.placement, engine.model.runner.gpu
    peak = 0
    gpu_peak = None
    warm_up = max(prompt_tokens, depth) if gpu else min(depth, 16)
    timed_reply(engine, warm_up, 2)
    prefills = []
    decodes = []
    bandwidths = []
    for run in range(runs):
        report(LoadProgress("Measuring", run, runs))
        engine.model.rewind(0)
        prefills.append(timed_reply(engine, prompt_tokens, 1))
        decodes.append(timed_reply(engine, depth, reply_tokens))
        if not run:  # before a sweep adds to them
            peak = peak_memory()
            gpu_peak = gpu.peak_memory() if gpu else None
        bandwidths.append(memory_bandwidth(gpu, threads or default_threads()))
    if engine.model.runner.gpu is not gpu:
        raise TokenglassError(engine.model.runner.placement.notes[0])
    last = decodes[-1]
    return Speeds(
        prefill_tok_s=median(stats.prefill_tok_s or 0 for stats in prefills),
        ttft_s=median(stats.ttft_s or 0 for stats in prefills),
        decode_tok_s=median(stats.decode_tok_s or 0 for stats in decodes),
        bytes_a_token=placement.step_bytes
        + last.kv_bytes * (depth + last.kv_tokens) // (2 * last.kv_tokens),
        bandwidth_bytes_s=max(bandwidths),
        kv_bytes=last.kv_bytes,
        peak_memory_bytes=peak,
        peak_gpu_bytes=gpu_peak,
    )


def known_bandwidth(gpu: Gpu | None, threads: int | None) -> float | None:
    """Measure the bandwidth once, or return None if there is too little free memory for that."""
    with suppress(GpuFailure):  # the first pass meets it too, and moves to the CPU
        return _known_bandwidth(gpu, threads)
    return None


@cache
def _known_bandwidth(gpu: Gpu | None, threads: int | None) -> float | None:
    if ((gpu.free_memory() or 0) if gpu else available_memory()) < 2 * SWEEP_BYTES:
        return None
    bandwidth = memory_bandwidth(gpu, threads or default_threads())
    release_memory()
    return bandwidth


def memory_bandwidth(gpu: Gpu | None, threads: int) -> float:
    """Measure bytes a second, in the quickest of several passes that only read."""
    passes = GPU_PASSES if gpu else 1
    sweep = gpu.sweeper(SWEEP_BYTES, passes) if gpu else _cpu_sweeper(threads)
    seconds: list[float] = []
    while len(seconds) < SWEEPS and sum(seconds[1:]) < LONGEST_SWEEPING_S:
        began = perf_counter()
        sweep()
        seconds.append(perf_counter() - began)
    return SWEEP_BYTES * passes / min(seconds)


def _cpu_sweeper(threads: int) -> Callable[[], object]:
    with suppress(Unsupported):
        require_cpu_kernels()
        program = Program(threads)
        program.read_through(np.ones(SWEEP_BYTES // 4, np.float32))
        return partial(Pool(threads).run, program)
    import torch

    return torch.ones(SWEEP_BYTES // 4).sum
