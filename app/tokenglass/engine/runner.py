"""All that the decode loop knows of a model. Every runner passes tests/engine/test_contract.py."""

from collections.abc import Sequence
from dataclasses import dataclass
from threading import Event as CancelFlag
from typing import Protocol, TypeVar

import torch


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where a runner's weights are, and in what form."""

    runner: str
    device: str
    device_label: str
    weights: str
    weight_bytes: int
    step_bytes: int  # those that every token reads: all but a separate table of embeddings
    gpu_weight_bytes: int = 0
    notes: tuple[str, ...] = ()


class KVCache(Protocol):
    """The keys and values of the tokens that a model has read."""

    @property
    def length(self) -> int: ...

    @property
    def used_bytes(self) -> int: ...

    @property
    def reserved_bytes(self) -> int:
        """Those in use, and those set aside for tokens to come."""

    @property
    def rewinds_anywhere(self) -> bool:
        """False with sliding or recurrent layers, which go back only to a checkpoint."""

    def checkpoint(self) -> None:
        """Make the present length one that `rewind` can return to."""

    def rewind(self, length: int) -> int:
        """Keep at most `length` tokens, and return how many were kept."""


Cache = TypeVar("Cache", bound=KVCache)


class Runner(Protocol[Cache]):
    placement: Placement
    prefill_chunk: int
    longest_draft: int  # tokens that it can check at little more than the cost of one

    def new_cache(self) -> Cache: ...

    def forward(
        self, token_ids: Sequence[int], cache: Cache, cancel: CancelFlag, rows: int = 1
    ) -> torch.Tensor:
        """Add tokens to the cache; return float32 logits [rows, vocabulary] of the last ones.

        On `cancel` it may raise Cancelled, leaving the cache sound but perhaps shorter.
        """
