"""The forward pass's operations, recorded as a program for the CPU kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenglass.arch.checking import ShapeOps
from tokenglass.arch.ops import (
    Activation,
    AttentionHeads,
    DeltaHeads,
    LayerScope,
    PositionScale,
    Routing,
    Tap,
    TapPlace,
)
from tokenglass.kernels.cpu import tasks
from tokenglass.kernels.cpu.attention_space import Extras
from tokenglass.kernels.cpu.constants import LANES, LARGEST_HEAD, MAX_EXPERTS
from tokenglass.kernels.cpu.program import Array, Kind, Program, float_rows
from tokenglass.kernels.layout import BLOCK, Floats, Matrix
from tokenglass.runners.codec import Codec
from tokenglass.runners.cpu.workspace import Workspace

NO_WINDOW = 2**40
SCALED_POSITIONS = 2**21  # later ones get the last factor
# Writes a result to these rows. If told to add, it adds the result times a scale instead.
Write = Callable[[Floats, bool, float], None]


@dataclass(eq=False)
class Buffer:
    rows: Floats  # padded with zeros to whole blocks
    width: int
    quantised: Array | None = None  # the rows in 8 bits, once a product has needed them


class Pause(NamedTuple):
    """A place where the program stops, so that a tap can be read before it is overwritten."""

    task: int
    place: TapPlace
    read: Callable[[], NDArray[Any]]


class CpuOps(LayerScope):
    def __init__(
        self,
        space: Workspace,
        rows: int,
        batched: bool = False,
        codec: Codec | None = None,
        taps: frozenset[TapPlace] = frozenset(),
    ) -> None:
        """If `batched`, each row is of another sequence."""
        self._space = space
        self._rows = rows
        self._batched = batched
        self._codec = codec
        self.taps = taps
        self._program = Program(space.threads)
        self._buffers = space.buffers()
        # The latest result is written only when the next op comes, since `add` can take it over.
        self._pending: tuple[Buffer, Write] | None = None
        self.embeddings: Floats | None = None
        self.embedded_at = 0  # the task number at which they are ready
        self.layer_starts: list[int] = []  # task numbers at which the pass can be broken off
        self.pauses: list[Pause] = []
        self.inputs: dict[TapPlace, Floats] = {}  # for the caller to fill before each run

    @property
    def program(self) -> Program:
        if self._pending:
            (result, write), self._pending = self._pending, None
            write(result.rows, False, 1.0)
        return self._program

    def new(self, rows: int, width: int, each: int = 1) -> Buffer:
        """Return unused rows; with `each`, that many for each of `rows`."""
        return Buffer(self._buffers.floats(rows, width, each), width)

    def enter(self, layer: int | None, epsilon: float, stored_as: int | None = None) -> None:
        super().enter(layer, epsilon, stored_as)
        if layer:
            self.layer_starts.append(self.program.tasks)
        self._buffers.enter(layer)

    def embed(self, table: str, scale: float) -> Buffer:
        matrix = self._space.matrix(table)
        result = self.new(self._rows, matrix.columns)
        self.program.embed(result.rows, matrix, self._space.token_ids, scale)
        return result

    def with_pictures(self, x: Buffer) -> Buffer:
        self.embeddings = x.rows[:, : x.width]
        self.embedded_at = self.program.tasks
        return x

    def given(self, name: Tap, width: int) -> Buffer:
        rows = float_rows(self._rows, width)
        self.inputs[name, self.layer] = rows[:, :width]
        return Buffer(rows, width)

    def side_by_side(self, x: Buffer, y: Buffer) -> Buffer:
        result = self.new(len(x.rows), x.width + y.width)
        self.program.copy_columns(result.rows, 0, x.rows)
        self.program.copy_columns(result.rows, x.width, y.rows)
        return result

    def lasting(self, x: Buffer) -> Buffer:
        rows = self._buffers.lasting(len(x.rows), x.width)
        self.program.copy_columns(rows, 0, x.rows)
        return Buffer(rows, x.width)

    def norm(self, x: Buffer, weights: str | None, scale: float = 1.0) -> Buffer:
        epsilon = self.epsilon
        vector: Floats = (
            self._space.vector(self.named(weights)) if weights else np.ones(x.width, np.float32)
        )
        run = x.rows.shape[1] if len(vector) == x.width else len(vector)

        def write(target: Floats, adds: bool, more: float) -> None:
            scaled = vector if scale * more == 1 else vector * (scale * more)
            pair = target.reshape(-1, run), x.rows.reshape(-1, run)
            self._program.normalise(*pair, scaled, epsilon, adds)

        return self._defer(self.new(len(x.rows), x.width), write)

    def clip(self, x: Buffer, size: int, longest: float, weights: str | None = None) -> Buffer:
        vector = self._optional(weights) if weights else None
        self.program.clip(x.rows, x.width, size, longest, vector)
        return _changed(x)

    def project(self, x: Buffer, *matrices: str, scale: float = 1.0) -> list[Buffer]:
        names = [self.named(name) for name in matrices]
        if any(isinstance(self._space.weights[name], Matrix) for name in names):
            self._quantise(x, 2 if names[0] in self._space.precise else 1)
        return [self._product(x, name, scale, number > 0) for number, name in enumerate(names)]

    def add(self, x: Buffer, y: Buffer, scale: float = 1.0) -> Buffer:
        if self._pending and self._pending[0] is y:
            (_, write), self._pending = self._pending, None
            write(x.rows, True, scale)
        else:
            self.program.add_rows(x.rows, y.rows, scale)
        return _changed(x)

    def gate(self, gate: Buffer, up: Buffer, activation: Activation) -> Buffer:
        kind = tasks.Activation[activation.kind.upper()]
        self.program.gate(gate.rows, gate.rows, up.rows, kind, *activation[1:])
        return _changed(gate)

    def gate_heads(self, x: Buffer, scores: Buffer) -> Buffer:
        size = x.rows.shape[1] if scores.width == 1 else x.width // scores.width
        self.program.gate_heads(x.rows, scores.rows, scores.width, size)
        return _changed(x)

    def scale(self, x: Buffer, weight: str) -> Buffer:
        self.program.rescale(x.rows, float(self._space.vector(self.named(weight))[0]))
        return _changed(x)

    def softcap(self, x: Buffer, limit: float) -> Buffer:
        self.program.rescale(x.rows, 1.0, limit)
        return _changed(x)

    def columns(self, x: Buffer, start: int, count: int) -> Buffer:
        return Buffer(x.rows[:, start:], count)

    def last_rows(self, x: Buffer, count: int) -> Buffer:
        return Buffer(x.rows[-count:], x.width)

    def attend(
        self,
        heads: AttentionHeads,
        queries: Buffer,
        keys: Buffer | None,
        values: Buffer | None,
        *bias: Buffer,
    ) -> Buffer:
        rows = len(queries.rows)
        owner = (self.layer or 0) if heads.kv_from is None else heads.kv_from
        mean = self._codec.key_means[owner] if self._codec else None
        keys_as_values = bool(keys and not values)
        if keys and not values:
            values = self.new(rows, keys.width)
        result = self.new(rows, queries.width)
        sinks, relative = self._optional("sinks"), None
        if heads.relative:
            biases = self._space.biases(self.named("distance_biases"), heads.relative.size)
            sinks, relative = bias[1].rows, (bias[0].rows, biases)
        working = self._space.attention_space(heads.heads, heads.kv_heads, heads.head_size)
        working.add_to(
            self.program,
            result.rows,
            (queries.rows, keys.rows if keys else None, values.rows if values else None),
            table=self._space.tables[owner, "keys"],
            window=heads.window or NO_WINDOW,
            rotary_dim=heads.rope.rotary_dim if heads.rope else 0,
            scale=heads.scale,
            norms=(self._optional("q_norm"), self._optional("k_norm")),
            epsilon=self.epsilon,
            batched=self._batched,
            packing=self._codec.packing if self._codec else None,
            key_means=mean.values if mean else None,
            first_row=self._rows - rows,
            extras=Extras(
                sinks,
                heads.value_norm,
                keys_as_values,
                _factor_table(heads.position_scale) if heads.position_scale else None,
                heads.pictures_bidirectional,
                relative,
            ),
        )
        self._pause("queries", lambda: working.queries(rows))
        return result

    def attend_depth(self, sources: Sequence[Buffer], *queries: str) -> list[Buffer]:
        results = [self.new(len(sources[0].rows), sources[0].width) for _ in queries]
        rows = [each.rows for each in sources]
        for number, query in enumerate(queries):
            vector = self._space.vector(self.named(query))
            self.program.attend_depth(results[number].rows, rows, vector, beside=number > 0)
        return results

    def convolve(
        self,
        x: Buffer,
        taps: str,
        silu: bool = False,
        before: Buffer | None = None,
        after: Buffer | None = None,
        own_taps: Buffer | None = None,
    ) -> Buffer:
        weights = self._space.taps(self.named(taps), x.width)
        bias = self._optional(f"{taps}_bias")
        record = tasks.Convolve(
            *self._state(taps),
            weights=weights,
            bias=np.zeros(x.width, np.float32) if bias is None else bias,
            before=before.rows if before else None,
            after_gates=after.rows if after else None,
            target=x.rows,
            rows=len(x.rows),
            stride=x.rows.shape[1],
            channels=x.width,
            taps=len(weights),
            silu=silu,
        )
        if own_taps:
            record = record._replace(
                own_taps=own_taps.rows,
                own_stride=own_taps.rows.shape[1],
                parts=own_taps.width // len(weights),
            )
        self.program.add(Kind.CONVOLVE, self.program.most_tasks, record)
        return _changed(x)

    def delta_rule(
        self, heads: DeltaHeads, qkv: Buffer, gate: Buffer, betas: Buffer, steps: Buffer
    ) -> Buffer:
        names = "delta_step_offset", "delta_log_rate", "delta_output_norm"
        offsets, log_rates, norm = (self._space.vector(self.named(name)) for name in names)
        result = self.new(len(qkv.rows), gate.width)
        record = tasks.DeltaRule(
            *self._state("delta"),
            qkv=qkv.rows,
            gates=gate.rows,
            betas=betas.rows,
            steps=steps.rows,
            step_offsets=offsets,
            rates=-np.exp(log_rates),
            norm_weights=norm,
            target=result.rows,
            rows=len(result.rows),
            stride=result.rows.shape[1],
            qkv_stride=qkv.rows.shape[1],
            head_stride=betas.rows.shape[1],
            value_heads=heads.value_heads,
            key_heads=heads.key_heads,
            key_size=heads.key_size,
            value_size=heads.value_size,
            epsilon=self.epsilon,
        )
        self.program.add(Kind.DELTA_RULE, min(heads.value_heads, self.program.most_tasks), record)
        return result

    def experts(
        self, routing: Routing, activation: Activation, x: Buffer, scores: Buffer
    ) -> Buffer:
        rows, active = len(x.rows), routing.active
        routes = self._space.routes(routing.count, active)
        quantised = self._quantise(x)
        routes.choose(
            self.program,
            scores.rows,
            sigmoid=routing.scoring == "sigmoid",
            normalises=routing.normalises,
            scale=routing.scale,
            choice_bias=self._optional("choice_bias"),
            expert_scales=self._optional("expert_scales"),
        )
        self._pause("experts", lambda: routes.experts(rows))
        self._pause("expert_weights", lambda: routes.weights(rows))

        def multiply(name: str, slots: Array, beside: bool = False) -> Buffer:
            matrix, bias = self._space.matrix(self.named(name)), self._optional(f"{name}_bias")
            result = self.new(rows, matrix.rows, active)
            self.program.multiply(
                result.rows, matrix, slots, bias, beside=beside, groups=routes.groups
            )
            return result

        slots = self._buffers.quantised(rows, x.width, active)
        routes.copy_to_slots(self.program, slots, quantised)
        gate = multiply("experts_gate", slots)
        gated = self.gate(gate, multiply("experts_up", slots, beside=True), activation)
        slots = self._buffers.quantised(rows, gated.width, active)
        self.program.quantise(slots, gated.rows)
        results = multiply("experts_down", slots)

        def write(target: Floats, adds: bool, scale: float) -> None:
            routes.mix(self._program, target, results.rows, scale, adds)

        return self._defer(self.new(rows, results.width), write)

    def tap(self, name: Tap, x: Buffer) -> None:
        self._pause(name, lambda: x.rows[:, : x.width].copy())

    def _pause(self, name: Tap, read: Callable[[], NDArray[Any]]) -> None:
        if self.is_tapped(name):
            self.pauses.append(Pause(self.program.tasks, (name, self.layer), read))

    def _product(self, x: Buffer, name: str, scale: float, beside: bool) -> Buffer:
        weights, bias = self._space.weights[name], self._space.optional(f"{name}_bias")
        if not isinstance(weights, Matrix):
            assert scale == 1
            result = self.new(len(x.rows), len(weights) // x.width)
            matrix = self._space.float_matrix(name, result.width)
            self.program.multiply_floats(result.rows, matrix, x.rows, bias, beside)
            return result
        quantised = x.quantised
        assert quantised is not None

        def write(target: Floats, adds: bool, more: float) -> None:
            is_beside = beside and not adds
            self._program.multiply(target, weights, quantised, bias, adds, is_beside, scale * more)

        return self._defer(self.new(len(x.rows), weights.rows), write)

    def _quantise(self, x: Buffer, terms: int = 1) -> Array:
        """Round x to 8 bits, so that the next product may start only after this."""
        if x.quantised is None or len(x.quantised) != terms * len(x.rows):
            x.quantised = self._buffers.quantised(len(x.rows), x.width, terms)
            self.program.quantise(x.quantised, x.rows)
        return x.quantised

    def _defer(self, result: Buffer, write: Write) -> Buffer:
        _ = self.program
        self._pending = result, write
        return result

    def _optional(self, weights: str) -> Floats | None:
        return self._space.optional(self.named(weights))

    def _state(self, slot: str) -> tuple[Array, int, bool]:
        """Return the fields by which a kernel finds this slot of each row's sequence."""
        return self._space.context.values, self._space.tables[self.layer or 0, slot], self._batched


@cache
def _factor_table(scale: PositionScale) -> tuple[Floats, int]:
    step = 1 if scale.is_smooth else scale.length
    return scale.factors(np.arange(0, SCALED_POSITIONS, step)), step


def _changed(x: Buffer) -> Buffer:
    x.quantised = None
    return x


class CpuLimits(ShapeOps):
    """Refuses the sizes that the kernels lack."""

    def norm(self, x: int, weights: str | None, scale: float = 1.0) -> int:
        size = self._shape(weights)[0] if weights else x
        self.require(size == x or size % BLOCK == 0, f"normalises runs of {size} values")
        return super().norm(x, weights, scale)

    def clip(self, x: int, size: int, longest: float, weights: str | None = None) -> int:
        self.require(size % LANES == 0, f"clips runs of {size} values")
        return super().clip(x, size, longest, weights)

    def side_by_side(self, x: int, y: int) -> int:
        self.require(x % BLOCK == 0, f"joins rows of {x} values")
        return super().side_by_side(x, y)

    def gate_heads(self, x: int, scores: int) -> int:
        self.require(scores == 1 or x % (scores * LANES) == 0, f"gates heads of {x // scores}")
        return super().gate_heads(x, scores)

    def attend(
        self, heads: AttentionHeads, queries: int, keys: int | None, values: int | None, *bias: int
    ) -> int:
        size = heads.head_size
        self.require(size % LANES == 0 and size <= LARGEST_HEAD, f"has heads of size {size}")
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
        self.require(x % LANES == 0, f"convolves {x} channels")
        return super().convolve(x, taps, silu, before, after, own_taps)

    def delta_rule(self, heads: DeltaHeads, qkv: int, gate: int, betas: int, steps: int) -> int:
        fits = heads.key_size % LANES == heads.value_size % LANES == 0
        self.require(fits, f"has DeltaNet heads of {heads.key_size} by {heads.value_size}")
        return super().delta_rule(heads, qkv, gate, betas, steps)

    def experts(self, routing: Routing, activation: Activation, x: int, scores: int) -> int:
        self.require(routing.count <= MAX_EXPERTS, f"chooses among {routing.count} experts")
        return super().experts(routing, activation, x, scores)
