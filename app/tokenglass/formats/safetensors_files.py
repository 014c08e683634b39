"""Opens a safetensors file."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from tokenglass.kernels.layout import Floats

FLOAT_TYPES = {"F32": np.float32, "F16": np.float16, "BF16": np.uint16}  # NumPy lacks bfloat16


def open_tensors(file: Path) -> Any:
    """Open it for torch."""
    if sys.platform == "win32":  # mapping reserves the whole file's size in the paging file
        return safe_open(file, "pt", backend="pread")
    return safe_open(file, "pt")


def map_tensors(file: Path) -> dict[str, NDArray[Any]]:
    """Map its tensors of floats, for `as_floats`. The library gives bfloat16 only to torch."""
    data = np.asarray(np.memmap(file, np.uint8, "r"))
    start = 8 + int(data[:8].view("<u8")[0])
    header = json.loads(data[8:start].tobytes())
    return {
        name: data[start:][slice(*entry["data_offsets"])].view(kind).reshape(entry["shape"])
        for name, entry in header.items()
        if (kind := FLOAT_TYPES.get(entry.get("dtype")))
    }


def as_floats(values: NDArray[Any]) -> Floats:
    if values.dtype == np.uint16:
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32)
