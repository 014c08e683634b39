"""Reads the values of a GGUF file's tensors, whatever their quantisation."""

import math

import gguf
import numpy as np

from tokenglass.arch.family import Order
from tokenglass.core.errors import ModelError
from tokenglass.formats.gguf_header import GgufTensor
from tokenglass.kernels.layout import FP4, Bytes, Floats

Type = gguf.GGMLQuantizationType
# The types whose grids one of our formats holds.
FORMATS = {
    **dict.fromkeys((Type.Q4_0, Type.Q4_1, Type.Q4_K), 4),
    **dict.fromkeys((Type.Q5_0, Type.Q5_1, Type.Q5_K), 5),
    Type.Q6_K: 6,
    Type.MXFP4: FP4,
}


def format_for(tensor: GgufTensor) -> int | None:
    """Return the format in kernels/layout.py for a quantised tensor."""
    kind = Type(tensor.type_id)
    values, size = gguf.GGML_QUANT_SIZES[kind]
    if values == 1:
        return None
    return FORMATS.get(kind, 4 if 8 * size < 4 * values else 8)


def byte_count(tensor: GgufTensor, values: int) -> int:
    if tensor.type_id not in gguf.GGML_QUANT_SIZES:
        raise _unreadable_error(tensor, f"number {tensor.type_id}")
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[Type(tensor.type_id)]
    return int(values // block_values * block_bytes)


def stored_rows(tensor: GgufTensor, rows: Order, width: int) -> Bytes:
    shape = math.prod(tensor.shape) // width, byte_count(tensor, width)
    return np.asarray(np.memmap(tensor.file, np.uint8, "r", tensor.offset, shape)[rows])


def read_rows(tensor: GgufTensor, rows: Order, width: int) -> Floats:
    """Read the tensor as rows of `width` values."""
    kind = Type(tensor.type_id)
    data = stored_rows(tensor, rows, width)
    try:
        values: Floats = gguf.dequantize(data, kind)
    except NotImplementedError:
        raise _unreadable_error(tensor, kind.name) from None
    return values.reshape(len(rows), width)


def _unreadable_error(tensor: GgufTensor, kind: str) -> ModelError:
    return ModelError(
        f"{tensor.file} has tensors of type {kind}, which Tokenglass can't read. "
        "Choose another quantisation, such as Q4_K_M or Q8_0."
    )
