"""What all mixers share whose state every token rewrites."""

from abc import ABC, abstractmethod
from typing import Protocol

from tokenglass.arch.ops import Ops, T


class Recurrence(Protocol):
    """The part of a layer that touches such a state. It reads no large matrix.

    A wrong draft is taken back by running it again, on the inputs of the tokens that were right.
    """

    @property
    def inputs(self) -> dict[str, int]:
        """The names under which its inputs are tapped, with the width of each."""

    def recur(self, ops: Ops[T], *projected: T) -> T: ...


class Recurrent(ABC):
    """Projects its input, runs the results through its state, and projects what comes out."""

    output: str  # the name of the last matrix

    @property
    @abstractmethod
    def inputs(self) -> dict[str, int]:
        """The first matrices, with the width of each one's result."""

    @abstractmethod
    def recur(self, ops: Ops[T], *projected: T) -> T:
        """Add the tokens to the state, and return what they read from it."""

    def forward(self, ops: Ops[T], x: T) -> T:
        projected = ops.project(x, *self.inputs)
        for name, each in zip(self.inputs, projected, strict=True):
            ops.tap(name, each)
        return ops.project(self.recur(ops, *projected), self.output)[0]
