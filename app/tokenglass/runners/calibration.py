"""Rounds each matrix with its real inputs in mind, in one pass over a chat that we wrote.

The pass runs in plain torch. A matrix is read, rounded and written at the moment that its
inputs arrive, and multiplies them as it now is. So only one matrix is in memory at a time.
"""

import tomllib
from functools import partial
from threading import Event as CancelFlag

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tokenglass.arch.forward import forward
from tokenglass.arch.ops import AttentionHeads
from tokenglass.arch.registry import describe
from tokenglass.arch.spec import ModelSpec
from tokenglass.core.assets import asset
from tokenglass.core.errors import Cancelled, PromptError
from tokenglass.core.messages import Message
from tokenglass.formats.description import Description
from tokenglass.formats.hessian import rounding_for
from tokenglass.formats.parts import FLOAT_BITS
from tokenglass.formats.quantise import Writing
from tokenglass.kernels.cpu.pool import Pool
from tokenglass.kernels.cpu.program import Program, float_rows, quantised_rows
from tokenglass.kernels.cpu.rounding import Rounding
from tokenglass.kernels.layout import BLOCK, Matrix
from tokenglass.runners.plain import PlainOps
from tokenglass.text.chat_format import ChatFormat

MOST_TOKENS = 3072
STRETCH = 256  # tokens that attend to each other; many beginnings serve better than one
WORKING_BYTES = 2**30  # caps the tokens of a very wide model
BYTES_PER_NEURON = 20  # gate, up and their product, with copies
ROWS_AT_A_TIME = 128  # they stay in the processor's cache


def calibration_tokens(description: Description) -> list[int]:
    turns = tomllib.loads(asset("calibration.toml").read_text(encoding="utf-8"))["turns"]
    chat = ChatFormat(description.tokenizer, description.stop_ids)
    roles = "user", "assistant"
    try:
        return chat.encode(
            [Message.of(roles[n % 2], text) for n, text in enumerate([*turns, "Ok"])]
        )
    except PromptError:  # its template is the reply's problem, and is reported then
        return chat.encode_raw("\n\n".join(turns))


@torch.inference_mode()
def calibrate(description: Description, writing: Writing, cancel: CancelFlag) -> None:
    """Write the parts that the pass reaches. An expert that no token chooses is left."""
    spec = describe(description.config)
    quantiser = writing.quantiser
    widest = max(part.rows for part in quantiser.parts.values() if "." in part.name)
    known = [each for each in calibration_tokens(description) if each < spec.embedding.vocabulary]
    token_ids = known[: min(MOST_TOKENS, WORKING_BYTES // BYTES_PER_NEURON // widest)]
    torch.set_num_threads(quantiser.pool.threads)
    try:
        forward(spec, _CalibratingOps(spec, token_ids, writing, cancel), len(token_ids))
    finally:
        torch.set_num_threads(1)


class _CalibratingOps(PlainOps):
    def __init__(
        self, spec: ModelSpec, token_ids: list[int], writing: Writing, cancel: CancelFlag
    ) -> None:
        super().__init__(spec, token_ids, self._floats)
        self._long_rope = False  # a stretch is short
        self._head = spec.head.matrix
        self._writing = writing
        self._quantiser = writing.quantiser
        self._cancel = cancel
        self._last: tuple[Tensor, Rounding | None] | None = None

    def multiply(self, x: Tensor, matrix: str, expert: int | None = None) -> Tensor:
        if self._cancel.is_set():
            raise Cancelled
        part = self._quantiser.parts[self.named(matrix)]
        if part.bits == FLOAT_BITS:
            return super().multiply(x, matrix)
        if part.name == self._head:
            self._writing.write(part, 0, self._rounding(x))
            return x.new_zeros(1, 1)  # nothing needs the logits
        if self._writing.has(part, expert or 0):  # its layer runs again
            weights = self._quantiser.read(part, 0, part.rows, expert or 0)
            return F.linear(x, torch.from_numpy(weights))
        data = np.concatenate([*self._writing.pieces(part, expert or 0, self._rounding(x))])
        return _product(self._quantiser.pool, Matrix(part.bits, part.rows, part.columns, data), x)

    def embed(self, table: str, scale: float) -> Tensor:
        distinct, places = self.token_ids.unique(return_inverse=True)
        part = self._quantiser.parts[table]
        rows = [self._quantiser.read(part, each, each + 1, 0) for each in distinct.tolist()]
        return torch.from_numpy(np.concatenate(rows))[places] * scale

    def softmax_attention(
        self, heads: AttentionHeads, queries: Tensor, keys: Tensor, values: Tensor, *bias: Tensor
    ) -> Tensor:
        by_token = queries, keys, values, *bias
        stretches = zip(*(each.split(STRETCH) for each in by_token), strict=True)
        if heads.sinks or bias:
            return torch.cat([PlainOps.softmax_attention(self, heads, *each) for each in stretches])
        attend = partial(
            F.scaled_dot_product_attention, is_causal=True, scale=heads.scale, enable_gqa=True
        )
        attended = [attend(*(x.transpose(0, 1)[None] for x in each)) for each in stretches]
        return torch.cat(attended, dim=2)[0].transpose(0, 1)

    def _floats(self, name: str) -> Tensor | None:
        if (part := self._quantiser.parts.get(name)) is None:
            return None
        each = [self._quantiser.read(part, 0, part.rows, expert) for expert in range(part.count)]
        return torch.from_numpy(np.stack(each)).view(part.shape)

    def _rounding(self, x: Tensor) -> Rounding | None:
        """Matrices side by side have the same inputs."""
        if not self._last or self._last[0] is not x:
            self._last = x, rounding_for(x)
        return self._last[1]


def _product(pool: Pool, matrix: Matrix, x: Tensor) -> Tensor:
    """Multiply as the CPU runner will."""
    inputs = F.pad(x, (0, -x.shape[1] % BLOCK)).contiguous().numpy()
    results = float_rows(len(x), matrix.rows)
    program = Program(pool.threads)
    for start in range(0, len(x), ROWS_AT_A_TIME):
        rows = slice(start, start + ROWS_AT_A_TIME)
        program.quantise(quantised := quantised_rows(*inputs[rows].shape), inputs[rows])
        program.multiply(results[rows], matrix, quantised)
    pool.run(program)
    return torch.from_numpy(results[:, : matrix.rows]).contiguous()
