"""What a model family must state. Each file in families/ has one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.spec import LayerSpec, ModelSpec
from tokenglass.kernels.layout import Floats

Places = str | tuple[str, ...]
Values = dict[str, Any]
Order = NDArray[np.int64]


class GgufFacts(NamedTuple):
    stated: Mapping[str, Any]  # the file's metadata, without the architecture before its keys
    shapes: Mapping[str, tuple[int, ...]]  # of its tensors, under its own names


class Rearranged(NamedTuple):
    """A small weight that a model's files hold in another arrangement than the pass needs."""

    tensor: str
    shape: tuple[int, ...]  # as stored, but for dimensions of size 1
    arrange: Callable[[Floats], Floats]


class Family(ABC):
    name: str  # as people write it
    model_types: tuple[str, ...]  # in config.json. A GGUF file is read as the first.
    # The model types that pair this text model with a vision encoder, and that we can run.
    picture_model_types: tuple[str, ...] = ()
    defaults: Mapping[str, Any]  # for values that a config.json may leave out

    # For each name in a layer's spec, its module or tensor in safetensors. Where checkpoints
    # differ, the first that exists counts. {} stands for an expert's number. Matrices that share a
    # module are stored one below the other, unless `run_length` says otherwise.
    layer_modules: Mapping[str, Places]
    outer_modules: Mapping[str, str]  # the same, for what is outside the layers
    norms_add_one: bool  # a norm multiplies by 1 + its weight
    transposes_experts = False  # a bare tensor of experts is [experts, inputs, outputs]

    # As `outer_modules`, for its draft head, if it can have one. "layers" is what holds the layer.
    draft_head_modules: Mapping[str, str] = {}

    gguf_architecture: str | None
    gguf_has_experts = False  # it tells two families of one architecture apart
    # From GGUF's modules, or whole tensor names, to those in safetensors.
    gguf_layer_modules: Mapping[str, str]
    gguf_outer_modules: Mapping[str, str]
    gguf_draft_head_modules: Mapping[str, str] = {}

    @abstractmethod
    def describe(self, config: ModelConfig) -> ModelSpec:
        """Build the spec, or raise Unsupported."""

    def run_length(self, name: str, tensor: str, layer: LayerSpec) -> int:
        """Return the length of the runs of rows in which two matrices of a module alternate."""
        return 0

    def rearranged(self, name: str, index: int, spec: ModelSpec) -> list[Rearranged]:
        """List where one of a layer's floats may be, if `layer_modules` can't say so."""
        return []

    def adds_one(self, name: str) -> bool:
        is_norm = name.startswith(("before_", "after_")) or name in ("norm", "q_norm", "k_norm")
        return self.norms_add_one and is_norm

    def config_from_gguf(self, values: Values, facts: GgufFacts) -> Values:
        """Complete the config `values` that all GGUF files give."""
        return values

    def gguf_row_order(self, tensor: str, rows: int, config: ModelConfig) -> Order | None:
        """For each of a tensor's rows, its place in GGUF. `tensor` is its name in safetensors."""
        return None

    def gguf_column_order(self, tensor: str, config: ModelConfig) -> Order | None:
        return None

    def from_gguf(self, tensor: str, values: Floats) -> Floats:
        """Undo what llama.cpp's converter did to a tensor's values."""
        if self.norms_add_one and tensor.endswith("norm.weight"):
            return values - np.float32(1)
        return values


def expert_modules(
    owner: str, gate: str = "gate_proj", up: str = "up_proj", down: str = "down_proj"
) -> dict[str, tuple[str, ...]]:
    """List the ways to store experts: a module each, all in one tensor, or gate and up together."""
    return {
        "experts_gate": (f"{owner}.{{}}.{gate}", f"{owner}.gate_proj", f"{owner}.gate_up_proj"),
        "experts_up": (f"{owner}.{{}}.{up}", f"{owner}.up_proj", f"{owner}.gate_up_proj"),
        "experts_down": (f"{owner}.{{}}.{down}", f"{owner}.down_proj"),
    }


def gguf_expert_modules(owner: str, router: str) -> dict[str, str]:
    names = "gate", "up", "gate_up", "down"
    return {"ffn_gate_inp": router} | {f"ffn_{name}_exps": f"{owner}.{name}_proj" for name in names}
