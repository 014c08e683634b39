"""A causal convolution of each channel over the last few tokens, gated before and after."""

from dataclasses import dataclass

from tokenglass.arch.ops import Ops, Shapes, Slot, T

INPUTS = "conv_before", "conv_after", "conv_in"


@dataclass(frozen=True, kw_only=True)
class ShortConv:
    channels: int
    taps: int

    def matrices(self, hidden: int) -> Shapes:
        inputs = dict.fromkeys(INPUTS, (self.channels, hidden))
        return inputs | {"conv_out": (hidden, self.channels)}

    def floats(self, hidden: int) -> Shapes:
        return {"conv": (self.channels, self.taps)}

    def state(self) -> tuple[Slot, ...]:
        return (Slot("conv", (self.taps - 1, self.channels)),)

    def forward(self, ops: Ops[T], x: T) -> T:
        before, after, inner = ops.project(x, *INPUTS)
        return ops.project(ops.convolve(inner, "conv", before=before, after=after), "conv_out")[0]
