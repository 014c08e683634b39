"""Mixtral: Mistral with a mixture of experts."""

from collections.abc import Mapping

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.families.mistral import Mistral
from tokenglass.arch.family import (
    GgufFacts,
    Places,
    Values,
    expert_modules,
    gguf_expert_modules,
)
from tokenglass.arch.layers.experts import Experts


class Mixtral(Mistral):
    name = "Mixtral"
    model_types = ("mixtral",)
    layer_modules: Mapping[str, Places] = {
        **Mistral.layer_modules,
        "router": ("block_sparse_moe.gate", "mlp.gate"),
        **{
            name: (
                f"block_sparse_moe.experts.{{}}.{published}",
                *expert_modules("mlp.experts")[name],
            )
            for name, published in (
                ("experts_gate", "w1"),
                ("experts_up", "w3"),
                ("experts_down", "w2"),
            )
        },
    }
    gguf_architecture = "llama"
    gguf_has_experts = True
    gguf_layer_modules: Mapping[str, str] = {
        **Mistral.gguf_layer_modules,
        **gguf_expert_modules("mlp.experts", router="mlp.gate"),
    }

    def ffn(self, config: ModelConfig, index: int) -> Experts:
        return Experts(
            count=config["num_local_experts"],
            active=config["num_experts_per_tok"],
            expert=self.mlp(config, config["intermediate_size"]),
        )

    def config_from_gguf(self, values: Values, facts: GgufFacts) -> Values:
        return values | {
            "num_local_experts": facts.stated["expert_count"],
            "num_experts_per_tok": facts.stated["expert_used_count"],
        }


FAMILY = Mixtral()
