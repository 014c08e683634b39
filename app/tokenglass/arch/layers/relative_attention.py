"""Attention without RoPE: each token chooses a bias for every distance, and a sink of its own."""

from dataclasses import dataclass

from tokenglass.arch.layers.attention import Attention
from tokenglass.arch.layers.smoothing import Smoothing
from tokenglass.arch.ops import Activation, Ops, Shapes, Slot, T


@dataclass(frozen=True, kw_only=True)
class RelativeAttention(Attention):
    longest_head: float  # a longer query or key is scaled down to this length
    longest_relative: float  # the same, for the values that choose a head's bias
    taps: int  # of the convolutions of keys and values
    has_own_taps: bool  # each token adds to those taps, for each KV head

    @property
    def smoothings(self) -> tuple[Smoothing, ...]:
        channels = self.kv_heads * self.head_size
        return tuple(Smoothing(f"{name}_conv", channels, self.taps) for name in "kv")

    def matrices(self, hidden: int) -> Shapes:
        assert self.relative
        return super().matrices(hidden) | {"relative": (self.heads * self.relative.size, hidden)}

    def floats(self, hidden: int) -> Shapes:
        assert self.relative
        shapes = {
            "q_scale": (self.heads * self.head_size, 1),
            "relative_scale": (self.heads * self.relative.size, 1),
            "distance_biases": (self.relative.extent, self.relative.size),
            "own_sinks": (self.heads, hidden),
        }
        for each in self.smoothings:
            shapes |= each.floats()
            if self.has_own_taps:
                shapes[f"{each.name}_own"] = self.taps * self.kv_heads, hidden
        return shapes

    def state(self) -> tuple[Slot, ...]:
        return *super().state(), *(slot for each in self.smoothings for slot in each.state())

    def forward(self, ops: Ops[T], x: T, *others: T) -> T:
        """`others` are the inputs of the keys and of the values, if those are not x."""
        assert self.relative
        names = "q", "attention_gate", "relative", "own_sinks"
        queries, gate, relative, sinks = ops.project(x, *names)
        smoothed = []
        for name, smoothing, given in zip("kv", self.smoothings, others or (x, x), strict=True):
            own = [f"{smoothing.name}_own"] if self.has_own_taps else []
            smoothed.append(smoothing.forward(ops, *ops.project(given, name, *own)))
        queries = ops.clip(queries, self.head_size, self.longest_head, "q_scale")
        keys = ops.clip(smoothed[0], self.head_size, self.longest_head)
        relative = ops.clip(relative, self.relative.size, self.longest_relative, "relative_scale")
        ops.tap("relative", relative)
        ops.tap("own_sinks", sinks)
        attended = ops.attend(self, queries, keys, smoothed[1], relative, sinks)
        return ops.project(ops.gate(gate, attended, Activation("sigmoid")), "o")[0]
