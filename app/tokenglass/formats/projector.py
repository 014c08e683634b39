"""Reads an mmproj file, which holds a GGUF model's vision encoder, as transformers has the same."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tokenglass.core.errors import ModelError
from tokenglass.formats.gguf_header import damaged_error, read_header
from tokenglass.formats.gguf_tensors import byte_count, read_rows
from tokenglass.formats.reader import unknown_tensor_error
from tokenglass.kernels.layout import Floats

Values = dict[str, Any]
TENSOR = re.compile(r"(?:v\.blk\.(\d+)\.)?(.+?)(\.(?:weight|bias|(?:in|out)put_m(?:in|ax)))?")
UNUSED = re.compile(r"(a|mm\.a)\..*|v\.token_embd\.img_break|v\.patch_embd\.weight\.1")


class Settings(NamedTuple):
    """What config.json and the processor's files would say."""

    config: Values
    vision: Values
    processor: Values


class Kind(NamedTuple):
    model_type: str
    tokens: Mapping[str, str]  # that the processor asks its tokenizer for
    layers: str
    layer_modules: Mapping[str, str]
    outer_modules: Mapping[str, str]
    settings: Callable[["Projector"], Settings]


class Projector:
    def __init__(self, file: Path) -> None:
        self.file = file
        header = read_header(file)
        self._tensors = header.tensors
        self.stated = {re.sub(r"^clip\.(vision\.)?", "", k): v for k, v in header.metadata.items()}
        if (name := self.stated.get("projector_type")) not in KINDS:
            raise ModelError(f"Tokenglass can't use {file.name}, a vision encoder of type {name}.")
        self.kind = KINDS[name]

    def has(self, tensor: str) -> bool:
        return tensor in self._tensors

    def shape(self, tensor: str) -> tuple[int, ...]:
        return self._tensors[tensor].shape

    def settings(self) -> Settings:
        stated = self.stated
        own = self.kind.settings(self)
        vision = {
            "hidden_size": stated["embedding_length"],
            "intermediate_size": self.shape(self._as_stored("v.blk.0.ffn_up.weight"))[0],
            "num_hidden_layers": stated["block_count"],
            "num_attention_heads": stated["attention.head_count"],
            "image_size": stated["image_size"],
            "patch_size": stated["patch_size"],
            "layer_norm_eps": stated["attention.layer_norm_epsilon"],
        }
        colours = {"image_mean": stated["image_mean"], "image_std": stated["image_std"]}
        return Settings(own.config, vision | own.vision, colours | own.processor)

    def tensors(self) -> Iterator[tuple[str, Floats]]:
        """Yield each under its name in transformers' model."""
        kind = self.kind
        for key in (key for key in self._tensors if not UNUSED.fullmatch(key)):
            found = TENSOR.fullmatch(key)
            assert found
            layer, module, suffix = found.groups("")
            modules = kind.layer_modules if layer else kind.outer_modules
            if module not in modules:
                raise unknown_tensor_error(self.file.name, key)
            name = (f"{kind.layers}.{layer}." if layer else "") + modules[module]
            # A name that ends in ! is the tensor's own. One that ends in + wraps a linear layer.
            if name.endswith("+"):
                name = name[:-1] + ".linear" * (suffix == ".weight")
            name = name[:-1] if name.endswith("!") else name + suffix
            yield f"model.{name}", self._restored(key, self._read(self._as_stored(key)))

    def _as_stored(self, key: str) -> str:
        """Early files of SigLIP have the names of the MLP's two matrices the wrong way round."""
        if self.shape("v.blk.0.ffn_up.weight")[1] == self.stated["embedding_length"]:
            return key
        return re.sub("ffn_(up|down)", lambda m: "ffn_down" if m[1] == "up" else "ffn_up", key)

    def _read(self, key: str) -> Floats:
        tensor = self._tensors[key]
        count = math.prod(tensor.shape)
        if tensor.offset + byte_count(tensor, count) > self.file.stat().st_size:
            raise damaged_error(self.file)
        width = tensor.shape[-1]
        return read_rows(tensor, np.arange(count // width), width).reshape(tensor.shape)

    def _restored(self, key: str, values: Floats) -> Floats:
        """Undo what llama.cpp's converter did to a tensor."""
        model_type = self.kind.model_type
        if key.endswith(("_min", "_max")):
            return values.reshape(())
        if key == "mm.soft_emb_norm.weight":
            return values - np.float32(1)
        if key == "v.patch_embd.weight" and model_type == "qwen3_5":  # one for each of two frames
            return np.stack([values, self._read(f"{key}.1")], axis=2)
        if key == "v.patch_embd.weight" and model_type == "gemma4":
            return values.transpose(0, 2, 3, 1).reshape(len(values), -1)
        if model_type == "mistral3" and re.search(r"attn_[qk]\.", key):  # RoPE pairs neighbours
            pairs = values.reshape(self.stated["attention.head_count"], -1, 2, *values.shape[1:])
            return pairs.swapaxes(1, 2).reshape(values.shape)
        return values


def likeliest_first(model_file: str, projectors: list[Path]) -> list[Path]:
    """Put first those named most like the model. Among equals, 16 bits come before 32."""

    def likeness(file: Path) -> tuple[int, bool]:
        name = re.sub(r"mmproj|[bq]?f?\d+(_\w+)?\.gguf", "", file.name.lower())
        shared = SequenceMatcher(None, name, model_file.lower()).find_longest_match().size
        return shared, "f16" in file.name.lower()

    return sorted(sorted(projectors), key=likeness, reverse=True)


def _idefics3(file: Projector) -> Settings:
    size, factor = file.stated["image_size"], file.stated.get("projector.scale_factor", 2)
    processor = {
        "image_processor_type": "Idefics3ImageProcessor",
        "size": {"longest_edge": file.stated.get("preproc_image_size", 4 * size)},
        "max_image_size": {"longest_edge": size},
        "image_seq_len": (size // file.stated["patch_size"] // factor) ** 2,
    }
    return Settings({"scale_factor": factor}, {}, processor)


def _gemma3(file: Projector) -> Settings:
    size, factor = file.stated["image_size"], file.stated.get("projector.scale_factor", 4)
    tokens = (size // file.stated["patch_size"] // factor) ** 2
    processor = {
        "image_processor_type": "Gemma3ImageProcessor",
        "size": {"height": size, "width": size},
        "image_seq_length": tokens,
    }
    return Settings({"mm_tokens_per_image": tokens}, {"vision_use_head": False}, processor)


def _gemma4(file: Projector) -> Settings:
    (size,) = file.shape("v.blk.0.attn_q_norm.weight")
    vision = {
        "head_dim": size,
        "num_key_value_heads": file.shape("v.blk.0.attn_k.weight")[0] // size,
        "position_embedding_size": file.shape("v.position_embd.weight")[1],
        "use_clipped_linears": file.has("v.blk.0.attn_q.input_max"),
        "standardize": file.has("v.std_bias"),
    }
    processor = {
        "image_processor_type": "Gemma4ImageProcessor",
        "patch_size": file.stated["patch_size"],
    }
    return Settings({"audio_config": None}, vision, processor)


def _qwen3_5(file: Projector) -> Settings:
    stated, merged = file.stated, file.stated.get("spatial_merge_size", 2)
    vision = {
        "depth": stated["block_count"],
        "num_heads": stated["attention.head_count"],
        "spatial_merge_size": merged,
        "out_hidden_size": stated["projection_dim"],
        "num_position_embeddings": file.shape("v.position_embd.weight")[0],
    }
    token_pixels = (stated["patch_size"] * merged) ** 2
    processor = {
        "image_processor_type": "Qwen2VLImageProcessor",
        "patch_size": stated["patch_size"],
        "merge_size": merged,
        "size": {"shortest_edge": 64 * token_pixels, "longest_edge": 16_384 * token_pixels},
    }
    return Settings({}, vision, processor)


def _mistral3(file: Projector) -> Settings:
    stated, merged = file.stated, file.stated.get("spatial_merge_size", 1)
    vision = {
        "model_type": "pixtral",
        "head_dim": stated["embedding_length"] // stated["attention.head_count"],
        "hidden_act": "silu" if stated.get("use_silu") else "gelu",
    }
    processor = {
        "image_processor_type": "PixtralImageProcessor",
        "patch_size": stated["patch_size"],
        "spatial_merge_size": merged,
        "size": {"longest_edge": stated["image_size"]},
    }
    config = {"spatial_merge_size": merged, "multimodal_projector_bias": file.has("mm.1.bias")}
    return Settings(config, vision, processor)


def _attention(owner: str, out: str, mark: str = "") -> dict[str, str]:
    names = {"q": "q", "k": "k", "v": "v", "out": out}
    return {f"attn_{ours}": f"{owner}.{theirs}_proj{mark}" for ours, theirs in names.items()}


def _gated_mlp(owner: str, mark: str = "") -> dict[str, str]:
    return {f"ffn_{name}": f"{owner}.{name}_proj{mark}" for name in ("gate", "up", "down")}


def _siglip(tower: str) -> dict[str, str]:
    return {
        "v.patch_embd": f"{tower}.embeddings.patch_embedding",
        "v.position_embd": f"{tower}.embeddings.position_embedding",
        "v.post_ln": f"{tower}.post_layernorm",
    }


SIGLIP_LAYER = _attention("self_attn", "out") | {
    "ln1": "layer_norm1",
    "ln2": "layer_norm2",
    "ffn_up": "mlp.fc1",
    "ffn_down": "mlp.fc2",
}
KINDS = {
    "idefics3": Kind(
        "idefics3",
        {"image_token": "<image>", "fake_image_token": "<fake_token_around_image>"},
        "vision_model.encoder.layers",
        SIGLIP_LAYER,
        _siglip("vision_model") | {"mm.model.fc": "connector.modality_projection.proj"},
        _idefics3,
    ),
    "gemma3": Kind(
        "gemma3",
        {
            "image_token": "<image_soft_token>",
            "boi_token": "<start_of_image>",
            "eoi_token": "<end_of_image>",
        },
        "vision_tower.encoder.layers",
        SIGLIP_LAYER,
        {
            **_siglip("vision_tower"),
            "mm.input_projection": "multi_modal_projector.mm_input_projection_weight!",
            "mm.soft_emb_norm": "multi_modal_projector.mm_soft_emb_norm",
        },
        _gemma3,
    ),
    "gemma4v": Kind(
        "gemma4",
        {"image_token": "<|image|>", "boi_token": "<|image>", "eoi_token": "<image|>"}
        | {"audio_token": "<|audio|>", "boa_token": "<|audio>", "eoa_token": "<audio|>"},
        "vision_tower.encoder.layers",
        {
            **_attention("self_attn", "o", "+"),
            **_gated_mlp("mlp", "+"),
            "attn_q_norm": "self_attn.q_norm",
            "attn_k_norm": "self_attn.k_norm",
            "ln1": "input_layernorm",
            "attn_post_norm": "post_attention_layernorm",
            "ln2": "pre_feedforward_layernorm",
            "ffn_post_norm": "post_feedforward_layernorm",
        },
        {
            "v.patch_embd": "vision_tower.patch_embedder.input_proj",
            "v.position_embd": "vision_tower.patch_embedder.position_embedding_table!",
            "v.std_bias": "vision_tower.std_bias",
            "v.std_scale": "vision_tower.std_scale",
            "mm.input_projection": "embed_vision.embedding_projection",
        },
        _gemma4,
    ),
    "qwen3vl_merger": Kind(
        "qwen3_5",
        {"image_token": "<|image_pad|>"},
        "visual.blocks",
        {
            "attn_qkv": "attn.qkv",
            "attn_out": "attn.proj",
            "ln1": "norm1",
            "ln2": "norm2",
            "ffn_up": "mlp.linear_fc1",
            "ffn_down": "mlp.linear_fc2",
        },
        {
            "v.patch_embd": "visual.patch_embed.proj",
            "v.position_embd": "visual.pos_embed",
            "v.post_ln": "visual.merger.norm",
            "mm.0": "visual.merger.linear_fc1",
            "mm.2": "visual.merger.linear_fc2",
        },
        _qwen3_5,
    ),
    "pixtral": Kind(
        "mistral3",
        {"image_token": "[IMG]"},
        "vision_tower.transformer.layers",
        {
            **_attention("attention", "o"),
            **_gated_mlp("feed_forward"),
            "ln1": "attention_norm",
            "ln2": "ffn_norm",
        },
        {
            "v.patch_embd": "vision_tower.patch_conv",
            "v.pre_ln": "vision_tower.ln_pre",
            "mm.input_norm": "multi_modal_projector.norm",
            "mm.patch_merger": "multi_modal_projector.patch_merger.merging_layer",
            "mm.1": "multi_modal_projector.linear_1",
            "mm.2": "multi_modal_projector.linear_2",
        },
        _mistral3,
    ),
}
