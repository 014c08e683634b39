"""Ministral 3: Mistral with YaRN, and queries that grow with their position."""

from dataclasses import replace

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.families.mistral import Mistral
from tokenglass.arch.family import GgufFacts, Values
from tokenglass.arch.layers.attention import Attention
from tokenglass.arch.ops import PositionScale


class Ministral3(Mistral):
    name = "Ministral 3"
    model_types = ("ministral3",)
    picture_model_types: tuple[str, ...] = ("mistral3",)
    gguf_architecture = "mistral3"

    def attention(self, config: ModelConfig, index: int) -> Attention:
        attention = super().attention(config, index)
        rope = config.get("rope_parameters", {})
        if not (beta := rope.get("llama_4_scaling_beta")):
            return attention
        scale = PositionScale(beta, rope["original_max_position_embeddings"])
        return replace(attention, position_scale=scale)

    def config_from_gguf(self, values: Values, facts: GgufFacts) -> Values:
        stated = facts.stated
        rope = {"original_max_position_embeddings": stated["context_length"]}
        rope |= values["rope_parameters"]
        rope["llama_4_scaling_beta"] = stated.get("attention.temperature_scale", 0.0)
        if multiplier := stated.get("rope.scaling.yarn_log_multiplier"):
            rope |= {"mscale": 1.0, "mscale_all_dim": multiplier}
        return values | {"rope_parameters": rope}


FAMILY = Ministral3()
