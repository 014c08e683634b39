"""Reads a GGUF file's tensors without torch, by transformers' names and in its order."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.family import Order
from tokenglass.core.errors import ModelError, first_line
from tokenglass.formats.gguf_config import read_config, read_family
from tokenglass.formats.gguf_header import GgufTensor, damaged_error, read_header
from tokenglass.formats.gguf_tensors import byte_count, format_for, read_rows, stored_rows
from tokenglass.formats.reader import Rows, unknown_tensor_error
from tokenglass.kernels.layout import Bytes, Floats

# RoPE's factors go into the config. The others serve pictures and sound, in Ollama's files.
NOT_WEIGHTS_OF_TEXT = re.compile(
    r"rope_(freqs|factors_long|factors_short)\.weight|(v|a|mm|mtp)\..*"
)
IN_A_LAYER = re.compile(r"blk\.(\d+)\.(.*)")
CONVOLUTIONS = ("ssm_conv1d.weight", "shortconv.conv.weight")


class GgufWeights:
    def __init__(self, files: list[Path], name: str) -> None:
        self.name = name
        headers = [read_header(file) for file in files]
        self.metadata = headers[0].metadata
        stored = {key: tensor for header in headers for key, tensor in header.tensors.items()}
        for tensor in stored.values():
            end = tensor.offset + byte_count(tensor, math.prod(tensor.shape))
            if end > tensor.file.stat().st_size:
                raise damaged_error(tensor.file)
        self._read_config(stored)
        self._tensors: dict[str, GgufTensor] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        for key, tensor in stored.items():
            if ours := self._rename(key):
                self._tensors[ours] = tensor
                self.shapes[ours] = _unsqueezed(key, tensor.shape)

    @cached_property
    def config(self) -> Any:
        import transformers

        with self.explaining_settings():
            return transformers.AutoConfig.for_model(**self.values.values)

    def read(self, rows: Rows) -> Floats:
        values = read_rows(self._tensors[rows.tensor], *self._numbers(rows))
        if (order := self.column_order(rows.tensor)) is not None:
            values = values[:, order]
        values = values.reshape(-1, *self.shapes[rows.tensor][1 if rows.expert is None else 2 :])
        return self._family.from_gguf(rows.tensor, values)

    def quantised_bits(self, tensor: str) -> int | None:
        return format_for(self._tensors[tensor]) if tensor in self._tensors else None

    def type_of(self, tensor: str) -> int:
        """Return the number of its type in ggml."""
        return self._tensors[tensor].type_id

    def read_stored(self, rows: Rows) -> Bytes:
        """Return rows as the file has them, whose columns may be in `column_order`."""
        return stored_rows(self._tensors[rows.tensor], *self._numbers(rows))

    def column_order(self, tensor: str) -> Order | None:
        """For each of a tensor's columns, return its place in the file; None if it is the same."""
        return self._family.gguf_column_order(tensor, self.values)

    def _numbers(self, rows: Rows) -> tuple[Order, int]:
        """Return the rows' numbers in the file, and their width."""
        count, *inner = self.shapes[rows.tensor][0 if rows.expert is None else 1 :]
        numbers = np.arange(rows.start, rows.end)
        if (order := self._family.gguf_row_order(rows.tensor, count, self.values)) is not None:
            numbers = order[numbers]
        return numbers + (rows.expert or 0) * count, math.prod(inner)

    def _read_config(self, stored: dict[str, GgufTensor]) -> None:
        def factors(key: str) -> Any:
            if key not in stored:
                return None
            return read_rows(stored[key], np.arange(1), stored[key].shape[0])[0].tolist()

        with self.explaining_settings():
            self._family = read_family(self.metadata, self.name)
            shapes = {key: tensor.shape for key, tensor in stored.items()}
            self.values = ModelConfig(read_config(self.metadata, shapes, factors, self.name))

    @contextmanager
    def explaining_settings(self) -> Iterator[None]:
        try:
            yield
        except KeyError as error:
            raise ModelError(
                f"{self.name} is not a whole language model: it lacks {error}."
            ) from error
        except (TypeError, ValueError, ArithmeticError, IndexError) as error:
            raise ModelError(
                f"The settings in {self.name} don't fit together ({first_line(error)}). "
                "Get the file again."
            ) from error

    def _rename(self, key: str) -> str | None:
        """Return a tensor's name in safetensors, or None if we have no use for it."""
        if NOT_WEIGHTS_OF_TEXT.fullmatch(key):
            return None
        family = self._family
        layer, inner = (int(m[1]), m[2]) if (m := IN_A_LAYER.fullmatch(key)) else (None, key)
        own_layers = self.values["num_hidden_layers"]
        if layer is None:
            name = _renamed(inner, family.gguf_outer_modules)
        elif not own_layers <= layer < self._block_count:
            name = _renamed(inner, family.gguf_layer_modules, f"model.layers.{layer}.")
        elif layer == own_layers and family.draft_head_modules:
            prefix = f"{family.draft_head_modules['layers']}.0."
            in_layer = _renamed(inner, family.gguf_layer_modules, prefix)
            return in_layer or _renamed(inner, family.gguf_draft_head_modules)
        else:
            return None  # it only drafts, in a way that we don't know
        if not name:
            raise unknown_tensor_error(self.name, key)
        return name

    @property
    def _block_count(self) -> int:
        return int(self.metadata[f"{self.metadata['general.architecture']}.block_count"])


def _renamed(name: str, modules: Mapping[str, str], prefix: str = "") -> str | None:
    if name in modules:
        return prefix + modules[name]
    module, _, kind = name.rpartition(".")
    is_known = module in modules and kind in ("weight", "bias")
    return f"{prefix}{modules[module]}.{kind}" if is_known else None


def _unsqueezed(key: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Put back the dimensions of size 1 that GGUF leaves out."""
    if key.endswith(CONVOLUTIONS):
        return shape[0], 1, shape[-1]
    return (1, shape[-1]) if "gate_inp_shexp" in key else shape
