"""Models in the Hugging Face cache, which other programs share."""

import re
from pathlib import Path
from typing import NamedTuple

from tokenglass.core.errors import ModelError
from tokenglass.core.paths import without_length_limit
from tokenglass.models.folder import check_model_folder
from tokenglass.models.gguf_files import gguf_files

WORD = r"\w[\w.+-]*"
GGUF_PATH = re.compile(rf"({WORD}/)*{WORD}\.gguf", re.ASCII)
HUB_NAME = re.compile(
    rf"({WORD}/{WORD})/({GGUF_PATH.pattern})|((?:{WORD}/)?{WORD}(?<!\.gguf))", re.ASCII
)
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json")


class HubName(NamedTuple):
    """owner/name, or owner/name/file.gguf."""

    repository: str
    file: str = ""

    @classmethod
    def parse(cls, text: str) -> "HubName":
        if not (found := HUB_NAME.fullmatch(text)):
            raise ModelError(f"{text} is neither a folder nor a Hugging Face id (owner/name).")
        return cls(found[1] or found[4], found[2] or "")

    def __str__(self) -> str:
        return f"{self.repository}/{self.file}" if self.file else self.repository

    @property
    def folder(self) -> Path:
        return cache_root() / f"models--{self.repository.replace('/', '--')}"

    def gguf_files_on_disk(self) -> list[str]:
        snapshots = self.folder.glob("snapshots/*")
        return sorted({f.relative_to(s).as_posix() for s in snapshots for f in s.rglob("*.gguf")})

    def cached(self) -> Path | None:
        """Return the model's folder or file, if all of it is in the cache."""
        try:
            main = (self.folder / "refs" / "main").read_text().strip()
        except (OSError, ValueError):
            main = ""
        for snapshot in sorted(self.folder.glob("snapshots/*"), key=lambda each: each.name != main):
            try:
                if self.file:
                    return gguf_files(snapshot / self.file)[0]
                check_model_folder(snapshot, self.repository)
            except (OSError, ModelError):
                continue
            if any((snapshot / file).exists() for file in TOKENIZER_FILES):
                return snapshot
        return None


def cache_root() -> Path:
    from huggingface_hub import constants

    return without_length_limit(Path(constants.HF_HUB_CACHE))
