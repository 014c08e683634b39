"""Reads a model's files with the help of transformers, whatever their format."""

from typing import Any, NamedTuple, Protocol

from tokenglass.core.errors import ModelError
from tokenglass.kernels.layout import Floats


class Rows(NamedTuple):
    """Which rows of a tensor to read."""

    tensor: str
    start: int
    end: int
    expert: int | None = None  # an index into the tensor's first dimension, before the rows
    transposed: bool = False  # they are stored as columns


class RowReader(Protocol):
    def read(self, rows: Rows) -> Floats:
        """No memory stays in use afterwards."""


class ModelReader(RowReader, Protocol):
    """Tensors have the names and the arrangement that transformers gives them."""

    name: str
    config: Any  # transformers'
    generation: dict[str, Any]  # stop tokens, and suggested decoding settings
    shapes: dict[str, tuple[int, ...]]

    def tokenizer(self) -> Any:
        """Return a transformers tokenizer."""

    def quantised_bits(self, tensor: str) -> int | None:
        """Return the format in kernels/layout.py that holds this tensor, if it is quantised."""

    def read_grid(self, rows: Rows, highest: bool) -> Floats:
        """Read a tensor of 5 or 6 bits as if all its codes were the lowest, or the highest."""


def missing_weights_error(model: str, tensor: str) -> ModelError:
    return ModelError(
        f"{model} lacks weights that writing text needs, such as {tensor}. "
        "It is incomplete or made for another task: choose a text generation model."
    )


def unknown_tensor_error(model: str, tensor: str) -> ModelError:
    return ModelError(
        f"{model} has a tensor that Tokenglass doesn't know how to use: {tensor}. Without it the "
        "replies would be wrong. Choose another file of this model, such as a Q4_K_M or a Q8_0."
    )
