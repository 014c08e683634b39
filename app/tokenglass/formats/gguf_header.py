"""Reads a GGUF file's metadata and list of tensors.

The gguf package's reader makes an array for every token, which takes many seconds and hundreds of
megabytes with a large vocabulary; that of transformers refuses common tensor types.
"""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenglass.core.errors import ModelError

MAGIC = b"GGUF"
VERSIONS = (2, 3)
NUMBER_FORMATS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
STRING, ARRAY = 8, 9


@dataclass(frozen=True)
class GgufTensor:
    file: Path
    shape: tuple[int, ...]  # outermost first, as in torch
    type_id: int
    offset: int


@dataclass(frozen=True)
class GgufHeader:
    metadata: dict[str, Any]
    tensors: dict[str, GgufTensor]


def is_gguf(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(MAGIC)) == MAGIC


def damaged_error(file: Path) -> ModelError:
    return ModelError(f"{file} is cut short or damaged. Delete it and download it again.")


def read_header(file: Path) -> GgufHeader:
    try:
        with (
            file.open("rb") as stream,
            mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            return _Reader(data).header(file)
    except (struct.error, LookupError, ValueError, TypeError, ArithmeticError, RecursionError):
        raise damaged_error(file) from None


class _Reader:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._at = len(MAGIC)

    def header(self, file: Path) -> GgufHeader:
        version, tensor_count, key_count = self._numbers("IQQ")
        if version not in VERSIONS:
            raise ModelError(f"{file} is in GGUF version {version}; Tokenglass reads 2 and 3.")
        metadata = {
            self._string(): self._value(*self._numbers("I")) for _ in self._times(key_count)
        }
        entries: list[tuple[Any, ...]] = []
        for _ in self._times(tensor_count):
            name, (dimensions,) = self._string(), self._numbers("I")
            entries.append((name, self._numbers(f"{dimensions}Q")[::-1], *self._numbers("IQ")))
        start = self._at + -self._at % metadata.get("general.alignment", 32)
        tensors = {
            name: GgufTensor(file, shape, kind, start + at) for name, shape, kind, at in entries
        }
        return GgufHeader(metadata, tensors)

    def _times(self, count: int) -> range:
        if count > min(len(self._data) - self._at, 10**7):
            raise ValueError("more entries than a model has")
        return range(count)

    def _numbers(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._data, self._at)
        self._at += struct.calcsize(f"<{layout}")
        return values

    def _string(self) -> str:
        (length,) = self._numbers("Q")
        self._at += len(self._times(length))
        return self._data[self._at - length : self._at].decode(errors="replace")

    def _value(self, kind: int) -> Any:
        if kind == STRING:
            return self._string()
        if kind != ARRAY:
            return self._numbers(NUMBER_FORMATS[kind])[0]
        kind, count = self._numbers("IQ")
        if kind in NUMBER_FORMATS:
            return list(self._numbers(f"{len(self._times(count))}{NUMBER_FORMATS[kind]}"))
        if kind == STRING:
            return self._strings(count)
        return [self._value(kind) for _ in self._times(count)]

    def _strings(self, count: int) -> list[str]:
        """A vocabulary has hundreds of thousands, so this loop makes as few calls as it can."""
        data, at, found = self._data, self._at, []
        length_at = struct.Struct("<Q").unpack_from
        for _ in self._times(count):
            start = at + 8
            at = start + length_at(data, at)[0]
            found.append(data[start:at].decode(errors="replace"))
        self._at = at
        return found
