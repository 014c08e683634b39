"""Llama. The other families state only how they differ from it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.family import Family, Order, Places
from tokenglass.arch.layers.attention import Attention
from tokenglass.arch.layers.experts import Experts
from tokenglass.arch.layers.mlp import Mlp
from tokenglass.arch.ops import Activation
from tokenglass.arch.rope import Rope
from tokenglass.arch.spec import Embedding, Head, LayerSpec, Mixer, ModelSpec, Norms, Unsupported

ACTIVATIONS = {"silu": Activation("silu"), "gelu_pytorch_tanh": Activation("gelu")}


class Llama(Family):
    name = "Llama"
    model_types: tuple[str, ...] = ("llama",)
    picture_model_types: tuple[str, ...] = ("idefics3", "smolvlm", "llava")
    defaults: Mapping[str, Any] = {"hidden_act": "silu", "rms_norm_eps": 1e-6}
    activation_key = "hidden_act"
    epsilon_key = "rms_norm_eps"

    layer_modules: Mapping[str, Places] = {
        "before_attention": "input_layernorm",
        "q_norm": "self_attn.q_norm",
        "k_norm": "self_attn.k_norm",
        "q": "self_attn.q_proj",
        "k": "self_attn.k_proj",
        "v": "self_attn.v_proj",
        "o": "self_attn.o_proj",
        "before_mlp": "post_attention_layernorm",
        "gate": "mlp.gate_proj",
        "up": "mlp.up_proj",
        "down": "mlp.down_proj",
    }
    outer_modules: Mapping[str, str] = {
        "embedding": "model.embed_tokens",
        "norm": "model.norm",
        "head": "lm_head",
    }
    norms_add_one = False

    gguf_architecture: str | None = "llama"
    gguf_layer_modules: Mapping[str, str] = {
        "attn_norm": "input_layernorm",
        "attn_q_norm": "self_attn.q_norm",
        "attn_k_norm": "self_attn.k_norm",
        "attn_q": "self_attn.q_proj",
        "attn_k": "self_attn.k_proj",
        "attn_v": "self_attn.v_proj",
        "attn_output": "self_attn.o_proj",
        "ffn_norm": "post_attention_layernorm",
        "ffn_gate": "mlp.gate_proj",
        "ffn_up": "mlp.up_proj",
        "ffn_down": "mlp.down_proj",
    }
    gguf_outer_modules: Mapping[str, str] = {
        "token_embd": "model.embed_tokens",
        "output_norm": "model.norm",
        "output": "lm_head",
    }
    gguf_interleaves_rope = True  # RoPE pairs neighbours there, not the two halves of a head

    def describe(self, config: ModelConfig) -> ModelSpec:
        return ModelSpec(
            embedding=self.embedding(config),
            layers=tuple(self.layer(config, index) for index in range(config["num_hidden_layers"])),
            head=self.head(config),
        )

    def embedding(self, config: ModelConfig) -> Embedding:
        return Embedding(vocabulary=config["vocab_size"], hidden=config["hidden_size"])

    def head(self, config: ModelConfig) -> Head:
        return Head(
            epsilon=config[self.epsilon_key],
            tied=bool(config.get("tie_word_embeddings")),
            softcap=config.get("final_logit_softcapping", 0.0),
        )

    def layer(self, config: ModelConfig, index: int) -> LayerSpec:
        return LayerSpec(
            mixer=self.mixer(config, index),
            ffn=self.ffn(config, index),
            norms=Norms(epsilon=config[self.epsilon_key]),
        )

    def mixer(self, config: ModelConfig, index: int) -> Mixer:
        return self.attention(config, index)

    def ffn(self, config: ModelConfig, index: int) -> Mlp | Experts:
        return self.mlp(config, config["intermediate_size"])

    def attention(self, config: ModelConfig, index: int) -> Attention:
        heads = config["num_attention_heads"]
        head_size = config.get("head_dim") or config["hidden_size"] // heads
        slides = self.layer_type(config, index) == "sliding_attention"
        return Attention(
            heads=heads,
            kv_heads=config.get("num_key_value_heads", heads),
            head_size=head_size,
            scale=head_size**-0.5,
            window=config.get("sliding_window") if slides else None,
            rope=self.rope(config, index, head_size),
        )

    def layer_type(self, config: ModelConfig, index: int) -> str:
        stated = config.get("layer_types")
        return str(stated[index]) if stated else self.default_layer_type(config, index)

    def default_layer_type(self, config: ModelConfig, index: int) -> str:
        return "full_attention"

    def rope(self, config: ModelConfig, index: int, head_size: int) -> Rope | None:
        return config.rope(head_size)

    def mlp(self, config: ModelConfig, intermediate: int) -> Mlp:
        activation = config[self.activation_key]
        if activation not in ACTIVATIONS:
            raise Unsupported(f"it lacks the activation {activation}")
        return Mlp(intermediate=intermediate, activation=ACTIVATIONS[activation])

    def gguf_row_order(self, tensor: str, rows: int, config: ModelConfig) -> Order | None:
        if not (self.gguf_interleaves_rope and ("q_proj" in tensor or "k_proj" in tensor)):
            return None
        return np.arange(rows).reshape(-1, config["head_dim"] // 2, 2).swapaxes(1, 2).ravel()


FAMILY = Llama()
