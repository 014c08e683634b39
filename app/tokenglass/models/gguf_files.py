"""Finds the files of a GGUF model, which may be split into several."""

import re
from pathlib import Path

from tokenglass.core.errors import ModelError
from tokenglass.core.gguf_header import is_gguf

SPLIT_NAME = re.compile(r"(.+)-\d{5}-of-(\d{5})\.gguf")


def gguf_files(chosen: Path) -> list[Path]:
    files = [chosen]
    if split := SPLIT_NAME.fullmatch(chosen.name):
        stem, count = split.groups()
        files = [chosen.with_name(f"{stem}-{n + 1:05}-of-{count}.gguf") for n in range(int(count))]
    for file in files:
        try:
            if not is_gguf(file):
                raise ModelError(f"{file} is not a GGUF file. Choose one, or a model's folder.")
        except OSError as error:
            raise ModelError(f"{file} can't be read: {error.strerror}.") from error
    return files
