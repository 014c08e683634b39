"""Inkling's metadata and tensors, as llama.cpp's converter arranges them."""

import re

import numpy as np

NAMES = {
    "embed_tokens.weight": "token_embd",
    "embed_tokens.embed_norm.weight": "token_embd_norm",
    "norm.weight": "output_norm",
    "lm_head.weight": "output",
    "final_input.query": "output_res_query",
    "attention_input.query": "attn_res_query",
    "mlp_input.query": "ffn_res_query",
    "input_layernorm.weight": "attn_norm",
    "post_attention_layernorm.weight": "ffn_norm",
    "post_attention_convolution.conv1d.weight": "attn_post_conv",
    "post_mlp_convolution.conv1d.weight": "ffn_post_conv",
    "q_proj.norm.scale": "attn_q_clip",
    "o_proj.linear.weight": "attn_output",
    "o_proj.gate_proj.weight": "attn_gate",
    "sink_proj.weight": "attn_sink_proj",
    "relative_position_bias.linear.weight": "attn_rel",
    "relative_position_bias.norm.scale": "attn_rel_clip",
    "relative_position_bias.proj": "attn_rel_bias",
    "mlp.gate.weight": "ffn_gate_inp",
    "mlp.gate.e_score_correction_bias": "exp_probs_b",
    "mlp.experts.gate_up_proj": "ffn_gate_up_exps",
    "mlp.experts.down_proj": "ffn_down_exps",
}
for each in "qkv":
    NAMES[f"{each}_input_layernorm.weight"] = f"attn_{each}_inp_norm"
    NAMES[f"{each}_proj.linear.weight"] = f"attn_{each}"
    NAMES[f"{each}_proj.sconv.conv1d.weight"] = f"attn_{each}_conv"
    NAMES[f"{each}_proj.sconv.static_weight"] = f"attn_{each}_conv"
    NAMES[f"{each}_proj.sconv.weight_proj.weight"] = f"attn_{each}_conv_proj"
for each, short in {"q": "q", "k": "k", "v": "v", "mlp": "ffn"}.items():
    NAMES[f"{each}_message_gate.down_proj.weight"] = f"loop_{short}_ctrl_down"
    NAMES[f"{each}_message_gate.message_gate_proj.weight"] = f"loop_{short}_ctrl_gain"
    NAMES[f"{each}_message_gate.forget_gate_proj.weight"] = f"loop_{short}_ctrl_forget"


def metadata(config):
    slides = [kind == "hybrid_sliding" for kind in config.layer_types]

    def by_layer(name):
        return [getattr(config, f"swa_{name}" if each else name) for each in slides]

    return {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "vocab_size": config.vocab_size,
        "vocab_size_unpadded": config.unpadded_vocab_size,
        "attention.head_count": by_layer("num_attention_heads"),
        "attention.head_count_kv": by_layer("num_key_value_heads"),
        "attention.key_length": config.head_dim,
        "attention.key_length_swa": config.swa_head_dim,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "attention.sliding_window": config.sliding_window_size,
        "attention.sliding_window_pattern": slides,
        "attention.relative_length": config.d_rel,
        "attention.relative_extent": config.rel_extent,
        "attention.qk_clip": config.qk_l2_clip_threshold,
        "attention.relative_clip": config.rel_l2_clip_threshold,
        "attention.log_scale_floor": config.log_scaling_n_floor,
        "attention.log_scale_alpha": config.log_scaling_alpha,
        "rope.dimension_count": 0,
        "expert_count": config.n_routed_experts,
        "expert_used_count": config.num_experts_per_tok,
        "expert_feed_forward_length": config.moe_intermediate_size,
        "expert_weights_scale": config.route_scale,
        "shortconv.l_cache": config.conv_kernel_size,
        "activation.situ_beta": config.mlp_gate_softcap,
        "activation.situ_linear_beta": config.mlp_up_softcap,
        "attn_res.block_size": config.n_layers_per_attn_res_block,
        "final_logit_softcapping": config.final_logit_softcapping,
        "loop.start": config.loop_layer_index_start,
        "loop.end": config.loop_layer_index_end,
        "loop.count": config.loop_num_passes,
        "loop.gate_rank": config.loop_gate_rank,
    }


def tensors(config, model):
    for key, tensor in model.state_dict().items():
        values = tensor.numpy()
        layer, name = re.fullmatch(
            r"(?:model\.)?(?:layers\.(\d+)\.)?(?:self_attn\.)?(.*)", key
        ).groups()
        if name == "message_input.query":
            for index, queries in enumerate(values, config.loop_layer_index_start):
                yield f"blk.{index}.loop_msg_query.weight", queries
            continue
        if name.endswith("static_weight"):
            values = values[::-1].T
        elif name.endswith("bias.proj"):
            values = values.T
        elif name == "lm_head.weight":
            values = np.pad(values, ((0, config.vocab_size - len(values)), (0, 0)))
        prefix = f"blk.{layer}." if layer else ""
        kind = "bias" if name.endswith("correction_bias") else "weight"
        yield f"{prefix}{NAMES[name]}.{kind}", values.squeeze()
