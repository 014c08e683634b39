"""The gated feed-forward block: activation(gate) * up, projected back down."""

from collections.abc import Iterator
from dataclasses import dataclass

from tokenglass.arch.ops import Activation, Ops, Shapes, T


@dataclass(frozen=True, kw_only=True)
class Mlp:
    intermediate: int
    activation: Activation

    def matrices(self, hidden: int) -> Shapes:
        return {
            "gate": (self.intermediate, hidden),
            "up": (self.intermediate, hidden),
            "down": (hidden, self.intermediate),
        }

    def floats(self, hidden: int) -> Shapes:
        return {}

    def forward(self, ops: Ops[T], x: T, stream: T, hidden: int) -> Iterator[T]:
        yield from ops.project(self.gated(ops, x), "down")

    def gated(self, ops: Ops[T], x: T) -> T:
        gate, up = ops.project(x, "gate", "up")
        return ops.gate(gate, up, self.activation)
