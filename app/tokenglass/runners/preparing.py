"""Quantised weights for every fast runner. The CPU kernels make them, once."""

import math
import sys
from threading import Event as CancelFlag

import numpy as np

from tokenglass.arch.spec import Unsupported
from tokenglass.core.backend import ProgressCallback
from tokenglass.core.heavy_imports import importing, importing_torch
from tokenglass.formats.parts import FLOAT_BITS, Part
from tokenglass.formats.prepared import PreparedFile, Weights, Write
from tokenglass.formats.source import ModelSource
from tokenglass.kernels.cpu.machine_code import NoKernels, load_kernels
from tokenglass.kernels.layout import BLOCK_BYTES, CODE_BYTES, TILE, Floats, Matrix

RANDOM_SPREAD = 0.01
DISTINCT_BLOCKS = 2003  # repeated as needed; a prime, so that rows differ
CENTRED_ZERO = -4  # puts a q4 block's zero at code 7.5


def require_cpu_kernels() -> None:
    """Compile them or load them from the cache, or raise Unsupported."""
    try:
        load_kernels()
    except NoKernels as reason:
        raise Unsupported(reason) from reason


def prepare_weights(
    source: ModelSource,
    parts: list[Part],
    threads: int,
    report: ProgressCallback,
    cancel: CancelFlag,
) -> Weights:
    if source.is_random:
        return random_weights(parts)

    def quantise(write: Write) -> None:
        require_cpu_kernels()
        reader = source.reader
        with importing():
            from tokenglass.formats.quantise import Quantiser, Writing
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # its idle threads would spin on the kernels' cores
        writing = Writing(Quantiser(reader, parts, threads), write)
        if any(part.bits < 8 and writing.quantiser.is_rounded(part) for part in parts):
            with importing_torch():
                from tokenglass.runners.calibration import calibrate
            calibrate(source.description, writing, cancel)
        writing.write_the_rest()

    return PreparedFile(parts, source.weight_files, report, cancel).load(quantise)


def random_weights(parts: list[Part]) -> Weights:
    random = np.random.default_rng(0)
    return {part.name: _random_weights(part, random) for part in parts}


def _random_weights(part: Part, random: "np.random.Generator") -> Matrix | Floats:
    """Make random blocks directly, which is much quicker than quantising."""
    if part.bits == FLOAT_BITS:
        if part.columns == 1:
            return np.ones(part.size // 4, np.float32)
        return random.standard_normal(part.size // 4, np.float32) / math.sqrt(part.columns)
    code_bytes = CODE_BYTES[part.bits]
    blocks = np.full((DISTINCT_BLOCKS, BLOCK_BYTES[part.bits]), CENTRED_ZERO, np.int8)
    blocks[:, :code_bytes] = random.integers(-127, 128, (DISTINCT_BLOCKS, code_bytes))
    count = 2 * TILE if part.bits == 6 else TILE
    scales = np.full(count, RANDOM_SPREAD * math.sqrt(12) / 2**part.bits, np.float16)
    blocks[:, code_bytes : code_bytes + scales.nbytes] = scales.view(np.int8)
    data = np.resize(blocks.view(np.uint8), part.size)
    return Matrix(part.bits, part.rows, part.columns, data, part.count)
