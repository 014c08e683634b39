"""Inputs for the CPU kernels."""

import torch

from tokenglass.kernels import reference
from tokenglass.kernels.cpu.program import float_rows
from tokenglass.kernels.cpu.rounding import Rounding, add_packing
from tokenglass.kernels.layout import Matrix
from tokenglass.runners.plain import PlainOps


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def padded(x):
    rows = float_rows(*x.shape)
    rows[:, : x.shape[1]] = x
    return rows


def packed(run, weights, bits, rounding=None, on_grid=False):
    rounding = rounding or Rounding.plain(weights.shape[1])
    data = run(lambda program: add_packing(program, weights.numpy(), bits, rounding, on_grid))
    return Matrix(bits, *weights.shape, data)


def assert_close(rows, expected, tolerance=1e-5):
    actual = torch.tensor(rows[:, : expected.shape[1]])
    torch.testing.assert_close(
        actual, expected, rtol=0, atol=tolerance * float(expected.abs().max()) + 1e-12
    )


class RoundingOps(PlainOps):
    """Rounds the inputs of quantised matrices, as the CPU kernels do."""

    def multiply(self, x, matrix, expert=None):
        stays_float = matrix in ("router", "shared_gate", "head_gate", "delta_beta", "delta_step")
        stays_float |= "own" in matrix.split("_")
        x = x if stays_float else reference.quantise_activations(x)
        return super().multiply(x, matrix, expert)
