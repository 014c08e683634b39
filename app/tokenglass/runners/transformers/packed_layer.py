"""One layer of a TurboQuant cache, for the transformers runner."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from tokenglass.arch.rope import Rope
from tokenglass.core.kv import FIRST_EXACT, Packing
from tokenglass.kernels import reference, turboquant
from tokenglass.kernels.layout import round_up
from tokenglass.runners.codec import KeyMean, sequence_angles

Pair = list[Tensor]  # of keys and of values, each [rows, KV heads, tokens, …]
CONTENTS = ("codes", "scales", "first", "latest")


class PackedLayer(DynamicLayer):  # type: ignore[misc]
    """Expands its tokens for each pass. Tensors are replaced, never written to."""

    def __init__(self, packing: Packing, mean: KeyMean) -> None:
        super().__init__()
        self._packing = packing
        self._rope = mean.rope
        self._mean = torch.from_numpy(mean.values)
        self.codes: Pair = []
        self.scales: Pair = []
        self.first: Pair = []
        self.latest: Pair = []

    @property
    def exact_from(self) -> int:
        return self.get_seq_length() - (self.latest[0].shape[2] if self.latest else 0)

    @property
    def used_bytes(self) -> int:
        window = max(min(self._packing.latest, self.get_seq_length() - FIRST_EXACT), 0)
        exact = (each[:, :, :window] for each in self.latest)
        return sum(each.nbytes for each in (*self.codes, *self.scales, *self.first, *exact))

    def get_seq_length(self) -> int:
        return self.codes[0].shape[2] if self.codes else 0

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        """Take new tokens, and return the keys and values of all."""
        packing = self._packing
        start = self.get_seq_length()
        new = [keys, values]
        exact_from = max(start - packing.latest + 1, self.exact_from)
        means = self._rotated_means(start + keys.shape[2], keys.device)
        packed = [turboquant.quantise(x, packing.bits) for x in (keys - means[:, start:], values)]
        self.codes = _joined(self.codes, [codes for codes, _ in packed])
        self.scales = _joined(self.scales, [scales for _, scales in packed])
        self.first = _joined(self.first, [x[:, :, : max(FIRST_EXACT - start, 0)] for x in new])
        recent = _joined(self.latest, new)
        self.latest = [x[:, :, -packing.ring :].clone() for x in recent]

        older = [
            turboquant.expand(codes[:, :, :exact_from], scales[:, :, :exact_from], packing.bits)
            for codes, scales in zip(self.codes, self.scales, strict=True)
        ]
        older[0] += means[:, :exact_from]
        exact = self.get_seq_length() - exact_from
        whole = _joined([x.to(keys.dtype) for x in older], [x[:, :, -exact:] for x in recent])
        for x, first in zip(whole, self.first, strict=True):
            x[:, :, :FIRST_EXACT] = first
        return whole[0], whole[1]

    def crop(self, tokens_to_remove: int) -> None:
        """Drop the last tokens. The count is negative, as transformers gives it."""
        length = self.get_seq_length() + tokens_to_remove
        exact = max(length - self.exact_from, 0)
        for name in CONTENTS:
            kept = exact if name == "latest" else length
            setattr(self, name, [x[:, :, :kept] for x in getattr(self, name)] if length else [])

    def reorder_cache(self, rows: Tensor) -> None:
        for name in CONTENTS:
            setattr(self, name, [x[rows.to(x.device)] for x in getattr(self, name)])

    def contents(self) -> dict[str, Pair]:
        return {name: getattr(self, name) for name in CONTENTS}

    def _rotated_means(self, length: int, device: torch.device) -> Tensor:
        """Return [KV heads, tokens, head size]: the mean as it is in each position's key."""
        self._mean = self._mean.to(device)
        means = self._mean.expand(length, -1, -1)
        if rope := self._rope:
            angles = _angles(rope, round_up(length, 1024), rope.long_beyond, device)
            means = reference.rotate(means, angles[:length])
        return means.transpose(0, 1)


@lru_cache(4)
def _angles(rope: Rope, length: int, long_from: int, device: torch.device) -> Tensor:
    return torch.from_numpy(sequence_angles(rope, length, long_from)).to(device)


def _joined(old: Pair, new: Pair) -> Pair:
    return [torch.cat([*old[part : part + 1], new[part]], dim=2) for part in range(2)]
