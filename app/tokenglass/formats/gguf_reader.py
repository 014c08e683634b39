"""A GGUF file, presented as transformers would have the same model."""

from pathlib import Path
from typing import Any

import transformers

from tokenglass.formats.gguf_tokenizer import read_generation, read_tokenizer
from tokenglass.formats.gguf_weights import GgufWeights


class GgufReader(GgufWeights):
    def __init__(self, files: list[Path], name: str) -> None:
        super().__init__(files, name)
        with self._explaining_settings():
            self.config = transformers.AutoConfig.for_model(**self._values.values)
            self.generation = read_generation(self._metadata)

    def tokenizer(self) -> Any:
        return read_tokenizer(self._metadata)
