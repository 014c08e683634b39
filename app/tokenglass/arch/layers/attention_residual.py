"""Attention residuals, which take the place of the one residual stream.

The results of a few layers are added up into a block. Each part of a layer reads a weighted mean of
the embedding and the blocks so far, and a learned query chooses the weights. A looped model runs
its middle layers several times. Each pass starts from the same blocks, and gates mix in messages
from the blocks of the pass before.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic

from tokenglass.arch.layers.relative_attention import RelativeAttention
from tokenglass.arch.layers.smoothing import Smoothing
from tokenglass.arch.ops import Activation, Ops, Shapes, T

INPUTS = "q", "k", "v", "mlp"
TANH = Activation("tanh")


@dataclass
class Blocks(Generic[T]):
    sums: list[T]  # the embedding first; layers still add to the last
    last_pass: list[T] = field(default_factory=list)

    def output(self, ops: Ops[T]) -> T:
        """Return what the last norm and the head read."""
        return ops.attend_depth(self.sums, "output_query")[0]


@dataclass(frozen=True, kw_only=True)
class AttentionResidual:
    hidden: int
    taps: int  # of the convolution after each part of the layer
    is_first: bool  # it reads the embedding as it is
    starts_block: bool
    has_three_inputs: bool  # queries, keys and values each have their own query and norm
    restarts_from: int = 0  # if a further pass begins here, the number of sums that it starts from
    gate_rank: int = 0  # if it gets messages, the inner size of their gates

    @property
    def smoothings(self) -> tuple[Smoothing, ...]:
        names = "attention_conv", "mlp_conv"
        return tuple(Smoothing(name, self.hidden, self.taps) for name in names)

    def matrices(self) -> Shapes:
        shapes: Shapes = {}
        for name in INPUTS if self.gate_rank else ():
            shapes[f"{name}_message_down"] = self.gate_rank, 2 * self.hidden
            shapes[f"{name}_message_gain"] = self.hidden, self.gate_rank
            shapes[f"{name}_message_forget"] = self.hidden, self.gate_rank
        return shapes

    def floats(self) -> Shapes:
        vectors = [*self._queries, "mlp_query", "output_query", *self._norms]
        vectors += self._message_queries
        after_attention, after_mlp = self.smoothings
        shapes = dict.fromkeys(vectors, (self.hidden, 1))
        return shapes | after_attention.floats() | after_mlp.floats()

    def forward(
        self,
        ops: Ops[T],
        blocks: Blocks[T],
        attention: RelativeAttention,
        feed_forward: Callable[[T], T],
    ) -> None:
        """Run the layer, and add its results to the blocks."""
        if kept := self.restarts_from:
            blocks.sums, blocks.last_pass = blocks.sums[:kept], blocks.sums[kept:]
        sums, (after_attention, after_mlp) = blocks.sums, self.smoothings
        messages = {}
        if self.gate_rank:
            found = ops.attend_depth(blocks.last_pass, *self._message_queries)
            messages = dict(zip(INPUTS, found, strict=True))

        def prepared(x: T, name: str, norm: str) -> T:
            return ops.norm(_with_message(ops, x, name, messages[name]) if messages else x, norm)

        read = sums[:1] if self.is_first else ops.attend_depth(sums, *self._queries)
        count = 3 if messages or self.has_three_inputs else 1
        inputs = map(prepared, read * 3, INPUTS[:count], self._norms * 3)
        mixed = after_attention.forward(ops, attention.forward(ops, *inputs))
        if self.starts_block:
            sums.append(ops.lasting(mixed))
        else:
            sums[-1] = ops.add(sums[-1], mixed)
        x = prepared(ops.attend_depth(sums, "mlp_query")[0], "mlp", "before_mlp")
        sums[-1] = ops.add(sums[-1], after_mlp.forward(ops, feed_forward(x)))

    @property
    def _queries(self) -> list[str]:
        count = 0 if self.is_first else 3 if self.has_three_inputs else 1
        return [f"{name}_query" for name in INPUTS[:count]]

    @property
    def _message_queries(self) -> list[str]:
        return [f"{name}_message_query" for name in INPUTS] if self.gate_rank else []

    @property
    def _norms(self) -> list[str]:
        return ["before_attention", *(("before_k", "before_v") if self.has_three_inputs else ())]


def _with_message(ops: Ops[T], x: T, name: str, message: T) -> T:
    """Return (1 - tanh(forget)) * x + tanh(gain) * message. Both gates look at both."""
    both = ops.side_by_side(ops.norm(x, None), ops.norm(message, None))
    (narrow,) = ops.project(both, f"{name}_message_down")
    gain, forget = ops.project(narrow, f"{name}_message_gain", f"{name}_message_forget")
    change = ops.add(ops.gate(gain, message, TANH), ops.gate(forget, x, TANH), -1.0)
    return ops.add(change, x)
