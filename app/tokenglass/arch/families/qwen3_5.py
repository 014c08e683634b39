"""Qwen3.5 and its successors: three Gated DeltaNet layers to one of gated attention."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.families.qwen3 import Qwen3
from tokenglass.arch.family import (
    GgufFacts,
    Order,
    Places,
    Values,
)
from tokenglass.arch.layers.gated_delta import GatedDelta
from tokenglass.arch.rope import Rope
from tokenglass.arch.spec import LayerSpec, Mixer, ModelSpec, Unsupported
from tokenglass.kernels.layout import Floats

MROPE_SECTIONS = 11, 11, 10
BY_VALUE_HEAD = ("in_proj_z", "in_proj_a", "in_proj_b", "A_log", "dt_bias")


class Qwen35(Qwen3):
    name = "Qwen3.5"
    model_types: tuple[str, ...] = ("qwen3_5_text", "qwen3_5")
    picture_model_types: tuple[str, ...] = ("qwen3_5",)
    layer_modules: Mapping[str, Places] = {
        **Qwen3.layer_modules,
        "attention_gate": "self_attn.q_proj",
        "delta_qkv": "linear_attn.in_proj_qkv",
        "delta_gate": "linear_attn.in_proj_z",
        "delta_out": "linear_attn.out_proj",
        "delta_beta": "linear_attn.in_proj_b",
        "delta_step": "linear_attn.in_proj_a",
        "delta_step_offset": "linear_attn.dt_bias",
        "delta_log_rate": "linear_attn.A_log",
        "delta_output_norm": "linear_attn.norm",
        "conv": "linear_attn.conv1d",
    }
    draft_head_modules: Mapping[str, str] = {
        "before_join_token": "mtp.pre_fc_norm_embedding",
        "before_join_state": "mtp.pre_fc_norm_hidden",
        "join": "mtp.fc",
        "layers": "mtp.layers",
        "norm": "mtp.norm",
    }
    norms_add_one = True

    gguf_architecture = "qwen35"
    gguf_layer_modules: Mapping[str, str] = {
        **Qwen3.gguf_layer_modules,
        "post_attention_norm": "post_attention_layernorm",
        "attn_qkv": "linear_attn.in_proj_qkv",
        "attn_gate": "linear_attn.in_proj_z",
        "ssm_out": "linear_attn.out_proj",
        "ssm_beta": "linear_attn.in_proj_b",
        "ssm_alpha": "linear_attn.in_proj_a",
        "ssm_dt.bias": "linear_attn.dt_bias",
        "ssm_dt": "linear_attn.dt_bias",  # in Ollama's files
        "ssm_a": "linear_attn.A_log",
        "ssm_norm": "linear_attn.norm",
        "ssm_conv1d": "linear_attn.conv1d",
    }
    gguf_draft_head_modules: Mapping[str, str] = {
        "nextn.enorm": "mtp.pre_fc_norm_embedding",
        "nextn.hnorm": "mtp.pre_fc_norm_hidden",
        "nextn.eh_proj": "mtp.fc",
        "nextn.shared_head_norm": "mtp.norm",
    }

    def describe(self, config: ModelConfig) -> ModelSpec:
        spec = super().describe(config)
        sections = config.get("rope_parameters", {}).get("mrope_section", MROPE_SECTIONS)
        count = max((len(rope.frequencies) for rope in spec.ropes), default=0)
        axes = (at % 3 if at < 3 * sections[at % 3] else 0 for at in range(count))
        return replace(spec, picture_axes=tuple(axes))

    def mixer(self, config: ModelConfig, index: int) -> Mixer:
        if self.layer_type(config, index) != "linear_attention":
            return replace(self.attention(config, index), gate="channels")
        if config[self.activation_key] != "silu":
            raise Unsupported(
                f"it lacks DeltaNet with the activation {config[self.activation_key]}"
            )
        return GatedDelta(
            key_heads=config["linear_num_key_heads"],
            value_heads=config["linear_num_value_heads"],
            key_size=config["linear_key_head_dim"],
            value_size=config["linear_value_head_dim"],
            taps=config["linear_conv_kernel_dim"],
        )

    def default_layer_type(self, config: ModelConfig, index: int) -> str:
        is_linear = (index + 1) % config.get("full_attention_interval", 4)
        return "linear_attention" if is_linear else "full_attention"

    def rope(self, config: ModelConfig, index: int, head_size: int) -> Rope | None:
        share = config.get("rope_parameters", {}).get("partial_rotary_factor", 0.25)
        return config.rope(int(head_size * share))

    def run_length(self, name: str, tensor: str, layer: LayerSpec) -> int:
        is_paired = name in ("q", "attention_gate")  # each head's query, then its gate
        return layer.attention.head_size if layer.attention and is_paired else 0

    def config_from_gguf(self, values: Values, facts: GgufFacts) -> Values:
        stated = facts.stated
        share = stated["rope.dimension_count"] / values["head_dim"]
        sections = stated.get("rope.dimension_sections", MROPE_SECTIONS)[:3]
        rope = {"partial_rotary_factor": share, "mrope_section": list(sections)}
        return values | {
            "layer_types": [
                "linear_attention" if f"blk.{index}.ssm_a" in facts.shapes else "full_attention"
                for index in range(values["num_hidden_layers"])
            ],
            "rope_parameters": values["rope_parameters"] | rope,
            "linear_num_key_heads": stated["ssm.group_count"],
            "linear_num_value_heads": stated["ssm.time_step_rank"],
            "linear_key_head_dim": stated["ssm.state_size"],
            "linear_value_head_dim": stated["ssm.inner_size"] // stated["ssm.time_step_rank"],
            "linear_conv_kernel_dim": stated["ssm.conv_kernel"],
        }

    def gguf_row_order(self, tensor: str, rows: int, config: ModelConfig) -> Order | None:
        if any(name in tensor for name in BY_VALUE_HEAD):
            return _value_order(config, rows)
        if "in_proj_qkv" in tensor or "conv1d" in tensor:
            first = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"]
            return np.concatenate([np.arange(first), first + _value_order(config, rows - first)])
        return None

    def gguf_column_order(self, tensor: str, config: ModelConfig) -> Order | None:
        if "linear_attn.out_proj" not in tensor:
            return None
        return _value_order(
            config, config["linear_num_value_heads"] * config["linear_value_head_dim"]
        )

    def from_gguf(self, tensor: str, values: Floats) -> Floats:
        if tensor.endswith("A_log"):
            return np.log(-values)
        if "pre_fc_norm" in tensor:
            return values - np.float32(1)
        return values if "linear_attn.norm" in tensor else super().from_gguf(tensor, values)


def _value_order(config: ModelConfig, length: int) -> Order:
    """GGUF has every key head's first value head, then every second one, and so on."""
    key_heads = config["linear_num_key_heads"]
    each = config["linear_num_value_heads"] // key_heads
    return np.arange(length).reshape(each, key_heads, -1).swapaxes(0, 1).ravel()


FAMILY = Qwen35()
