"""Where the transformers runner keeps a sequence's state."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from tokenglass.core.kv import LayerShape
from tokenglass.kernels.layout import Bytes, Floats
from tokenglass.runners.cache import Snapshot
from tokenglass.runners.codec import Codec
from tokenglass.runners.transformers.packed_layer import PackedLayer
from tokenglass.runners.transformers.torch_state import (
    State,
    from_snapshot,
    tensors_in,
    to_buffers,
    with_tensors,
)

CUTTABLE = (DynamicLayer, PackedLayer)


class TransformersStorage:
    """Wraps a DynamicCache. Only its full-attention layers can be cut to any length."""

    def __init__(self, config: Any, codec: Codec | None) -> None:
        self._config = config
        self._codec = codec
        self.clear()

    def clear(self) -> None:
        self.native = DynamicCache(config=self._config)
        text = self._config.get_text_config()
        # Inkling would add these only in its first pass, so a copy would have nowhere to put them.
        if passes := getattr(text, "loop_num_passes", 0):
            looped = self.native.layers[text.loop_layer_index_start : text.loop_layer_index_end]
            self.native.layers += map(deepcopy, looped * (passes - 1))
        for index, mean in enumerate(self._codec.key_means if self._codec else ()):
            if self._codec and mean:
                self.native.layers[index] = PackedLayer(self._codec.packing, mean)

    def layer_bytes(self, length: int) -> tuple[int, ...]:
        return tuple(
            layer.used_bytes if isinstance(layer, PackedLayer) else _size(vars(layer))
            for layer in self.native.layers
        )

    def reserved_bytes(self, checkpoints: Iterable[list[State]]) -> int:
        return _size([*checkpoints, *map(vars, self.native.layers)])

    @property
    def exact_from(self) -> int:
        return max((getattr(layer, "exact_from", 0) for layer in self.native.layers), default=0)

    @property
    def rewinds_anywhere(self) -> bool:
        return all(type(layer) in CUTTABLE for layer in self.native.layers)

    @property
    def is_recurrent(self) -> bool:
        attending = *CUTTABLE, DynamicSlidingWindowLayer
        return any(type(layer) not in attending for layer in self.native.layers)

    def shapes(self) -> tuple[LayerShape, ...]:
        """Return the layers' shapes. The cache must be plain, and hold some tokens."""
        return tuple(map(_shape, self.native.layers))

    def reaches(self, length: int) -> bool:
        return self.rewinds_anywhere

    def cut(self, length: int) -> None:
        """Bring every layer back, even if a pass was broken off and they disagree."""
        for layer in self.native.layers:
            if type(layer) in CUTTABLE and (extra := layer.get_seq_length() - length) > 0:
                layer.crop(-extra)

    def save(self, length: int) -> list[State]:
        return [_forgettable(layer) for layer in self.native.layers]

    def go_back(self, saved: list[State], length: int) -> None:
        self.cut(length)
        for layer, state in zip(self.native.layers, saved, strict=False):
            vars(layer).update(_cloned(state))

    def keys(self, layer: int, positions: range, kv_heads: slice) -> Floats | None:
        found = self.native.layers[layer]
        if type(found) is not DynamicLayer or not found.get_seq_length():
            return None
        keys: Tensor = found.keys[0, kv_heads, positions.start : positions.stop]
        return keys.float().numpy(force=True)

    def copy_from(self, other: Self, length: int) -> None:
        self._take([_contents(layer) for layer in other.native.layers])

    def export(self, length: int, checkpoints: dict[int, list[State]]) -> tuple[list[Bytes], bytes]:
        held = {"layers": [*map(_contents, self.native.layers)], "checkpoints": dict(checkpoints)}
        return to_buffers({"held": held, "homes": [str(each.device) for each in tensors_in(held)]})

    def load(self, snapshot: Snapshot) -> dict[int, list[State]]:
        state = from_snapshot(snapshot)
        homes = iter(state["homes"])  # a model can be spread over several devices
        held = with_tensors(lambda tensor: tensor.to(next(homes)), state["held"])
        self._take(held["layers"])
        return dict(held["checkpoints"])

    def _take(self, layers: list[State]) -> None:
        self.clear()
        for layer, saved in zip(self.native.layers, layers, strict=True):
            vars(layer).update(saved if type(layer) in CUTTABLE else _cloned(saved))


def _contents(layer: Any) -> State:
    """Full-attention layers replace their tensors; others may write to them."""
    if isinstance(layer, PackedLayer):
        return layer.contents()
    return dict(vars(layer)) if type(layer) is DynamicLayer else _cloned(vars(layer))


def _forgettable(layer: Any) -> State:
    """Return the part of a layer's state that cutting can't bring back."""
    if isinstance(layer, PackedLayer):
        return {"latest": layer.latest}
    return {} if type(layer) is DynamicLayer else _contents(layer)


@torch.inference_mode()
def _cloned(state: State) -> State:
    return dict(with_tensors(torch.clone, state))


def _size(value: Any) -> int:
    return sum(tensor.nbytes for tensor in tensors_in(value) if tensor.ndim)  # scalars only count


def _shape(layer: Any) -> LayerShape:
    pair = [getattr(layer, name, None) for name in ("keys", "values")]
    state_bytes = _size(vars(layer)) - _size(pair)
    keys, values = pair
    if keys is None or values is None or keys.ndim != 4:
        return LayerShape("recurrent", state_bytes=state_bytes)
    heads = keys.shape[1], (keys.shape[3] + values.shape[3]) // 2
    if window := getattr(layer, "sliding_window", None):
        return LayerShape("sliding", *heads, window - 1, state_bytes, can_be_packed=False)
    return LayerShape("full", *heads, None, state_bytes, can_be_packed=not state_bytes)
