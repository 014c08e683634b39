"""From a hub id or a path to a folder on this machine."""

import re
from pathlib import Path
from threading import Event as CancelFlag

from tokenglass.core.backend import Report
from tokenglass.core.errors import ModelError, first_line
from tokenglass.core.model_files import ModelFiles
from tokenglass.models.folder import check_model_folder, weight_files
from tokenglass.models.gguf_files import gguf_files

HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json")


def locate_model(name: str, report: Report, cancel: CancelFlag) -> ModelFiles:
    """A model that is on disk is used as it is, with no call to the network."""
    try:
        path = Path(name).expanduser()
        is_file = path.is_file()
    except (OSError, RuntimeError) as error:
        raise ModelError(f"{name} can't be opened: {first_line(error)}.") from error
    if is_file:
        return ModelFiles(path, gguf_files(path))
    if path.is_dir():
        folder = path
    elif name.lower().endswith(".gguf"):
        raise ModelError(f"There is no file {name}. Check the path.")
    elif not HUB_ID.fullmatch(name):
        raise ModelError(f"{name} is neither a folder nor a Hugging Face id (owner/name).")
    elif cached := cached_folder(name):
        folder = cached
    else:
        from tokenglass.models.download import download_model

        folder = download_model(name, report, cancel)
    check_model_folder(folder, name)
    return ModelFiles(folder, weight_files(folder, name))


def cached_folder(hub_id: str) -> Path | None:
    """The model's folder in the Hugging Face cache, if all of it is there."""
    from huggingface_hub import constants

    repository = Path(constants.HF_HUB_CACHE) / f"models--{hub_id.replace('/', '--')}"
    try:
        folder = repository / "snapshots" / (repository / "refs" / "main").read_text().strip()
        check_model_folder(folder, hub_id)
    except (OSError, ModelError):
        return None
    return folder if any((folder / file).exists() for file in TOKENIZER_FILES) else None
