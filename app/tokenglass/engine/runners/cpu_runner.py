"""Runs a dense decoder with block-quantised weights, through the CPU kernels."""

from collections.abc import Sequence
from functools import lru_cache
from threading import Event as CancelFlag

import torch

from tokenglass.core.errors import Cancelled
from tokenglass.engine.decoder import Decoder
from tokenglass.engine.devices import cpu_label
from tokenglass.engine.runner import Placement
from tokenglass.engine.runners.cpu_cache import PagedCache
from tokenglass.engine.runners.cpu_step import MOST_ROWS, StepBuilder
from tokenglass.engine.weights.prepared import Weights
from tokenglass.kernels.cpu.pool import Pool
from tokenglass.kernels.cpu.products import MOST_ROWS as ROWS_A_PRODUCT
from tokenglass.kernels.layout import Floats, Matrix

STEPS_KEPT = 16


class CpuRunner:
    prefill_chunk = MOST_ROWS
    longest_draft = ROWS_A_PRODUCT - 1

    def __init__(self, decoder: Decoder, weights: Weights, pool: Pool) -> None:
        self._decoder, self._pool = decoder, pool
        self._builder = StepBuilder(decoder, weights, pool.threads)
        self._step = lru_cache(STEPS_KEPT)(self._builder.build)
        self.placement = _placement(weights, pool.threads)

    def new_cache(self) -> PagedCache:
        return PagedCache(self._decoder)

    def forward(
        self, token_ids: Sequence[int], cache: PagedCache, cancel: CancelFlag, rows: int = 1
    ) -> torch.Tensor:
        self._decoder.check_tokens(token_ids)
        long = self._decoder.is_long(cache.length + len(token_ids))
        if long != cache.long_rope:  # every cached key was turned by the other frequencies
            token_ids, cache.long_rope = [*cache.token_ids, *token_ids], long
            cache.rewind(0)
        logits = []
        for start in range(0, len(token_ids), MOST_ROWS):
            chunk = token_ids[start : start + MOST_ROWS]
            wanted = min(max(start + len(chunk) - (len(token_ids) - rows), 0), len(chunk))
            logits.append(torch.from_numpy(self._read(chunk, cache, cancel, wanted).copy()))
        return torch.cat(logits) if len(logits) > 1 else logits[0]

    def _read(
        self, token_ids: Sequence[int], cache: PagedCache, cancel: CancelFlag, logit_rows: int
    ) -> Floats:
        start, end = cache.length, cache.length + len(token_ids)
        cache.reserve(end)
        angles = {rope: rope.angles(start, end, cache.long_rope) for rope in self._decoder.ropes}
        self._builder.token_ids[: len(token_ids)] = token_ids
        addresses = {None: 0} | {rope: table.ctypes.data for rope, table in angles.items()}
        self._builder.attention.point_at(
            start, cache.addresses, [addresses[layer.rope] for layer in self._decoder.layers]
        )
        step = self._step(len(token_ids), logit_rows)
        done = 0
        for stop in step.layer_ends if len(token_ids) > ROWS_A_PRODUCT else step.layer_ends[-1:]:
            if cancel.is_set():
                raise Cancelled
            self._pool.run(step.program, done, stop)
            done = stop
        cache.token_ids += token_ids
        return step.logits


def _placement(weights: Weights, threads: int) -> Placement:
    matrices = [each for each in weights.values() if isinstance(each, Matrix)]
    total = sum(
        (each.data if isinstance(each, Matrix) else each).nbytes for each in weights.values()
    )
    return Placement(
        runner="cpu",
        device="cpu",
        device_label=cpu_label(threads),
        weights=f"q{min(matrix.bits for matrix in matrices)}",
        weight_bytes=total,
        step_bytes=total - (matrices[0].data.nbytes if "head" in weights else 0),
    )
