"""What the runners share in reading the tokens of pictures."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tokenglass.arch.spec import ModelSpec
from tokenglass.core.errors import ModelError
from tokenglass.core.picture_tokens import picture_runs, place_of
from tokenglass.kernels.layout import Floats
from tokenglass.runners.cache import KVCache


def no_pictures(token_ids: Sequence[int]) -> Floats:
    raise ModelError("This model can't see pictures.")


def picture_rows(token_ids: Sequence[int]) -> list[int]:
    return [row for row, token_id in enumerate(token_ids) if token_id < 0]


def from_picture_start(cache: KVCache, token_ids: Sequence[int]) -> Sequence[int]:
    """If these tokens go on with a picture, rewind to its start. Return the tokens to read now."""
    held, start = cache.token_ids, cache.length
    while start and token_ids[0] < 0 and held[start - 1] < 0:
        start -= 1
    return [*held, *token_ids][cache.rewind(start) :] if start < len(held) else token_ids


def passes(token_ids: Sequence[int], size: int, pictures_whole: bool) -> Iterator[range]:
    """Cut tokens into passes of this size. With `pictures_whole`, each picture has its own."""
    done = 0
    end = range(len(token_ids), len(token_ids))
    for run in [*(picture_runs(token_ids) if pictures_whole else ()), end]:
        yield from (range(at, min(at + size, run.start)) for at in range(done, run.start, size))
        if run:
            yield run
        done = run.stop


def grid_positions(token_ids: Sequence[int]) -> NDArray[np.int64]:
    """Return M-RoPE's [tokens, 3]. A picture takes as many positions as its longer side has."""
    positions = np.repeat(np.arange(len(token_ids))[:, None], 3, axis=1)
    for run in picture_runs(token_ids):
        start = positions[run.start, 0]
        _, rows, columns = place_of(np.array(token_ids[run.start : run.stop]))
        positions[run.start : run.stop] = start + np.stack([0 * rows, rows, columns], axis=1)
        positions[run.stop :] -= len(run) - 1 - max(rows.max(), columns.max())
    return positions


def rope_positions(spec: ModelSpec, cached_ids: Sequence[int], token_ids: Sequence[int]) -> Floats:
    """Return the new tokens' positions, as `Rope.angles_at` takes them."""
    start = len(cached_ids)
    if spec.picture_axes and min(whole := [*cached_ids, *token_ids]) < 0:
        return grid_positions(whole)[start:, spec.picture_axes].astype(np.float32, order="C")
    return np.arange(start, start + len(token_ids), dtype=np.float32)[:, None]
