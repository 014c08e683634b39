"""LFM2 with a mixture of experts in all but its first layers."""

from collections.abc import Mapping

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.families.lfm2 import Lfm2
from tokenglass.arch.family import (
    GgufFacts,
    Places,
    Values,
    expert_modules,
    gguf_expert_modules,
)
from tokenglass.arch.layers.experts import Experts
from tokenglass.arch.layers.mlp import Mlp


class Lfm2Moe(Lfm2):
    name = "LFM2 MoE"
    model_types = ("lfm2_moe",)
    layer_modules: Mapping[str, Places] = {
        **Lfm2.layer_modules,
        "router": "feed_forward.gate",
        "choice_bias": "feed_forward.expert_bias",
        **expert_modules("feed_forward.experts", "w1", "w3", "w2"),
    }
    gguf_architecture = "lfm2moe"
    gguf_layer_modules: Mapping[str, str] = {
        **Lfm2.gguf_layer_modules,
        "exp_probs_b.bias": "feed_forward.expert_bias",
        **gguf_expert_modules("feed_forward.experts", router="feed_forward.gate"),
    }

    def ffn(self, config: ModelConfig, index: int) -> Mlp | Experts:
        if index < config["num_dense_layers"]:
            return self.mlp(config, config["intermediate_size"])
        return Experts(
            count=config["num_experts"],
            active=config["num_experts_per_tok"],
            expert=self.mlp(config, config["moe_intermediate_size"]),
            scoring="sigmoid",
            normalises=config.get("norm_topk_prob", True),
            scale=config.get("routed_scaling_factor", 1.0),
            choice_bias=config.get("use_expert_bias", True),
        )

    def config_from_gguf(self, values: Values, facts: GgufFacts) -> Values:
        stated = facts.stated
        return super().config_from_gguf(values, facts) | {
            "num_dense_layers": stated.get("leading_dense_block_count", 0),
            "num_experts": stated["expert_count"],
            "num_experts_per_tok": stated["expert_used_count"],
            "moe_intermediate_size": stated["expert_feed_forward_length"],
            "use_expert_bias": any("exp_probs_b" in name for name in facts.shapes),
        }


FAMILY = Lfm2Moe()
