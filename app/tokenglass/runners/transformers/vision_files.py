"""Finds a vision encoder's config, processor and weights: in a folder, or in an mmproj file."""

import inspect
import json
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES

from tokenglass.core.model_files import ModelFiles
from tokenglass.formats.folder_reader import is_text_tensor
from tokenglass.formats.projector import Projector
from tokenglass.formats.safetensors_files import open_tensors
from tokenglass.text.standalone_tokenizer import StandaloneTokenizer

PROCESSOR_FOLDERS = {"mistral3": "pixtral", "qwen3_5": "qwen3_vl", "qwen3_5_moe": "qwen3_vl"}

transformers.logging.set_verbosity_error()


class VisionFiles(NamedTuple):
    name: str
    config: Any
    processor: Any
    read_tensors: Callable[[], dict[str, torch.Tensor]]


def from_folder(files: ModelFiles) -> VisionFiles:
    def read_tensors() -> dict[str, torch.Tensor]:
        tensors: dict[str, torch.Tensor] = {}
        for file in files.weights:
            with open_tensors(file) as stored:
                names = (name for name in stored.offset_keys() if not is_text_tensor(name))
                tensors |= {name: stored.get_tensor(name) for name in names if "audio" not in name}
        return tensors

    config = transformers.AutoConfig.from_pretrained(files.path, local_files_only=True)
    processor = load_processor(files.path, config.model_type)
    return VisionFiles(files.path.name, config, processor, read_tensors)


def from_projector(projector: Projector, tokenizer: StandaloneTokenizer) -> VisionFiles:
    kind, settings = projector.kind, projector.settings()
    # The text model is never run. It only has to be as wide as the encoder's result.
    text = {"hidden_size": projector.stated["projection_dim"], "head_dim": 8}
    text |= {"num_attention_heads": 1, "num_key_value_heads": 1}
    config = transformers.AutoConfig.for_model(
        kind.model_type, text_config=text, vision_config=settings.vision, **settings.config
    )
    config.image_token_id = tokenizer.backend.token_to_id(kind.tokens["image_token"])
    named = {"pad_token": kind.tokens["image_token"], **kind.tokens}  # nothing is ever padded
    with tempfile.TemporaryDirectory() as name:  # processors are only built from files
        folder = Path(name)
        tokenizer.backend.save(str(folder / "tokenizer.json"), pretty=False)
        for file, values in {
            "tokenizer_config.json": named | {"tokenizer_class": "PreTrainedTokenizerFast"},
            "preprocessor_config.json": settings.processor,
            "processor_config.json": settings.processor,
        }.items():
            (folder / file).write_text(json.dumps(values))
        processor = load_processor(folder, kind.model_type)

    def read_tensors() -> dict[str, torch.Tensor]:
        return {name: torch.tensor(values) for name, values in projector.tensors()}

    return VisionFiles(projector.file.name, config, processor, read_tensors)


def load_processor(folder: Path, model_type: str) -> Any:
    """Load it without its parts for video and sound, which need libraries that we don't ship."""
    owner = PROCESSOR_FOLDERS.get(model_type, model_type)
    if owner == "pixtral" and not find_spec("torchvision"):
        # Its processor imports one helper from torchvision's variant. Pillow's has the same one.
        name = "transformers.models.pixtral.image_processing_{}pixtral"
        sys.modules.setdefault(name.format(""), import_module(name.format("pil_")))
    module = import_module(f"transformers.models.{owner}.processing_{owner}")
    kind = getattr(module, PROCESSOR_MAPPING_NAMES[model_type])
    parts = dict.fromkeys(kind.get_attributes())
    for name, auto in (("image_processor", "AutoImageProcessor"), ("tokenizer", "AutoTokenizer")):
        parts[name] = getattr(transformers, auto).from_pretrained(
            folder, trust_remote_code=False, local_files_only=True
        )
    stated, _ = kind.get_processor_dict(folder, local_files_only=True)
    taken = inspect.signature(kind.__init__).parameters
    options = {name: value for name, value in stated.items() if name in taken}
    lenient = type(kind.__name__, (kind,), {"check_argument_for_proper_class": lambda *_: None})
    return lenient(**options | parts)
