"""Saves a KV cache's snapshot as a safetensors file with a checksum."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save_file

from tokenglass.runners.cache import Snapshot


def write_snapshot(file: Path, snapshot: Snapshot, name: str) -> None:
    """`name` goes into the checksum, so that a file can't stand in for another."""
    arrays = {str(number): buffer for number, buffer in enumerate(snapshot.buffers)}
    header: dict[str, NDArray[Any]] = {
        "token_ids": np.array(snapshot.token_ids, np.int64),
        "details": np.frombuffer(snapshot.details, np.uint8),
    }
    metadata = {"buffers": str(len(arrays)), "checksum": _checksum(snapshot, name)}
    save_file(arrays | header, file, metadata)


def read_snapshot(file: Path, name: str) -> Snapshot:
    """Raises FileNotFoundError, or, if the file is damaged, any other error."""
    with safe_open(file, "numpy") as stored:
        metadata = stored.metadata()
        snapshot = Snapshot(
            stored.get_tensor("token_ids").tolist(),
            [stored.get_tensor(str(number)) for number in range(int(metadata["buffers"]))],
            stored.get_tensor("details").tobytes(),
        )
    if metadata["checksum"] != _checksum(snapshot, name):
        raise ValueError("The checksum is wrong.")
    return snapshot


def read_token_ids(file: Path) -> list[int]:
    """Read only which tokens a file holds. A damaged one holds none."""
    try:
        with safe_open(file, "numpy") as stored:
            return list(stored.get_tensor("token_ids").tolist())
    except Exception:  # a damaged file can raise anything
        return []


def _checksum(snapshot: Snapshot, name: str) -> str:
    """Compute a checksum. Buffers count by a plain sum, which runs at the speed of memory."""
    sums = []
    for buffer in snapshot.buffers:
        whole = len(buffer) // 8 * 8
        total = int(buffer[:whole].view(np.uint64).sum())
        sums.append((buffer.dtype.str, buffer.shape, total, buffer[whole:].tobytes()))
    described = repr((name, list(snapshot.token_ids), snapshot.details, sums))
    return str(zlib.crc32(described.encode()))
