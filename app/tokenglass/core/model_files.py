"""Where a model was found."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ModelFiles:
    path: Path  # a folder, or a GGUF file
    weights: list[Path]
