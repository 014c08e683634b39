"""A model's own processor and vision encoder, without its text model."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from threading import Event as CancelFlag
from typing import Any, NamedTuple

import torch
import transformers

from tokenglass.core.errors import Cancelled
from tokenglass.core.messages import Picture
from tokenglass.core.picture_tokens import GRID
from tokenglass.core.pictures import as_image
from tokenglass.formats.folder_reader import is_text_tensor
from tokenglass.formats.reader import missing_weights_error
from tokenglass.kernels.layout import Floats
from tokenglass.runners.transformers.precision import choose_dtype
from tokenglass.runners.transformers.vision_files import VisionFiles
from tokenglass.runners.transformers.vision_layers import use_kernels

SMALL_VOCABULARY = 8


class Layout(NamedTuple):
    expansion: str  # what takes the place of the template's mark for the picture
    tokens: int  # of those, the ones that the encoder fills
    columns: int  # in a row of them


class Vision:
    def __init__(self, files: VisionFiles, device: str, threads: int, may_quantise: bool) -> None:
        transformers.logging.disable_progress_bar()
        self._files = files
        self._device = device
        self._threads = threads
        self._uses_kernels = may_quantise and device == "cpu"
        self._config, self._processor = files.config, files.processor
        # The processor's latest result, since a picture is encoded right after it is laid out.
        self._last: tuple[Picture, Any] | None = None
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
        self._last = None
        with _interruptible(model, cancel), _using_threads(self._threads):
            found = model.get_image_features(
                **{name: value for name, value in inputs.items() if name in wanted},
                return_dict=True,
            )
        rows = [each.reshape(-1, each.shape[-1]) for each in found.pooler_output]
        return torch.cat(rows).float().numpy(force=True)

    def _inputs(self, picture: Picture) -> Any:
        if not (last := self._last) or last[0] != picture:
            inputs = self._processor(
                text=[self.placeholder],
                images=[as_image(picture)],
                return_tensors="pt",
                add_special_tokens=False,
            )
            last = self._last = picture, inputs
        return last[1]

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
        tensors = self._files.read_tensors()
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
            raise missing_weights_error(self._files.name, missing[0])
        if self._uses_kernels and model.dtype == torch.float32:
            use_kernels(model, self._threads)
        return model.eval()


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
