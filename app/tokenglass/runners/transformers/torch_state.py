"""The state of a cache that is made of torch tensors, and its snapshot."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from tokenglass.kernels.layout import Bytes
from tokenglass.runners.cache import Snapshot

State = dict[str, Any]  # tensors and plain values, in nested dicts and lists


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def with_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    """Copy a nested value, changing each tensor."""
    if isinstance(value, dict):
        return {key: with_tensors(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_tensors(change, item) for item in value]
    return change(value) if isinstance(value, Tensor) else value


def to_buffers(state: State) -> tuple[list[Bytes], bytes]:
    """Turn the tensors into buffers. The details hold the state, with empty tensors."""
    details = io.BytesIO()
    torch.save(with_tensors(lambda tensor: torch.empty_like(tensor, device="meta"), state), details)
    buffers = [_as_bytes(tensor).numpy() for tensor in tensors_in(state)]
    return buffers, details.getvalue()


def from_snapshot(snapshot: Snapshot) -> State:
    buffers = iter(snapshot.buffers)

    def filled(empty: Tensor) -> Tensor:
        data = next(buffers)
        if not data.size:
            return torch.empty(empty.shape, dtype=empty.dtype)
        return torch.from_numpy(data).view(empty.dtype).view(empty.shape)

    return dict(with_tensors(filled, torch.load(io.BytesIO(snapshot.details), weights_only=True)))


def _as_bytes(tensor: Tensor) -> Tensor:
    """Copy it to main memory. A view would keep alive, and change with, what it was cut from."""
    flat = torch.empty(tensor.nbytes, dtype=torch.uint8)
    if tensor.numel():
        flat.view(tensor.dtype).view(tensor.shape).copy_(tensor)
    return flat
