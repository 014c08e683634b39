"""Gated DeltaNet: each value head keeps a matrix from keys to values, which tokens correct."""

from dataclasses import dataclass

from tokenglass.arch.layers.recurrent import Recurrent
from tokenglass.arch.ops import DeltaHeads, Ops, Shapes, Slot, T


@dataclass(frozen=True, kw_only=True)
class GatedDelta(DeltaHeads, Recurrent):
    taps: int  # of the convolution that queries, keys and values go through first
    output = "delta_out"

    @property
    def channels(self) -> int:
        return 2 * self.key_heads * self.key_size + self.value_heads * self.value_size

    @property
    def inputs(self) -> dict[str, int]:
        shapes = self.matrices(0) | self.floats(0)
        names = "delta_qkv", "delta_gate", "delta_beta", "delta_step"
        return {name: shapes[name][0] for name in names}

    def matrices(self, hidden: int) -> Shapes:
        values = self.value_heads * self.value_size
        return {
            "delta_qkv": (self.channels, hidden),
            "delta_gate": (values, hidden),
            "delta_out": (hidden, values),
        }

    def floats(self, hidden: int) -> Shapes:
        return {
            "conv": (self.channels, self.taps),
            "delta_beta": (self.value_heads, hidden),
            "delta_step": (self.value_heads, hidden),
            "delta_step_offset": (self.value_heads, 1),
            "delta_log_rate": (self.value_heads, 1),
            "delta_output_norm": (self.value_size, 1),
        }

    def state(self) -> tuple[Slot, ...]:
        return (
            Slot("conv", (self.taps - 1, self.channels)),
            Slot("delta", (self.value_heads, self.key_size, self.value_size)),
        )

    def recur(self, ops: Ops[T], *projected: T) -> T:
        qkv, gate, betas, steps = projected
        return ops.delta_rule(self, ops.convolve(qkv, "conv", silu=True), gate, betas, steps)
