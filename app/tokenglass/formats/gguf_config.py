"""A GGUF file's metadata, as the values of a transformers config."""

from collections.abc import Callable, Mapping
from typing import Any

from tokenglass.arch.family import Family, GgufFacts
from tokenglass.arch.registry import gguf_family
from tokenglass.core.errors import ModelError

Factors = Callable[[str], list[float] | None]
USUAL_EPSILON = 1e-6  # Ollama's files of Gemma 3 state none
YARN_KEYS = ("beta_fast", "beta_slow", "truncate")


def stated_values(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Take the architecture's name off the front of the keys."""
    prefix = f"{metadata['general.architecture']}."
    return {key.removeprefix(prefix): value for key, value in metadata.items()}


def read_family(metadata: Mapping[str, Any], name: str) -> Family:
    kind = metadata["general.architecture"]
    if family := gguf_family(kind, bool(stated_values(metadata).get("expert_count"))):
        return family
    raise ModelError(f"{name} holds a {kind} model, which Tokenglass's own runners lack.")


def read_config(
    metadata: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]], factors: Factors, name: str
) -> dict[str, Any]:
    """`shapes` has the file's own tensor names; `factors` reads a small tensor, if it is there."""
    family = read_family(metadata, name)
    stated = stated_values(metadata)
    hidden = stated["embedding_length"]
    heads = _largest(stated["attention.head_count"])
    head_size = stated.get("attention.key_length", hidden // heads)
    rope = _rope(stated, factors, name)
    values = {
        "model_type": family.model_types[0],
        "vocab_size": shapes["token_embd.weight"][0],
        "hidden_size": hidden,
        "intermediate_size": _largest(stated.get("feed_forward_length", hidden)),
        "num_hidden_layers": stated["block_count"] - stated.get("nextn_predict_layers", 0),
        "num_attention_heads": heads,
        "num_key_value_heads": _largest(stated.get("attention.head_count_kv", heads)),
        "head_dim": head_size,
        "max_position_embeddings": stated["context_length"],
        "rms_norm_eps": stated.get("attention.layer_norm_rms_epsilon", USUAL_EPSILON),
        "tie_word_embeddings": "output.weight" not in shapes,
        "attention_bias": "blk.0.attn_output.bias" in shapes,
        "mlp_bias": "blk.0.ffn_down.bias" in shapes,
        "rope_parameters": rope,
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
    }
    return family.config_from_gguf(values, GgufFacts(stated, shapes))


def _largest(stated: int | list[int]) -> int:
    """Read a size that may be stated for each layer. The family sorts out the differences."""
    return max(stated) if isinstance(stated, list) else stated


def _original_context(stated: Mapping[str, Any]) -> int:
    return int(stated.get("rope.scaling.original_context_length", stated["context_length"]))


def _rope(stated: Mapping[str, Any], factors: Factors, name: str) -> dict[str, Any]:
    rope = {"rope_type": "default", "rope_theta": stated.get("rope.freq_base", 10_000.0)}
    original = {"original_max_position_embeddings": _original_context(stated)}
    # Llama 3's scaling is stored as a divisor for each frequency, which LongRoPE can express.
    short = factors("rope_factors_short.weight") or factors("rope_freqs.weight")
    if short:
        return (
            rope
            | original
            | {
                "rope_type": "longrope",
                "short_factor": short,
                "long_factor": factors("rope_factors_long.weight") or short,
                "factor": stated["context_length"] / _original_context(stated),
                "attention_factor": stated.get("rope.scaling.attn_factor", 1.0),
            }
        )
    kind = stated.get("rope.scaling.type", "linear" if "rope.scaling.factor" in stated else "none")
    if kind == "none":
        return rope
    if kind not in ("linear", "yarn"):
        raise ModelError(
            f"{name} scales positions by {kind}, which Tokenglass can't. Choose another."
        )
    scaled = rope | {"rope_type": kind, "factor": stated["rope.scaling.factor"]}
    if kind == "linear":
        return scaled
    keys = {key: f"rope.scaling.yarn_{key}" for key in YARN_KEYS}
    return scaled | original | {key: stated[name] for key, name in keys.items() if name in stated}
