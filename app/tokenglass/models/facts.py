"""What helps to choose among the models on disk. It reads their headers, and no weights."""

import json
import re
from functools import lru_cache
from pathlib import Path
from threading import Event as CancelFlag
from typing import Any, NamedTuple

from tokenglass.arch.config import ModelConfig
from tokenglass.arch.registry import takes_pictures
from tokenglass.core.model_files import ModelFiles
from tokenglass.core.settings import ModelOptions
from tokenglass.core.units import format_bytes
from tokenglass.formats.gguf_header import read_header
from tokenglass.models.catalogue import parameters_text
from tokenglass.models.discovery import UNREADABLE, LocalModel
from tokenglass.models.fit import Shape, estimate, shape_of_config, shape_of_gguf
from tokenglass.models.gguf_files import gguf_files
from tokenglass.models.locate import locate_model
from tokenglass.models.machine import Machine
from tokenglass.models.recommendation import expected_speed, format_speed
from tokenglass.text.reasoning import ALL_TAGS
from tokenglass.text.splitters import CHANNEL

TEMPLATE_FILES = ("chat_template.json", "tokenizer_config.json")


class ModelFacts(NamedTuple):
    about: str  # parameters, context and quantisation
    outlook: str  # fit and speed, on this machine
    abilities: tuple[str, ...] = ()


class Details(NamedTuple):
    shape: Shape
    stored_as: str  # a GGUF file's quantisation
    abilities: tuple[str, ...]
    family: str


def facts_of(local: LocalModel, options: ModelOptions, machine: Machine) -> ModelFacts:
    on_disk = f"{format_bytes(local.size)} on disk"
    try:
        shape, stored_as, abilities, _ = _read(local)
        fit = estimate(shape, options)
    except (*UNREADABLE, ArithmeticError):
        return ModelFacts(on_disk, "Its details can't be read. Loading it will say why.")
    parameters = parameters_text(shape.parameters, shape.active)
    weights = stored_as if stored_as and options.weights == "auto" else fit.weights
    about = f"{parameters} · context of {shape.longest:,} · {weights} weights · {on_disk}"
    outlook = f"{fit.verdict}: about {format_bytes(fit.full_bytes)} of {format_bytes(fit.room)}"
    if fit.runner == "cpu" and machine.bandwidth and fit.empty_bytes < fit.room:
        step_bytes = fit.weight_bytes * min(shape.active / shape.parameters, 1)
        outlook += f" · about {format_speed(expected_speed(step_bytes, machine.bandwidth))} tok/s"
    return ModelFacts(about, f"{outlook} (an estimate)", abilities)


@lru_cache(256)
def _read(local: LocalModel) -> Details:
    if local.path.is_file():
        return _read_gguf(local.path)
    config = json.loads((local.path / "config.json").read_bytes())
    abilities = _abilities(_template_in(local.path))
    if _sees_pictures(config):
        abilities += ("pictures",)
    return Details(
        shape_of_config(config, local.size), "", abilities, str(config.get("model_type"))
    )


def details_on_disk(name: str) -> Details:
    """Read the headers of a model that has been downloaded."""
    files = locate_model(name, lambda _: None, CancelFlag())
    size = sum(file.stat().st_size for file in files.weights)
    return _read(LocalModel(name, "", files.path, size))


def _read_gguf(file: Path) -> Details:
    from gguf import LlamaFileType

    headers = [read_header(part) for part in gguf_files(file)]
    metadata = headers[0].metadata
    names = {each.value: each.name.partition("_")[2] for each in LlamaFileType}
    abilities = _abilities(str(metadata.get("tokenizer.chat_template", "")))
    abilities += ("pictures",) * bool(ModelFiles(file, []).projectors)
    stored_as = names.get(metadata.get("general.file_type", -1), "")
    family = str(metadata.get("general.architecture"))
    return Details(shape_of_gguf(headers), stored_as, abilities, family)


def _template_in(folder: Path) -> str:
    if (own := folder / "chat_template.jinja").is_file():
        return own.read_text("utf-8", "replace")
    files = (folder / name for name in TEMPLATE_FILES if (folder / name).is_file())
    return " ".join(str(json.loads(file.read_bytes()).get("chat_template")) for file in files)


def _abilities(template: str) -> tuple[str, ...]:
    marks = (CHANNEL, "enable_thinking", *(tags.closer for tags in ALL_TAGS))
    has = {
        "reasoning": any(mark in template for mark in marks),
        "tools": re.search(r"\btools\b", template),
    }
    return tuple(name for name, found in has.items() if found)


def _sees_pictures(config: dict[str, Any]) -> bool:
    if not (config.get("vision_config") and config.get("text_config")):
        return False
    return takes_pictures(ModelConfig(config["text_config"]), config["model_type"])
