"""Runs the forward pass on widths alone, to refuse a model before a kernel meets a wrong shape.

The CPU kernels would read outside their memory, and ggml would abort.
"""

from collections.abc import Sequence
from typing import cast

from tokenglass.arch.forward import forward
from tokenglass.arch.ops import (
    Activation,
    AttentionHeads,
    DeltaHeads,
    LayerScope,
    Ops,
    Routing,
    Slot,
    Tap,
)
from tokenglass.arch.spec import ModelSpec, Unsupported


class ShapeOps(LayerScope):
    """A backend adds its own limits in a subclass."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self._shapes = spec.shapes()

    def require(self, holds: object, fault: str) -> None:
        if not holds:
            where = "the model" if self.layer is None else f"layer {self.layer}"
            raise Unsupported(f"{where} {fault}")

    def embed(self, table: str, scale: float) -> int:
        return self._shape(table)[1]

    def with_pictures(self, x: int) -> int:
        return x

    def given(self, name: Tap, width: int) -> int:
        return width

    def side_by_side(self, x: int, y: int) -> int:
        return x + y

    def lasting(self, x: int) -> int:
        return x

    def norm(self, x: int, weights: str | None, scale: float = 1.0) -> int:
        if weights:
            self.require(x % self._shape(weights)[0] == 0, f"gives {x} values to {weights}")
        return x

    def clip(self, x: int, size: int, longest: float, weights: str | None = None) -> int:
        self.require(x % size == 0 and longest > 0, f"clips runs of {size} values to {longest}")
        return self._same(x, self._shape(weights)[0] if weights else x)

    def project(self, x: int, *matrices: str, scale: float = 1.0) -> list[int]:
        for name in matrices:
            self.require(self._shape(name)[1] == x, f"gives {x} values to {name}")
        return [self._shape(name)[0] for name in matrices]

    def add(self, x: int, y: int, scale: float = 1.0) -> int:
        return self._same(x, y)

    def gate(self, gate: int, up: int, activation: Activation) -> int:
        return self._same(gate, up)

    def gate_heads(self, x: int, scores: int) -> int:
        self.require(x % scores == 0, f"gates {x} values with {scores} scores")
        return x

    def scale(self, x: int, weight: str) -> int:
        self._same(self._shape(weight)[0], 1)
        return x

    def softcap(self, x: int, limit: float) -> int:
        return x

    def columns(self, x: int, start: int, count: int) -> int:
        self.require(start + count <= x, f"reads beyond {x} columns")
        return count

    def last_rows(self, x: int, count: int) -> int:
        return x

    def attend(
        self, heads: AttentionHeads, queries: int, keys: int | None, values: int | None, *bias: int
    ) -> int:
        size = heads.head_size
        self.require(heads.heads % heads.kv_heads == 0, "can't share its KV heads evenly")
        self.require(not heads.rope or heads.rope.rotary_dim <= size, "has RoPE beyond its heads")
        if heads.kv_from is None:
            self._same(heads.kv_heads * size, keys or 0, values or keys or 0)
        else:
            owner = self.spec.layers[heads.kv_from].attention
            is_alike = owner and vars(owner) | {"kv_from": heads.kv_from} == vars(heads)
            self.require(is_alike, "differs from the layer whose cache it reads")
        if heads.relative:
            self._same(heads.heads * heads.relative.size, bias[0])
            self._same(heads.heads, bias[1])
            self._shape("distance_biases")
        if heads.position_scale:
            self.require(heads.position_scale.length > 0, "scales its queries by no length")
        for name in ("keys", "values"):
            self._keeps(Slot(name, (heads.kv_heads, size), per_token=True), heads.kv_from)
        return self._same(queries, heads.heads * size)

    def attend_depth(self, sources: Sequence[int], *queries: str) -> list[int]:
        return [self._same(*sources, self._shape(query)[0]) for query in queries]

    def convolve(
        self,
        x: int,
        taps: str,
        silu: bool = False,
        before: int | None = None,
        after: int | None = None,
        own_taps: int | None = None,
    ) -> int:
        channels, count = self._shape(taps)
        self._keeps(Slot(taps, (count - 1, channels)))
        if own_taps:
            self.require(channels * count % own_taps == 0, f"can't share {own_taps} taps evenly")
        return self._same(channels, x, before or x, after or x)

    def delta_rule(self, heads: DeltaHeads, qkv: int, gate: int, betas: int, steps: int) -> int:
        count = self._same(heads.value_heads, betas, steps)
        self.require(count % heads.key_heads == 0, "can't share its key heads evenly")
        self._keeps(Slot("delta", (count, heads.key_size, heads.value_size)))
        values = qkv - 2 * heads.key_heads * heads.key_size
        return self._same(count * heads.value_size, gate, values)

    def experts(self, routing: Routing, activation: Activation, x: int, scores: int) -> int:
        count = self._same(routing.count, scores)
        self.require(0 < routing.active <= count, f"chooses {routing.active} of {count} experts")
        gated = self._same(*self.project(x, "experts_gate", "experts_up"))
        return self.project(gated, "experts_down")[0]

    def tap(self, name: Tap, x: int) -> None:
        """Widths are of no interest to a caller."""

    def _shape(self, weights: str) -> tuple[int, int]:
        shape = self._shapes.get(self.named(weights), (0, 0))
        self.require(min(shape) > 0, f"has no weights for {weights}")
        return shape

    def _same(self, *widths: int) -> int:
        self.require(len(set(widths)) == 1, f"has sizes that don't fit together: {widths}")
        return widths[0]

    def _keeps(self, slot: Slot, owner: int | None = None) -> None:
        layer = self.spec.layers[(self.layer or 0) if owner is None else owner]
        self.require(slot in layer.state(), f"lacks the state {slot.name} {slot.shape}")


class _OnlyOpsOf:
    """Passes on the operations that a backend has, and refuses any other by name."""

    def __init__(self, backend: type, shapes: ShapeOps) -> None:
        self._backend = backend
        self._shapes = shapes

    def __getattr__(self, op: str) -> object:
        if not hasattr(self._backend, op):
            raise Unsupported(f"it lacks the operation {op}")
        return getattr(self._shapes, op)


def check_pass(shapes: ShapeOps, backend: type = ShapeOps) -> None:
    """Raise Unsupported unless the model's shapes fit together, and `backend` has its ops."""
    forward(shapes.spec, cast(Ops[int], _OnlyOpsOf(backend, shapes)), 1)
