"""Where a model comes from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


def is_projector(name: str) -> bool:
    return "mmproj" in name.lower()


@dataclass(frozen=True)
class ModelFiles:
    path: Path  # a folder, or a GGUF file
    weights: list[Path]

    @property
    def projectors(self) -> list[Path]:
        """The mmproj files that lie with a GGUF file. Any may be its vision encoder."""
        folder = self.path.parent
        # A repository may keep each quantisation in a folder of its own.
        folders = [folder, *[folder.parent] * (folder.parent.parent.name == "snapshots")]
        return [file for each in folders for file in each.glob("*.gguf") if is_projector(file.name)]

    @property
    def has_processor(self) -> bool:
        """Whether the files that say how to prepare a picture are there."""
        names = "preprocessor_config.json", "processor_config.json"
        return any((self.path / name).is_file() for name in names)


_LLAMA_3 = {"vocab_size": 128_256, "max_position_embeddings": 131_072, "rope_theta": 500_000.0}
_HEADS = {"num_attention_heads": 32, "num_key_value_heads": 8}
RANDOM_SHAPES: dict[str, dict[str, Any]] = {  # for `bench --random-weights`
    "llama-3.1-8b": {
        **_LLAMA_3,
        **_HEADS,
        "hidden_size": 4096,
        "intermediate_size": 14_336,
        "num_hidden_layers": 32,
    },
    "llama-3.2-1b": {
        **_LLAMA_3,
        **_HEADS,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "tie_word_embeddings": True,
    },
}
