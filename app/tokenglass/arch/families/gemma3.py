"""Gemma 3's text model: scaled embeddings, more norms, and mostly sliding layers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.families.llama import Llama
from tokenglass.arch.family import GgufFacts, Places, Values
from tokenglass.arch.layers.attention import Attention
from tokenglass.arch.rope import Rope
from tokenglass.arch.spec import Embedding, LayerSpec

LAYERS_OF_27B = 62
LAYERS_WITH_SCALED_ROPE = (34, 48, LAYERS_OF_27B)  # of the 4B and larger


class Gemma3(Llama):
    name = "Gemma 3"
    model_types: tuple[str, ...] = ("gemma3_text", "gemma3")
    picture_model_types: tuple[str, ...] = ("gemma3",)
    defaults: Mapping[str, Any] = {
        "vocab_size": 262_208,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "query_pre_attn_scalar": 256,
        "hidden_activation": "gelu_pytorch_tanh",
        "rms_norm_eps": 1e-6,
        "sliding_window_pattern": 6,
        "tie_word_embeddings": True,
    }
    activation_key = "hidden_activation"

    layer_modules: Mapping[str, Places] = {
        **Llama.layer_modules,
        "after_attention": "post_attention_layernorm",
        "before_mlp": "pre_feedforward_layernorm",
        "after_mlp": "post_feedforward_layernorm",
    }
    norms_add_one = True

    gguf_architecture = "gemma3"
    gguf_layer_modules: Mapping[str, str] = {
        **Llama.gguf_layer_modules,
        "post_attention_norm": "post_attention_layernorm",
        "ffn_norm": "pre_feedforward_layernorm",
        "post_ffw_norm": "post_feedforward_layernorm",
    }
    gguf_interleaves_rope = False

    def embedding(self, config: ModelConfig) -> Embedding:
        return replace(super().embedding(config), scale=config["hidden_size"] ** 0.5)

    def layer(self, config: ModelConfig, index: int) -> LayerSpec:
        layer = super().layer(config, index)
        return replace(layer, norms=replace(layer.norms, after_blocks=True))

    def attention(self, config: ModelConfig, index: int) -> Attention:
        scale = config["query_pre_attn_scalar"] ** -0.5
        return replace(
            super().attention(config, index), scale=scale, qk_norm=True, pictures_bidirectional=True
        )

    def default_layer_type(self, config: ModelConfig, index: int) -> str:
        slides = (index + 1) % config["sliding_window_pattern"]
        return "sliding_attention" if slides else "full_attention"

    def rope(self, config: ModelConfig, index: int, head_size: int) -> Rope | None:
        return config.rope(head_size, self.layer_type(config, index))

    def config_from_gguf(self, values: Values, facts: GgufFacts) -> Values:
        stated = facts.stated
        # Ollama's own files have other keys for the bases, and none for the scaling.
        local_base = stated.get("rope.freq_base_swa", stated.get("rope.local.freq_base", 10_000.0))
        local = {"rope_type": "default", "rope_theta": local_base}
        full = values["rope_parameters"]
        if "rope.freq_base" not in stated:
            full |= {"rope_theta": stated.get("rope.global.freq_base", 1e6)}
        is_stated = "rope.scaling.type" in stated or "rope.scaling.factor" in stated
        if not is_stated and values["num_hidden_layers"] in LAYERS_WITH_SCALED_ROPE:
            full |= {"rope_type": "linear", "factor": 8.0}
        scalar = values["head_dim"]
        if values["num_hidden_layers"] == LAYERS_OF_27B:  # the format has no key for this
            scalar = values["hidden_size"] // values["num_attention_heads"]
        return values | {
            "rope_parameters": {
                "full_attention": full,
                "sliding_attention": local,
            },
            "sliding_window": stated["attention.sliding_window"],
            "query_pre_attn_scalar": scalar,
        }


FAMILY = Gemma3()
