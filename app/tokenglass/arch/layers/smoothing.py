"""A short causal convolution of a block's values, which blends each token with the last few."""

from typing import NamedTuple

from tokenglass.arch.ops import Ops, Shapes, Slot, T


class Smoothing(NamedTuple):
    name: str  # of its weights, its state and its tap
    channels: int
    taps: int

    @property
    def inputs(self) -> dict[str, int]:
        return {self.name: self.channels}

    def floats(self) -> Shapes:
        return {self.name: (self.channels, self.taps)}

    def state(self) -> tuple[Slot, ...]:
        return (Slot(self.name, (self.taps - 1, self.channels)),)

    def recur(self, ops: Ops[T], *projected: T) -> T:
        return ops.convolve(projected[0], self.name)

    def forward(self, ops: Ops[T], x: T, own_taps: T | None = None) -> T:
        ops.tap(self.name, x)
        return ops.convolve(x, self.name, own_taps=own_taps)
