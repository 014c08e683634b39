"""Gemma 4's text model: two sizes of head, shared caches, per-layer embeddings, and experts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.families.gemma3 import Gemma3
from tokenglass.arch.families.llama import Llama
from tokenglass.arch.family import (
    GgufFacts,
    Places,
    Values,
    expert_modules,
    gguf_expert_modules,
)
from tokenglass.arch.gguf_values import per_layer, sliding_and_full_layers
from tokenglass.arch.layers.attention import Attention
from tokenglass.arch.layers.experts import Experts
from tokenglass.arch.layers.mlp import Mlp
from tokenglass.arch.spec import LayerSpec, ModelSpec, Unsupported


class Gemma4(Gemma3):
    name = "Gemma 4"
    model_types = ("gemma4_text", "gemma4", "gemma4_unified_text", "gemma4_unified")
    picture_model_types: tuple[str, ...] = ("gemma4",)
    layer_modules: Mapping[str, Places] = {
        **Gemma3.layer_modules,
        "input_gate": "per_layer_input_gate",
        "input_out": "per_layer_projection",
        "after_input": "post_per_layer_input_norm",
        "output_scale": "layer_scalar",
        "router": "router.proj",
        "before_router": "router.scale",
        "expert_scales": "router.per_expert_scale",
        "before_experts": "pre_feedforward_layernorm_2",
        "after_experts": "post_feedforward_layernorm_2",
        "after_shared": "post_feedforward_layernorm_1",
        **expert_modules("experts"),
    }
    outer_modules: Mapping[str, str] = {
        **Gemma3.outer_modules,
        "layer_embedding": "model.embed_tokens_per_layer",
        "layer_projection": "model.per_layer_model_projection",
        "layer_projection_norm": "model.per_layer_projection_norm",
    }
    norms_add_one = False

    gguf_architecture = "gemma4"
    gguf_layer_modules: Mapping[str, str] = {
        **Gemma3.gguf_layer_modules,
        "inp_gate": "per_layer_input_gate",
        "proj": "per_layer_projection",
        "post_norm": "post_per_layer_input_norm",
        "layer_output_scale.weight": "layer_scalar",
        "ffn_gate_inp.scale": "router.scale",
        "ffn_down_exps.scale": "router.per_expert_scale",
        "pre_ffw_norm_2": "pre_feedforward_layernorm_2",
        "post_ffw_norm_2": "post_feedforward_layernorm_2",
        "post_ffw_norm_1": "post_feedforward_layernorm_1",
        **gguf_expert_modules("experts", router="router.proj"),
    }
    gguf_outer_modules: Mapping[str, str] = {
        **Gemma3.gguf_outer_modules,
        "per_layer_token_embd": "model.embed_tokens_per_layer",
        "per_layer_model_proj": "model.per_layer_model_projection",
        "per_layer_proj_norm": "model.per_layer_projection_norm",
    }

    def describe(self, config: ModelConfig) -> ModelSpec:
        spec = super().describe(config)
        return replace(
            spec, picture_token=config.get("pad_token_id", 0) % spec.embedding.vocabulary
        )

    def layer(self, config: ModelConfig, index: int) -> LayerSpec:
        input_size = config.get("hidden_size_per_layer_input", 0)
        vocabulary = config["vocab_size"]
        if input_size and config.get("vocab_size_per_layer_input", vocabulary) != vocabulary:
            raise Unsupported("its per-layer embeddings have a vocabulary of their own")
        return replace(super().layer(config, index), input_size=input_size, scales_output=True)

    def attention(self, config: ModelConfig, index: int) -> Attention:
        is_full = self.layer_type(config, index) == "full_attention"
        own = replace(config, values={**config.values, **_overrides(config, index, is_full)})
        return replace(
            Llama.attention(self, own, index),
            scale=1.0,
            qk_norm=True,
            value_norm=True,
            keys_as_values=is_full and config.get("attention_k_eq_v", False),
            kv_from=self._kv_source(config, index),
            pictures_bidirectional=not is_full and bool(config.get("use_bidirectional_attention")),
        )

    def ffn(self, config: ModelConfig, index: int) -> Mlp | Experts:
        intermediate = config["intermediate_size"]
        if config.get("use_double_wide_mlp") and self._kv_source(config, index) is not None:
            intermediate *= 2
        mlp = self.mlp(config, intermediate)
        if not config.get("enable_moe_block"):
            return mlp
        return Experts(
            count=config["num_experts"],
            active=config["top_k_experts"],
            expert=self.mlp(config, config["moe_intermediate_size"]),
            shared=mlp,
            own_norms=True,
        )

    def _kv_source(self, config: ModelConfig, index: int) -> int | None:
        """The last layers read the cache of the last layer of their type that has one."""
        first_shared = config["num_hidden_layers"] - config.get("num_kv_shared_layers", 0)
        if index < first_shared:
            return None
        kind = self.layer_type(config, index)
        owners = [each for each in range(first_shared) if self.layer_type(config, each) == kind]
        if not owners:
            raise Unsupported(f"layer {index} has no earlier layer whose cache it could read")
        return owners[-1]

    def config_from_gguf(self, values: Values, facts: GgufFacts) -> Values:
        stated = facts.stated
        slides = stated["attention.sliding_window_pattern"]
        full = slides.index(False)
        kv_heads = per_layer(stated["attention.head_count_kv"], len(slides))
        widths = per_layer(stated["feed_forward_length"], len(slides))
        values = values | {
            **sliding_and_full_layers(values, facts),
            "head_dim": stated["attention.key_length_swa"],
            "global_head_dim": stated["attention.key_length"],
            "num_key_value_heads": kv_heads[slides.index(True)],
            "num_global_key_value_heads": kv_heads[full],
            "attention_k_eq_v": f"blk.{full}.attn_v.weight" not in facts.shapes,
            "num_kv_shared_layers": stated.get("attention.shared_kv_layers", 0),
            "intermediate_size": widths[0],
            "use_double_wide_mlp": widths[-1] != widths[0],
            "hidden_size_per_layer_input": stated.get("embedding_length_per_layer_input", 0),
            "vocab_size_per_layer_input": values["vocab_size"],
            "final_logit_softcapping": stated.get("final_logit_softcapping") or None,
        }
        if not values["hidden_size_per_layer_input"]:  # the format has no key for this
            values["use_bidirectional_attention"] = "vision"
        if not stated.get("expert_count"):
            return values
        return values | {
            "enable_moe_block": True,
            "num_experts": stated["expert_count"],
            "top_k_experts": stated["expert_used_count"],
            "moe_intermediate_size": stated["expert_feed_forward_length"],
        }


def _overrides(config: ModelConfig, index: int, is_full: bool) -> Mapping[str, Any]:
    """Return a layer's own values. Configs state them by layer, or once for all full layers."""
    if (by_layer := config.get("per_layer_config")) is not None:
        return next((own for number, own in by_layer.items() if int(number) == index), {})
    if not is_full:
        return {}
    own = {"head_dim": config.get("global_head_dim", 512)}
    if config.get("attention_k_eq_v") and config.get("num_global_key_value_heads"):
        own["num_key_value_heads"] = config["num_global_key_value_heads"]
    return own


FAMILY = Gemma4()
