"""The forward pass's operations, recorded as a ggml graph.

ggml lists sizes innermost first, so activations are [width, rows]. The nodes follow the patterns
that its GPU backends fuse into single kernels.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenglass.arch.checking import ShapeOps
from tokenglass.arch.ops import (
    Activation,
    AttentionHeads,
    DeltaHeads,
    LayerScope,
    RelativeBias,
    Routing,
    Tap,
    TapPlace,
)
from tokenglass.arch.rope import Rope
from tokenglass.kernels.codebooks import rotation
from tokenglass.kernels.ggml.api import FLOAT32_PRECISION, CustomOp, Tensor, Type, fields
from tokenglass.kernels.layout import LENGTH_EPSILON, Floats
from tokenglass.runners.codec import KeyMean
from tokenglass.runners.gpu.device import Context
from tokenglass.runners.gpu.inputs import StepInputs
from tokenglass.runners.gpu.offloading import HostWork
from tokenglass.runners.gpu.storage import FIXED, CellPool, Column
from tokenglass.runners.gpu.weights import GpuWeights

HALVES_ROPE, INTERLEAVED_MROPE = 2, 40  # ggml's modes
DELTA_SIZES = 32, 64, 128  # of the square states that ggml's GPU kernels have
MEAN_POSITIONS = 4096
FLOAT = 4  # bytes


class Shape(NamedTuple):
    """All that a graph depends on, besides its pool. Steps of one shape reuse the graph."""

    rows: int
    sequences: int = 1
    logit_rows: int = 0
    extents: tuple[tuple[int, range], ...] = ()
    long_rope: bool = False
    has_pictures: bool = False
    taps: frozenset[TapPlace] = frozenset()
    is_replay: bool = False


class Graph:
    """What a recorded pass needs in order to run."""

    def __init__(self, context: Context, most_nodes: int) -> None:
        self.context = context
        self.address = context.new_graph_custom(most_nodes, False)
        self.inputs: dict[tuple[Any, ...], tuple[Tensor, Callable[[StepInputs], Any]]] = {}
        self.taps: dict[TapPlace, Tensor] = {}
        self.logits: Tensor | None = None
        self.callbacks: list[object] = []  # ggml keeps only their addresses


def sizes(x: Tensor) -> list[int]:
    return list(fields(x).ne)


class GgmlOps(LayerScope):
    def __init__(self, weights: GpuWeights, pool: CellPool, shape: Shape, graph: Graph) -> None:
        self._weights = weights
        self._pool = pool
        self._shape = shape
        self._graph = graph
        self._ggml = pool.device.ggml
        self._g = graph.context
        self.taps = shape.taps

    def keep(self, x: Tensor) -> Tensor:
        """Add x, and all that it needs, to the graph now. Later nodes run after it."""
        self._ggml.build_forward_expand(self._graph.address, x)
        return x

    def output(self, x: Tensor) -> Tensor:
        self._ggml.set_output(x)
        return self.keep(x)

    def embed(self, table: str, scale: float) -> Tensor:
        token_ids = self._input(Type.I32, [self._shape.rows], "token_ids")
        rows = self._g.get_rows(self._weights.tensors[table], token_ids)
        return self._scaled(self._resized(rows, self._weights.columns[table]), scale)

    def with_pictures(self, x: Tensor) -> Tensor:
        if not self._shape.has_pictures:
            return x
        text = self._g.mul(x, self._input(Type.F32, [1, self._shape.rows], "text_rows"))
        return self._g.add(text, self._input(Type.F32, sizes(x), "pictures"))

    def given(self, name: Tap, width: int) -> Tensor:
        return self._input(Type.F32, [width, self._shape.rows], "given", name, self.layer)

    def side_by_side(self, x: Tensor, y: Tensor) -> Tensor:
        return self._g.concat(x, y, 0)

    def lasting(self, x: Tensor) -> Tensor:
        return x

    def norm(self, x: Tensor, weights: str | None, scale: float = 1.0) -> Tensor:
        if not weights:
            return self._scaled(self._g.rms_norm(x, self.epsilon), scale)
        g, vector = self._g, self._tensor(weights)
        size, shape = sizes(vector)[0], sizes(x)
        runs = x if size == shape[0] else g.reshape(x, size, math.prod(shape) // size)
        normed = g.mul(g.rms_norm(runs, self.epsilon), vector)
        return self._scaled(normed if runs == x else g.reshape(normed, *shape), scale)

    def clip(self, x: Tensor, size: int, longest: float, weights: str | None = None) -> Tensor:
        g, (width, rows, *_) = self._g, sizes(x)
        x = g.mul(x, self._tensor(weights)) if weights else x
        runs = g.reshape(x, size, width // size * rows)
        excess = g.clamp(g.scale(g.sqrt(g.sum_rows(g.sqr(runs))), 1 / longest), 1, math.inf)
        return g.reshape(g.div(runs, excess), width, rows)

    def project(self, x: Tensor, *matrices: str, scale: float = 1.0) -> list[Tensor]:
        return [self._scaled(self._product(x, name), scale) for name in matrices]

    def add(self, x: Tensor, y: Tensor, scale: float = 1.0) -> Tensor:
        return self._g.add(self._scaled(y, scale), x)

    def gate(self, gate: Tensor, up: Tensor, activation: Activation) -> Tensor:
        g = self._g
        if activation.kind == "sigmoid":
            return g.mul(up, g.sigmoid(gate))
        if activation.kind == "tanh":
            return g.mul(up, g.tanh(gate))
        if activation.kind == "capped":
            capped = g.mul(self.softcap(gate, activation.limit), g.sigmoid(gate))
            return g.mul(capped, self.softcap(up, activation.up_limit))
        if activation.kind == "clamped":
            return g.swiglu_oai(gate, up, activation.slope, activation.limit)
        return (g.geglu_split if activation.kind == "gelu" else g.swiglu_split)(gate, up)

    def gate_heads(self, x: Tensor, scores: Tensor) -> Tensor:
        g = self._g
        width, (heads, rows, *_) = sizes(x)[0], sizes(scores)
        gates = g.reshape(g.sigmoid(scores), 1, heads, rows)
        return g.reshape(g.mul(g.reshape(x, width // heads, heads, rows), gates), width, rows)

    def scale(self, x: Tensor, weight: str) -> Tensor:
        return self._g.mul(x, self._tensor(weight))

    def softcap(self, x: Tensor, limit: float) -> Tensor:
        return self._g.scale(self._g.tanh(self._g.scale(x, 1 / limit)), limit)

    def columns(self, x: Tensor, start: int, count: int) -> Tensor:
        return self._g.cont(self._view(x, [count, *sizes(x)[1:]], FLOAT * start))

    def last_rows(self, x: Tensor, count: int) -> Tensor:
        width, rows, *_ = sizes(x)
        return x if count == rows else self._view(x, [width, count], FLOAT * width * (rows - count))

    def attend(
        self,
        heads: AttentionHeads,
        queries: Tensor,
        keys: Tensor | None,
        values: Tensor | None,
        *bias: Tensor,
    ) -> Tensor:
        g, size, rows = self._g, heads.head_size, sizes(queries)[1]
        owner = (self.layer or 0) if heads.kv_from is None else heads.kv_from
        columns = [self._pool.columns[owner, slot] for slot in ("keys", "values")]
        queries = self._rotated(heads, g.reshape(queries, size, heads.heads, rows), "q_norm")
        factors = None
        if scale := heads.position_scale:
            factors = self._input(Type.F32, [1, 1, rows], "position_factors", rows, scale)
            queries = g.mul(queries, factors)
        if self.is_tapped("queries"):
            self.tap("queries", g.reshape(g.scale(queries, heads.scale), size * heads.heads, rows))
        # A compressed cache holds rotated vectors, whose values are all of about one size.
        mean = self._pool.codec.key_means[owner] if self._pool.codec else None
        stored = columns[0].width // heads.kv_heads
        queries = self.keep(self._mixed(queries, size, stored) if mean else queries)
        if keys:
            values = g.reshape(values or keys, size, heads.kv_heads, rows)
            values = g.rms_norm(values, self.epsilon) if heads.value_norm else values
            keys = self._rotated(heads, g.reshape(keys, size, heads.kv_heads, rows), "k_norm")
            if mean:
                if not (heads.sinks or bias):  # a shift of all scores matters only to a sink
                    keys = g.add(keys, self._weights.constant(mean, lambda: -_lasting_part(mean)))
                keys, values = (self._mixed(each, size, stored) for each in (keys, values))
            for column, x in zip(columns[::-1], (self.keep(values), keys), strict=True):
                self._store(column, g.view_2d(x, column.width, rows, FLOAT * column.width, 0))
        group = columns[0].group
        extent = dict(self._shape.extents)[group]
        sees_ahead = heads.pictures_bidirectional and self._shape.has_pictures
        sinks = self._optional("sinks")
        if heads.relative:
            mask = self._biased_mask(heads.relative, group, factors, *bias)
            count = heads.heads
            sinks = self._weights.constant(("sinks", count), lambda: np.zeros(count, np.float32))
        else:
            mask = self._input(Type.F16, [len(extent), rows], "mask", rows, group, sees_ahead)
        cached = [self._cached(column, heads.kv_heads, extent) for column in columns]
        result = g.flash_attn_ext(g.permute(queries, 0, 2, 1, 3), *cached, mask, heads.scale, 0, 0)
        self._ggml.flash_attn_ext_set_prec(result, FLOAT32_PRECISION)
        if sinks:
            self._ggml.flash_attn_ext_add_sinks(result, sinks)
        result = self._mixed(result, size, stored, backwards=True) if mean else result
        return g.reshape(result, size * heads.heads, rows)

    def attend_depth(self, sources: Sequence[Tensor], *queries: str) -> list[Tensor]:
        g, (width, rows, *_) = self._g, sizes(sources[0])
        stacked = reduce(
            lambda x, y: g.concat(x, y, 1), (g.reshape(each, width, 1, rows) for each in sources)
        )
        normed = g.rms_norm(stacked, LENGTH_EPSILON)
        by_channel = g.cont(g.transpose(normed))
        results = []
        for query in queries:
            scores = g.scale(g.sum_rows(g.mul(normed, self._tensor(query))), width**-0.5)
            shares = g.soft_max(g.reshape(scores, len(sources), 1, rows))
            results.append(g.reshape(g.mul_mat(by_channel, shares), width, rows))
        return results

    def convolve(
        self,
        x: Tensor,
        taps: str,
        silu: bool = False,
        before: Tensor | None = None,
        after: Tensor | None = None,
        own_taps: Tensor | None = None,
    ) -> Tensor:
        g, weights, sequences = self._g, self._tensor(taps), self._shape.sequences
        (count, channels, *_), rows = sizes(weights), sizes(x)[1]
        x = g.reshape(g.mul(x, before) if before else x, channels, rows // sequences, sequences)
        earlier = g.reshape(self._state(taps), count - 1, channels, sequences)
        inputs = g.concat(earlier, g.transpose(x), 0)
        latest = self._view(inputs, [count - 1, channels, sequences], FLOAT * rows // sequences)
        self._store_state(taps, g.cont(latest))
        result = g.ssm_conv(inputs, weights)
        if own_taps:
            parts = sizes(own_taps)[0] // count
            for tap in range(count):
                own = g.reshape(self.columns(own_taps, tap * parts, parts), 1, parts, rows)
                seen = self._view(inputs, [rows // sequences, channels, sequences], FLOAT * tap)
                seen = g.reshape(g.cont(g.transpose(seen)), channels // parts, parts, rows)
                result = g.add(result, g.reshape(g.mul(seen, own), *sizes(result)))
        if bias := self._optional(f"{taps}_bias"):
            result = g.add(result, bias)
        result = g.reshape(g.silu(result) if silu else result, channels, rows)
        return g.mul(result, after) if after else result

    def delta_rule(
        self, heads: DeltaHeads, qkv: Tensor, gate: Tensor, betas: Tensor, steps: Tensor
    ) -> Tensor:
        """ggml's state is square, so other heads are padded with zeros."""
        g, sequences, (width, rows, *_) = self._g, self._shape.sequences, sizes(qkv)
        count, tokens = heads.value_heads, rows // sequences
        key_size, value_size = heads.key_size, heads.value_size
        side = next(each for each in DELTA_SIZES if each >= max(key_size, value_size))

        def part(start: int, size: int, number: int) -> Tensor:
            strides = FLOAT * size, FLOAT * width, FLOAT * width * tokens
            return g.view_4d(qkv, size, number, tokens, sequences, *strides, FLOAT * start)

        def unit(start: int, scale: float) -> Tensor:
            """Normalise queries or keys, and repeat each for its value heads."""
            x = g.rms_norm(part(start, key_size, heads.key_heads), LENGTH_EPSILON / key_size)
            x = self._resized(g.scale(x, scale * key_size**-0.5), side)
            if count > heads.key_heads:
                x = g.reshape(x, side, 1, heads.key_heads, rows)
                x = g.repeat_4d(x, side, count // heads.key_heads, heads.key_heads, rows)
            return g.reshape(x, side, count, tokens, sequences)

        keys_at = heads.key_heads * key_size
        log_rates = self.named("delta_log_rate")
        rates = self._weights.constant(log_rates, lambda: -np.exp(self._weights.vector(log_rates)))
        log_decays = g.mul(g.softplus(g.add(steps, self._tensor("delta_step_offset"))), rates)
        state = g.reshape(self._state("delta"), key_size, value_size, count, sequences)
        both = g.gated_delta_net(
            unit(0, (side / key_size) ** 0.5),  # ggml divides by the root of the side
            unit(keys_at, 1.0),
            self._resized(part(2 * keys_at, value_size, count), side),
            g.reshape(log_decays, 1, count, tokens, sequences),
            g.reshape(g.sigmoid(betas), 1, count, tokens, sequences),
            g.reshape(self._resized(state, side, side), side * side * count, 1, sequences),
        )
        read = g.view_2d(both, side, count * rows, FLOAT * side, 0)
        strides = FLOAT * side, FLOAT * side * side, FLOAT * side * side * count
        state = g.view_4d(both, side, side, count, sequences, *strides, FLOAT * side * count * rows)
        self._store_state("delta", self._resized(state, key_size, value_size))
        normed = self.norm(self._resized(read, value_size), "delta_output_norm")
        return g.swiglu_split(gate, g.reshape(normed, count * value_size, rows))

    def experts(
        self, routing: Routing, activation: Activation, x: Tensor, scores: Tensor
    ) -> Tensor:
        g, (width, rows, *_) = self._g, sizes(x)
        if self.named("experts_gate") in self._weights.offloaded:
            if self.is_tapped("experts"):
                self._route(routing, scores)
            return self._on_host(
                lambda ops, *given: ops.experts(routing, activation, *given), x, scores
            )
        chosen, weights = self._route(routing, scores)

        def multiply(x: Tensor, name: str) -> Tensor:
            matrix, bias = self._tensor(name), self._optional(f"{name}_bias")
            result = g.mul_mat_id(matrix, self._resized(x, sizes(matrix)[0]), chosen)
            return g.add_id(result, bias, chosen) if bias else result

        x = g.reshape(x, width, 1, rows)
        gated = self.gate(multiply(x, "experts_gate"), multiply(x, "experts_up"), activation)
        results = g.mul(multiply(gated, "experts_down"), weights)
        row_bytes = FLOAT * width
        each = [
            self.keep(g.view_2d(results, width, rows, row_bytes * routing.active, row_bytes * rank))
            for rank in range(routing.active)
        ]
        return self.keep(reduce(g.add, each))

    def tap(self, name: Tap, x: Tensor) -> None:
        if self.is_tapped(name):
            self._graph.taps[name, self.layer] = self.output(self._g.cont(x))

    def _biased_mask(
        self, bias: RelativeBias, group: int, factors: Tensor | None, weights: Tensor, sinks: Tensor
    ) -> Tensor:
        """Return a mask for each head, [cells, rows, heads], which also holds the relative bias.

        ggml's sinks are the same for all tokens. So a token's sink is taken off all of its scores,
        which is the same as to have it beside them, and ggml's is 0.
        """
        g, (heads, rows, *_) = self._g, sizes(sinks)
        weights = g.reshape(weights, bias.size, heads, rows)
        weights = g.mul(weights, factors) if factors else weights
        entries = bias.extent + 2  # after the distances: one for far cells, one for unseen ones
        biases = g.pad(self._tensor("distance_biases"), 0, 2, 0, 0)
        table = g.mul_mat(weights, g.repeat_4d(biases, bias.size, entries, rows, 1))
        unseen = self._weights.constant(
            ("unseen", entries), lambda: np.array([[0]] * (entries - 1) + [[-np.inf]], np.float32)
        )
        table = g.add(g.sub(table, g.reshape(sinks, heads, 1, rows)), unseen)
        cells = len(dict(self._shape.extents)[group])
        distances = self._input(Type.I32, [cells, rows], "distances", group, bias.extent)
        return g.cast(g.permute(g.get_rows(table, distances), 2, 0, 1, 3), Type.F16)

    def _route(self, routing: Routing, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return the chosen experts [active, rows], and their weights [1, active, rows]."""
        g, active, (count, rows, *_) = self._g, routing.active, sizes(scores)
        shares = g.sigmoid(scores) if routing.scoring == "sigmoid" else g.soft_max(scores)
        bias = self._optional("choice_bias")
        chosen = g.argsort_top_k(g.add(shares, bias) if bias else shares, active)
        weights = g.get_rows(g.reshape(shares, 1, count, rows), chosen)
        if routing.normalises:
            weights = g.reshape(weights, active, rows)
            weights = g.div(weights, g.clamp(g.sum_rows(weights), 1e-20, math.inf))
            weights = g.reshape(weights, 1, active, rows)
        weights = self.keep(self._scaled(weights, routing.scale))
        if scales := self._optional("expert_scales"):
            repeated = g.repeat_4d(g.reshape(scales, 1, count), 1, count, rows, 1)
            weights = g.mul(weights, g.get_rows(repeated, chosen))
        self.tap("experts", chosen)
        self.tap("expert_weights", g.reshape(weights, active, rows))
        return chosen, weights

    def _product(self, x: Tensor, matrix: str) -> Tensor:
        g, name = self._g, self.named(matrix)
        if name in self._weights.offloaded:
            return self._on_host(lambda ops, given: ops.project(given, matrix)[0], x)
        weights = self._tensor(matrix)
        if (order := self._weights.column_orders.get(name)) is not None:
            x = self._reordered(x, order)
        result = g.mul_mat(weights, self._resized(x, sizes(weights)[0]))
        return g.add(result, bias) if (bias := self._optional(f"{matrix}_bias")) else result

    def _reordered(self, x: Tensor, places: NDArray[np.int64]) -> Tensor:
        """Move each of x's columns to its place in a GGUF file's matrix, a run at a time."""
        g, (width, rows, *_) = self._g, sizes(x)
        run = math.gcd(width, *(np.flatnonzero(np.diff(places) != 1) + 1).tolist())
        key = "order", places.tobytes(), rows
        if key not in self._graph.inputs:
            starts = width // run * np.arange(rows)[:, None]
            sources = (starts + places[::run].argsort()).astype(np.int32)
            self._add_input(key, Type.I32, [sources.size], lambda _: sources)
        runs = g.reshape(x, run, width // run * rows)
        return g.reshape(g.get_rows(runs, self._graph.inputs[key][0]), width, rows)

    def _on_host(self, work: HostWork, *inputs: Tensor) -> Tensor:
        """Add a node that runs on our CPU kernels, with weights in main memory."""
        host, rows = self._weights.host, sizes(inputs[0])[1]
        assert host
        width, run = host.record(self.stored_as or 0, rows, [sizes(x)[0] for x in inputs], work)
        self._graph.callbacks.append(callback := CustomOp(run))
        given = (ctypes.c_void_p * len(inputs))(*inputs)
        return self._g.custom_4d(Type.F32, width, rows, 1, 1, given, len(given), callback, 1, None)

    def _rotated(self, heads: AttentionHeads, x: Tensor, norm: str) -> Tensor:
        """Apply the norm and RoPE to [head size, heads, rows]."""
        x = self.norm(x, norm) if heads.qk_norm else x
        if not (rope := heads.rope):
            return x
        rows, long, axes = sizes(x)[2], self._shape.long_rope, self._pool.spec.picture_axes
        # With a base of 1, ggml's angle is the position divided by one of these.
        periods = self._weights.constant((rope, long), lambda: _periods(rope, long))
        rest = 0, 1.0, 1.0, 0.0, rope.amplitude, 0.0, 0.0
        if not (axes and self._shape.has_pictures):
            positions = self._input(Type.I32, [rows], "positions", rows, 1)
            return self._g.rope_ext(x, positions, periods, rope.rotary_dim, HALVES_ROPE, *rest)
        positions = self._input(Type.I32, [4 * rows], "positions", rows, 4)
        sections = (ctypes.c_int * 4)(*map(axes.count, range(4)))
        return self._g.rope_multi(
            x, positions, periods, rope.rotary_dim, sections, INTERLEAVED_MROPE, *rest
        )

    def _mixed(self, x: Tensor, size: int, stored: int, backwards: bool = False) -> Tensor:
        """Rotate heads of `size` values into `stored` ones, or back."""
        g, (width, heads, rows, _) = self._g, sizes(x)
        matrix = self._weights.constant(
            (size, stored, backwards),
            lambda: rotation(stored)[:size] if backwards else rotation(stored)[:size].T,
        )
        mixed = g.mul_mat(matrix, g.reshape(x, width, heads * rows))
        return g.reshape(mixed, sizes(mixed)[0], heads, rows)

    def _cached(self, column: Column, kv_heads: int, extent: range) -> Tensor:
        """View keys or values as [head size, cells, KV heads]."""
        cell = column.cell_bytes
        shape = column.width // kv_heads, kv_heads, len(extent), 1
        strides = cell // kv_heads, cell, cell * len(extent)
        view = self._g.view_4d(self._pool.tensor(column), *shape, *strides, cell * extent.start)
        return self._g.permute(view, 0, 2, 1, 3)

    def _state(self, slot: str) -> Tensor:
        cells = self._input(Type.I32, [self._shape.sequences], "state_cells")
        return self._g.get_rows(self._pool.tensor(self._pool.columns[self.layer or 0, slot]), cells)

    def _store_state(self, slot: str, x: Tensor) -> None:
        column = self._pool.columns[self.layer or 0, slot]
        self._store(column, self._g.reshape(x, column.width, self._shape.sequences))

    def _store(self, column: Column, x: Tensor) -> None:
        count = self._shape.sequences if column.group == FIXED else self._shape.rows
        cells = self._input(Type.I64, [count], "new_cells", column.group)
        self.keep(self._g.set_rows(self._pool.tensor(column), x, cells))

    def _input(self, kind: Type, shape: list[int], method: str, *arguments: object) -> Tensor:
        """Return a tensor that this method of StepInputs fills before each step."""
        if (key := (method, *arguments)) not in self._graph.inputs:
            self._add_input(key, kind, shape, methodcaller(method, *arguments))
        return self._graph.inputs[key][0]

    def _add_input(
        self, key: tuple[Any, ...], kind: Type, shape: list[int], fill: Callable[[StepInputs], Any]
    ) -> None:
        self._ggml.set_input(tensor := self._g.tensor(kind, *shape))
        self._graph.inputs[key] = tensor, fill

    def _resized(self, x: Tensor, *inner: int) -> Tensor:
        """Pad the innermost dimensions with zeros, or crop them."""
        shape = sizes(x)
        wanted = [*inner, *shape[len(inner) :]]
        if wanted == shape:
            return x
        if wanted < shape:
            return self._g.cont(self._view(x, wanted, 0))
        return self._g.pad(self._g.cont(x), *(a - b for a, b in zip(wanted, shape, strict=True)))

    def _view(self, x: Tensor, shape: list[int], offset: int) -> Tensor:
        return self._g.view_4d(x, *[*shape, 1, 1][:4], *fields(x).nb[1:], offset)

    def _scaled(self, x: Tensor, scale: float) -> Tensor:
        return x if scale == 1 else self._g.scale(x, scale)

    def _tensor(self, weights: str) -> Tensor:
        return self._weights.tensors[self.named(weights)]

    def _optional(self, weights: str) -> Tensor | None:
        return self._weights.tensors.get(self.named(weights))


def _periods(rope: Rope, long: bool) -> Floats:
    frequencies = rope.long_frequencies if long and rope.long_frequencies else rope.frequencies
    return np.asarray(1 / np.maximum(frequencies, 1e-30), np.float32)  # 0 leaves a pair as it is


def _lasting_part(mean: KeyMean) -> Floats:
    """Return the part of the keys' mean that RoPE leaves about the same at all positions."""
    if not mean.rope:
        return mean.values
    cos, sin = np.split(mean.rope.angles(0, MEAN_POSITIONS, False).mean(0), 2)
    first, second, rest = np.split(mean.values, [len(cos), 2 * len(cos)], axis=1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=1)


class GgmlLimits(ShapeOps):
    """Refuses the sizes that ggml lacks on a GPU."""

    def attend(
        self, heads: AttentionHeads, queries: int, keys: int | None, values: int | None, *bias: int
    ) -> int:
        self.require(heads.head_size % 8 == 0, f"has heads of size {heads.head_size}")
        return super().attend(heads, queries, keys, values, *bias)

    def convolve(
        self,
        x: int,
        taps: str,
        silu: bool = False,
        before: int | None = None,
        after: int | None = None,
        own_taps: int | None = None,
    ) -> int:
        self.require(self._shape(taps)[1] > 1, "convolves over a single token")
        return super().convolve(x, taps, silu, before, after, own_taps)

    def delta_rule(self, heads: DeltaHeads, qkv: int, gate: int, betas: int, steps: int) -> int:
        fits = max(heads.key_size, heads.value_size) <= DELTA_SIZES[-1]
        self.require(fits, f"has DeltaNet heads of {heads.key_size} by {heads.value_size}")
        return super().delta_rule(heads, qkv, gate, betas, steps)
