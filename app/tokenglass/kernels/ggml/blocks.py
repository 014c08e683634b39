"""Lays our prepared weights (kernels/layout.py) out as ggml's blocks, with the same codes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenglass.kernels.ggml.api import Type
from tokenglass.kernels.layout import BLOCK, BLOCK_BYTES, CODE_BYTES, FP4, TILE, Bytes, round_up

SUPER_BLOCK = 256  # columns, in Q6_K
TYPES = {8: Type.Q8_0, 6: Type.Q6_K, 5: Type.Q5_1, 4: Type.Q4_1, FP4: Type.MXFP4}
LOW_NIBBLES, LOW_PAIRS = np.uint32(0x0F0F0F0F), np.uint32(0x03030303)
# Moves a byte's bit n to bit 4n.
SPREAD = np.array([sum((byte >> n & 1) << 4 * n for n in range(8)) for byte in range(256)], "<u4")


def ggml_type(bits: int, columns: int) -> Type:
    """Q8_0 holds q6's values too, where a row isn't made of Q6_K's long blocks."""
    return Type.Q8_0 if bits == 6 and round_up(columns, BLOCK) % SUPER_BLOCK else TYPES[bits]


def to_ggml(tiles: Bytes, bits: int, columns: int) -> Bytes:
    """Convert whole tiles to [rows, bytes], padding included."""
    blocks = tiles.reshape(-1, round_up(columns, BLOCK) // BLOCK, BLOCK_BYTES[bits])

    def by_row(start: int, end: int, dtype: Any) -> NDArray[Any]:
        """Return a field of the blocks as [tiles, 16 rows, blocks, values]."""
        values = blocks[..., start:end].view(dtype).reshape(*blocks.shape[:2], -1, TILE)
        return np.ascontiguousarray(values.transpose(0, 3, 1, 2))

    after = CODE_BYTES[bits]
    words = by_row(0, after, np.uint32)  # each holds four columns
    scales = by_row(after, after + 2 * TILE * (2 if bits == 6 else 1), np.float16)
    if bits == 8:
        return _joined(scales, words)
    if bits == FP4:  # its scales are powers of two, and ggml stores their exponents
        return _joined((np.frexp(scales.astype(np.float32))[1] + 127).astype(np.uint8), words)
    if bits == 6:
        return _from_q6(words, scales.astype(np.float32), ggml_type(bits, columns))
    zeros = by_row(after + 2 * TILE, after + 3 * TILE, np.int8) / np.float32(8) + 2 ** (bits - 1)
    lowest = (-zeros * scales).astype(np.float16)
    if bits == 4:
        return _joined(scales, lowest, words)
    top = sum(SPREAD[(words[..., 4:] >> 8 * n).astype(np.uint8)] << n for n in range(4))
    return _joined(scales, lowest, top, words[..., :4])


def _from_q6(words: NDArray[np.uint32], scales: NDArray[np.float32], kind: Type) -> Bytes:
    low = np.concatenate([words[..., :4], words[..., :4] >> 4], -1) & LOW_NIBBLES
    top = words[..., 4:].repeat(4, -1) >> np.array([0, 2, 4, 6] * 2, np.uint32) & LOW_PAIRS
    if kind == Type.Q8_0:  # here both halves of a block have one scale
        return _joined(scales[..., :1].astype(np.float16), (low | top << 4).view(np.int8) - 32)
    # Q6_K has one float16 for 256 columns, and an 8-bit multiple of it for each 16.
    scales = scales.reshape(*scales.shape[:2], -1, 16)
    unit = np.maximum(np.abs(scales).max(-1, keepdims=True) / 127, 2.0**-24).astype(np.float16)
    unit = np.nextafter(unit, np.float16(np.inf))  # so that no multiple is beyond 127
    multiples = np.rint(scales / unit).astype(np.int8)
    low, top = (each.reshape(*scales.shape[:3], 2, 4, 8) for each in (low, top))
    nibbles = low[..., :2, :] | low[..., 2:, :] << 4
    pairs = sum(top[..., n, :] << 2 * n for n in range(4))
    return _joined(nibbles, pairs, multiples, unit)


def _joined(*fields: Any) -> Bytes:
    """Join the fields of each block, which are [tiles, 16 rows, blocks, …]."""
    flat = [np.ascontiguousarray(each).reshape(*each.shape[:3], -1) for each in fields]
    blocks = np.concatenate([each.view(np.uint8) for each in flat], axis=3)
    return blocks.reshape(len(blocks) * TILE, -1)
