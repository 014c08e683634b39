"""Lays out weights that come quantised for the kernels, on their own grids.

A GGUF file's codes are only moved, never turned into floats. Four of them go as one 32-bit word,
and the 16 rows of a tile lie side by side, so that NumPy works on long runs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type
from gguf.quants import Q4_K
from numpy.typing import NDArray

from tokenglass.kernels.layout import (
    BLOCK,
    FINEST_SCALE,
    FP4,
    FP4_VALUES,
    HALF_MAX,
    TILE,
    Bytes,
    Floats,
    Matrix,
)

Words = NDArray[Any]  # uint32
EACH_BYTE = 0x01010101
WORDS_PER_BLOCK = BLOCK // 4
FP4_LARGEST = max(FP4_VALUES)
# By a value's place on the grid of whole numbers, from the lowest.
FP4_CODES = np.array(
    [
        np.abs(np.array(FP4_VALUES) - value).argmin()
        for value in range(-FP4_LARGEST, FP4_LARGEST + 1)
    ],
    np.uint8,
)


class Grid(NamedTuple):
    """A weight is scale * code + lowest. Without `lowest`, zero lies in the middle of the codes."""

    codes: Words  # [tiles, blocks, 8 words, 16 rows], with a byte for each code
    scales: Floats  # [tiles, blocks, 1 or 2 halves of the block, 16 rows]
    lowest: Floats | None = None


def repack(stored: Bytes, kind: int, bits: int, block_order: NDArray[np.int64] | None) -> Bytes:
    """Lay out rows of one of the types in READERS. Raise ValueError if they hold no numbers."""
    padded = np.pad(stored, ((0, -len(stored) % TILE), (0, 0))) if len(stored) % TILE else stored
    blocks = padded.reshape(len(padded) // TILE, TILE, -1, GGML_QUANT_SIZES[Type(kind)][1])
    with np.errstate(invalid="ignore"):
        grid = READERS[Type(kind)](blocks)
    if not all(np.isfinite(each).all() for each in grid[1:] if each is not None):
        raise ValueError("A scale is not a number.")
    if block_order is not None:
        grid = Grid(*(each if each is None else each[:, block_order] for each in grid))  # type: ignore[arg-type]
    return _laid_out(grid, bits)


def repack_fp4(weights: Floats) -> Bytes:
    """A block's scale is a power of two, so its largest value tells it."""
    padded = np.pad(weights, ((0, -len(weights) % TILE), (0, 0)))
    values = padded.reshape(len(padded) // TILE, TILE, -1, BLOCK)
    largest = np.abs(values).max(-1, keepdims=True)
    scales = np.exp2(np.ceil(np.log2(np.maximum(largest / FP4_LARGEST, FINEST_SCALE))))
    codes = FP4_CODES[np.rint(values / scales + FP4_LARGEST).astype(np.uint8)]
    return _laid_out(Grid(_words(codes), _rows_last(scales)), FP4)


def quantise_q7(weights: Floats) -> Matrix:
    """Round to the nearest code, with no search. It is quick enough to be done at each load."""
    rows, columns = weights.shape
    padded = np.pad(np.ascontiguousarray(weights), ((0, -rows % TILE), (0, -columns % BLOCK)))
    values = padded.reshape(len(padded) // TILE, TILE, -1, BLOCK)
    scales = (np.abs(values).max(-1, keepdims=True) / 63).astype(np.float16).astype(np.float32)
    codes = np.clip(np.rint(values / np.maximum(scales, FINEST_SCALE)) + 64, 0, 127)
    grid = Grid(_words(codes.astype(np.uint8)), _rows_last(scales))
    return Matrix(7, rows, columns, _laid_out(grid, 7))


def _laid_out(grid: Grid, bits: int) -> Bytes:
    """Join each block's fields, as kernels/layout.py describes them."""
    codes, scales, lowest = grid
    zeros = np.zeros(scales.shape, np.int8)
    if lowest is not None:
        zeros = _fit_zeros(codes, scales, lowest, bits)
    fields: list[NDArray[Any]] = [codes]
    if bits not in (8, 7):
        low = codes & 15 * EACH_BYTE if bits in (5, 6) else codes
        fields = [low[:, :, :4] | low[:, :, 4:] << 4]
    if bits in (5, 6):
        extra = bits - 4
        top = (codes >> 4 & (2**extra - 1) * EACH_BYTE).reshape(*codes.shape[:2], extra, -1, TILE)
        top <<= np.arange(0, 8, extra, dtype=np.uint32)[:, None]
        fields.append(np.bitwise_or.reduce(top, axis=3))
    fields.append(np.clip(scales, -HALF_MAX, HALF_MAX).astype(np.float16))
    fields += [zeros] * (bits in (4, 5))
    flat = [np.ascontiguousarray(each).reshape(*each.shape[:2], -1) for each in fields]
    return np.concatenate([each.view(np.uint8) for each in flat], axis=2).ravel()


def _fit_zeros(codes: Words, scales: Floats, lowest: Floats, bits: int) -> NDArray[np.int8]:
    """Return where zero lies, in eighths of a step from the middle code.

    That can't be far outside the grid. The few blocks where it is get new codes and scales.
    """
    middle, top = 2 ** (bits - 1), 2**bits - 1
    with np.errstate(divide="ignore", invalid="ignore"):
        zeros = np.rint(8 * (np.where(lowest == 0, 0, -lowest / scales) - middle))
    tile, block, _, row = far = np.nonzero(~((zeros >= -128) & (zeros <= 127)))
    if len(tile):
        old = np.ascontiguousarray(codes[tile, block, :, row]).view(np.uint8)
        values = old * scales[far][:, None] + lowest[far][:, None]
        least = np.minimum(values.min(1), 0)
        scales[far] = steps = np.maximum((np.maximum(values.max(1), 0) - least) / top, FINEST_SCALE)
        zero = np.rint(-8 * least / steps) / 8
        new = np.clip(np.rint(values / steps[:, None] + zero[:, None]), 0, top)
        codes[tile, block, :, row] = new.astype(np.uint8).view(np.uint32)
        zeros[far] = 8 * (zero - middle)
    return np.asarray(zeros, np.int8)


def _rows_last(values: NDArray[Any]) -> NDArray[Any]:
    """Turn [tiles, 16 rows, blocks, n] into [tiles, blocks, n, 16 rows]."""
    return np.ascontiguousarray(values.transpose(0, 2, 3, 1))


def _words(data: Bytes) -> Words:
    return _rows_last(data.view(np.uint32))


def _halves(blocks: Bytes, start: int) -> Floats:
    return _rows_last(blocks[..., start : start + 2].view(np.float16)).astype(np.float32)


def _fields(words: Words, run: int, width: int) -> Words:
    """Split each byte into fields of `width` bits. A run of words gives a run for each field."""
    tiles, count = words.shape[:2]
    shifts = np.arange(0, 8, width, dtype=np.uint32)[:, None]
    found: Words = words.reshape(tiles, count, -1, 1, run * TILE) >> shifts
    found &= (2**width - 1) * EACH_BYTE
    return found.reshape(tiles, -1, WORDS_PER_BLOCK, TILE)


def _fifth_bits(data: Bytes) -> Words:
    """In Q5_0 and Q5_1, a block has them in one word, in the order of its columns."""
    fours = _words(data) >> np.arange(0, 32, 4, dtype=np.uint32)[:, None] & 15
    spread: Words = (fours * 0x00204081 & EACH_BYTE) << 4  # the product moves bit n to byte n
    return spread


def _q4_k(blocks: Bytes) -> Grid:
    factors = Q4_K.get_scale_min(blocks[..., 4:16].reshape(-1, 12))
    steps, minima = (_rows_last(each.reshape(*blocks.shape[:3], -1)) for each in factors)
    shape = len(blocks), -1, 1, TILE
    return Grid(
        _fields(_words(blocks[..., -128:]), 8, 4),
        (_halves(blocks, 0) * steps).reshape(shape),
        (-_halves(blocks, 2) * minima).reshape(shape),
    )


def _q5_k(blocks: Bytes) -> Grid:
    grid = _q4_k(blocks)
    return grid._replace(codes=grid.codes | _fields(_words(blocks[..., 16:48]), 8, 1) << 4)


def _q6_k(blocks: Bytes) -> Grid:
    codes = _fields(_words(blocks[..., :128]), 16, 4)
    codes |= _fields(_words(blocks[..., 128:192]), 8, 2) << 4
    scales = _halves(blocks, 208) * _rows_last(blocks[..., 192:208].view(np.int8))
    return Grid(codes, scales.reshape(len(blocks), -1, 2, TILE))


def _small_blocks(has_lowest: bool, has_fifth_bit: bool) -> Callable[[Bytes], Grid]:
    def read(blocks: Bytes) -> Grid:
        codes = _fields(_words(blocks[..., -16:]), 4, 4)
        if has_fifth_bit:
            codes |= _fifth_bits(blocks[..., -20:-16])
        return Grid(codes, _halves(blocks, 0), _halves(blocks, 2) if has_lowest else None)

    return read


READERS: dict[Type, Callable[[Bytes], Grid]] = {
    Type.Q4_0: _small_blocks(has_lowest=False, has_fifth_bit=False),
    Type.Q4_1: _small_blocks(has_lowest=True, has_fifth_bit=False),
    Type.Q5_0: _small_blocks(has_lowest=False, has_fifth_bit=True),
    Type.Q5_1: _small_blocks(has_lowest=True, has_fifth_bit=True),
    Type.Q8_0: lambda blocks: Grid(_words(blocks[..., 2:]), _halves(blocks, 0)),
    Type.Q4_K: _q4_k,
    Type.Q5_K: _q5_k,
    Type.Q6_K: _q6_k,
}
