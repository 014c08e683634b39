"""Granite with a mixture of experts."""

from collections.abc import Mapping

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.families.granite import Granite
from tokenglass.arch.family import (
    GgufFacts,
    Places,
    Values,
    expert_modules,
    gguf_expert_modules,
)
from tokenglass.arch.layers.experts import Experts

STACKED = expert_modules("block_sparse_moe.experts")


class GraniteMoe(Granite):
    name = "Granite MoE"
    model_types = ("granitemoe",)
    layer_modules: Mapping[str, Places] = {
        **Granite.layer_modules,
        "router": ("block_sparse_moe.router.layer", "block_sparse_moe.router"),
        "experts_gate": ("block_sparse_moe.input_linear", *STACKED["experts_gate"]),
        "experts_up": ("block_sparse_moe.input_linear", *STACKED["experts_up"]),
        "experts_down": ("block_sparse_moe.output_linear", *STACKED["experts_down"]),
    }
    gguf_architecture = "granitemoe"
    gguf_layer_modules: Mapping[str, str] = {
        **Granite.gguf_layer_modules,
        **gguf_expert_modules("block_sparse_moe.experts", router="block_sparse_moe.router"),
    }

    def ffn(self, config: ModelConfig, index: int) -> Experts:
        return Experts(
            count=config["num_local_experts"],
            active=config["num_experts_per_tok"],
            expert=self.mlp(config, config["intermediate_size"]),
        )

    def config_from_gguf(self, values: Values, facts: GgufFacts) -> Values:
        return super().config_from_gguf(values, facts) | {
            "num_local_experts": facts.stated["expert_count"],
            "num_experts_per_tok": facts.stated["expert_used_count"],
        }


FAMILY = GraniteMoe()
