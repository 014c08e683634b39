"""Moves the layers of a vision encoder from torch to our CPU kernels, if those have their kind."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tokenglass.kernels.cpu.machine_code import NoKernels
from tokenglass.runners.cpu.encoder import Affine, Encoder, EncoderLayer, EncoderShape

# By a layer's class: its modules, in the order of EncoderLayer. Qwen has one for q, k and v.
SIGLIP = (
    *(f"self_attn.{name}_proj" for name in ("q", "k", "v", "out")),
    *("mlp.fc1", "mlp.fc2", "layer_norm1", "layer_norm2"),
)
QWEN = "attn.qkv", "attn.proj", "mlp.linear_fc1", "mlp.linear_fc2", "norm1", "norm2"
MODULES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("SiglipEncoderLayer", "Idefics3EncoderLayer", "SmolVLMEncoderLayer"), SIGLIP),
    **dict.fromkeys(("Qwen3_5VisionBlock", "Qwen3_5MoeVisionBlock"), QWEN),
}


class KernelLayer(nn.Module):
    """Stands in for one layer. It is given one picture, so there is no padding to mask."""

    def __init__(self, encoder: Encoder, number: int) -> None:
        super().__init__()
        self._encoder = encoder
        self._layers = range(number, number + 1)

    def forward(
        self,
        hidden_states: Tensor,
        *_: Any,
        position_embeddings: tuple[Tensor, Tensor] | None = None,
        **__: Any,
    ) -> Tensor:
        angles = None
        if position_embeddings:  # the halves of each are the same
            angles = torch.cat([each.chunk(2, -1)[0] for each in position_embeddings], -1).numpy()
        tiles = hidden_states.reshape(-1, *hidden_states.shape[-2:]).numpy()
        results = np.stack([self._encoder.run(tile, self._layers, angles) for tile in tiles])
        return torch.from_numpy(results).view(hidden_states.shape)


def use_kernels(model: Any, threads: int) -> None:
    """`model` is on the CPU, in float32. Layers of any other kind stay in torch."""
    config = model.config.vision_config
    for layers in [each for each in model.modules() if isinstance(each, nn.ModuleList) and each]:
        if (names := MODULES.get(type(layers[0]).__name__)) and config.hidden_act.startswith(
            "gelu"
        ):
            heads = getattr(config, "num_attention_heads", None) or config.num_heads
            epsilon: Any = layers[0].get_submodule(names[-1]).eps
            shape = EncoderShape(config.hidden_size, heads, epsilon, norms_first=True)
            if not shape.suits_kernels:
                return
            try:
                encoder = Encoder(shape, (_weights(each, names) for each in layers), threads)
            except NoKernels:
                return
            for number in range(len(layers)):
                layers[number] = KernelLayer(encoder, number)


def _weights(layer: Any, names: tuple[str, ...]) -> EncoderLayer:
    modules = map(layer.get_submodule, names)
    found = [Affine(each.weight.detach().numpy(), each.bias.detach().numpy()) for each in modules]
    if names is QWEN:
        found[:1] = map(Affine, *(np.split(each, 3) for each in found[0]))
    return EncoderLayer(*found)
