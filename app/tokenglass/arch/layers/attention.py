"""Attention: full or sliding, with its own keys and values or an earlier layer's."""

from dataclasses import dataclass
from typing import Literal

from tokenglass.arch.ops import Activation, AttentionHeads, Ops, Shapes, Slot, T


@dataclass(frozen=True, kw_only=True)
class Attention(AttentionHeads):
    keys_as_values: bool = False  # one matrix gives both, before their norms
    gate: Literal["channels", "heads"] | None = None  # what a sigmoid of the input scales

    def matrices(self, hidden: int) -> Shapes:
        queries = self.heads * self.head_size
        keys = self.kv_heads * self.head_size
        shapes = {"q": (queries, hidden)}
        if self.kv_from is None:
            shapes["k"] = keys, hidden
            if not self.keys_as_values:
                shapes["v"] = keys, hidden
        if self.gate == "channels":
            shapes["attention_gate"] = queries, hidden
        return shapes | {"o": (hidden, queries)}

    def floats(self, hidden: int) -> Shapes:
        shapes: Shapes = {}
        if self.qk_norm:
            shapes["q_norm"] = self.head_size, 1
            if self.kv_from is None:
                shapes["k_norm"] = self.head_size, 1
        if self.sinks:
            shapes["sinks"] = self.heads, 1
        if self.gate == "heads":
            shapes["head_gate"] = self.heads, hidden
        return shapes

    def state(self) -> tuple[Slot, ...]:
        if self.kv_from is not None:
            return ()
        shape = self.kv_heads, self.head_size
        return Slot("keys", shape, per_token=True), Slot("values", shape, per_token=True)

    def forward(self, ops: Ops[T], x: T) -> T:
        weights = self.matrices(0) | self.floats(0)
        names = [name for name in ("q", "k", "v", "attention_gate", "head_gate") if name in weights]
        projected = dict(zip(names, ops.project(x, *names), strict=True))
        attended = ops.attend(self, projected["q"], projected.get("k"), projected.get("v"))
        if self.gate == "channels":
            attended = ops.gate(projected["attention_gate"], attended, Activation("sigmoid"))
        elif self.gate == "heads":
            attended = ops.gate_heads(attended, projected["head_gate"])
        return ops.project(attended, "o")[0]
