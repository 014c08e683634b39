"""The models on this machine, which are used where they lie."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tokenglass.core.errors import ModelError
from tokenglass.models.addresses import Address
from tokenglass.models.folder import weight_files
from tokenglass.models.gguf_files import gguf_files, is_first_part
from tokenglass.models.hub_cache import HUB_NAME, HubName, cache_root
from tokenglass.models.other_apps import lm_studio_folders, ollama_folders

HUB = "Hugging Face"
OLLAMA_WEIGHTS = "application/vnd.ollama.image.model"
UNREADABLE = OSError, ValueError, LookupError, TypeError, AttributeError, ModelError


class LocalModel(NamedTuple):
    model: str  # what --model takes
    source: str
    path: Path
    size: int


def models_on_disk() -> list[LocalModel]:
    return [*_in_hub_cache(), *_in_lm_studio(), *_in_ollama()]


def is_on_disk(name: str) -> bool:
    """Tell whether loading a model by this name needs no download."""
    with suppress(*UNREADABLE, RuntimeError):
        if (address := Address.parse(name)) and address.on_disk():
            return True
        is_cached = HUB_NAME.fullmatch(name) and HubName.parse(name).cached()
        return bool(is_cached or Path(name).expanduser().exists() or named_in_ollama(name))
    return False


def _gguf(model: str, source: str, file: Path) -> LocalModel:
    return LocalModel(model, source, file, sum(part.stat().st_size for part in gguf_files(file)))


def _in_hub_cache() -> Iterator[LocalModel]:
    for folder in sorted(cache_root().glob("models--*")):
        repository = folder.name.removeprefix("models--").replace("--", "/")
        with suppress(*UNREADABLE):
            if (path := HubName(repository).cached()) and _writes_text(path):
                size = sum(file.stat().st_size for file in weight_files(path, repository))
                yield LocalModel(repository, HUB, path, size)
        files = filter(is_first_part, HubName(repository).gguf_files_on_disk())
        for name in (HubName(repository, file) for file in files):
            if path := name.cached():
                yield _gguf(str(name), HUB, path)


def _writes_text(folder: Path) -> bool:
    config = json.loads((folder / "config.json").read_bytes())
    kinds = " ".join(config.get("architectures") or ())
    return bool(
        re.search("CausalLM|LMHeadModel", kinds)
        or ("ConditionalGeneration" in kinds and "text_config" in config)
    )


def _in_lm_studio() -> Iterator[LocalModel]:
    for folder in lm_studio_folders():
        for file in _matching(folder, "*/*/*.gguf"):
            with suppress(*UNREADABLE):
                if is_first_part(file.name):
                    yield _gguf(str(file), "LM Studio", file)


def _in_ollama() -> list[LocalModel]:
    """List them under the names that `ollama list` shows. The first folder with a name wins."""
    found: dict[str, LocalModel] = {}
    for root in ollama_folders():
        for manifest in _matching(root, "manifests/*/*/*/*"):
            with suppress(*UNREADABLE):
                layers = json.loads(manifest.read_bytes())["layers"]
                (digest,) = (one["digest"] for one in layers if one["mediaType"] == OLLAMA_WEIGHTS)
                host, owner, name, tag = manifest.parts[-4:]
                model = _without_defaults(f"{host}/{owner}/{name}:{tag}")
                blob = root / "blobs" / Path(digest.replace(":", "-")).name
                found.setdefault(model, _gguf(model, "Ollama", blob))
    return list(found.values())


def named_in_ollama(name: str) -> LocalModel | None:
    """Find a model as Ollama does: in any case, and with :latest if no tag is given."""
    has_tag = ":" in name.rpartition("/")[2]
    wanted = _comparable(name if has_tag else f"{name}:latest")
    models = _in_ollama()
    matches = [each for each in models if _comparable(each.model) == wanted]
    if has_tag:  # the host may be left out, but not from what could be a Hugging Face id
        matches += [
            each for each in models if _comparable("/".join(each.model.split("/")[-2:])) == wanted
        ]
    return matches[0] if matches else None


def _without_defaults(name: str) -> str:
    return name.removeprefix("registry.ollama.ai/").removeprefix("library/")


def _comparable(name: str) -> str:
    return re.sub(r"^huggingface\.co/", "hf.co/", _without_defaults(name.lower()))


def _matching(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(folder.glob(pattern))
    except OSError:  # a service's folder may be closed to this user
        return []
