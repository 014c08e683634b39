"""How to load a model, and how to choose its tokens."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path, PurePath
from typing import Any, Self

from tokenglass.core.endpoints import base_url
from tokenglass.core.errors import TokenglassError
from tokenglass.core.kv import KV_FORMATS

NO_BEAMS = "Beam search isn't offered by a server, or by llama.cpp."
API_PORT = 8473
OLLAMA_PORT = 11434
USUAL_KEEP_ALIVE_S = 30 * 60  # unloading a model drops its calls' caches, which are slow to rebuild
USUAL_PARALLEL = 4  # calls that the API answers at once
MOST_PARALLEL = 16
DEVICES = ("auto", "cpu", "vulkan", "cuda", "mps")  # vulkan may be followed by :N
RUNNERS = ("auto", "transformers", "cpu", "gpu", "llama.cpp")
WEIGHTS = ("auto", "original", "q8", "q6", "q4")
DTYPES = ("auto", "float32", "bfloat16", "float16")
DEFAULT_CONTEXT = 8192  # a model's weights are fitted beside this; it grows into what is left
LARGEST_DEFAULT_CONTEXT = 32_768
MIN_CONTEXT = 16
NO_LIMIT = 1_000_000_000  # tokens; only the context ends such a reply
OLD_USUAL_LIMIT = 1024  # of releases 0.1 and 0.2, which stored it as if it had been chosen
EFFORTS = ("low", "medium", "high")
MAX_BEAMS = 8
MAX_PENALTY = 2  # for frequency and presence, either side of 0
MAX_SEED = 2**63 - 1
GREEDY_BELOW = 1e-3  # colder than this, sampling only adds rounding noise


def _check(name: str, value: object, low: float, high: float, *, whole: bool = False) -> None:
    is_number = isinstance(value, int) or (isinstance(value, float) and not whole)
    if isinstance(value, int | float) and is_number and low <= value <= high:
        return
    kind = "a whole number" if whole else "a number"
    bounds = f"of {low:,} or more" if high == math.inf else f"from {low:,} to {high:,}"
    raise TokenglassError(f"{name} must be {kind} {bounds}, not {value!r}.")


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise TokenglassError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


class _FromMapping:
    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Build from stored or parsed values, skipping those that are unknown or unset."""
        names = (field.name for field in fields(cls))  # type: ignore[arg-type]
        return cls(**{name: values[name] for name in names if values.get(name) is not None})


@dataclass(frozen=True, kw_only=True)
class Decoding(_FromMapping):
    """The defaults are the Balanced preset."""

    greedy: bool = False
    temperature: float = 0.7
    top_k: int = 40  # 0 is off
    top_p: float = 0.95
    min_p: float = 0.05
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0  # off a token's logit, for each time that the reply has it
    presence_penalty: float = 0.0  # off a token's logit, once, if the reply has it
    max_tokens: int = NO_LIMIT
    seed: int | None = None
    stop: tuple[str, ...] = ()
    speculation: bool = True
    beams: int = 1  # 1 is off
    length_penalty: float = 1.0
    cache: bool = True
    thinking: bool = True  # where the chat template has a switch for it
    thinking_budget: int = NO_LIMIT  # tokens, after which the reasoning is closed
    reasoning_effort: str = ""  # where the chat template takes one; empty leaves it to that
    loop_guard: bool = True

    def __post_init__(self) -> None:
        _check("Temperature", self.temperature, 0, 100)
        _check("Top-k", self.top_k, 0, math.inf, whole=True)
        _check("Top-p", self.top_p, 0, 1)
        _check("Min-p", self.min_p, 0, 1)
        _check("The repetition penalty", self.repetition_penalty, 0.01, 100)
        _check("The frequency penalty", self.frequency_penalty, -MAX_PENALTY, MAX_PENALTY)
        _check("The presence penalty", self.presence_penalty, -MAX_PENALTY, MAX_PENALTY)
        _check("Max tokens", self.max_tokens, 1, math.inf, whole=True)
        _check("The thinking budget", self.thinking_budget, 0, math.inf, whole=True)
        if self.reasoning_effort:
            _check_choice("The reasoning effort", self.reasoning_effort, EFFORTS)
        _check("The number of beams", self.beams, 1, MAX_BEAMS, whole=True)
        _check("The length penalty", self.length_penalty, -10, 10)
        if self.seed is not None:
            _check("The seed", self.seed, 0, MAX_SEED, whole=True)
        stop: object = self.stop
        if not isinstance(stop, list | tuple) or not all(isinstance(text, str) for text in stop):
            raise TokenglassError("Stop sequences must be a list of strings.")
        object.__setattr__(self, "stop", tuple(text for text in stop if text))

    @property
    def is_greedy(self) -> bool:
        return self.greedy or self.temperature < GREEDY_BELOW

    @property
    def counts_tokens(self) -> bool:
        """Whether the frequency or the presence penalty is on."""
        return bool(self.frequency_penalty or self.presence_penalty)


@dataclass(frozen=True)
class ModelRef:
    """Names a model, without saying how to load it."""

    model: str
    endpoint: str = ""

    @property
    def name(self) -> str:
        return PurePath(self.model).name or self.model


@dataclass(frozen=True, kw_only=True)
class ModelOptions(_FromMapping):
    model: str  # a hub id or a path; or a server's name for it, where empty means its first
    endpoint: str = ""  # the URL of that server
    device: str = "auto"
    runner: str = "auto"
    weights: str = "auto"
    dtype: str = "auto"  # of original weights
    kv: str = "auto"
    draft: str = "auto"  # or "none", or the model that drafts for this one
    context: int | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        model: object = self.model
        if self.endpoint:
            object.__setattr__(self, "endpoint", base_url(self.endpoint))
        if not isinstance(model, str) or not (model.strip() or self.endpoint):
            raise TokenglassError(
                "Name a model: a Hugging Face id (owner/name), a folder or a GGUF file."
            )
        if not re.fullmatch("vulkan:(0|[1-9][0-9]*)", str(self.device)):
            _check_choice("The device", self.device, DEVICES)
        _check_choice("The precision", self.dtype, DTYPES)
        if self.context is not None:
            _check("The context", self.context, MIN_CONTEXT, math.inf, whole=True)
        if self.threads is not None:
            _check("The thread count", self.threads, 1, 1024, whole=True)
        _check_choice("The runner", self.runner, RUNNERS)
        _check_choice("Weights", self.weights, WEIGHTS)
        draft: object = self.draft
        if not (isinstance(draft, str) and draft.strip()):
            raise TokenglassError("The draft model must be auto, none or a model's name.")
        if self.runner == "llama.cpp" and self.names_drafter:
            raise TokenglassError("The runner llama.cpp takes no draft model. Leave it on auto.")
        _check_choice("The KV format", self.kv, KV_FORMATS)
        if self.runner == "llama.cpp" and (
            self.weights != "auto" or self.dtype != "auto" or self.kv == "q3"
        ):
            raise TokenglassError(
                "llama.cpp takes a file's weights as they are, and has no q3 cache. Leave the "
                "quantisation and the precision on auto, and the KV cache on auto, q8 or q4."
            )
        clashes = (
            self.runner == "cpu" and self.weights == "original",
            self.runner == "transformers" and self.is_quantised,
            self.runner == "transformers" and self.device.startswith("vulkan"),
            self.runner == "cpu" and self.device not in ("auto", "cpu"),
            self.runner == "gpu" and self.device == "cpu",
        )
        if any(clashes):
            raise TokenglassError(
                f"The device {self.device}, the runner {self.runner} and {self.weights} weights "
                "don't go together. Name only one, and leave the others on auto."
            )

    @classmethod
    def like(cls, last: Self | None, model: str, endpoint: str = "") -> Self:
        """Return the options last used if they were for this model, or else the defaults."""
        is_same = last and (last.model, last.endpoint) == (model, endpoint)
        return last if last and is_same else cls(model=model, endpoint=endpoint)

    @property
    def ref(self) -> ModelRef:
        return ModelRef(self.model, self.endpoint)

    @property
    def public_id(self) -> str:
        """A local model's name for other programs. They learn nothing of where its files are."""
        path = Path(self.model)
        return (path.name or path.resolve().name) if path.expanduser().exists() else self.model

    @property
    def allows_gpu(self) -> bool:
        return "cpu" not in (self.device, self.runner)

    @property
    def names_gpu(self) -> bool:
        return self.runner == "gpu" or self.device not in ("auto", "cpu")

    @property
    def names_drafter(self) -> bool:
        return self.draft not in ("auto", "none")

    @property
    def may_quantise(self) -> bool:
        """Naming a precision asks for the original weights."""
        return self.is_quantised or self.weights == self.dtype == "auto"

    @property
    def is_quantised(self) -> bool:
        return self.weights in ("q8", "q6", "q4")


@dataclass(frozen=True, kw_only=True)
class CacheLimits(_FromMapping):
    """For the KV caches of chats other than the one that the model is working on."""

    memory_gib: float = 1.0
    disk_gib: float = 4.0

    def __post_init__(self) -> None:
        _check("The memory for caches", self.memory_gib, 0, 4096)
        _check("The disk space for caches", self.disk_gib, 0, 4096)

    @property
    def memory_bytes(self) -> int:
        return int(self.memory_gib * 2**30)

    @property
    def disk_bytes(self) -> int:
        return int(self.disk_gib * 2**30)
