"""What the kernels compute, in plain torch."""

import torch
import torch.nn.functional as F

from tokenglass.kernels.layout import (
    BLOCK,
    BLOCK_BYTES,
    CODE_BYTES,
    FP4,
    LENGTH_EPSILON,
    TILE,
    Matrix,
    round_up,
)

DELTA_CHUNK = 64


def unpack(matrix: Matrix) -> torch.Tensor:
    shape = round_up(matrix.rows, TILE) // TILE, -1, BLOCK_BYTES[matrix.bits]
    weights = unpack_tiles(torch.tensor(matrix.data).view(shape), matrix.bits)
    return weights[: matrix.rows, : matrix.columns]


def unpack_tiles(data: torch.Tensor, bits: int) -> torch.Tensor:
    """Unpack bytes [tiles, blocks, bytes a block] into float32 rows, padding included."""
    tiles = len(data)
    blocks = data.shape[1]
    lines = data[..., : CODE_BYTES[bits]].view(tiles, blocks, -1, TILE, 4)
    rest = data[..., CODE_BYTES[bits] :]
    scale_count = 2 if bits == 6 else 1
    scales = rest[..., : 2 * TILE * scale_count].contiguous().view(torch.float16).float()
    steps = _steps(lines, rest, bits).view(tiles, blocks, scale_count, -1, TILE, 4)
    weights = steps * scales.view(tiles, blocks, scale_count, 1, TILE, 1)
    return weights.flatten(2, 3).permute(0, 3, 1, 2, 4).reshape(tiles * TILE, -1)


def _steps(lines: torch.Tensor, rest: torch.Tensor, bits: int) -> torch.Tensor:
    """Return each weight as a multiple of its scale: [tiles, blocks, 8, 16 rows, 4]."""
    if bits == 8:
        return lines.view(torch.int8).float()
    if bits == 7:
        return lines.float() - 64
    codes = torch.cat([lines[:, :, :4] & 15, lines[:, :, :4] >> 4], dim=2)
    if bits == FP4:  # two bits of exponent and one of mantissa, after the sign
        size = (codes & 7).float()
        size = torch.maximum(torch.maximum(size, 2 * size - 4), 4 * size - 16)
        return torch.where(codes > 7, -size, size)
    if extra := bits - 4:
        places = (divmod(group * extra, 8) for group in range(8))
        top = torch.stack([lines[:, :, 4 + plane] >> bit for plane, bit in places], dim=2)
        codes = codes | (top & 2**extra - 1) << 4
    if bits == 6:
        return codes.float() - 32
    zeros = 2 ** (bits - 1) + rest[..., 2 * TILE :].view(torch.int8) / 8
    return torch.sub(codes, zeros[:, :, None, :, None])


def quantise_activations(x: torch.Tensor) -> torch.Tensor:
    """Round to 8 bits, with a scale for every 32 values."""
    blocks = F.pad(x, (0, -x.shape[-1] % BLOCK)).unflatten(-1, (-1, BLOCK))
    scales = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-30) / 127
    return ((blocks / scales).round() * scales).flatten(-2)[..., : x.shape[-1]]


def rms_norm(x: torch.Tensor, weight: torch.Tensor, epsilon: float) -> torch.Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + epsilon) * weight


def gated(gate: torch.Tensor, up: torch.Tensor, gelu: bool) -> torch.Tensor:
    return (F.gelu(gate, approximate="tanh") if gelu else F.silu(gate)) * up


def clamped_gated(gate: torch.Tensor, up: torch.Tensor, slope: float, limit: float) -> torch.Tensor:
    gate = gate.clamp(max=limit)
    return gate * torch.sigmoid(slope * gate) * (up.clamp(-limit, limit) + 1)


def route(
    logits: torch.Tensor,
    active: int,
    sigmoid: bool,
    normalises: bool,
    choice_bias: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each row's experts [rows, active], and their weights."""
    scores = logits.sigmoid() if sigmoid else logits.softmax(-1)
    chosen = (logits if choice_bias is None else scores + choice_bias).topk(active).indices
    weights = scores.gather(1, chosen)
    return chosen, weights / (weights.sum(-1, keepdim=True) + 1e-20) if normalises else weights


def convolve(x: torch.Tensor, taps: torch.Tensor) -> torch.Tensor:
    """Convolve a sequence [tokens, channels] with [channels, taps], which may differ by token."""
    count = taps.shape[-1]
    return (F.pad(x, (0, 0, count - 1, 0)).unfold(0, count, 1) * taps).sum(-1)


def delta_rule(*tokens: torch.Tensor) -> torch.Tensor:
    """Run a sequence's queries, keys, values, betas and log decays, each [tokens, heads, …]."""
    _, keys, values, *_ = tokens
    state = keys.new_zeros(*keys.shape[1:], values.shape[2])
    by_head = (x.transpose(0, 1).split(DELTA_CHUNK, 1) for x in tokens)
    results = [_delta_chunk(state, *chunk) for chunk in zip(*by_head, strict=True)]
    return torch.cat(results, dim=1).transpose(0, 1)


def _delta_chunk(state: torch.Tensor, *chunk: torch.Tensor) -> torch.Tensor:
    """Each token's change to the state depends on those before it: a triangular system."""
    queries, keys, values, betas, log_decays = chunk
    totals = log_decays.cumsum(1)
    since_start = totals.exp()[..., None]
    between = (totals[:, :, None] - totals[:, None]).clamp(max=0).exp().tril()
    coupling = betas[..., None] * between * (keys @ keys.mT)
    alone = betas[..., None] * (values - since_start * (keys @ state))
    changes = torch.linalg.solve_triangular(coupling, alone, upper=False, unitriangular=True)
    result = since_start * (queries @ state) + (between * (queries @ keys.mT)) @ changes
    state *= since_start[:, -1:]
    state += (between[:, -1, :, None] * keys).mT @ changes
    return result


def unit_length(x: torch.Tensor) -> torch.Tensor:
    return x * torch.rsqrt(x.square().sum(-1, keepdim=True) + LENGTH_EPSILON)


def rotate(x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    """RoPE on x [tokens, heads, size]; angles [tokens, rotary_dim] holds cosines, then sines."""
    cos, sin = angles[:, None].chunk(2, dim=-1)
    first, second = x[..., : angles.shape[-1]].chunk(2, dim=-1)
    rest = x[..., angles.shape[-1] :]
    return torch.cat([first * cos - second * sin, second * cos + first * sin, rest], dim=-1)


def attention(
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    scale: float,
    window: int,
    sinks: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
) -> torch.Tensor:
    """Attend. All are [tokens, heads, size]; the queries are those of the last tokens.

    `sinks` are [heads] or [queries, heads], and `bias` is [queries, heads, distance].
    """
    positions = torch.arange(len(keys))
    age = positions[-len(queries) :, None] - positions
    group = queries.shape[1] // keys.shape[1]
    keys, values = (part.repeat_interleave(group, 1) for part in (keys, values))
    scores = torch.einsum("rhd,thd->hrt", queries, keys) * scale
    if bias is not None:
        distances = age.clamp(0, bias.shape[2]).expand_as(scores)
        scores = scores + F.pad(bias, (0, 1)).transpose(0, 1).gather(2, distances)
    scores = scores.masked_fill((age < 0) | (age >= window), -torch.inf)
    total = scores.logsumexp(-1, keepdim=True)
    if sinks is not None:
        total = torch.logaddexp(total, torch.atleast_2d(sinks).T[..., None])
    return torch.einsum("hrt,thd->rhd", (scores - total).exp(), values)
