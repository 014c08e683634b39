"""gpt-oss: attention sinks, every second layer sliding, and experts with a clamped gate."""

from collections.abc import Mapping
from dataclasses import replace

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.families.llama import Llama
from tokenglass.arch.family import (
    GgufFacts,
    Places,
    Values,
    expert_modules,
    gguf_expert_modules,
)
from tokenglass.arch.layers.attention import Attention
from tokenglass.arch.layers.experts import Experts
from tokenglass.arch.layers.mlp import Mlp
from tokenglass.arch.ops import Activation
from tokenglass.arch.spec import LayerSpec


class GptOss(Llama):
    name = "gpt-oss"
    model_types = ("gpt_oss",)
    layer_modules: Mapping[str, Places] = {
        **Llama.layer_modules,
        "sinks": "self_attn.sinks",
        "router": "mlp.router",
        **expert_modules("mlp.experts"),
    }
    transposes_experts = True

    gguf_architecture = "gpt-oss"
    gguf_layer_modules: Mapping[str, str] = {
        **Llama.gguf_layer_modules,
        "post_attention_norm": "post_attention_layernorm",
        "attn_sinks.weight": "self_attn.sinks",
        **gguf_expert_modules("mlp.experts", router="mlp.router"),
    }
    gguf_interleaves_rope = False

    def attention(self, config: ModelConfig, index: int) -> Attention:
        return replace(super().attention(config, index), sinks=True)

    def default_layer_type(self, config: ModelConfig, index: int) -> str:
        return "full_attention" if index % 2 else "sliding_attention"

    def ffn(self, config: ModelConfig, index: int) -> Experts:
        slope, limit = config.get("swiglu_alpha", 1.702), config.get("swiglu_limit", 7.0)
        activation = Activation("clamped", slope, limit)
        expert = Mlp(intermediate=config["intermediate_size"], activation=activation)
        return Experts(
            count=config["num_local_experts"], active=config["num_experts_per_tok"], expert=expert
        )

    def run_length(self, name: str, tensor: str, layer: LayerSpec) -> int:
        return 1 if name in ("experts_gate", "experts_up") else 0

    def config_from_gguf(self, values: Values, facts: GgufFacts) -> Values:
        stated = facts.stated
        rope = values["rope_parameters"]
        return values | {
            "rope_parameters": {"truncate": False} | rope if rope["rope_type"] == "yarn" else rope,
            "sliding_window": stated["attention.sliding_window"],
            "num_local_experts": stated["expert_count"],
            "num_experts_per_tok": stated["expert_used_count"],
            "intermediate_size": stated["expert_feed_forward_length"],
        }


FAMILY = GptOss()
