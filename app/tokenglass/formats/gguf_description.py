"""Describes a GGUF model from its header alone, so that its first load needs no torch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tokenglass.arch.config import ModelConfig, rope_parameters
from tokenglass.arch.rope import Rope, unscaled_rope
from tokenglass.core.heavy_imports import importing_torch
from tokenglass.formats.description import Description, plain_config
from tokenglass.formats.gguf_tokenizer import read_generation, read_tokenizer
from tokenglass.formats.gguf_weights import GgufWeights


def describe_gguf(file: GgufWeights) -> Description:
    with file.explaining_settings():
        sampling = read_generation(file.metadata)
        stop_ids = sampling.pop("eos_token_id")
        config = _with_ropes(file)
    return Description(
        config=config,
        tokenizer=read_tokenizer(file.metadata),
        max_context=config["max_position_embeddings"] or None,
        stop_ids=stop_ids,
        sampling=sampling,
        shapes=file.shapes,
        quantised_bits={name: bits for name in file.shapes if (bits := file.quantised_bits(name))},
        vision_type="",
    )


def _with_ropes(file: GgufWeights) -> ModelConfig:
    config = file.values
    stated = rope_parameters(config.values).items()
    scaled = {kind: rope for kind, rope in stated if rope["rope_type"] != "default"}
    if any(rope["rope_type"] not in ("linear", "longrope") for rope in scaled.values()):
        with importing_torch():
            return plain_config(file.config)
    ropes = {kind: _divided_rope(rope, config["head_dim"]) for kind, rope in scaled.items()}
    return replace(config, scaled_ropes=ropes)


def _divided_rope(stated: Mapping[str, Any], head_size: int) -> Rope:
    """Both kinds only divide the plain frequencies: by one factor, or by one for each."""

    def divided(size: int, factors: float | list[float]) -> list[float]:
        return list(np.divide(unscaled_rope(stated["rope_theta"], size).frequencies, factors))

    if stated["rope_type"] == "linear":
        size = int(head_size * stated.get("partial_rotary_factor", 1))
        return Rope(divided(size, stated["factor"]))
    short, long = stated["short_factor"], stated["long_factor"]
    rope = Rope(divided(2 * len(short), short), stated["attention_factor"])
    if long == short:
        return rope
    beyond = stated["original_max_position_embeddings"]
    return replace(rope, long_beyond=beyond, long_frequencies=divided(2 * len(long), long))
