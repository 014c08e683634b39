"""Qwen3 with a mixture of experts, in all layers or in some."""

from collections.abc import Mapping

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.families.qwen3 import Qwen3
from tokenglass.arch.family import (
    GgufFacts,
    Places,
    Values,
    expert_modules,
    gguf_expert_modules,
)
from tokenglass.arch.layers.experts import Experts
from tokenglass.arch.layers.mlp import Mlp


class Qwen3Moe(Qwen3):
    name = "Qwen3 MoE"
    model_types = ("qwen3_moe",)
    layer_modules: Mapping[str, Places] = {
        **Qwen3.layer_modules,
        "router": "mlp.gate",
        **expert_modules("mlp.experts"),
    }
    gguf_architecture = "qwen3moe"
    gguf_layer_modules: Mapping[str, str] = {
        **Qwen3.gguf_layer_modules,
        **gguf_expert_modules("mlp.experts", router="mlp.gate"),
    }

    def ffn(self, config: ModelConfig, index: int) -> Mlp | Experts:
        is_skipped = (index + 1) % config.get("decoder_sparse_step", 1)
        if is_skipped or index in config.get("mlp_only_layers", ()):
            return super().ffn(config, index)
        return Experts(
            count=config.get("num_experts") or config["num_local_experts"],
            active=config["num_experts_per_tok"],
            expert=self.mlp(config, config["moe_intermediate_size"]),
            normalises=config.get("norm_topk_prob", False),
        )

    def default_layer_type(self, config: ModelConfig, index: int) -> str:
        return "sliding_attention" if config.get("use_sliding_window") else "full_attention"

    def config_from_gguf(self, values: Values, facts: GgufFacts) -> Values:
        return values | {
            "num_experts": facts.stated["expert_count"],
            "num_experts_per_tok": facts.stated["expert_used_count"],
            "moe_intermediate_size": facts.shapes["blk.0.ffn_down_exps.weight"][2],
            "norm_topk_prob": True,
        }


FAMILY = Qwen3Moe()
