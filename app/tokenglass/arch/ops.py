"""The operations that a forward pass is written in, and what they are told.

A value of type T is a matrix of activations with a row for each token: a buffer of a CPU program,
a ggml tensor, a torch tensor, or only a width. Weights are given by their names within the current
layer. An operation may overwrite the arguments that it is said to consume.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenglass.arch.rope import Rope
from tokenglass.kernels.layout import Floats

T = TypeVar("T")
# By name, in the order that a pass reads them: outputs by inputs. A vector has one column.
Shapes = dict[str, tuple[int, int]]
# Names a value that goes to or comes from the caller: "stream", the residual stream after a layer;
# "queries", rotated and scaled; "experts" and "expert_weights", as each token chose them;
# "relative" and "own_sinks", as `attend` gets them; "states", the stream after the last norm; or an
# input of a layer's recurrence.
Tap = str
TapPlace = tuple[Tap, int | None]  # with its layer


class Slot(NamedTuple):
    """A part of a layer's state: one array for a whole sequence, or one for each token."""

    name: str
    shape: tuple[int, ...]
    per_token: bool = False


class Activation(NamedTuple):
    """How a gate scales the values beside it.

    GELU has its tanh form. "clamped" is gate * sigmoid(slope * gate) * (up + 1), within `limit`.
    "capped" is gate * sigmoid(gate) * up, with soft caps on the first and the last factor.
    """

    kind: Literal["silu", "gelu", "clamped", "capped", "sigmoid", "tanh"]
    slope: float = 1.0
    limit: float = 0.0
    up_limit: float = 0.0


class PositionScale(NamedTuple):
    """Queries grow with the logarithm of their position, in steps of `length` or smoothly."""

    beta: float
    length: int
    is_smooth: bool = False

    def factors(self, positions: NDArray[Any]) -> Floats:
        lengths = (positions + 1) / self.length if self.is_smooth else positions // self.length + 1
        return np.asarray(1 + self.beta * np.log(np.maximum(lengths, 1)), np.float32)


class RelativeBias(NamedTuple):
    """A query's `size` values weigh as many learned biases for each distance below `extent`."""

    size: int
    extent: int


@dataclass(frozen=True, kw_only=True)
class AttentionHeads:
    heads: int
    kv_heads: int
    head_size: int
    scale: float  # multiplies the scores
    window: int | None  # how many tokens a sliding layer sees, the newest included
    rope: Rope | None
    qk_norm: bool = False  # the RMSNorms "q_norm" and "k_norm" apply to each query and key
    value_norm: bool = False  # an RMSNorm without weights applies to each value
    kv_from: int | None = None  # an earlier layer, whose keys and values it reads
    sinks: bool = False  # "sinks" has a score for each head, which joins the softmax with no value
    position_scale: PositionScale | None = None
    relative: RelativeBias | None = None  # with it, each token also has sinks of its own
    pictures_bidirectional: bool = False  # a picture's tokens see its later ones too


@dataclass(frozen=True, kw_only=True)
class DeltaHeads:
    key_heads: int
    value_heads: int
    key_size: int
    value_size: int


@dataclass(frozen=True, kw_only=True)
class Routing:
    count: int
    active: int
    scoring: Literal["softmax", "sigmoid"] = "softmax"
    normalises: bool = True  # the weights of the chosen experts add up to 1
    scale: float = 1.0  # multiplies those weights


class Ops(Protocol[T]):
    def enter(self, layer: int | None, epsilon: float, stored_as: int | None = None) -> None:
        """Begin a layer, or with None what comes before or after them. Norms add `epsilon`.

        Its weights have the number `stored_as`, if that is given. Of the values made in a layer,
        none but those from `lasting` outlive it.
        """

    def lasting(self, x: T) -> T:
        """Return x as a value that later layers can read and add to."""

    def embed(self, table: str, scale: float) -> T:
        """Look up the pass's tokens."""

    def with_pictures(self, x: T) -> T:
        """Put the embeddings of pictures in their tokens' rows. It consumes x."""

    def given(self, name: Tap, width: int) -> T:
        """Return rows that the caller hands to the pass."""

    def side_by_side(self, x: T, y: T) -> T:
        """Join each row of x with that of y."""

    def norm(self, x: T, weights: str | None, scale: float = 1.0) -> T:
        """Apply an RMSNorm to each run of columns that is as long as the weights, or to the row."""

    def clip(self, x: T, size: int, longest: float, weights: str | None = None) -> T:
        """Multiply x, which it consumes, by the weights. Shorten each run that is then too long."""

    def project(self, x: T, *matrices: str, scale: float = 1.0) -> list[T]:
        """Multiply by each matrix, and add its bias if it has one."""

    def add(self, x: T, y: T, scale: float = 1.0) -> T:
        """Return x + scale * y. It consumes x, and y unless an operation has read y before."""

    def gate(self, gate: T, up: T, activation: Activation) -> T:
        """Multiply `up` by the activation of `gate`, which it consumes."""

    def gate_heads(self, x: T, scores: T) -> T:
        """Multiply equal parts of x, which it consumes, each by the sigmoid of its score."""

    def scale(self, x: T, weight: str) -> T:
        """Multiply x, which it consumes, by a learned number."""

    def softcap(self, x: T, limit: float) -> T:
        """Return limit * tanh(x / limit). It consumes x."""

    def columns(self, x: T, start: int, count: int) -> T:
        """Select columns, to be the `up` of a gate."""

    def last_rows(self, x: T, count: int) -> T: ...

    def attend(
        self, heads: AttentionHeads, queries: T, keys: T | None, values: T | None, *bias: T
    ) -> T:
        """Add the keys and values to the slots of those names, and attend. It consumes all.

        Without values, the keys serve as both. Without keys, the layer `kv_from` has added them.
        Relative heads get a `bias`: the values that weigh "distance_biases", and the tokens' sinks.
        """

    def attend_depth(self, sources: Sequence[T], *queries: str) -> list[T]:
        """For each learned query, return a mean of the normalised sources, weighted by softmax."""

    def convolve(
        self,
        x: T,
        taps: str,
        silu: bool = False,
        before: T | None = None,
        after: T | None = None,
        own_taps: T | None = None,
    ) -> T:
        """Convolve each channel of x, which it consumes, over the latest tokens.

        The slot that is named as the taps are keeps the earlier inputs. `before` multiplies the
        input, and `after` the result. A token's `own_taps`, [taps, equal parts of the channels],
        are added to the weights.
        """

    def delta_rule(self, heads: DeltaHeads, qkv: T, gate: T, betas: T, steps: T) -> T:
        """Run the gated delta rule on the slot "delta". Return its normalised and gated output.

        It reads the weights "delta_step_offset", "delta_log_rate" and "delta_output_norm".
        """

    def experts(self, routing: Routing, activation: Activation, x: T, scores: T) -> T:
        """Give each row to the experts with the best scores, and add up their weighted results.

        It reads "experts_gate", "experts_up" and "experts_down". If the layer has them,
        "choice_bias" affects the choice but not the weights, and "expert_scales" the weights.
        """

    def is_tapped(self, name: Tap) -> bool: ...

    def tap(self, name: Tap, x: T) -> None:
        """Keep a copy of x for the caller, if it asked for one."""


class LayerScope:
    """Remembers which layer a pass is in. Every implementation of Ops builds on it."""

    layer: int | None = None
    stored_as: int | None = None
    epsilon = 0.0
    taps: frozenset[TapPlace] = frozenset()  # that the caller asked for

    def enter(self, layer: int | None, epsilon: float, stored_as: int | None = None) -> None:
        self.layer = layer
        self.stored_as = layer if stored_as is None else stored_as
        self.epsilon = epsilon

    def named(self, weights: str) -> str:
        """Return the name that these weights have in the whole model."""
        return weights if self.layer is None else f"{self.stored_as}.{weights}"

    def is_tapped(self, name: Tap) -> bool:
        return (name, self.layer) in self.taps
