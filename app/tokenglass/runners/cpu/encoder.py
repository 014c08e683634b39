"""Runs the layers of BERT or of a vision transformer on the CPU kernels.

Unlike a chat model's, they use layer norms and an MLP without a gate, every token sees all others,
and nothing is kept from one pass to the next.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from threading import Lock
from typing import NamedTuple

import numpy as np

from tokenglass.formats.repacking import quantise_q7
from tokenglass.kernels.cpu.attention_space import AttentionContext, AttentionSpace, Extras, Heads
from tokenglass.kernels.cpu.constants import FIRST_PAGE, LANES
from tokenglass.kernels.cpu.pool import Pool
from tokenglass.kernels.cpu.program import Program, aligned, float_rows, quantised_rows
from tokenglass.kernels.cpu.tasks import Activation
from tokenglass.kernels.layout import PAGE, Floats, Matrix, page_bytes, round_up

ROWS_AT_A_TIME = 128  # their activations stay in the processor's cache
LEAST_ROOM = 512  # tokens
PROGRAMS_KEPT = 512


class Affine(NamedTuple):
    """A linear layer, or a layer norm."""

    weights: Floats
    bias: Floats


class EncoderLayer(NamedTuple):
    q: Affine
    k: Affine
    v: Affine
    out: Affine
    up: Affine
    down: Affine
    attention_norm: Affine
    mlp_norm: Affine


class EncoderShape(NamedTuple):
    width: int
    heads: int
    epsilon: float
    norms_first: bool  # as in a vision transformer. BERT has a norm after each block instead.

    @property
    def suits_kernels(self) -> bool:
        return self.width % LANES == 0 and self.width % (2 * self.heads) == 0

    @property
    def head_size(self) -> int:
        """As the kernels have it, padded to whole vectors."""
        return round_up(self.width // self.heads, LANES)

    def padded(self, values: Floats) -> Floats:
        """Pad a last axis that holds heads. Each half is padded, since RoPE pairs the halves."""
        half = self.width // self.heads // 2
        halves = values.reshape(-1, half)
        padded = np.pad(halves, ((0, 0), (0, self.head_size // 2 - half)))
        return padded.reshape(*values.shape[:-1], -1)


class _Layer(NamedTuple):
    products: dict[str, tuple[Matrix, Floats]]
    attention_norm: Affine
    mlp_norm: Affine


class Encoder:
    """Any thread may use it."""

    def __init__(self, shape: EncoderShape, layers: Iterable[EncoderLayer], threads: int) -> None:
        self._shape = shape
        self._layers = [_quantised(shape, layer) for layer in layers]
        self._pool = Pool(threads)  # its own, or a reply would wait for each of its long programs
        self._running = Lock()
        self._make_room(LEAST_ROOM)

    def run(self, x: Floats, layers: range | None = None, angles: Floats | None = None) -> Floats:
        """Take a sequence through some layers, or all. `angles` has cosines, then sines."""
        rows, width = x.shape
        with self._running:
            if rows > len(self._space.stream):
                self._make_room(rows)
            space = self._space
            space.stream[:rows, :width] = x
            space.context.set_picture_end(rows)
            if angles is not None:
                space.angles[:rows] = self._shape.padded(angles)
            numbers = layers or range(len(self._layers))
            self._pool.run(self._program(rows, numbers, angles is not None))
            return space.stream[:rows, :width].copy()

    def _make_room(self, rows: int) -> None:
        self._space = _Space(self._shape, self._layers[0].products["up"][0].rows, rows)
        self._program = lru_cache(PROGRAMS_KEPT)(
            partial(self._space.record, self._layers, self._pool.threads)
        )


class _Space:
    """The working memory for sequences of up to some length."""

    def __init__(self, shape: EncoderShape, intermediate: int, most_rows: int) -> None:
        self._shape = shape
        heads, size = shape.heads, shape.head_size
        self.stream = float_rows(most_rows, shape.width)
        self.angles = aligned((most_rows, size))
        self._projected = {name: float_rows(most_rows, heads * size) for name in "qkv"}
        self._attended = float_rows(most_rows, heads * size)
        self._normed = float_rows(ROWS_AT_A_TIME, shape.width)
        self._inner = float_rows(ROWS_AT_A_TIME, intermediate)
        self._ones = np.broadcast_to(np.ones_like(self._inner[0]), self._inner.shape)
        widths = {each.shape[1] for each in (self.stream, self._attended, self._inner)}
        self._quantised = {width: quantised_rows(ROWS_AT_A_TIME, width) for width in widths}
        # One cache of keys and values serves each layer in turn.
        self._pages = aligned((-(-most_rows // PAGE), heads * page_bytes(size, None)), np.uint8)
        self._table = np.array([0] * FIRST_PAGE + [page.ctypes.data for page in self._pages])
        self._tables = np.array([self._table.ctypes.data])
        self.context = AttentionContext(1)
        self.context.set_sequence(0, 0, 0, self._tables.ctypes.data)
        self.context.set_angles([self.angles.ctypes.data])
        self._attention = AttentionSpace(Heads(heads, heads, size, 1), most_rows, self.context)

    def record(
        self, layers: list[_Layer], threads: int, rows: int, numbers: range, has_rope: bool
    ) -> Program:
        program, shape = Program(threads), self._shape
        q, k, v = (each[:rows] for each in self._projected.values())
        for layer in map(layers.__getitem__, numbers):
            for part in _parts(rows):
                x = self._before_block(program, self.stream[part], layer.attention_norm)
                self._multiply(program, layer, x, q=q[part], k=k[part], v=v[part])
            self._attention.add_to(
                program,
                self._attended[:rows],
                (q, k, v),
                table=0,
                window=rows,
                rotary_dim=shape.head_size * has_rope,
                scale=(shape.width // shape.heads) ** -0.5,
                norms=(None, None),
                epsilon=0.0,
                extras=Extras(pictures_bidirectional=True),
            )
            for part in _parts(rows):
                self._finish_layer(program, layer, self.stream[part], self._attended[part])
        return program

    def _finish_layer(
        self, program: Program, layer: _Layer, stream: Floats, attended: Floats
    ) -> None:
        inner = self._inner[: len(stream)]
        self._multiply(program, layer, attended, adds=True, out=stream)
        self._after_block(program, stream, layer.attention_norm)
        self._multiply(
            program, layer, self._before_block(program, stream, layer.mlp_norm), up=inner
        )
        program.gate(inner, inner, self._ones, Activation.GELU)
        self._multiply(program, layer, inner, adds=True, down=stream)
        self._after_block(program, stream, layer.mlp_norm)

    def _before_block(self, program: Program, stream: Floats, norm: Affine) -> Floats:
        if not self._shape.norms_first:
            return stream
        program.layer_norm(
            normed := self._normed[: len(stream)], stream, *norm, self._shape.epsilon
        )
        return normed

    def _after_block(self, program: Program, stream: Floats, norm: Affine) -> None:
        if not self._shape.norms_first:
            program.layer_norm(stream, stream, *norm, self._shape.epsilon)

    def _multiply(
        self, program: Program, layer: _Layer, x: Floats, adds: bool = False, **targets: Floats
    ) -> None:
        """Multiply x by each matrix that is named, into the rows that are given for it."""
        program.quantise(quantised := self._quantised[x.shape[1]][: len(x)], x)
        for number, (name, target) in enumerate(targets.items()):
            matrix, bias = layer.products[name]
            program.multiply(target, matrix, quantised, bias, adds, beside=number > 0)


def _parts(rows: int) -> Iterator[slice]:
    """Cut rows into nearly equal parts."""
    size = round_up(-(-rows // -(-rows // ROWS_AT_A_TIME)), 8)
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def _quantised(shape: EncoderShape, layer: EncoderLayer) -> _Layer:
    linear = {"up": layer.up, "down": layer.down}
    linear["out"] = Affine(shape.padded(layer.out.weights), layer.out.bias)
    for name, (weights, bias) in zip("qkv", layer[:3], strict=True):
        linear[name] = Affine(shape.padded(weights.T).T, shape.padded(bias))
    products = {name: (quantise_q7(weights), bias) for name, (weights, bias) in linear.items()}
    return _Layer(products, layer.attention_norm, layer.mlp_norm)
