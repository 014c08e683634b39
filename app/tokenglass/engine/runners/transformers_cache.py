"""KV caches for the transformers runner."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

CHECKPOINTS_KEPT = 4


class TransformersCache:
    """Wraps a DynamicCache so that it can always be rewound.

    Full-attention layers are cut to length. Sliding and recurrent layers have forgotten their
    past, so they go back to a copy made at a checkpoint.
    """

    def __init__(self, config: Any) -> None:
        self._config = config
        self._checkpoints: dict[int, dict[int, Any]] = {}
        self.native = DynamicCache(config=config)
        self.token_ids: list[int] = []

    @property
    def length(self) -> int:
        return len(self.token_ids)

    @property
    def used_bytes(self) -> int:
        return sum(tensor.nbytes for layer in self.native.layers for tensor in _state(layer))

    @property
    def reserved_bytes(self) -> int:
        copies = (layer for saved in self._checkpoints.values() for layer in saved.values())
        return self.used_bytes + sum(tensor.nbytes for layer in copies for tensor in _state(layer))

    @property
    def rewinds_anywhere(self) -> bool:
        return not self._forgetful_layers()

    @property
    def is_recurrent(self) -> bool:
        layers = self._forgetful_layers().values()
        return any(type(layer) is not DynamicSlidingWindowLayer for layer in layers)

    def checkpoint(self) -> None:
        if self.length and (layers := self._forgetful_layers()):
            self._checkpoints[self.length] = _cloned(layers)
            for length in sorted(self._checkpoints)[:-CHECKPOINTS_KEPT]:
                del self._checkpoints[length]

    def rewind(self, length: int) -> int:
        if length < self.length:
            self.restore(length)
        return self.length

    def restore(self, length: int) -> None:
        """Bring every layer back, even if a pass was broken off and they disagree."""
        self._checkpoints = {at: saved for at, saved in self._checkpoints.items() if at <= length}
        if not self.rewinds_anywhere:
            length = max(self._checkpoints, default=0)
        del self.token_ids[length:]
        if length == 0:
            self.native = DynamicCache(config=self._config)
            return
        saved = _cloned(self._checkpoints.get(length, {}))
        for index, layer in enumerate(self.native.layers):
            if index in saved:
                self.native.layers[index] = saved[index]
            elif (extra := layer.get_seq_length() - length) > 0:
                layer.crop(-extra)

    def _forgetful_layers(self) -> dict[int, Any]:
        layers = enumerate(self.native.layers)
        return {index: layer for index, layer in layers if type(layer) is not DynamicLayer}


def _cloned(layers: dict[int, Any]) -> dict[int, Any]:
    with torch.inference_mode():
        return copy.deepcopy(layers)


def _state(layer: Any) -> Iterator[torch.Tensor]:
    for value in vars(layer).values():
        for item in value.values() if isinstance(value, dict) else [value]:
            if isinstance(item, torch.Tensor) and item.ndim:  # scalars are only counters
                yield item
