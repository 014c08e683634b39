"""How quantised weights and the KV cache lie in memory.

A matrix is cut into tiles of 16 rows, and each tile into blocks of 32 columns. The rows of a tile
are interleaved, four columns at a time, so that one vector load feeds 16 sums:

    q8 block   int8 codes [8][16 rows][4], float16 scales [16]
               weight = scale * code
    q4 block   bytes [4][16 rows][4], float16 scales [16], int8 zeros [16]
               the low halves of the bytes are columns 0-15, the high halves 16-31
               weight = scale * (code - 8 - zero / 8)

Three more formats hold weights that come quantised, at about their own size. Their low four bits
lie as in q4.

    q5 block   low bits, bytes [16 rows][4] whose bit n belongs to columns 4n to 4n + 3,
               float16 scales [16], int8 zeros [16]
               weight = scale * (code - 16 - zero / 8)
    q6 block   low bits, bytes [2][16 rows][4] with two bits for each four columns,
               float16 scales [2 halves of the block][16]
               weight = scale * (code - 32)
    fp4 block  low bits, float16 scales [16]
               weight = scale * FP4_VALUES[code]

Encoders multiply many rows at once, so the processor limits them, not the memory. Their format has
no sign, which spares an instruction in each product on CPUs without VNNI.

    q7 block   as q8, with codes from 0 to 127
               weight = scale * (code - 64)

The experts of a mixture lie one after another, each in whole tiles.

A layer's KV cache is in pages of 64 tokens. A page holds [KV head][keys, values], with keys as
[head size][64] and values as [64][head size], in float16.

A packed page has codes in the same order, and then float16 scales [keys, values][64]. Each 16
codes in a row go to 16 streams of bits, whose bytes are interleaved. Beside the pages is a ring of
exact tokens: float16 [KV head][the first 4, then the latest][key, value][head size].
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokenglass.core.kv import Packing

TILE = 16
BLOCK = 32
PAGE = 64
STREAMS = 16
HALF_MAX = 65504.0  # the largest float16
FINEST_SCALE = 2.0**-24  # the smallest
LENGTH_EPSILON = 1e-6  # added to a sum of squares, so that no vector is divided by 0
Q8_CODE_BYTES = TILE * BLOCK
Q4_CODE_BYTES = TILE * BLOCK // 2
Q8_BLOCK_BYTES = Q8_CODE_BYTES + 2 * TILE
Q4_BLOCK_BYTES = Q4_CODE_BYTES + 3 * TILE
FP4 = 40  # stands in place of a number of bits
FP4_VALUES = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
CODE_BITS = {8: 8, 7: 8, 6: 6, 5: 5, 4: 4, FP4: 4}
CODE_BYTES = {bits: TILE * BLOCK * width // 8 for bits, width in CODE_BITS.items()}
BLOCK_BYTES = {
    8: Q8_BLOCK_BYTES,
    7: Q8_BLOCK_BYTES,
    6: CODE_BYTES[6] + 4 * TILE,
    5: CODE_BYTES[5] + 3 * TILE,
    4: Q4_BLOCK_BYTES,
    FP4: CODE_BYTES[FP4] + 2 * TILE,
}

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]


@dataclass(frozen=True)
class Matrix:
    bits: int
    rows: int
    columns: int
    data: Bytes
    count: int = 1  # of experts, each with these rows and columns


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def matrix_bytes(bits: int, rows: int, columns: int) -> int:
    return round_up(rows, TILE) // TILE * (round_up(columns, BLOCK) // BLOCK) * BLOCK_BYTES[bits]


def page_bytes(head_size: int, packing: Packing | None) -> int:
    """Return the size of one KV head's page in one layer."""
    return 2 * PAGE * (packing.vector_bytes(head_size) if packing else 2 * head_size)


def page_mask(tokens: int, head_size: int, packing: Packing | None) -> Bytes:
    """Return ones at the bits of a head's page that belong to its first `tokens` slots."""
    kept = np.arange(PAGE) < tokens
    values = np.concatenate([np.tile(kept, head_size), kept.repeat(head_size)])
    if not packing:
        return np.packbits(values.repeat(16))
    streams = values.reshape(-1, STREAMS).repeat(packing.bits, axis=0)
    codes = np.packbits(streams, axis=0, bitorder="little")
    return np.concatenate([codes.ravel(), np.packbits(np.tile(kept, 2).repeat(16))])
