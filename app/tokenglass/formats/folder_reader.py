"""A Hugging Face folder: config.json, tokenizer files and safetensors."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.models.auto import configuration_auto, modeling_auto

from tokenglass.arch.registry import all_families
from tokenglass.core.errors import ModelError, first_line
from tokenglass.formats.reader import Rows, missing_weights_error
from tokenglass.formats.safetensors_files import open_tensors
from tokenglass.kernels.layout import FP4, FP4_VALUES, Floats

# In a model that also sees images, these come before the text decoder's names.
TEXT_PREFIXES = {
    "model.language_model.": "model.",
    "language_model.": "",
    "model.text_model.": "model.",
    "model.llm.": "model.",
}
PROCESSOR_TEMPLATE = "chat_template.json"
FP8_SCALE = "_scale_inv"  # follows the name of its weights
MXFP4_CODES = "_blocks"
MXFP4_SCALES = "_scales"
# Inkling's experts. In NVFP4 they have all three beside them, and in MXFP8 only the first.
BLOCK_SCALES, LARGEST, DIVISOR = "_scale", "_amax", "_outer_scale_denominator"
# Both values of each byte, doubled.
MXFP4_PAIRS = np.array([(FP4_VALUES[n & 15], FP4_VALUES[n >> 4]) for n in range(256)], np.float32)


class FolderReader:
    def __init__(self, folder: Path, files: list[Path], name: str) -> None:
        self.folder = folder
        self.name = name
        self.config = _read_config(folder, name)
        self.generation: dict[str, Any] = {}
        if (folder / "generation_config.json").exists():
            self.generation = transformers.GenerationConfig.from_pretrained(folder).to_diff_dict()
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._places: dict[str, tuple[Path, str]] = {}
        for file in files:
            with open_tensors(file) as stored:
                for key in stored.offset_keys():
                    self.shapes[text_name(key)] = tuple(stored.get_slice(key).get_shape())
                    self._places[text_name(key)] = file, key
        self._mxfp4: dict[str, str] = {}  # each one's module, by the name that it is shown under
        for key in [key for key in self.shapes if key.endswith(MXFP4_CODES)]:
            module = key.removesuffix(MXFP4_CODES)
            if self.shapes.pop(module + MXFP4_SCALES, None) == self.shapes[key][:-1]:
                *outer, blocks, pairs = self.shapes.pop(key)
                self.shapes[f"{module}.weight"] = (*outer, 2 * blocks * pairs)
                self._mxfp4[f"{module}.weight"] = module
        for key, shape in self.shapes.items():
            if key + LARGEST in self.shapes:  # it has two values in a byte
                self.shapes[key] = *shape[:-1], 2 * shape[-1]
        quantisation = getattr(self.config, "quantization_config", None) or {}
        self._fp8_block = quantisation.get("weight_block_size")

    def tokenizer(self) -> Any:
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                self.folder, trust_remote_code=False, local_files_only=True
            )
        except Exception as error:
            raise ModelError(
                f"The tokenizer of {self.name} can't be read ({first_line(error)}). "
                "Get the model again."
            ) from error
        if not tokenizer.encode("a", add_special_tokens=False):  # built empty, for want of files
            raise ModelError(f"{self.name} has no tokenizer files. Get the whole model again.")
        # A model that sees keeps its template with its processor. The tokenizer may have none.
        if hasattr(self.config, "vision_config") and (self.folder / PROCESSOR_TEMPLATE).is_file():
            stated = json.loads((self.folder / PROCESSOR_TEMPLATE).read_bytes())
            tokenizer.chat_template = stated.get("chat_template") or tokenizer.chat_template
        return tokenizer

    def read(self, rows: Rows) -> Floats:
        if module := self._mxfp4.get(rows.tensor):
            codes = self._slice(rows._replace(tensor=module + MXFP4_CODES)).numpy()
            exponents = self._slice(rows._replace(tensor=module + MXFP4_SCALES)).numpy()
            scales = np.ldexp(np.float32(1), exponents.astype(np.int32) - 128)
            blocks = MXFP4_PAIRS[codes].reshape(*scales.shape, -1) * scales[..., None]
            return np.reshape(blocks, (len(codes), -1))
        stored = self._slice(rows)
        if rows.tensor.endswith("_weight") and rows.tensor + BLOCK_SCALES in self._places:
            return self._in_scaled_blocks(rows, stored)
        values = stored.to(torch.float32)
        if stored.itemsize == 1:
            values *= self._fp8_scales(rows, values.shape[1])
        return values.numpy()

    def quantised_bits(self, tensor: str) -> int | None:
        return FP4 if tensor in self._mxfp4 else None

    def _slice(self, rows: Rows) -> torch.Tensor:
        file, key = self._places[rows.tensor]
        index = [slice(None)] if rows.transposed else []
        index.append(slice(rows.start, rows.end))
        if rows.expert is not None:
            index.insert(0, slice(rows.expert, rows.expert + 1))
        with open_tensors(file) as stored:  # opened anew, or every page read would stay mapped
            found: torch.Tensor = stored.get_slice(key)[tuple(index)]
            found = found if rows.expert is None else found[0]
            found = found.T if rows.transposed else found
            return found.clone(memory_format=torch.contiguous_format)

    def _in_scaled_blocks(self, rows: Rows, stored: torch.Tensor) -> Floats:
        """Decode rows of an expert in NVFP4 or MXFP8."""
        scales = self._slice(rows._replace(tensor=rows.tensor + BLOCK_SCALES)).float()
        if stored.dtype == torch.uint8:
            largest, divisor = (self._whole(rows.tensor + each) for each in (LARGEST, DIVISOR))
            values = torch.from_numpy(MXFP4_PAIRS[stored.numpy()])
            scales *= largest[rows.expert] / divisor / 2
        else:
            values, scales = stored.float(), torch.exp2(scales - 127)
        return (values.view(*scales.shape, -1) * scales[..., None]).flatten(1).numpy()

    def _whole(self, tensor: str) -> torch.Tensor:
        if tensor not in self._places:
            raise missing_weights_error(self.name, tensor)
        file, key = self._places[tensor]
        with open_tensors(file) as stored:
            values: torch.Tensor = stored.get_tensor(key).to(torch.float32, copy=True)
        return values

    def _fp8_scales(self, rows: Rows, columns: int) -> torch.Tensor:
        """Return each weight's scale. A file has one for a matrix, or for each block of it."""
        scales = self._whole(rows.tensor + FP8_SCALE)
        scales = scales if rows.expert is None else scales[rows.expert]
        if scales.numel() == 1:
            return scales.reshape(1, 1)
        height, width = self._fp8_block or (1, columns)
        return scales[torch.arange(rows.start, rows.end) // height][
            :, torch.arange(columns) // width
        ]


def is_text_tensor(key: str) -> bool:
    """Tell whether a tensor of a model that also sees images belongs to its text decoder."""
    return key.startswith((*TEXT_PREFIXES, "lm_head.", "mtp."))


def text_name(key: str) -> str:
    """Return the name that a tensor would have in a model that only reads text."""
    for prefix, replacement in TEXT_PREFIXES.items():
        if key.startswith(prefix):
            return replacement + key.removeprefix(prefix)
    return key


def _has_known_text_part(stated: dict[str, Any]) -> bool:
    text_type = (stated.get("text_config") or {}).get("model_type")
    return stated["model_type"] in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES and any(
        text_type in family.model_types for family in all_families()
    )


def _read_config(folder: Path, name: str) -> Any:
    stated, _ = transformers.PreTrainedConfig.get_config_dict(folder, local_files_only=True)
    family = stated.get("model_type")
    if family not in configuration_auto.CONFIG_MAPPING:
        if "auto_map" in stated:
            raise ModelError(
                f"{name} needs code of its own to run, and Tokenglass never runs a model's code. "
                "Choose another model."
            )
        raise ModelError(
            f"{name} is of a kind ({family}) that transformers {transformers.__version__} "
            "doesn't know. Choose another model."
        )
    is_encoder = family in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if (
        not (
            family in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
            or _has_known_text_part(stated)
        )
        or stated.get("is_encoder_decoder")
        or (is_encoder and not stated.get("is_decoder"))
    ):
        raise ModelError(
            f"{name} is a {family} model, which can't chat: it is not a causal language model. "
            "Choose a text generation model."
        )
    return transformers.AutoConfig.from_pretrained(
        folder, trust_remote_code=False, local_files_only=True
    )
