"""A model to load: its description, and a reader for its tensors when they are needed."""

from functools import cached_property
from typing import TYPE_CHECKING

from tokenglass.core.heavy_imports import importing_torch
from tokenglass.core.model_files import ModelFiles
from tokenglass.formats.description import (
    Description,
    describe_files,
    description_file,
    load_description,
    save_description,
)
from tokenglass.formats.reader import ModelReader, RowReader

if TYPE_CHECKING:
    from tokenglass.formats.gguf_weights import GgufWeights


class ModelSource:
    """With a saved description, torch and transformers are imported only to read safetensors."""

    def __init__(self, files: ModelFiles | None, name: str) -> None:
        """With no files, `name` is a shape, or a config.json, to fill with random weights."""
        self.name = name
        self._files = files
        self.weight_files = files.weights if files else []
        self.description = self._saved_or_new_description(files) if files else self._describe()

    @property
    def is_random(self) -> bool:
        return self._files is None

    @property
    def is_gguf(self) -> bool:
        return self._files is not None and not self._files.path.is_dir()

    @property
    def reader(self) -> RowReader:
        return self.gguf if self.is_gguf else self._through_transformers

    @cached_property
    def _through_transformers(self) -> ModelReader:
        with importing_torch():
            import transformers

            transformers.logging.set_verbosity_error()
            if self._files is None:
                from tokenglass.formats.random_reader import RandomReader

                return RandomReader(self.name)
            from tokenglass.formats.folder_reader import FolderReader

            return FolderReader(self._files.path, self.weight_files, self.name)

    @cached_property
    def gguf(self) -> "GgufWeights":
        """Reads a GGUF file's tensors without torch."""
        from tokenglass.formats.gguf_weights import GgufWeights

        return GgufWeights(self.weight_files, self.name)

    def _saved_or_new_description(self, files: ModelFiles) -> Description:
        file = description_file(files)
        if (description := load_description(file)) is None:
            description = self._describe()
            save_description(file, description)
        return description

    def _describe(self) -> Description:
        if self.is_gguf:
            from tokenglass.formats.gguf_description import describe_gguf

            return describe_gguf(self.gguf)
        with importing_torch():
            return describe_files(self._through_transformers)
