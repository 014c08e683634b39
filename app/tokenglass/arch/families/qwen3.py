"""Qwen3: each query and key is normalised."""

from dataclasses import replace

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.families.llama import Llama
from tokenglass.arch.layers.attention import Attention


class Qwen3(Llama):
    name = "Qwen3"
    model_types: tuple[str, ...] = ("qwen3", "qwen3_vl_text")
    gguf_architecture = "qwen3"
    gguf_interleaves_rope = False

    def attention(self, config: ModelConfig, index: int) -> Attention:
        return replace(super().attention(config, index), qk_norm=True)


FAMILY = Qwen3()
