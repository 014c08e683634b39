"""LFM2 and LFM2.5: gated short convolutions between attention layers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.families.llama import Llama
from tokenglass.arch.family import (
    GgufFacts,
    Places,
    Values,
)
from tokenglass.arch.gguf_values import per_layer
from tokenglass.arch.layers.attention import Attention
from tokenglass.arch.layers.experts import Experts
from tokenglass.arch.layers.mlp import Mlp
from tokenglass.arch.layers.short_conv import ShortConv
from tokenglass.arch.spec import Mixer
from tokenglass.kernels.layout import round_up


class Lfm2(Llama):
    name = "LFM2"
    model_types: tuple[str, ...] = ("lfm2",)
    defaults: Mapping[str, Any] = {
        "hidden_act": "silu",
        "norm_eps": 1e-5,
        "conv_L_cache": 3,
        "tie_word_embeddings": True,
    }
    epsilon_key = "norm_eps"
    layer_modules: Mapping[str, Places] = {
        **Llama.layer_modules,
        "before_attention": "operator_norm",
        "q_norm": "self_attn.q_layernorm",
        "k_norm": "self_attn.k_layernorm",
        "o": "self_attn.out_proj",
        **dict.fromkeys(("conv_before", "conv_after", "conv_in"), "conv.in_proj"),
        "conv": "conv.conv",
        "conv_out": "conv.out_proj",
        "before_mlp": "ffn_norm",
        "gate": "feed_forward.w1",
        "up": "feed_forward.w3",
        "down": "feed_forward.w2",
    }
    outer_modules: Mapping[str, str] = {**Llama.outer_modules, "norm": "model.embedding_norm"}

    gguf_architecture = "lfm2"
    gguf_layer_modules: Mapping[str, str] = {
        **Llama.gguf_layer_modules,
        "attn_norm": "operator_norm",
        "attn_q_norm": "self_attn.q_layernorm",
        "attn_k_norm": "self_attn.k_layernorm",
        "attn_output": "self_attn.out_proj",
        "shortconv.in_proj": "conv.in_proj",
        "shortconv.conv": "conv.conv",
        "shortconv.out_proj": "conv.out_proj",
        "ffn_norm": "ffn_norm",
        "ffn_gate": "feed_forward.w1",
        "ffn_up": "feed_forward.w3",
        "ffn_down": "feed_forward.w2",
    }
    gguf_outer_modules: Mapping[str, str] = {
        **Llama.gguf_outer_modules,
        **dict.fromkeys(("token_embd_norm", "output_norm"), "model.embedding_norm"),
    }
    gguf_interleaves_rope = False

    def mixer(self, config: ModelConfig, index: int) -> Mixer:
        if self.layer_type(config, index) == "conv":
            return ShortConv(channels=config["hidden_size"], taps=config["conv_L_cache"])
        return self.attention(config, index)

    def attention(self, config: ModelConfig, index: int) -> Attention:
        return replace(super().attention(config, index), qk_norm=True)

    def default_layer_type(self, config: ModelConfig, index: int) -> str:
        return "full_attention" if index in config.get("full_attn_idxs", [index]) else "conv"

    def ffn(self, config: ModelConfig, index: int) -> Mlp | Experts:
        intermediate = config.get("block_ff_dim") or config["intermediate_size"]
        if config.get("block_auto_adjust_ff_dim", True):
            intermediate = 2 * intermediate // 3
            if (factor := config.values.get("block_ffn_dim_multiplier", 1.0)) is not None:
                multiple = config.get("block_multiple_of", 256)
                intermediate = round_up(int(factor * intermediate), multiple)
        return self.mlp(config, intermediate)

    def config_from_gguf(self, values: Values, facts: GgufFacts) -> Values:
        kv_heads = per_layer(facts.stated["attention.head_count_kv"], values["num_hidden_layers"])
        return values | {
            "layer_types": ["full_attention" if count else "conv" for count in kv_heads],
            "norm_eps": values["rms_norm_eps"],
            "conv_L_cache": facts.stated["shortconv.l_cache"],
            "block_auto_adjust_ff_dim": False,
        }


FAMILY = Lfm2()
