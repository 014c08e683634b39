"""Finds the family of a model, and builds its spec."""

import importlib
import pkgutil
from dataclasses import replace
from functools import cache

from tokenglass.arch import families
from tokenglass.arch.checking import ShapeOps, check_pass
from tokenglass.arch.config import ModelConfig
from tokenglass.arch.family import Family
from tokenglass.arch.spec import MAX_LAYERS, ModelSpec, Unsupported

READABLE_QUANTISATIONS = ("fp8", "mxfp4")  # of safetensors


@cache
def all_families() -> tuple[Family, ...]:
    modules = pkgutil.iter_modules(families.__path__, f"{families.__name__}.")
    return tuple(importlib.import_module(module.name).FAMILY for module in modules)


def family_of(config: ModelConfig) -> Family:
    model_type = config.get("model_type")
    for family in all_families():
        if model_type in family.model_types:
            return family
    raise Unsupported(f"it doesn't know the {model_type} family")


def takes_pictures(config: ModelConfig, vision_type: str) -> bool:
    """Tell whether we know how a model of this type hands its pictures to this text model."""
    try:
        describe(config)
    except (Unsupported, KeyError):  # a published config may leave its defaults out
        return False
    return vision_type in family_of(config).picture_model_types


def gguf_family(architecture: str, has_experts: bool) -> Family | None:
    found = [each for each in all_families() if each.gguf_architecture == architecture]
    return max(found, key=lambda each: each.gguf_has_experts == has_experts, default=None)


def describe(config: ModelConfig) -> ModelSpec:
    """Build the spec, or raise Unsupported."""
    family = family_of(config)
    config = replace(config, values={**family.defaults, **config.values})
    quantisation = config.get("quantization_config")
    if quantisation and (method := quantisation.get("quant_method")) not in READABLE_QUANTISATIONS:
        raise Unsupported(f"its quantization_config names {method}, which it can't read")
    if config.get("use_bidirectional_attention", "vision") not in ("vision", False):
        raise Unsupported("the model has use_bidirectional_attention set")
    if not 0 < config["num_hidden_layers"] <= MAX_LAYERS:
        raise Unsupported(f"the model has {config['num_hidden_layers']} layers")
    try:
        spec = family.describe(config)
    except (IndexError, ZeroDivisionError) as error:
        raise Unsupported("its config's values don't fit together") from error
    _check_sizes(spec)
    return spec


def describe_draft_head(spec: ModelSpec) -> ModelSpec:
    """Build the spec of a model's draft head, which has one layer like its last that attends."""
    layers = [layer for layer in spec.layers if layer.attention]
    return replace(spec, layers=(layers[-1],), picture_axes=(), is_draft_head=True)


def _check_sizes(spec: ModelSpec) -> None:
    """Refuse what would make a kernel read outside its memory, though the tensors' shapes fit."""
    for index, layer in enumerate(spec.layers):
        sizes = {name: value for name, value in vars(layer.mixer).items() if name != "kv_from"}
        for name, value in sizes.items():
            if type(value) is int and value <= 0:
                raise Unsupported(f"layer {index} has {value} as its {name.replace('_', ' ')}")
    check_pass(ShapeOps(spec))
