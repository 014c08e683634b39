"""A model's own processor and vision encoder, without its text model."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from threading import Event as CancelFlag
from typing import Any, NamedTuple

import torch
import transformers
from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES

from tokenglass.core.errors import Cancelled
from tokenglass.core.messages import Picture
from tokenglass.core.picture_tokens import GRID
from tokenglass.core.pictures import as_image
from tokenglass.formats.folder_reader import is_text_tensor
from tokenglass.formats.reader import missing_weights_error
from tokenglass.formats.safetensors_files import open_tensors
from tokenglass.kernels.layout import Floats
from tokenglass.runners.transformers.precision import choose_dtype

PROCESSOR_FOLDERS = {"mistral3": "pixtral", "qwen3_5": "qwen3_vl", "qwen3_5_moe": "qwen3_vl"}
SMALL_VOCABULARY = 8


class Layout(NamedTuple):
    expansion: str  # what takes the place of the template's mark for the picture
    tokens: int  # of those, the ones that the encoder fills
    columns: int  # in a row of them


class Vision:
    def __init__(self, folder: Path, files: list[Path], device: str, threads: int) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._folder = folder
        self._files = files
        self._device = device
        self._threads = threads
        self._config = transformers.AutoConfig.from_pretrained(folder, local_files_only=True)
        self._processor = _processor(folder, self._config.model_type)
        self.placeholder = str(self._processor.image_token)
        self.token_id = int(self._config.image_token_id)

    def layout(self, picture: Picture) -> Layout:
        inputs = self._inputs(picture)
        token_ids = inputs["input_ids"][0].tolist()
        expansion = self._processor.tokenizer.decode(token_ids, clean_up_tokenization_spaces=False)
        columns = GRID
        if "image_grid_thw" in inputs:
            columns = (
                int(inputs["image_grid_thw"][0, 2]) // self._processor.image_processor.merge_size
            )
        return Layout(expansion, token_ids.count(self.token_id), columns)

    @torch.inference_mode()
    def encode(self, picture: Picture, cancel: CancelFlag) -> Floats:
        """Return the rows that take the place of the picture's token embeddings."""
        model = self._model
        wanted = inspect.signature(model.get_image_features).parameters
        inputs = self._inputs(picture).to(model.device, model.dtype)
        with _interruptible(model, cancel), _using_threads(self._threads):
            found = model.get_image_features(
                **{name: value for name, value in inputs.items() if name in wanted},
                return_dict=True,
            )
        rows = [each.reshape(-1, each.shape[-1]) for each in found.pooler_output]
        return torch.cat(rows).float().numpy(force=True)

    def _inputs(self, picture: Picture) -> Any:
        return self._processor(
            text=[self.placeholder],
            images=[as_image(picture)],
            return_tensors="pt",
            add_special_tokens=False,
        )

    @cached_property
    def _model(self) -> Any:
        """Only the whole model's class can encode, so it is built around a tiny text model."""
        stated = self._config.to_dict()
        text = stated["text_config"]
        text |= {"num_hidden_layers": 1, "intermediate_size": 8, "pad_token_id": 0}
        text |= {name: SMALL_VOCABULARY for name in text if name.startswith("vocab_size")}
        text |= {name: 8 for name in text if name.endswith("intermediate_size")}
        text |= {"layer_types": ["full_attention"]} if text.get("layer_types") else {}
        text |= {"num_kv_shared_layers": 0} if "num_kv_shared_layers" in text else {}
        text.pop("per_layer_config", None)
        stated.pop("quantization_config", None)
        stated |= {"audio_config": None} if "audio_config" in stated else {}
        config = type(self._config).from_dict(stated)
        tensors: dict[str, torch.Tensor] = {}
        for file in self._files:
            with open_tensors(file) as stored:
                names = (name for name in stored.offset_keys() if not is_text_tensor(name))
                tensors |= {name: stored.get_tensor(name) for name in names if "audio" not in name}
        parameters = sum(tensor.numel() for tensor in tensors.values())
        model, loading = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[
            type(config)
        ].from_pretrained(
            None,
            config=config,
            state_dict=tensors,
            dtype=choose_dtype("auto", self._device, parameters, "gemma" in config.model_type),
            device_map=self._device,
            output_loading_info=True,
        )
        if missing := sorted(name for name in loading["missing_keys"] if not is_text_tensor(name)):
            raise missing_weights_error(self._folder.name, missing[0])
        return model.eval()


def _processor(folder: Path, model_type: str) -> Any:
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


@contextmanager
def _interruptible(model: Any, cancel: CancelFlag) -> Iterator[None]:
    def check(*_: object) -> None:
        if cancel.is_set():
            raise Cancelled

    lists = (each for each in model.modules() if isinstance(each, torch.nn.ModuleList))
    hooks = [block.register_forward_pre_hook(check) for blocks in lists for block in blocks]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


@contextmanager
def _using_threads(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
