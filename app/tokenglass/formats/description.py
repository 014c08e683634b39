"""A model's config, tokenizer and shapes. They are saved, so that later starts are quick."""

import json
import sys
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import tokenizers

from tokenglass import __version__
from tokenglass.arch.config import ModelConfig, rope_parameters
from tokenglass.arch.registry import all_families, family_of
from tokenglass.arch.rope import Rope
from tokenglass.arch.spec import Unsupported
from tokenglass.core.cache_files import digest, read_checked, trim_folder, write_checked
from tokenglass.core.model_files import ModelFiles
from tokenglass.core.paths import cache_folder
from tokenglass.formats.reader import ModelReader
from tokenglass.text.standalone_tokenizer import StandaloneTokenizer
from tokenglass.text.tokenizer import Tokenizer, TokenizerInfo
from tokenglass.text.transformers_tokenizer import TransformersTokenizer

VERSION = 4  # raise it when what is saved, or how it is worked out, changes
SUFFIX = ".description"
FOLDER_BYTES = 512 * 2**20
DESCRIBING_SUFFIXES = (".json", ".jinja", ".txt", ".model", ".tiktoken")
SAMPLING_SETTINGS = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")


@dataclass(frozen=True, kw_only=True)
class Description:
    config: ModelConfig
    tokenizer: Tokenizer
    max_context: int | None  # None for a recurrent model, which has no limit
    stop_ids: list[int]
    sampling: dict[str, float]  # the settings that its makers suggest
    shapes: dict[str, tuple[int, ...]]  # of its tensors, under transformers' names
    quantised_bits: dict[str, int]  # for the tensors that are stored quantised
    vision_type: str  # the whole model's type if it has a vision encoder, and else empty


def describe_files(reader: ModelReader) -> Description:
    tokenizer = TransformersTokenizer(reader.tokenizer())
    text_config = reader.config.get_text_config(decoder=True)
    longest = getattr(text_config, "max_position_embeddings", None)
    generation = reader.generation
    declared = [generation.get("eos_token_id")]
    declared += [getattr(each, "eos_token_id", None) for each in (reader.config, text_config)]
    stop_ids = [one for ids in declared for one in (ids if isinstance(ids, list) else [ids])]
    config = plain_config(reader.config)
    if text_config is not reader.config:  # the outer and the inner config often disagree on this
        is_tied = "lm_head.weight" not in reader.shapes
        config = replace(config, values={**config.values, "tie_word_embeddings": is_tied})
    return Description(
        config=config,
        tokenizer=tokenizer.standalone() or tokenizer,
        max_context=longest if isinstance(longest, int) and longest > 0 else None,
        stop_ids=[token_id for token_id in stop_ids if token_id is not None],
        sampling={
            name: generation[name] for name in SAMPLING_SETTINGS if generation.get(name) is not None
        },
        shapes=reader.shapes,
        vision_type=reader.config.model_type
        if getattr(reader.config, "vision_config", None)
        else "",
        quantised_bits={
            name: bits for name in reader.shapes if (bits := reader.quantised_bits(name))
        },
    )


def plain_config(native: Any) -> ModelConfig:
    """Turn a transformers config into plain values: those of its text model, if it has several."""
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    text_config = native.get_text_config(decoder=True)
    values = json.loads(text_config.to_json_string(use_diff=False))
    values["model_type"] = text_config.model_type
    values["tie_word_embeddings"] = getattr(native, "tie_word_embeddings", False)
    if stated := getattr(native, "quantization_config", None):
        method = (stated if isinstance(stated, dict) else vars(stated)).get("quant_method")
        values["quantization_config"] = {"quant_method": getattr(method, "value", method)}
    try:
        family_of(ModelConfig(values))
    except Unsupported:  # transformers will run it, and may have a RoPE of its own for it
        return ModelConfig(values, {})
    scaled = {
        layer_type: _scaled_rope(
            ROPE_INIT_FUNCTIONS[stated["rope_type"]], text_config, stated, layer_type or None
        )
        for layer_type, stated in rope_parameters(values).items()
        if isinstance(stated, dict) and stated.get("rope_type") in ROPE_INIT_FUNCTIONS
    }
    return ModelConfig(values, scaled)


def _scaled_rope(compute: Any, config: Any, stated: dict[str, Any], layer_type: str | None) -> Rope:
    frequencies, amplitude = compute(config, layer_type=layer_type)
    if stated["rope_type"] == "longrope":
        long, _ = compute(config, seq_len=sys.maxsize, layer_type=layer_type)
        if not long.equal(frequencies):
            long_beyond = stated["original_max_position_embeddings"]
            return Rope(frequencies.tolist(), float(amplitude), long_beyond, long.tolist())
    return Rope(frequencies.tolist(), float(amplitude))


def description_file(files: ModelFiles) -> Path:
    """Name the file after all that the description depends on, so that it is never out of date."""
    sources = list(files.weights)
    if files.path.is_dir():
        found = [*files.path.iterdir(), *files.path.glob("additional_chat_templates/*")]
        sources += sorted(f for f in found if f.suffix in DESCRIBING_SUFFIXES and f.is_file())
    stamps = [
        (f.name, f.resolve(), (s := f.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns)
        for f in sources
    ]
    versions = VERSION, __version__, metadata.version("transformers"), tokenizers.__version__
    model_types = [family.model_types for family in all_families()]
    return cache_folder() / "models" / (digest(repr((versions, model_types, stamps))) + SUFFIX)


def save_description(file: Path, description: Description) -> None:
    """Write a line of JSON, then the tokenizer. One that needs transformers is not saved."""
    tokenizer = description.tokenizer
    if not isinstance(tokenizer, StandaloneTokenizer):
        return
    fields = vars(description) | {
        "config": asdict(description.config),
        "tokenizer": asdict(tokenizer.info),
    }
    write_checked(file, f"{json.dumps(fields)}\n{tokenizer.backend.to_str()}".encode())
    trim_folder(file.parent, SUFFIX, FOLDER_BYTES)


def load_description(file: Path) -> Description | None:
    if (data := read_checked(file)) is None:
        return None
    line, _, backend = data.partition(b"\n")
    fields = json.loads(line)
    config = fields.pop("config")
    ropes = {kind: Rope(**rope) for kind, rope in config["scaled_ropes"].items()}
    info = TokenizerInfo(**fields.pop("tokenizer"))
    shapes = {name: tuple(shape) for name, shape in fields.pop("shapes").items()}
    return Description(
        config=ModelConfig(config["values"], ropes),
        tokenizer=StandaloneTokenizer(tokenizers.Tokenizer.from_buffer(backend), info),
        shapes=shapes,
        **fields,
    )
