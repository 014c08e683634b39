"""LFM3: LFM2 with sliding layers, a gate on each head, and a norm after each block."""

from collections.abc import Mapping
from dataclasses import replace

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.families.lfm2 import Lfm2
from tokenglass.arch.family import (
    GgufFacts,
    Places,
    Values,
)
from tokenglass.arch.gguf_values import sliding_and_full_layers
from tokenglass.arch.layers.attention import Attention
from tokenglass.arch.layers.mlp import Mlp
from tokenglass.arch.rope import Rope
from tokenglass.arch.spec import LayerSpec


class Lfm3(Lfm2):
    name = "LFM3"
    model_types = ("lfm3",)
    layer_modules: Mapping[str, Places] = {
        **Lfm2.layer_modules,
        "q_norm": "self_attn.q_norm",
        "k_norm": "self_attn.k_norm",
        "o": "self_attn.o_proj",
        "head_gate": ("self_attn.gate_proj", "self_attn.g_proj"),
        "after_attention": "post_operator_norm",
        "after_mlp": "post_ffn_norm",
    }
    gguf_architecture = "lfm3"
    gguf_layer_modules: Mapping[str, str] = {
        **Lfm2.gguf_layer_modules,
        "attn_q_norm": "self_attn.q_norm",
        "attn_k_norm": "self_attn.k_norm",
        "attn_output": "self_attn.o_proj",
        "attn_gate": "self_attn.g_proj",
        "post_attention_norm": "post_operator_norm",
        "post_ffw_norm": "post_ffn_norm",
    }

    def layer(self, config: ModelConfig, index: int) -> LayerSpec:
        layer = super().layer(config, index)
        norms = replace(layer.norms, after_blocks=config.get("use_sandwich_norm", True))
        return replace(layer, norms=norms)

    def attention(self, config: ModelConfig, index: int) -> Attention:
        is_gated = config.get("use_attention_gate", True)
        return replace(super().attention(config, index), gate="heads" if is_gated else None)

    def rope(self, config: ModelConfig, index: int, head_size: int) -> Rope | None:
        return config.rope(head_size, self.layer_type(config, index))

    def ffn(self, config: ModelConfig, index: int) -> Mlp:
        return self.mlp(config, config["intermediate_size"])

    def config_from_gguf(self, values: Values, facts: GgufFacts) -> Values:
        layers = sliding_and_full_layers(values, facts)
        values = super().config_from_gguf(values, facts)
        kinds = zip(values["layer_types"], layers["layer_types"], strict=True)
        return (
            values
            | layers
            | {
                "layer_types": [first if first == "conv" else second for first, second in kinds],
                "use_attention_gate": any("attn_gate" in name for name in facts.shapes),
                "use_sandwich_norm": "blk.0.post_ffw_norm.weight" in facts.shapes,
            }
        )


FAMILY = Lfm3()
