"""SmolLM3: some layers have no RoPE."""

from collections.abc import Mapping
from typing import Any

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.families.llama import Llama
from tokenglass.arch.rope import Rope


class SmolLM3(Llama):
    name = "SmolLM3"
    model_types = ("smollm3",)
    defaults: Mapping[str, Any] = {
        **Llama.defaults,
        "tie_word_embeddings": True,
        "no_rope_layer_interval": 4,
    }
    gguf_architecture = "smollm3"

    def rope(self, config: ModelConfig, index: int, head_size: int) -> Rope | None:
        uses_rope = config.get("no_rope_layers")  # despite its name, 1 means RoPE
        if not (uses_rope[index] if uses_rope else (index + 1) % config["no_rope_layer_interval"]):
            return None
        return super().rope(config, index, head_size)


FAMILY = SmolLM3()
