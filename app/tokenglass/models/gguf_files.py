"""Finds the files of a GGUF model, which may be split into several."""

import re
from pathlib import Path

from tokenglass.core.errors import ModelError
from tokenglass.core.model_files import is_projector
from tokenglass.formats.gguf_header import is_gguf

# Drafters that can't run alone, and importance matrices. A model may have "-MTP" or "-imatrix" too.
HELPER_FILE = re.compile(r"(^|/)((mtp|eagle3|dflash|dspark)[-/]|imatrix)|\.imatrix\.gguf$", re.I)
SPLIT_NAME = re.compile(r"(.+)-\d{5}-of-(\d{5})\.gguf")


def part_names(name: str) -> list[str]:
    if not (split := SPLIT_NAME.fullmatch(name)):
        return [name]
    return [f"{split[1]}-{n + 1:05}-of-{split[2]}.gguf" for n in range(max(int(split[2]), 1))]


def is_first_part(name: str) -> bool:
    """Tell whether a model that can chat starts in this file."""
    return part_names(name)[0] == name and not (is_projector(name) or HELPER_FILE.search(name))


def gguf_files(chosen: Path) -> list[Path]:
    files = [chosen.with_name(name) for name in part_names(chosen.name)]
    for file in files:
        try:
            if not is_gguf(file):
                raise ModelError(f"{file} is not a GGUF file. Choose one, or a model's folder.")
        except OSError as error:
            raise ModelError(f"{file} can't be read: {error.strerror}.") from error
    return files
