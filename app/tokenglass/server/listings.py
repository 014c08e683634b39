"""Describes the models on offer, in OpenAI's shape and in Ollama's."""

import hashlib
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from threading import Event as CancelFlag

from tokenglass.models.catalogue import rounded_count
from tokenglass.models.discovery import UNREADABLE, is_on_disk
from tokenglass.models.facts import details_on_disk
from tokenglass.models.fit import estimate
from tokenglass.models.locate import locate_model
from tokenglass.server.parts import Json
from tokenglass.server.served import Served

OLLAMA_VERSION = "0.14.0"  # clients compare it with the first that had what they need
FOR_EVER_S = 100 * 365 * 86_400


@dataclass
class Listing:
    """What is known of a model from its headers. It is less if they can't be read."""

    model: Served
    modified: float = 0
    size: int = 0
    format: str = ""
    family: str = "unknown"
    parameters: int = 0
    weights: str = ""
    context: int = 0  # an estimate, until it is loaded
    sees: bool = False
    reasons: bool = False

    @classmethod
    def of(cls, model: Served) -> "Listing":
        found, name = cls(model), model.options.model
        with suppress(*UNREADABLE, ArithmeticError):
            if is_on_disk(name):
                files = locate_model(name, lambda _: None, CancelFlag())
                found.modified = files.weights[0].stat().st_mtime
                found.size = sum(file.stat().st_size for file in files.weights)
                found.format = "gguf" if files.path.is_file() else "safetensors"
                shape, stored_as, abilities, found.family = details_on_disk(name)
                fit = estimate(shape, model.options)
                found.parameters, found.context = shape.parameters, fit.context
                found.weights = stored_as or fit.weights
                found.sees, found.reasons = "pictures" in abilities, "reasoning" in abilities
        if model.loaded:
            found.context, found.sees = model.loaded.info.context, not model.loaded.info.why_blind
        return found

    def as_openai(self) -> Json:
        card = {"id": self.model.id, "object": "model", "created": int(self.modified)}
        return card | {"owned_by": "tokenglass", "max_model_len": self.context or None}

    def as_tag(self) -> Json:
        name = self.model.id
        return {
            "name": name,
            "model": name,
            "modified_at": _timestamp(self.modified),
            "size": self.size,
            "digest": hashlib.sha256(ascii((name, self.size, self.modified)).encode()).hexdigest(),
            "details": {
                "parent_model": "",
                "format": self.format,
                "family": self.family,
                "families": [self.family],
                "parameter_size": rounded_count(self.parameters),
                "quantization_level": self.weights,
            },
            # Any model can be told of tools, and held to their schemas.
            "capabilities": ["completion", "tools"]
            + ["vision"] * self.sees
            + ["thinking"] * self.reasons,
        }

    def as_shown(self) -> Json:
        tag = self.as_tag()
        about = {
            "general.architecture": self.family,
            "general.basename": self.model.id,
            "general.parameter_count": self.parameters,
            f"{self.family}.context_length": self.context,
        }
        shown = {key: tag[key] for key in ("modified_at", "details", "capabilities")}
        return shown | {"model_info": about, "modelfile": "", "parameters": "", "template": ""}

    def as_running(self) -> Json:
        assert self.model.loaded
        info = self.model.loaded.info
        return self.as_tag() | {
            "size": info.weight_bytes,
            "size_vram": info.gpu_weight_bytes,
            "context_length": info.context,
            "expires_at": _timestamp(time.time() + min(self.model.loaded.stay_s, FOR_EVER_S)),
        }


def _timestamp(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).isoformat()
