"""A mixture of experts: a router gives each token to a few of many MLPs, and weighs the results."""

from collections.abc import Iterator
from dataclasses import dataclass

from tokenglass.arch.layers.mlp import Mlp
from tokenglass.arch.ops import Activation, Ops, Routing, Shapes, T


@dataclass(frozen=True, kw_only=True)
class Experts(Routing):
    expert: Mlp
    choice_bias: bool = False  # a learned bias on the scores affects the choice, not the weights
    shared: Mlp | None = None  # every token goes through it too
    shared_gate: bool = False  # a sigmoid of the input scales its result
    # The router, the experts and the shared MLP have norms of their own, and each expert a scale.
    own_norms: bool = False

    @property
    def activation(self) -> Activation:
        return self.expert.activation

    def matrices(self, hidden: int) -> Shapes:
        return self.shared.matrices(hidden) if self.shared else {}

    def expert_matrices(self, hidden: int) -> Shapes:
        """Return one expert's shapes."""
        return {f"experts_{name}": shape for name, shape in self.expert.matrices(hidden).items()}

    def floats(self, hidden: int) -> Shapes:
        shapes = {"router": (self.count, hidden)}
        if self.choice_bias:
            shapes["choice_bias"] = self.count, 1
        if self.shared_gate:
            shapes["shared_gate"] = 1, hidden
        if self.own_norms:
            norms = "before_router", "before_experts", "after_experts", "after_shared"
            shapes |= dict.fromkeys(norms, (hidden, 1)) | {"expert_scales": (self.count, 1)}
        return shapes

    def forward(self, ops: Ops[T], x: T, stream: T, hidden: int) -> Iterator[T]:
        for_router = for_experts = x
        if self.own_norms:
            for_router = ops.norm(stream, "before_router", hidden**-0.5)
            for_experts = ops.norm(stream, "before_experts")
        if self.shared:
            gated = self.shared.gated(ops, x)
            if self.shared_gate:
                gated = ops.gate_heads(gated, *ops.project(x, "shared_gate"))
            (shared,) = ops.project(gated, "down")
            yield ops.norm(shared, "after_shared") if self.own_norms else shared
        routed = ops.experts(self, self.activation, for_experts, *ops.project(for_router, "router"))
        yield ops.norm(routed, "after_experts") if self.own_norms else routed
