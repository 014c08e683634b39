"""The forward pass's operations in plain torch, for calibration and as the tests' reference.

It runs one sequence from its start, in float32, and keeps no state.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tokenglass.arch.ops import Activation, AttentionHeads, DeltaHeads, LayerScope, Routing, Tap
from tokenglass.arch.spec import ModelSpec
from tokenglass.kernels import reference
from tokenglass.kernels.layout import LENGTH_EPSILON


class PlainOps(LayerScope):
    def __init__(
        self, spec: ModelSpec, token_ids: Sequence[int], fetch: Callable[[str], Tensor | None]
    ) -> None:
        """`fetch` gives weights by their names in the whole model; None for a missing bias."""
        self.token_ids = torch.tensor(token_ids)
        self._fetch = fetch
        self._long_rope = spec.uses_long_rope(len(token_ids))
        self._read_later = {attention.kv_from for attention in spec.attentions}
        self._kept: dict[int | None, tuple[Tensor, Tensor]] = {}

    def multiply(self, x: Tensor, matrix: str, expert: int | None = None) -> Tensor:
        weights = self._weights(matrix)
        return F.linear(x, weights if expert is None else weights[expert])

    def softmax_attention(
        self, heads: AttentionHeads, queries: Tensor, keys: Tensor, values: Tensor, *bias: Tensor
    ) -> Tensor:
        sinks = self._weights("sinks") if heads.sinks else None
        by_distance = None
        if bias:
            by_distance, sinks = bias[0] @ self._weights("distance_biases").T, bias[1]
        window = heads.window or len(keys)
        return reference.attention(queries, keys, values, heads.scale, window, sinks, by_distance)

    def embed(self, table: str, scale: float) -> Tensor:
        return self._weights(table)[self.token_ids] * scale

    def with_pictures(self, x: Tensor) -> Tensor:
        return x

    def given(self, name: Tap, width: int) -> Tensor:
        """It is fetched as weights are."""
        return self._weights(name)

    def side_by_side(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.cat([x, y], dim=1)

    def lasting(self, x: Tensor) -> Tensor:
        return x

    def norm(self, x: Tensor, weights: str | None, scale: float = 1.0) -> Tensor:
        vector = self._weights(weights) if weights else torch.ones(x.shape[1])
        runs = x.unflatten(-1, (-1, len(vector)))
        return F.rms_norm(runs, vector.shape, vector * scale, self.epsilon).flatten(-2)

    def clip(self, x: Tensor, size: int, longest: float, weights: str | None = None) -> Tensor:
        runs = (x * self._weights(weights) if weights else x).unflatten(1, (-1, size))
        return (runs / (runs.norm(dim=2, keepdim=True) / longest).clamp(min=1)).flatten(1)

    def project(self, x: Tensor, *matrices: str, scale: float = 1.0) -> list[Tensor]:
        return [self._linear(x, name) * scale for name in matrices]

    def add(self, x: Tensor, y: Tensor, scale: float = 1.0) -> Tensor:
        return x + y * scale

    def gate(self, gate: Tensor, up: Tensor, activation: Activation) -> Tensor:
        if activation.kind == "clamped":
            return reference.clamped_gated(gate, up, activation.slope, activation.limit)
        if activation.kind == "capped":
            up = self.softcap(up, activation.up_limit)
            return self.softcap(gate, activation.limit) * gate.sigmoid() * up
        if activation.kind == "tanh":
            return up * gate.tanh()
        if activation.kind == "sigmoid":
            return up * gate.sigmoid()
        return reference.gated(gate, up, gelu=activation.kind == "gelu")

    def gate_heads(self, x: Tensor, scores: Tensor) -> Tensor:
        return x * scores.sigmoid().repeat_interleave(x.shape[1] // scores.shape[1], dim=1)

    def scale(self, x: Tensor, weight: str) -> Tensor:
        return x * self._weights(weight)

    def softcap(self, x: Tensor, limit: float) -> Tensor:
        return limit * torch.tanh(x / limit)

    def columns(self, x: Tensor, start: int, count: int) -> Tensor:
        return x[:, start : start + count]

    def last_rows(self, x: Tensor, count: int) -> Tensor:
        return x[-count:]

    def attend(
        self,
        heads: AttentionHeads,
        queries: Tensor,
        keys: Tensor | None,
        values: Tensor | None,
        *bias: Tensor,
    ) -> Tensor:
        size, end = heads.head_size, len(self.token_ids)

        def rotated(x: Tensor, norm: str) -> Tensor:
            x = (self.norm(x, norm) if heads.qk_norm else x).unflatten(1, (-1, size))
            if not heads.rope:
                return x
            angles = heads.rope.angles(end - len(x), end, self._long_rope)
            return reference.rotate(x, torch.from_numpy(angles))

        if keys is None:
            keys, values = self._kept[heads.kv_from]
        else:
            values = (keys if values is None else values).unflatten(1, (-1, size))
            values = F.rms_norm(values, (size,), eps=self.epsilon) if heads.value_norm else values
            keys = rotated(keys, "k_norm")
            if self.layer in self._read_later:
                self._kept[self.layer] = keys, values
        queries = rotated(queries, "q_norm")
        factors = torch.ones(1)
        if scale := heads.position_scale:
            positions = np.arange(end - len(queries), end)[:, None, None]
            factors = torch.from_numpy(scale.factors(positions))
        if bias:
            bias = bias[0].unflatten(1, (heads.heads, -1)) * factors, bias[1]
        return self.softmax_attention(heads, queries * factors, keys, values, *bias).flatten(1)

    def attend_depth(self, sources: Sequence[Tensor], *queries: str) -> list[Tensor]:
        width = sources[0].shape[1]
        normed = F.rms_norm(torch.stack(list(sources), 1), (width,), eps=LENGTH_EPSILON)
        shares = ((normed @ self._weights(query) * width**-0.5).softmax(1) for query in queries)
        return [torch.einsum("rs,rsd->rd", each, normed) for each in shares]

    def convolve(
        self,
        x: Tensor,
        taps: str,
        silu: bool = False,
        before: Tensor | None = None,
        after: Tensor | None = None,
        own_taps: Tensor | None = None,
    ) -> Tensor:
        weights = self._weights(taps)
        if own_taps is not None:
            own = own_taps.unflatten(1, (weights.shape[1], -1)).mT
            weights = weights + own.repeat_interleave(len(weights) // own.shape[1], 1)
        x = reference.convolve(x if before is None else x * before, weights)
        if (bias := self._optional(f"{taps}_bias")) is not None:
            x = x + bias
        x = F.silu(x) if silu else x
        return x if after is None else x * after

    def delta_rule(
        self, heads: DeltaHeads, qkv: Tensor, gate: Tensor, betas: Tensor, steps: Tensor
    ) -> Tensor:
        width = 2 * heads.key_heads * heads.key_size
        pair = reference.unit_length(qkv[:, :width].unflatten(1, (2, heads.key_heads, -1)))
        queries, keys = pair.repeat_interleave(heads.value_heads // heads.key_heads, 2).unbind(1)
        values = qkv[:, width:].unflatten(1, (heads.value_heads, -1))
        steps = F.softplus(steps + self._weights("delta_step_offset"))
        log_decays = -self._weights("delta_log_rate").exp() * steps
        queries = queries * heads.key_size**-0.5
        read = reference.delta_rule(queries, keys, values, betas.sigmoid(), log_decays)
        return self.norm(read.flatten(1), "delta_output_norm") * F.silu(gate)

    def experts(
        self, routing: Routing, activation: Activation, x: Tensor, scores: Tensor
    ) -> Tensor:
        how = routing.active, routing.scoring == "sigmoid", routing.normalises
        chosen, weights = reference.route(scores, *how, self._optional("choice_bias"))
        weights = weights * routing.scale
        if (scales := self._optional("expert_scales")) is not None:
            weights = weights * scales[chosen]
        result = torch.zeros_like(x)
        for expert in chosen.unique().tolist():
            rows, ranks = torch.where(chosen == expert)
            own = x[rows]
            gate, up = (self._linear(own, name, expert) for name in ("experts_gate", "experts_up"))
            down = self._linear(self.gate(gate, up, activation), "experts_down", expert)
            result[rows] += down * weights[rows, ranks, None]
        return result

    def tap(self, name: Tap, x: Tensor) -> None:
        """Nothing observes this pass."""

    def _linear(self, x: Tensor, matrix: str, expert: int | None = None) -> Tensor:
        result = self.multiply(x, matrix, expert)
        if (bias := self._optional(f"{matrix}_bias")) is None:
            return result
        return result + (bias if expert is None else bias[expert])

    def _optional(self, name: str) -> Tensor | None:
        return self._fetch(self.named(name))

    def _weights(self, name: str) -> Tensor:
        found = self._optional(name)
        assert found is not None, name
        return found
