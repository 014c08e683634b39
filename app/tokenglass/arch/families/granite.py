"""Dense Granite: Llama, with a scale on the embeddings, scores, blocks' results and logits."""

from dataclasses import replace

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.families.llama import Llama
from tokenglass.arch.family import GgufFacts, Values
from tokenglass.arch.layers.attention import Attention
from tokenglass.arch.spec import Embedding, Head, LayerSpec
from tokenglass.core.errors import ModelError


class Granite(Llama):
    name = "Granite"
    model_types: tuple[str, ...] = ("granite",)
    gguf_architecture = "granite"

    def embedding(self, config: ModelConfig) -> Embedding:
        return replace(super().embedding(config), scale=config.get("embedding_multiplier", 1.0))

    def layer(self, config: ModelConfig, index: int) -> LayerSpec:
        scale = config.get("residual_multiplier", 1.0)
        return replace(super().layer(config, index), residual_scale=scale)

    def attention(self, config: ModelConfig, index: int) -> Attention:
        scale = config.get("attention_multiplier", 1.0)
        return replace(super().attention(config, index), scale=scale)

    def head(self, config: ModelConfig) -> Head:
        return replace(super().head(config), logit_scale=1 / config.get("logits_scaling", 1.0))

    def config_from_gguf(self, values: Values, facts: GgufFacts) -> Values:
        stated = facts.stated
        if not stated.get("rope.scaling.finetuned", True):  # for Granite, this key switches RoPE
            raise ModelError(
                "This Granite model has no RoPE, and Tokenglass can't load it as GGUF. "
                "Load the original safetensors model."
            )
        return values | {
            "embedding_multiplier": stated.get("embedding_scale") or 1.0,
            "residual_multiplier": stated.get("residual_scale") or 1.0,
            "attention_multiplier": stated.get("attention.scale") or values["head_dim"] ** -0.5,
            "logits_scaling": stated["logit_scale"],
        }


FAMILY = Granite()
