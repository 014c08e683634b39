"""A well-known model's shape with random weights, to measure speed without any files."""

import math
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models
from transformers.core_model_loading import revert_weight_conversion

from tokenglass.core.model_files import RANDOM_SHAPES
from tokenglass.formats.folder_reader import text_name
from tokenglass.formats.reader import Rows
from tokenglass.kernels.layout import Floats

SPREAD = 0.01
DISTINCT_VALUES = 1_000_003  # repeated as needed; a prime, so that rows differ


class RandomReader:
    def __init__(self, shape: str) -> None:
        """`shape` is one of RANDOM_SHAPES, or the path of a config.json."""
        self.name = shape
        self.generation: dict[str, Any] = {}
        if shape in RANDOM_SHAPES:
            self.config = transformers.LlamaConfig(**RANDOM_SHAPES[shape])
        else:
            whole = transformers.AutoConfig.from_pretrained(
                shape, trust_remote_code=False, local_files_only=True
            )
            self.config = whole.get_text_config(decoder=True)
        self._random = np.random.default_rng(0)
        self._values = SPREAD * self._random.standard_normal(DISTINCT_VALUES, np.float32)
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(self.config)
            tensors = revert_weight_conversion(model, model.state_dict())  # as files have them
        self.stored_names = {text_name(name): name for name in tensors}
        self.shapes = {text_name(name): tuple(tensor.shape) for name, tensor in tensors.items()}
        if getattr(self.config, "tie_word_embeddings", False):
            self.shapes.pop("lm_head.weight", None)

    def tokenizer(self) -> Any:
        words = {f"w{number}": number for number in range(self.config.vocab_size)}
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=Tokenizer(models.WordLevel(words, unk_token="w0"))
        )

    def read(self, rows: Rows) -> Floats:
        stored = self.shapes[rows.tensor][0 if rows.expert is None else 1 :]
        shape = rows.end - rows.start, *(stored[:1] if rows.transposed else stored[1:])
        if len(shape) == 1:
            return np.ones(shape, np.float32)
        values = np.roll(self._values, self._random.integers(DISTINCT_VALUES))
        return np.resize(values, math.prod(shape)).reshape(shape)

    def quantised_bits(self, tensor: str) -> int | None:
        return None
