"""Tiny random-weight models and tokenizers, for the families that tests can't download."""

import copy

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

SPECIALS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]
BOS, EOS, START, END = range(4)
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SHAPE = dict(  # noqa: C408
    vocab_size=260,
    hidden_size=64,
    intermediate_size=96,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    max_position_embeddings=512,
    initializer_range=0.2,
    bos_token_id=BOS,
    eos_token_id=EOS,
    pad_token_id=EOS,
)
FAMILIES = {
    "llama": {},
    "qwen3": {"head_dim": 32},
    "gemma3_text": {
        "head_dim": 32,
        "sliding_window": 8,
        "layer_types": ["sliding_attention", "full_attention"],
        "tie_word_embeddings": False,  # tied and random, it only repeats its input
    },
    "gpt2": {},
    "qwen3_5_text": {  # a hybrid of recurrent and attention layers
        "head_dim": 16,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
    "falcon_mamba": {"tie_word_embeddings": False},  # its state survives only single steps
    "mamba2": {"num_heads": 8, "head_dim": 16, "n_groups": 1, "state_size": 8, "chunk_size": 16},
}


LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.5, 2, 2, 3, 3],
    "long_factor": [4.0, 5, 6, 7, 8, 9],
}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SCALED = {"rope_theta": 1e4, "factor": 8.0}
ORIGINAL = {"original_max_position_embeddings": 64}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 4, "moe_intermediate_size": 32}
HYBRID = FAMILIES["qwen3_5_text"] | {
    "num_hidden_layers": 4,
    "layer_types": [*["linear_attention"] * 3, "full_attention"],
    "head_dim": 32,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}
GEMMA4 = {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 9,
}
LFM = {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"]}
MINISTRAL = SCALED | {
    "rope_type": "yarn",
    "original_max_position_embeddings": 8,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.2,
}
INKLING = {  # its second and third layers run three times
    "num_hidden_layers": 4,
    "layer_types": ["hybrid_sliding", "hybrid", "hybrid_sliding", "hybrid"],
    "n_layers_per_attn_res_block": 1,
    "loop_layer_index_start": 1,
    "loop_layer_index_end": 3,
    "loop_num_passes": 3,
    "loop_gate_rank": 32,
    "head_dim": 32,
    "swa_head_dim": 16,
    "swa_num_attention_heads": 6,
    "swa_num_key_value_heads": 2,
    "sliding_window_size": 9,
    "rel_extent": 70,
    "log_scaling_n_floor": 8,
    "log_scaling_alpha": 0.3,
    "qk_l2_clip_threshold": 2.0,
    "rel_l2_clip_threshold": 2.0,
    "mlp_gate_softcap": 0.8,
    "mlp_up_softcap": 1.0,
    "final_logit_softcapping": 4.0,
    "intermediate_size": 32,
    "n_routed_experts": 4,
    "num_experts_per_tok": 3,
    "route_scale": 1.5,
    "initializer_range": 0.06,
}
FAST_FAMILIES = {  # what the fast runners serve: a family, and changes to its config
    "llama": ("llama", {}),
    "llama with odd sizes": (
        "llama",
        {"hidden_size": 72, "intermediate_size": 101, "head_dim": 48},
    ),
    "llama with biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama 3": ("llama", {"rope_parameters": LLAMA3 | SCALED | ORIGINAL}),
    "llama linear": ("llama", {"rope_parameters": {"rope_type": "linear"} | SCALED}),
    "llama dynamic": ("llama", {"rope_parameters": {"rope_type": "dynamic"} | SCALED}),
    "llama yarn": ("llama", {"rope_parameters": {"rope_type": "yarn"} | SCALED | ORIGINAL}),
    "mistral": ("mistral", {"sliding_window": 9}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True}),
    "qwen3": ("qwen3", {}),
    "smollm3": ("smollm3", {"num_hidden_layers": 4}),
    "granite": (
        "granite",
        {
            "embedding_multiplier": 3.0,
            "attention_multiplier": 0.1,
            "residual_multiplier": 0.4,
            "logits_scaling": 2.5,
        },
    ),
    "phi3": ("phi3", {"sliding_window": 20}),
    "phi3 longrope": (
        "phi3",
        {"rope_parameters": LONGROPE, "original_max_position_embeddings": 16},
    ),
    "gemma3": (
        "gemma3_text",
        {
            "num_hidden_layers": 6,
            "layer_types": None,
            "query_pre_attn_scalar": 32,
            "rope_parameters": {
                "full_attention": {"rope_type": "linear", "rope_theta": 1e6, "factor": 8.0},
                "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
            },
        },
    ),
    "mixtral": ("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "granitemoe": (
        "granitemoe",
        {"num_local_experts": 6, "num_experts_per_tok": 4, "residual_multiplier": 0.4},
    ),
    "granitemoe with odd sizes": (
        "granitemoe",
        {"num_local_experts": 3, "num_experts_per_tok": 3, "intermediate_size": 37},
    ),
    "qwen3_moe": ("qwen3_moe", EXPERTS | {"norm_topk_prob": True, "head_dim": 16}),
    "qwen3_moe partly dense": (
        "qwen3_moe",
        EXPERTS | {"num_experts": 19, "mlp_only_layers": [1], "num_hidden_layers": 3},
    ),
    "qwen3_5": ("qwen3_5_text", HYBRID),
    "qwen3_5 with odd sizes": (
        "qwen3_5_text",
        {
            "linear_key_head_dim": 32,
            "linear_value_head_dim": 48,
            "linear_num_key_heads": 1,
            "linear_num_value_heads": 3,
            "linear_conv_kernel_dim": 2,
            "layer_types": ["full_attention", "linear_attention"],
        },
    ),
    "qwen3_5_moe": ("qwen3_5_moe_text", HYBRID | EXPERTS | {"shared_expert_intermediate_size": 64}),
    "gemma4": (
        "gemma4_text",
        GEMMA4
        | {
            "hidden_size_per_layer_input": 32,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "final_logit_softcapping": 3.0,
        },
    ),
    "gemma4 with experts": (
        "gemma4_text",
        GEMMA4
        | {
            "hidden_size_per_layer_input": 0,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "enable_moe_block": True,
            "num_experts": 6,
            "top_k_experts": 4,
            "moe_intermediate_size": 32,
        },
    ),
    "lfm2": ("lfm2", LFM | {"block_multiple_of": 32}),
    "lfm2 with biases": (
        "lfm2",
        LFM | {"conv_bias": True, "conv_L_cache": 5, "block_auto_adjust_ff_dim": False},
    ),
    "lfm2_moe": ("lfm2_moe", LFM | EXPERTS | {"num_dense_layers": 1}),
    "lfm3": (
        "lfm3",
        {
            "num_hidden_layers": 3,
            "layer_types": ["conv", "sliding_attention", "full_attention"],
            "head_dim": 32,
            "sliding_window": 9,
        },
    ),
    "gpt_oss": (
        "gpt_oss",
        {"num_local_experts": 4, "num_experts_per_tok": 3, "head_dim": 16, "sliding_window": 9},
    ),
    "gpt_oss with a low limit": (
        "gpt_oss",
        {
            "num_local_experts": 2,
            "num_experts_per_tok": 2,
            "intermediate_size": 40,
            "swiglu_limit": 0.7,
            "sliding_window": 70,
        },
    ),
    "inkling2_loop": ("inkling2_loop_text", INKLING),
    "inkling2_loop in blocks": (
        "inkling2_loop_text",
        INKLING
        | {
            "n_layers_per_attn_res_block": 2,
            "loop_layer_index_start": 2,
            "loop_layer_index_end": 4,
            "loop_num_passes": 2,
            "conv_kernel_size": 3,
        },
    ),
    "ministral3": ("ministral3", {"head_dim": 16, "rope_parameters": MINISTRAL}),
    "ministral3 sliding": (
        "ministral3",
        {"head_dim": 32, "sliding_window": 20, "rope_parameters": MINISTRAL | {"factor": 2.0}},
    ),
}


def tiny_fast(name, **more):
    """Norms and biases get values, so that forgetting one shows."""
    family, changes = FAST_FAMILIES[name]
    if family == "gemma4_text":
        more["vocab_size_per_layer_input"] = more.get("vocab_size", SHAPE["vocab_size"])
    if family == "inkling2_loop_text":  # its files pad the tables
        more["unpadded_vocab_size"] = more.get("vocab_size", SHAPE["vocab_size"])
        more["vocab_size"] = more["unpadded_vocab_size"] + 28
    model = tiny_model(family, **{"initializer_range": 0.12} | copy.deepcopy(changes) | more)
    for key, weight in model.state_dict().items():
        if weight.ndim == 1 or key.endswith(
            ("_bias", ".query", ".scale", ".proj", "static_weight")
        ):
            weight += 0.3 * torch.randn_like(weight)
        if key.endswith("A_log"):  # or the state would forget all within a token
            weight -= 4
        if family == "gemma4_text" and key.endswith("q_norm.weight"):  # its scores have no scale
            weight *= 0.25
    return model


def save_fast(folder, name):
    model = tiny_fast(name)
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return model


def relative_error(logits, expected):
    return float((logits - expected).norm() / expected.norm())


def usual_error(logits, expected):
    """The median over tokens, since rounding can give a token or two another expert."""
    return float(((logits - expected).norm(dim=1) / expected.norm(dim=1)).median())


def _wrapped(tokenizer, template):
    tokenizer.add_special_tokens(SPECIALS)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", BOS)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def byte_tokenizer(template=CHATML):
    """One token a byte, so that every other script is split across tokens."""
    pieces = SPECIALS + sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return _wrapped(tokenizer, template)


def sentencepiece_tokenizer(template=CHATML):
    """Llama 2's kind: spaces belong to the next word, and rare characters fall back to bytes."""
    pieces = [*SPECIALS, *(f"<0x{n:02X}>" for n in range(256)), *"▁abc", "▁a", "▁b", "▁c"]
    merges = [("▁", letter) for letter in "abc"]
    vocabulary = {piece: i for i, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1, 0),
        ]
    )
    return _wrapped(tokenizer, template)


def tiny_model(family="llama", **changes):
    config = transformers.AutoConfig.for_model(family, **SHAPE | FAMILIES.get(family, {}) | changes)
    torch.manual_seed(0)
    options = {"dtype": torch.float32, "experts_implementation": "eager"}  # it takes any size
    return transformers.AutoModelForCausalLM.from_config(config, **options).eval()


def save_tiny(folder, family="llama", template=CHATML, **changes):
    tiny_model(family, **changes).save_pretrained(folder)
    byte_tokenizer(template).save_pretrained(folder)
    return folder
