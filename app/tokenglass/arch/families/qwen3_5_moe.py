"""Qwen3.5 with a mixture of experts, and a gated one that all tokens share."""

from collections.abc import Mapping

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.families.qwen3_5 import Qwen35
from tokenglass.arch.family import (
    GgufFacts,
    Places,
    Values,
    expert_modules,
    gguf_expert_modules,
)
from tokenglass.arch.layers.experts import Experts

PROJECTIONS = ("gate", "up", "down")


class Qwen35Moe(Qwen35):
    name = "Qwen3.5 MoE"
    model_types = ("qwen3_5_moe_text", "qwen3_5_moe")
    picture_model_types: tuple[str, ...] = ("qwen3_5_moe", "qwen3_5")  # their encoders are alike
    layer_modules: Mapping[str, Places] = {
        **Qwen35.layer_modules,
        "router": "mlp.gate",
        **expert_modules("mlp.experts"),
        **{name: f"mlp.shared_expert.{name}_proj" for name in PROJECTIONS},
        "shared_gate": "mlp.shared_expert_gate",
    }
    gguf_architecture = "qwen35moe"
    gguf_layer_modules: Mapping[str, str] = {
        **Qwen35.gguf_layer_modules,
        **gguf_expert_modules("mlp.experts", router="mlp.gate"),
        **{f"ffn_{name}_shexp": f"mlp.shared_expert.{name}_proj" for name in PROJECTIONS},
        "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
    }

    def ffn(self, config: ModelConfig, index: int) -> Experts:
        return Experts(
            count=config["num_experts"],
            active=config["num_experts_per_tok"],
            expert=self.mlp(config, config["moe_intermediate_size"]),
            shared=self.mlp(config, config["shared_expert_intermediate_size"]),
            shared_gate=True,
        )

    def config_from_gguf(self, values: Values, facts: GgufFacts) -> Values:
        return super().config_from_gguf(values, facts) | {
            "num_experts": facts.stated["expert_count"],
            "num_experts_per_tok": facts.stated["expert_used_count"],
            "moe_intermediate_size": facts.shapes["blk.0.ffn_down_exps.weight"][2],
            "shared_expert_intermediate_size": facts.shapes["blk.0.ffn_down_shexp.weight"][1],
        }


FAMILY = Qwen35Moe()
