"""Works out how to round a matrix from the inputs that it was given."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tokenglass.kernels.cpu.constants import GROUP
from tokenglass.kernels.cpu.rounding import Rounding
from tokenglass.kernels.layout import BLOCK

# A few thousand tokens show chance patterns too, so they are trusted far less than GPTQ's usual
# quarter of a million. Both numbers grow when there are fewer.
DAMPING = 0.5  # each column's own mean square counts this much more
FLOOR = 0.2  # and every column gets this share of the median one's
TOKENS_FOR_THE_FLOOR = 32
FEWEST_FOR_FEEDBACK = 256


def rounding_for(inputs: Tensor) -> Rounding | None:
    """`inputs` are [tokens, columns]. Return None if they say nothing."""
    tokens, columns = inputs.shape
    inputs = F.pad(inputs, (0, -columns % BLOCK)) if columns % BLOCK else inputs
    squares = torch.linalg.vector_norm(inputs, dim=0).square()
    usual = float(squares[:columns].median() + 1e-6 * squares.mean())
    if not 0 < usual < np.inf:
        return None
    extra = (DAMPING + GROUP / tokens) * squares / usual + FLOOR + TOKENS_FOR_THE_FLOOR / tokens
    diagonal = squares / usual + extra
    if tokens < FEWEST_FOR_FEEDBACK:
        return Rounding.plain(len(diagonal), diagonal.numpy())
    importance = torch.empty_like(diagonal)
    order = torch.empty(len(diagonal), dtype=torch.int32)
    feedback = torch.zeros(len(diagonal), GROUP)
    for start in range(0, len(diagonal), GROUP):
        group = slice(start, start + GROUP)
        hessian = inputs[:, group].T @ inputs[:, group] / usual + extra[group].diag()
        last_first = _largest_first(diagonal[group]).flip(0)
        lower = torch.linalg.cholesky(hessian[last_first][:, last_first])
        order[group] = start + last_first.flip(0)
        importance[group] = lower.diag().square().flip(0)  # what later columns can't make up for
        feedback[group, : len(lower)] = (lower / lower.diag()).flip(0, 1).T
    return Rounding(importance.numpy(), order.numpy(), feedback.numpy())


def _largest_first(sizes: Tensor) -> Tensor:
    """Order the blocks, and the columns in each. The first have the most to make up for them."""
    blocks = sizes.view(-1, BLOCK)
    within = blocks.argsort(dim=1, descending=True) + BLOCK * torch.arange(len(blocks))[:, None]
    return within[blocks.amax(1).argsort(descending=True)].flatten()
