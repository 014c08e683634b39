"""What reads a model's files, whatever their format."""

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
    """Tensors have the names and the arrangement that transformers gives them."""

    name: str
    shapes: dict[str, tuple[int, ...]]

    @property
    def config(self) -> Any:
        """transformers' config of the model."""

    def read(self, rows: Rows) -> Floats:
        """No memory stays in use afterwards."""

    def quantised_bits(self, tensor: str) -> int | None:
        """Return the format in kernels/layout.py that holds this tensor, if it is quantised."""


class ModelReader(RowReader, Protocol):
    """Also has transformers work out the rest of a model's description."""

    generation: dict[str, Any]  # stop tokens, and suggested decoding settings

    def tokenizer(self) -> Any:
        """Return a transformers tokenizer."""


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
