"""What a model computes, layer by layer, whatever its family."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from tokenglass.arch.layers.attention_residual import AttentionResidual
from tokenglass.arch.layers.experts import Experts
from tokenglass.arch.layers.recurrent import Recurrence, Recurrent
from tokenglass.arch.layers.relative_attention import RelativeAttention
from tokenglass.arch.ops import Activation, AttentionHeads, Ops, Shapes, Slot, T
from tokenglass.arch.rope import Rope
from tokenglass.core.errors import ModelError
from tokenglass.core.kv import CacheShape, LayerKind, LayerShape

MAX_LAYERS = 1000
STATE_VALUE_BYTES = 4  # a slot that is not per token is float32


class Unsupported(Exception):
    """A fast runner can't serve this model or machine. The message completes "because …"."""


class Block(Protocol):
    """Any of its weights has a bias if the model's files hold one."""

    def matrices(self, hidden: int) -> Shapes:
        """List the weights that are quantised."""

    def floats(self, hidden: int) -> Shapes:
        """List the weights that stay in float32."""


class Mixer(Block, Protocol):
    """A block that mixes tokens. One that attends is a subclass of AttentionHeads."""

    def state(self) -> tuple[Slot, ...]: ...

    def forward(self, ops: Ops[T], x: T) -> T: ...


class FeedForward(Block, Protocol):
    """A block that works on each token alone."""

    @property
    def activation(self) -> Activation: ...

    def forward(self, ops: Ops[T], x: T, stream: T, hidden: int) -> Iterator[T]:
        """Yield the terms of the result. x is the stream after its norm.

        The stream may change at each yield, so read it before the first.
        """


@dataclass(frozen=True, kw_only=True)
class Norms:
    """A layer has an RMSNorm before each of its two blocks, and may have one after each."""

    epsilon: float
    after_blocks: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        if self.after_blocks:
            return "before_attention", "after_attention", "before_mlp", "after_mlp"
        return "before_attention", "before_mlp"


@dataclass(frozen=True, kw_only=True)
class LayerSpec:
    mixer: Mixer
    ffn: FeedForward
    norms: Norms
    residual_scale: float = 1.0  # multiplies a block's result before it joins the residual stream
    input_size: int = 0  # of the layer's own embedding of the token, which a third block mixes in
    scales_output: bool = False  # a learned number multiplies the residual stream at the end
    residual: AttentionResidual | None = None  # in place of the residual stream
    # The number of its weights, in a model where layers that run again share them.
    stored_as: int | None = None

    @property
    def attention(self) -> AttentionHeads | None:
        return self.mixer if isinstance(self.mixer, AttentionHeads) else None

    def state(self) -> tuple[Slot, ...]:
        smoothings = self.residual.smoothings if self.residual else ()
        return *self.mixer.state(), *(slot for each in smoothings for slot in each.state())

    @property
    def recurrences(self) -> tuple[Recurrence, ...]:
        if isinstance(self.mixer, RelativeAttention) and self.residual:
            return *self.mixer.smoothings, *self.residual.smoothings
        return (self.mixer,) if isinstance(self.mixer, Recurrent) else ()

    @property
    def cache_shape(self) -> LayerShape:
        slots = self.state()
        fixed = sum(math.prod(slot.shape) for slot in slots if not slot.per_token)
        per_token = sum(math.prod(slot.shape) for slot in slots if slot.per_token)
        state_bytes = STATE_VALUE_BYTES * fixed
        if not (per_token and self.attention):
            return LayerShape("recurrent" if slots else "shared", state_bytes=state_bytes)
        kv_heads, window = self.attention.kv_heads, self.attention.window
        kind: LayerKind = "sliding" if window else "full"
        return LayerShape(kind, kv_heads, per_token // (2 * kv_heads), window, state_bytes)

    @property
    def experts(self) -> Experts | None:
        return self.ffn if isinstance(self.ffn, Experts) else None

    def matrices(self, hidden: int) -> Shapes:
        shapes = self.mixer.matrices(hidden) | self.ffn.matrices(hidden)
        if self.input_size:
            shapes["input_gate"] = self.input_size, hidden
            shapes["input_out"] = hidden, self.input_size
        return shapes | self.residual.matrices() if self.residual else shapes

    def floats(self, hidden: int) -> Shapes:
        shapes = dict.fromkeys(self.norms.names, (hidden, 1))
        shapes |= self.mixer.floats(hidden) | self.ffn.floats(hidden)
        if self.input_size:
            shapes["after_input"] = hidden, 1
        if self.scales_output:
            shapes["output_scale"] = 1, 1
        return shapes | self.residual.floats() if self.residual else shapes

    def shapes(self, hidden: int) -> Shapes:
        """List all of its weights but the biases. Experts count as one."""
        of_experts = self.experts.expert_matrices(hidden) if self.experts else {}
        return self.floats(hidden) | self.matrices(hidden) | of_experts

    def parameters(self, hidden: int, active_only: bool = False) -> int:
        total = _count(self.matrices(hidden))
        if experts := self.experts:
            count = experts.active if active_only else experts.count
            total += count * _count(experts.expert_matrices(hidden))
        return total


def _count(shapes: Shapes) -> int:
    return sum(rows * columns for rows, columns in shapes.values())


@dataclass(frozen=True, kw_only=True)
class Embedding:
    vocabulary: int
    hidden: int
    scale: float = 1.0
    is_normed: bool = False  # by "embedding_norm"
    stored_rows: int = 0  # of the tables, if the files pad them beyond the vocabulary


@dataclass(frozen=True, kw_only=True)
class Head:
    """The last RMSNorm, and the matrix that gives the logits."""

    epsilon: float
    tied: bool  # the matrix is the table of embeddings
    logit_scale: float = 1.0
    softcap: float = 0.0  # if set, logits become softcap * tanh(logit / softcap)

    @property
    def matrix(self) -> str:
        return "embedding" if self.tied else "head"


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    embedding: Embedding
    layers: tuple[LayerSpec, ...]
    head: Head
    # M-RoPE: for each frequency, whether a picture's start (0), row (1) or column (2) turns it.
    picture_axes: tuple[int, ...] = ()
    picture_token: int = 0  # a picture's tokens have this one's per-layer embeddings
    # It reads each token beside another model's state before that token, and has its tables.
    is_draft_head: bool = False

    @cached_property
    def stored_layers(self) -> dict[int, LayerSpec]:
        """Return a layer for each number of weights: the last to use them, which uses them all."""
        return {self.stored_as(index): layer for index, layer in enumerate(self.layers)}

    def stored_as(self, index: int) -> int:
        """Return the number of a layer's weights."""
        return index if (number := self.layers[index].stored_as) is None else number

    @property
    def table_parameters(self) -> int:
        """Count the weights of the embeddings and the head."""
        tables = 1 if self.head.tied else 2
        return tables * self.embedding.vocabulary * self.embedding.hidden

    @property
    def layer_input_size(self) -> int:
        """Add up the sizes of the layers' own embeddings."""
        return sum(layer.input_size for layer in self.layers)

    @property
    def parameters(self) -> int:
        """Count the weights of all matrices."""
        hidden = self.embedding.hidden
        layer_inputs = self.layer_input_size * (self.embedding.vocabulary + hidden)
        in_layers = sum(layer.parameters(hidden) for layer in self.stored_layers.values())
        return self.table_parameters + layer_inputs + in_layers

    @property
    def active_parameters(self) -> int:
        """Count the weights that one token is multiplied by."""
        hidden = self.embedding.hidden
        in_layers = sum(layer.parameters(hidden, active_only=True) for layer in self.layers)
        return (self.embedding.vocabulary + self.layer_input_size) * hidden + in_layers

    @cached_property
    def attentions(self) -> list[AttentionHeads]:
        return [layer.attention for layer in self.layers if layer.attention]

    @cached_property
    def layer_ropes(self) -> list[Rope | None]:
        return [layer.attention.rope if layer.attention else None for layer in self.layers]

    @cached_property
    def ropes(self) -> set[Rope]:
        return set(filter(None, self.layer_ropes))

    @cached_property
    def is_recurrent(self) -> bool:
        return any(not slot.per_token for layer in self.layers for slot in layer.state())

    @cached_property
    def recurrences(self) -> list[tuple[int, Recurrence]]:
        """List them with their layers; or none, if some layer has a state that they don't cover."""
        for layer in self.layers:
            if not (layer.recurrences or all(slot.per_token for slot in layer.state())):
                return []
        return [(at, each) for at, layer in enumerate(self.layers) for each in layer.recurrences]

    @cached_property
    def keeps_every_token(self) -> bool:
        return not (self.is_recurrent or any(attention.window for attention in self.attentions))

    @cached_property
    def last_caching_layer(self) -> int:
        """Return the last layer that writes to the cache. Later ones matter only to the logits."""
        return max(index for index, layer in enumerate(self.layers) if layer.state())

    @cached_property
    def reads_pictures_whole(self) -> bool:
        return any(attention.pictures_bidirectional for attention in self.attentions)

    def shapes(self) -> Shapes:
        """List all weights but the biases, by their names in the whole model."""
        vocabulary, hidden = self.embedding.vocabulary, self.embedding.hidden
        shapes = dict.fromkeys(("embedding", self.head.matrix), (vocabulary, hidden))
        shapes["norm"] = hidden, 1
        if self.embedding.is_normed:
            shapes["embedding_norm"] = hidden, 1
        if self.is_draft_head:
            shapes["before_join_token"] = shapes["before_join_state"] = hidden, 1
            shapes["join"] = hidden, 2 * hidden
        if size := self.layer_input_size:
            shapes["layer_embedding"] = vocabulary, size
            shapes["layer_projection"] = size, hidden
            shapes["layer_projection_norm"] = self.layers[0].input_size, 1
        for index, layer in self.stored_layers.items():
            shapes |= {f"{index}.{name}": shape for name, shape in layer.shapes(hidden).items()}
        return shapes

    def cache_shape(self, value_bytes: int) -> CacheShape:
        layers = tuple(layer.cache_shape for layer in self.layers)
        heads = max((attention.heads for attention in self.attentions), default=0)
        return CacheShape(layers, heads, value_bytes)

    def uses_long_rope(self, length: int) -> bool:
        return any(length > rope.long_beyond for rope in self.ropes)

    def check_tokens(self, token_ids: Sequence[int]) -> None:
        """Raise ModelError if a token id is beyond the vocabulary. Negative ones are pictures'."""
        if max(token_ids) >= self.embedding.vocabulary:
            raise ModelError("The tokenizer has tokens that the model lacks. Get the model again.")
