"""Writes a transformers model as GGUF, with the conventions of llama.cpp's converter."""

import json
from types import SimpleNamespace

import gguf
import numpy as np

from tests.support import gguf_inkling
from tests.support.gguf_families import converted_tensors, family_metadata, usual_metadata

Type = gguf.GGMLQuantizationType
SMALL = "conv.weight", "conv1d.weight", "_clip.weight", "_query.weight", "rel_bias.weight"
ARCHITECTURES = {
    "mistral": "llama",
    "mixtral": "llama",
    "gemma3_text": "gemma3",
    "gemma4_text": "gemma4",
    "qwen3_moe": "qwen3moe",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
    "lfm2_moe": "lfm2moe",
    "gpt_oss": "gpt-oss",
    "ministral3": "mistral3",
    "inkling2_loop_text": "inkling2_loop",
}


def write_gguf(file, model, tokenizer, kind=Type.F32, edit=None, **writer_options):
    """`edit` may change the metadata and the tensors before they are written."""
    architecture = ARCHITECTURES.get(model.config.model_type, model.config.model_type)
    config = SimpleNamespace(**model.config.to_dict())
    head_size = getattr(config, "head_dim", 0) or config.hidden_size // config.num_attention_heads
    writer = gguf.GGUFWriter(file, architecture, **writer_options)
    if architecture == "inkling2_loop":
        stated, tensors = gguf_inkling.metadata(config), dict(gguf_inkling.tensors(config, model))
    else:
        stated = usual_metadata(config, head_size) | family_metadata(architecture, config, model)
        tensors = dict(converted_tensors(architecture, config, model, head_size))
        _add_rope(stated, tensors, model)
    if edit:
        edit(stated, tensors)
    for key, value in stated.items():
        add = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32}
        add |= {str: writer.add_string, list: writer.add_array}
        add[type(value)](key if key.startswith("general.") else f"{architecture}.{key}", value)
    _add_tokenizer(writer, tokenizer)
    for key, values in tensors.items():
        is_small = values.ndim == 1 or key.endswith(SMALL) or "gate_inp" in key
        stored = Type.F32 if is_small or key.endswith("bias") else kind
        writer.add_tensor(key, gguf.quantize(values.copy(), stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


def _add_rope(stated, tensors, model):
    by_type = model.config.rope_parameters
    rope = by_type.get("full_attention", by_type)
    head_size = stated["attention.key_length"]
    share = rope.get("partial_rotary_factor", 1)
    stated["rope.freq_base"] = float(rope["rope_theta"])
    stated["rope.dimension_count"] = int(head_size * share)
    if rope["rope_type"] in ("yarn", "longrope"):
        stated["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]
    if rope["rope_type"] in ("linear", "yarn"):
        stated["rope.scaling.type"] = rope["rope_type"]
        stated["rope.scaling.factor"] = float(rope["factor"])
    elif rope["rope_type"] == "llama3":
        usual = rope["rope_theta"] ** -(np.arange(0, head_size, 2) / head_size)
        tensors["rope_freqs.weight"] = np.float32(usual / model.model.rotary_emb.inv_freq.numpy())
    elif rope["rope_type"] == "longrope":
        stated["rope.scaling.attn_factor"] = float(model.model.rotary_emb.attention_scaling)
        for reach in ("long", "short"):
            tensors[f"rope_factors_{reach}.weight"] = np.float32(rope[f"{reach}_factor"])
    elif rope["rope_type"] == "proportional":
        stated["rope.dimension_count"] = head_size
        stated["rope.freq_base_swa"] = float(by_type["sliding_attention"]["rope_theta"])
        is_rotated = np.arange(head_size // 2) < share * head_size // 2
        tensors["rope_freqs.weight"] = np.float32(np.where(is_rotated, 1, 1e30))


def _add_tokenizer(writer, tokenizer):
    spec = json.loads(tokenizer.backend_tokenizer.to_str())
    vocabulary = tokenizer.get_vocab()
    tokens = sorted(vocabulary, key=vocabulary.get)
    control = {token["content"] for token in spec["added_tokens"] if token["special"]}
    writer.add_token_list(tokens)
    writer.add_token_types([3 if t in control else 6 if t.startswith("<0x") else 1 for t in tokens])
    if spec["model"]["byte_fallback"]:
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(number) for number in range(len(tokens))])
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_merges([" ".join(pair) for pair in spec["model"]["merges"]])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_chat_template(tokenizer.chat_template)
