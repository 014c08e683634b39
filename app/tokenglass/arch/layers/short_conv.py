"""A causal convolution of each channel over the last few tokens, gated before and after."""

from dataclasses import dataclass

from tokenglass.arch.layers.recurrent import Recurrent
from tokenglass.arch.ops import Ops, Shapes, Slot, T

INPUTS = "conv_before", "conv_after", "conv_in"


@dataclass(frozen=True, kw_only=True)
class ShortConv(Recurrent):
    channels: int
    taps: int
    output = "conv_out"

    @property
    def inputs(self) -> dict[str, int]:
        return dict.fromkeys(INPUTS, self.channels)

    def matrices(self, hidden: int) -> Shapes:
        inputs = dict.fromkeys(INPUTS, (self.channels, hidden))
        return inputs | {"conv_out": (hidden, self.channels)}

    def floats(self, hidden: int) -> Shapes:
        return {"conv": (self.channels, self.taps)}

    def state(self) -> tuple[Slot, ...]:
        return (Slot("conv", (self.taps - 1, self.channels)),)

    def recur(self, ops: Ops[T], *projected: T) -> T:
        before, after, inner = projected
        return ops.convolve(inner, "conv", before=before, after=after)
