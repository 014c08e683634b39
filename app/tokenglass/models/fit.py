"""Estimates the memory that a model will take, and its runner, without loading it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from tokenglass.arch.checking import check_pass
from tokenglass.arch.config import ModelConfig
from tokenglass.arch.registry import READABLE_QUANTISATIONS, describe
from tokenglass.arch.spec import MAX_LAYERS, ModelSpec, Unsupported
from tokenglass.core.kv import PACKINGS, CacheShape, LayerShape
from tokenglass.core.memory import (
    SHARE_FOR_FLOAT32,
    SHARE_OF_MEMORY,
    installed_memory,
    usual_context,
)
from tokenglass.core.settings import DEFAULT_CONTEXT, ModelOptions
from tokenglass.core.units import format_bytes
from tokenglass.formats.gguf_config import read_config
from tokenglass.formats.gguf_header import GgufHeader
from tokenglass.formats.gguf_tensors import byte_count
from tokenglass.formats.widths import FORMS
from tokenglass.models.recommendation import BITS, MXFP4_BITS, PROGRAM_BYTES, bytes_in_form
from tokenglass.runners.cpu.ops import CpuLimits
from tokenglass.runners.gpu.cards import Card
from tokenglass.runners.gpu.room import (
    LEAST_SHARE,
    WORKING_BYTES,
    WORTH_NARROWING,
    bytes_beside_weights,
    mask_bytes,
)
from tokenglass.runners.gpu.verdicts import expected_card
from tokenglass.runners.torch_devices import torch_build

TRANSFORMERS_BYTES = 150 * 2**20  # what that runner takes besides
ROOMY = 0.85
WIDTHS = {"float32": 4, "bfloat16": 2, "float16": 2}
GPU_PADDING = {"q8": 1.0, "q6": 0.95, "q4": 1.05}  # ggml's blocks against our own
# The bits that a weight of each GGUF type takes in memory, if fewer than in q8.
FEWEST_BITS = 4.75
GGUF_BITS = dict.fromkeys((2, 3, 10, 11, 12, 16, 17, 18, 19, 21, 22, 29, 34, 35), FEWEST_BITS)
GGUF_BITS |= {6: 5.75, 7: 5.75, 13: 5.75, 14: 7.0, 39: MXFP4_BITS}
NARROWNESS = {
    kind: (BITS["q8"] - bits) / (BITS["q8"] - FEWEST_BITS) for kind, bits in GGUF_BITS.items()
}


class Shape(NamedTuple):
    """The sizes that a model's memory depends on."""

    has_fast_runner: bool
    parameters: int
    in_tables: int  # of those, the embeddings and the head
    narrow: int  # of those, stored in 4 bits; a weight of 5 or 6 bits counts as a part of one
    cache_layers: tuple[LayerShape, ...]
    longest: int
    active: int = 0  # parameters that each token reads; 0 if that is not known
    vocabulary: int = 0
    file_bytes: int = 0  # of a GGUF file, whose tensors go to a GPU as they are
    mask_bytes: int = 0  # of a GPU's working memory, for each token of context


class Fit(NamedTuple):
    runner: str
    weights: str
    context: int
    empty_bytes: int
    full_bytes: int  # with the context full
    room: int
    weight_bytes: int
    place: str = ""  # the GPU that it runs on, if any

    @property
    def verdict(self) -> str:
        if self.full_bytes <= (1 if self.runner == "gpu" else ROOMY) * self.room:  # it has a margin
            return "Fits"
        return (
            "Fits only a shorter chat" if self.empty_bytes <= ROOMY * self.room else "Doesn't fit"
        )

    def __str__(self) -> str:
        return (
            f"{self.verdict}: about {format_bytes(self.empty_bytes)} at first, and "
            f"{format_bytes(self.full_bytes)} at {self.context:,} tokens, of "
            f"{format_bytes(self.room)} (an estimate). "
            f"{self.weights} weights, {self.runner} runner{self.place and f' on {self.place}'}."
        )


def shape_of_config(published: Mapping[str, Any], weight_bytes: int) -> Shape:
    values = {**published, **published.get("text_config", {})}
    values["model_type"] = values.get("model_type") or published.get("model_type")
    longest = _stated(values, "max_position_embeddings", "n_positions") or DEFAULT_CONTEXT
    try:
        spec = describe(ModelConfig(values | {"quantization_config": None}))
    except (Unsupported, KeyError):
        dtype = values.get("dtype") or values.get("torch_dtype") or "float32"
        parameters = weight_bytes // (4 if dtype == "float32" else 2)
        return Shape(False, parameters, 0, 0, _full_attention_layers(values), longest)
    layers = spec.cache_shape(value_bytes=2).layers
    method = (values.get("quantization_config") or {"quant_method": ""}).get("quant_method")
    is_fast = method in ("", *READABLE_QUANTISATIONS) and (expected_card() or _suits_cpu(spec))
    narrow = _expert_parameters(spec) if method == "mxfp4" else 0
    counts = spec.parameters, spec.table_parameters, narrow
    sizes = spec.active_parameters, spec.embedding.vocabulary
    return Shape(bool(is_fast), *counts, layers, longest, *sizes, mask_bytes=mask_bytes(spec))


def _suits_cpu(spec: ModelSpec) -> bool:
    try:
        check_pass(CpuLimits(spec))
    except Unsupported:
        return False
    return True


def _expert_parameters(spec: ModelSpec) -> int:
    mixtures = filter(None, (layer.experts for layer in spec.layers))
    return (
        sum(3 * each.count * each.expert.intermediate for each in mixtures) * spec.embedding.hidden
    )


def shape_of_gguf(headers: list[GgufHeader]) -> Shape:
    """Raises ModelError if Tokenglass can't open the file."""
    tensors = {name: tensor for header in headers for name, tensor in header.tensors.items()}
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    values = read_config(headers[0].metadata, shapes, lambda name: None, "This file")
    narrow = sum(
        math.prod(tensor.shape) * NARROWNESS.get(tensor.type_id, 0) for tensor in tensors.values()
    )
    parameters = sum(map(math.prod, shapes.values()))
    file_bytes = sum(byte_count(each, math.prod(each.shape)) for each in tensors.values())
    shape = shape_of_config(values, 0)
    return shape._replace(parameters=parameters, narrow=int(narrow), file_bytes=file_bytes)


def _stated(values: Mapping[str, Any], *names: str) -> int:
    return next((int(values[name]) for name in names if values.get(name)), 0)


def _full_attention_layers(values: Mapping[str, Any]) -> tuple[LayerShape, ...]:
    """Guess the cache of a model that has no spec."""
    heads = _stated(values, "num_attention_heads", "n_head")
    kv_heads = _stated(values, "num_key_value_heads") or heads
    size = _stated(values, "head_dim") or _stated(values, "hidden_size", "n_embd") // max(heads, 1)
    count = min(_stated(values, "num_hidden_layers", "n_layer"), MAX_LAYERS)
    return (LayerShape("full", kv_heads, size),) * count


def estimate(shape: Shape, options: ModelOptions) -> Fit:
    """Make the same choices as runners/choice.py and engine/loading.py, and add up the memory."""
    card = expected_card(options.device, options.names_gpu) if options.allows_gpu else None
    fit = _at_context(shape, options, min(options.context or DEFAULT_CONTEXT, shape.longest), card)
    if options.context or options.runner == "llama.cpp" or (fit.place and fit.runner != "gpu"):
        return fit
    memory = SHARE_OF_MEMORY * installed_memory()
    if card and fit.place:
        memory = min(memory, min(fit.room, card.memory) - WORKING_BYTES)
    cache, form = CacheShape(shape.cache_layers, 0, 2), PACKINGS.get(options.kv, 2)
    mask = shape.mask_bytes if fit.place else 0
    context = usual_context(
        shape.longest,
        lambda tokens: cache.size(tokens, form) + mask * tokens,
        memory - fit.weight_bytes,
    )
    return _at_context(shape, options, context, card)


def _at_context(shape: Shape, options: ModelOptions, context: int, card: Card | None) -> Fit:
    if shape.has_fast_runner and options.runner != "transformers":
        if card and (fit := _on_gpu(shape, options, context, card)):
            return fit
        if options.may_quantise or options.runner == "cpu":
            return _on_cpu(shape, options, context)
    return _on_transformers(shape, options, context, card)


def _on_cpu(shape: Shape, options: ModelOptions, context: int) -> Fit:
    memory = installed_memory()
    forms = ("auto", "q6", "q4") if options.weights == "auto" else (options.weights,)
    sizes = {form: _prepared_bytes(shape, form) for form in forms}
    form = next((each for each in forms if sizes[each] <= SHARE_OF_MEMORY * memory), forms[-1])
    cache = CacheShape(shape.cache_layers, 0, 2).size(context, PACKINGS.get(options.kv, 2))
    empty = PROGRAM_BYTES + sizes[form]
    named = _nearest_form(shape, sizes[form]) if form == "auto" else form
    return Fit("cpu", named, context, empty, empty + cache, memory, sizes[form])


def _on_gpu(shape: Shape, options: ModelOptions, context: int, card: Card) -> Fit | None:
    """Return None if so little fits the card that the CPU would serve."""
    packing = PACKINGS.get(options.kv)
    cache_shape = CacheShape(shape.cache_layers, 0, 2).packed_in_blocks()
    besides = bytes_beside_weights(cache_shape, context, packing, shape.mask_bytes)
    is_shared = card.kind != "discrete"
    memory = (
        min(card.memory, int(SHARE_OF_MEMORY * installed_memory())) if is_shared else card.memory
    )
    sizes = {form: int(_prepared_bytes(shape, form) * GPU_PADDING[form]) for form in FORMS}
    form = options.weights if options.may_quantise else "original"
    if form == "original":
        size = shape.file_bytes or shape.parameters * (4 if options.dtype == "float32" else 2)
    elif form == "auto":
        size = shape.file_bytes or int(_prepared_bytes(shape, "auto"))
        for each in FORMS:
            if size + besides > memory and sizes[each] < size * (
                WORTH_NARROWING if shape.file_bytes else 1
            ):
                size = sizes[each]
        form = "original" if size >= 2 * shape.parameters else _nearest_form(shape, size)
    else:
        size = sizes[form]
    full = size + besides
    empty = full - cache_shape.size(context, packing or 2)
    if full <= memory:
        return Fit("gpu", form, context, empty, full, memory, size, card.name)
    step_bytes = size * (shape.active or shape.parameters) / shape.parameters
    if is_shared or not options.may_quantise or memory - besides < LEAST_SHARE * step_bytes:
        return None
    place = f"{card.name}, with {format_bytes(full - memory)} on the CPU"
    return Fit("gpu", form, context, empty, full, memory + installed_memory(), size, place)


def _on_transformers(shape: Shape, options: ModelOptions, context: int, card: Card | None) -> Fit:
    memory = installed_memory()
    if card and not (card.device == "mps" or (card.device == "cuda" and torch_build().cuda)):
        card = None
    is_halved = card or 4 * shape.parameters > SHARE_FOR_FLOAT32 * memory
    width = (2 if is_halved else 4) if options.dtype == "auto" else WIDTHS[options.dtype]
    cache = CacheShape(shape.cache_layers, 0, width).size(context, PACKINGS.get(options.kv, width))
    size = shape.parameters * width
    empty = PROGRAM_BYTES + TRANSFORMERS_BYTES + size
    room = memory + (card.memory if card and card.kind == "discrete" else 0)
    place = card.name if card else ""
    return Fit("transformers", "original", context, empty, empty + cache, room, size, place)


def _prepared_bytes(shape: Shape, form: str) -> int:
    """`auto` keeps a quantised file's widths, and is q8 for any other."""
    stored = int(shape.narrow * FEWEST_BITS + (shape.parameters - shape.narrow) * BITS["q8"]) // 8
    if form == "auto":
        return stored
    return _in_form(shape, form) if form == "q8" else min(_in_form(shape, form), stored)


def _in_form(shape: Shape, form: str) -> int:
    return bytes_in_form(shape.parameters, shape.in_tables, 0, form)


def _nearest_form(shape: Shape, size: int) -> str:
    return min(FORMS, key=lambda form: abs(_in_form(shape, form) - size))
