"""The models that a call may name: those that are loaded, and the chat models on disk."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tokenglass.backends.host import ModelHost
from tokenglass.backends.pool import Model
from tokenglass.core.settings import USUAL_KEEP_ALIVE_S, ModelOptions
from tokenglass.models.discovery import is_on_disk, models_on_disk
from tokenglass.server.errors import ApiError

# Agents have such names built in, for their side tasks too.
HOSTED = re.compile(r"([\w.-]+/)?(claude|chatgpt|codex|gemini|grok|gpt-[3-9]|o[1-9]\b).*")
NO_MODEL = "No model was named, and Tokenglass has no local model in use. Name one of /v1/models."


@dataclass(frozen=True)
class Served:
    """A model that is on offer."""

    id: str
    options: ModelOptions
    loaded: Model | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.id, self.options.model, Path(self.id).name


@dataclass(frozen=True)
class ServedModels:
    """Lists and finds models, for any thread. Looking on the disk takes a moment."""

    host: ModelHost
    default: Callable[[], ModelOptions | None] = lambda: None  # for a call that names no model
    options_for: Callable[[str], ModelOptions] = lambda name: ModelOptions(model=name)
    keep_alive_s: float = USUAL_KEEP_ALIVE_S

    def all(self) -> list[Served]:
        """List the default one first, and then the others that are loaded."""
        by_id: dict[str, Served] = {}
        for each in (*self.at_hand(), *self._on_disk()):
            known = by_id.setdefault(each.id, each)
            if known.options.model != each.options.model:  # two files with one name
                by_id.setdefault(each.options.model, Served(each.options.model, each.options))
        return list(by_id.values())

    def at_hand(self) -> list[Served]:
        """List the default one, and those that are loaded."""
        loaded = [
            Served(model.info.id, model.options, model)
            for model in self.host.loaded
            if not model.info.is_server
        ]
        default = self.default()
        if not default or default.endpoint or default.runner == "llama.cpp":
            return loaded
        loaded.sort(key=lambda each: each.options.ref != default.ref)
        is_loaded = loaded and loaded[0].options.ref == default.ref
        return (
            loaded if is_loaded or not _needs_no_download(default) else [_offer(default), *loaded]
        )

    def find(self, name: str) -> Served:
        """Find a model by any of its names, in any case. The name is never opened as a path."""
        at_hand = self.at_hand()
        if found := next((each for each in at_hand if name == each.id), None):
            return found
        if name:
            models, wanted = self.all(), _comparable(name)
            matches = [each for each in models if name == each.id]
            matches += [each for each in models if wanted in map(_comparable, each.names)]
            if matches:
                return matches[0]
            if not HOSTED.fullmatch(wanted):
                message = f"The model {name[:200]!r} is not found. /v1/models lists those on disk."
                raise ApiError(404, message, "model_not_found", "model")
        if not at_hand:
            raise ApiError(503, NO_MODEL, "no_model")
        return at_hand[0]

    def _on_disk(self) -> Iterator[Served]:
        for local in models_on_disk():
            options = self.options_for(local.model)
            if options.runner == "llama.cpp" or not _needs_no_download(options, local.model):
                options = ModelOptions(model=local.model)
            yield _offer(options)


def _offer(options: ModelOptions) -> Served:
    return Served(options.public_id, options)


def _needs_no_download(options: ModelOptions, known: str = "") -> bool:
    names = options.model, *[options.draft] * options.names_drafter
    return all(name == known or is_on_disk(name) for name in names)


def _comparable(name: str) -> str:
    return name.casefold().removesuffix(":latest")
