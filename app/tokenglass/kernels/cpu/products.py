"""The two inner loops where the time goes, written as LLVM code so that sums stay in registers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from numba.core import cgutils

from tokenglass.kernels.cpu.compiling import (
    F16,
    F32,
    I8,
    I16,
    I32,
    I64,
    Builder,
    Value,
    align_stack,
    broadcast,
    call,
    filled,
    for_each_count,
    in_order,
    multiply_add,
    offset,
    prefetch,
    read,
    shuffle,
    vector,
    write,
)
from tokenglass.kernels.cpu.constants import (
    BIAS_AT,
    CACHE_LINE,
    HALF_SUM_AT,
    PREFETCH_BYTES,
    QUANTISED_BYTES,
    ROWS_PER_PRODUCT,
    SCALE_AT,
    SUM_AT,
)
from tokenglass.kernels.cpu.isa import InstructionSet
from tokenglass.kernels.layout import BLOCK_BYTES, CODE_BYTES, FP4, FP4_VALUES, TILE

MOST_QUERIES = 6
CODE_OF_ZERO = {8: 0, 7: 64, 6: 32, 5: 16, 4: 8, FP4: 12}
PAIRS_IN_16_BITS = {
    8: 1,
    7: 1,
    6: 2,
    5: 4,
    4: 8,
    FP4: 4,
}  # of products, before they must be widened


class Sums(NamedTuple):
    words: Value
    shorts: Value = None  # not yet added to the words
    pairs: int = 0  # in each of them


class ByteDot:
    """Sums of four products of bytes in each 32-bit lane, as one instruction set does them."""

    def __init__(self, b: Builder, isa: InstructionSet, bits: int) -> None:
        self._b, self._how, self._lanes, self._bits = b, isa.dot, isa.lanes, bits
        self._words, self._shorts = vector(I32, isa.lanes), vector(I16, 2 * isa.lanes)
        self._bytes = vector(I8, 4 * isa.lanes)

    def start(self, activations: Value) -> Sums:
        if (self._how, self._bits) == ("vnni", 8):  # undoes the 128 that `add` puts on the weights
            return Sums(broadcast(self._b, read(self._b, I32, activations, BIAS_AT), self._lanes))
        return Sums(self._words(None))

    def add(self, sums: Sums, weights: Value, four_activations: Value) -> Sums:
        b, lanes = self._b, self._lanes
        x = b.bitcast(broadcast(b, four_activations, lanes), self._bytes)
        if self._how == "pairs":
            return self._add_pairs(sums, weights, x)
        if self._how == "vnni":  # unsigned times signed
            if self._bits == 8:
                weights = b.xor(weights, filled(I8, 4 * lanes, -128))
            operands = (b.bitcast(each, self._words) for each in (weights, x))
            name = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
            return Sums(call(b, name, self._words, sums.words, *operands))
        if self._how == "sdot":
            name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
            return Sums(call(b, name, self._words, sums.words, weights, x))
        wide = vector(I16, 4 * lanes)
        pairs = self._neighbours(b.mul(b.sext(weights, wide), b.sext(x, wide)))
        return Sums(b.add(sums.words, self._neighbours(b.sext(pairs, vector(I32, 8)))))

    def finish(self, sums: Sums) -> Value:
        assert not sums.pairs
        return self._b.sitofp(sums.words, vector(F32, self._lanes))

    def _add_pairs(self, sums: Sums, weights: Value, x: Value) -> Sums:
        b = self._b
        if self._bits == 8:  # the others have no sign
            weights, x = self._with_sign(weights, weights), self._with_sign(x, weights)
        shorts = self._pairs(weights, x)
        shorts = b.add(sums.shorts, shorts) if sums.pairs else shorts
        if sums.pairs + 1 < PAIRS_IN_16_BITS[self._bits]:
            return Sums(sums.words, in_order(b, shorts), sums.pairs + 1)
        return Sums(in_order(b, b.add(sums.words, self._widen(shorts))))

    def look_up(self, table: Sequence[int], codes: Value) -> Value:
        """Replace each code, from 0 to 15, by its entry in the table."""
        b = self._b
        entries = self._bytes([*table] * (self._lanes // 4))
        if self._how == "sdot":
            return call(b, "llvm.aarch64.neon.tbl1.v16i8", self._bytes, entries, codes)
        if self._how != "widening":
            name = "avx512.pshuf.b.512" if self._lanes == 16 else "avx2.pshuf.b"
            return call(b, f"llvm.x86.{name}", self._bytes, entries, codes)
        found = self._bytes(None)
        for lane in map(I32, range(len(table))):
            entry = b.extract_element(entries, b.extract_element(codes, lane))
            found = b.insert_element(found, entry, lane)
        return found

    def _neighbours(self, values: Value) -> Value:
        even, odd = ([*range(first, values.type.count, 2)] for first in (0, 1))
        return self._b.add(shuffle(self._b, values, even), shuffle(self._b, values, odd))

    def _pairs(self, unsigned: Value, signed: Value) -> Value:
        name = "avx512.pmaddubs.w.512" if self._lanes == 16 else "avx2.pmadd.ub.sw"
        return call(self._b, f"llvm.x86.{name}", self._shorts, unsigned, signed)

    def _widen(self, shorts: Value) -> Value:
        name = "avx512.pmaddw.d.512" if self._lanes == 16 else "avx2.pmadd.wd"
        ones = filled(I16, 2 * self._lanes, 1)
        return call(self._b, f"llvm.x86.{name}", self._words, shorts, ones)

    def _with_sign(self, values: Value, signs: Value) -> Value:
        b = self._b
        if self._lanes == 8:
            return call(b, "llvm.x86.avx2.psign.b", self._bytes, values, signs)
        return b.select(b.icmp_signed("<", signs, self._bytes(None)), b.neg(values), values)


def row_counts(bits: int) -> Sequence[int]:
    """List the numbers of rows that a product takes. Each is code to compile at the first load."""
    return range(1, ROWS_PER_PRODUCT + 1) if bits in (8, 4) else (1, 2, 4, 8)


def emit_tile_product(
    isa: InstructionSet,
    bits: int,
    b: Builder,
    out: Value,
    tile: Value,
    rounded: Value,
    blocks: Value,
    rows: Value,
) -> None:
    """out[row][16] = one tile of weights times each of up to 8 rows of rounded activations.

    A row's result has the same bits however many rows go with it.
    """
    align_stack(b)
    parts = range(0, TILE, isa.lanes)
    together = 2 if isa.lanes == 8 else 1  # vectors of weights that share each load of activations

    def emit(count: int) -> None:
        zero = filled(F32, isa.lanes, 0)
        totals = {
            part: [cgutils.alloca_once_value(b, zero) for _ in range(count)] for part in parts
        }
        with cgutils.for_range(b, blocks) as loop:
            block = offset(b, tile, b.mul(loop.index, I64(BLOCK_BYTES[bits])))
            for line in range(0, BLOCK_BYTES[bits], CACHE_LINE):
                prefetch(b, offset(b, block, PREFETCH_BYTES + line))
            places = (b.add(b.mul(blocks, I64(row)), loop.index) for row in range(count))
            xs = [offset(b, rounded, b.mul(place, I64(QUANTISED_BYTES))) for place in places]
            strips = [_Strip(block, part, totals[part]) for part in parts]
            for first in range(0, len(strips), together):
                _add_block(b, isa, bits, strips[first : first + together], xs)
        for part in parts:
            for row, place in enumerate(totals[part]):
                write(b, b.load(place), out, row * TILE + part)

    for_each_count(b, rows, row_counts(bits), emit)


class _Strip(NamedTuple):
    """The rows of a block of weights that one vector holds."""

    block: Value
    first_row: int
    totals: list[Value]  # one for each row of activations


def _add_block(
    b: Builder, isa: InstructionSet, bits: int, strips: list[_Strip], xs: list[Value]
) -> None:
    dot = ByteDot(b, isa, bits)
    groups = [
        _weight_groups(b, dot, bits, offset(b, strip.block, 4 * strip.first_row), isa.lanes)
        for strip in strips
    ]
    # A q6 block's halves have a scale each.
    pieces = (range(0, 8, 2), range(1, 8, 2)) if bits == 6 else (range(8),)
    for half, piece in enumerate(pieces):
        sums = [[dot.start(x) for x in xs] for _ in strips]
        for index in piece:
            weights = [own[index][1]() for own in groups]
            for row, x in enumerate(xs):
                four = read(b, I32, x, groups[0][index][0])
                for own_sums, own in zip(sums, weights, strict=True):
                    own_sums[row] = dot.add(own_sums[row], own, four)
        for strip, own_sums in zip(strips, sums, strict=True):
            _add_scaled(b, isa.lanes, bits, strip, half, [*map(dot.finish, own_sums)], xs)


def _add_scaled(
    b: Builder, lanes: int, bits: int, strip: _Strip, half: int, sums: list[Value], xs: list[Value]
) -> None:
    spread = partial(broadcast, b, lanes=lanes)
    floats = vector(F32, lanes)
    at = CODE_BYTES[bits] + 2 * (half * TILE + strip.first_row)
    scales = b.fpext(read(b, vector(F16, lanes), strip.block, at), floats)
    shifts = filled(F32, lanes, -CODE_OF_ZERO[bits])
    if bits in (4, 5):
        at = CODE_BYTES[bits] + 2 * TILE + strip.first_row
        zeros = b.sitofp(read(b, vector(I8, lanes), strip.block, at), floats)
        shifts = multiply_add(b, zeros, filled(F32, lanes, -1 / 8), shifts)
    for row_sums, x, place in zip(sums, xs, strip.totals, strict=True):
        product = b.fmul(row_sums, spread(read(b, F32, x, SCALE_AT)))
        if bits != 8:
            x_sum = read(b, F32, x, HALF_SUM_AT if bits == 6 else SUM_AT)
            if half:
                x_sum = b.fsub(read(b, F32, x, SUM_AT), x_sum)
            product = multiply_add(b, shifts, spread(x_sum), product)
        b.store(multiply_add(b, product, scales, b.load(place)), place)


def _weight_groups(
    b: Builder, dot: ByteDot, bits: int, codes: Value, lanes: int
) -> list[tuple[int, Callable[[], Value]]]:
    """List each four columns of a block: the first one, and what loads their codes as bytes."""
    kind = vector(I8, 4 * lanes)

    def line(number: int) -> Value:
        return read(b, kind, codes, number * CACHE_LINE)

    def load(group: int) -> Value:
        if bits in (8, 7):
            return line(group)
        low = b.and_(line(group), kind(15)) if group < 4 else b.lshr(line(group - 4), kind(4))
        if bits == 4:
            return low
        if bits == FP4:
            return dot.look_up([value + CODE_OF_ZERO[FP4] for value in FP4_VALUES], low)
        extra = bits - 4
        plane, first_bit = divmod(group * extra, 8)
        # x86 can't shift bytes, but the mask removes what a shift of wider values mixes in.
        top = b.bitcast(line(4 + plane), vector(I16, 2 * lanes))
        shift = top.type(abs(4 - first_bit))
        top = b.bitcast(b.shl(top, shift) if first_bit < 4 else b.lshr(top, shift), kind)
        return b.or_(low, b.and_(top, kind((2**extra - 1) << 4)))

    order = range(8) if bits in (8, 7) else (0, 4, 1, 5, 2, 6, 3, 7)
    return [(4 * group, partial(load, group)) for group in order]


def emit_page_product(
    vectors: int,
    b: Builder,
    out: Value,
    out_stride: Value,
    x: Value,
    x_stride: Value,
    page: Value,
    page_stride: Value,
    depth: Value,
    rows: Value,
    upcoming: Value,
) -> None:
    """out[rows][16 * vectors] += x[rows][depth] times page[depth][16 * vectors].

    It serves both halves of attention. With a float16 page it also fetches the same part of
    `upcoming`. A float32 one is a rotation, which is at hand.
    """
    align_stack(b)
    floats, is_half = vector(F32, TILE), page.type.pointee == I16

    def emit(count: int) -> None:
        places = {
            (row, column): offset(b, out, b.add(b.mul(out_stride, I64(row)), I64(column * TILE)))
            for row in range(count)
            for column in range(vectors)
        }
        sums = {
            key: cgutils.alloca_once_value(b, read(b, floats, at)) for key, at in places.items()
        }
        with cgutils.for_range(b, depth) as loop:
            start = b.mul(loop.index, page_stride)
            for column in range(0, vectors * is_half, 2):
                prefetch(b, offset(b, offset(b, upcoming, start), column * TILE))
            stored = [
                read(b, vector(F16, TILE) if is_half else floats, offset(b, page, start), column)
                for column in range(0, vectors * TILE, TILE)
            ]
            stored = [b.fpext(each, floats) for each in stored]
            for (row, column), place in sums.items():
                factor = read(b, F32, x, b.add(b.mul(x_stride, I64(row)), loop.index))
                spread = broadcast(b, factor, TILE)
                b.store(multiply_add(b, stored[column], spread, b.load(place)), place)
        for key, at in places.items():
            write(b, b.load(sums[key]), at)

    for_each_count(b, rows, range(1, MOST_QUERIES + 1), emit)
