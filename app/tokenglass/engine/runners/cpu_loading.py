"""Gets the CPU runner ready: checks, kernels, prepared weights."""

from threading import Event as CancelFlag

import torch

from tokenglass.core.backend import Report
from tokenglass.core.memory import SHARE_OF_MEMORY, installed_memory, refuse_if_too_large
from tokenglass.engine.decoder import Decoder, Unsupported
from tokenglass.engine.devices import release_memory
from tokenglass.engine.runners.cpu_runner import CpuRunner
from tokenglass.engine.weights.plan import plan_parts
from tokenglass.engine.weights.preparing import prepare_weights
from tokenglass.engine.weights.source import ModelSource
from tokenglass.kernels.cpu.attention import LARGEST_HEAD
from tokenglass.kernels.cpu.pool import Pool
from tokenglass.kernels.cpu.vectors import LANES


def load_cpu_runner(
    source: ModelSource,
    decoder: Decoder,
    weights: str,
    threads: int,
    report: Report,
    cancel: CancelFlag,
) -> CpuRunner:
    if (
        decoder.head_size % LANES
        or decoder.head_size > LARGEST_HEAD
        or decoder.heads % decoder.kv_heads
    ):
        raise Unsupported(f"it can't attend with {decoder.heads} heads of size {decoder.head_size}")
    parts = plan_parts(decoder, source, weights)
    room = SHARE_OF_MEMORY * installed_memory()
    if weights == "auto" and sum(part.size for part in parts) > room:
        parts = plan_parts(decoder, source, "q4")
    refuse_if_too_large(source.name, sum(part.size for part in parts))
    torch.set_num_threads(1)  # its idle threads would spin on the cores that the kernels need
    release_memory()
    prepared = prepare_weights(source, decoder, parts, threads, report, cancel)
    return CpuRunner(decoder, prepared, Pool(threads))
