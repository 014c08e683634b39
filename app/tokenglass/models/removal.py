"""Deletes a model from the Hugging Face cache, with all that was made from it."""

import shutil
from contextlib import suppress
from pathlib import Path

from huggingface_hub import DeleteCacheStrategy

from tokenglass.core.errors import ModelError
from tokenglass.core.model_files import is_projector
from tokenglass.formats.derived import derived_files
from tokenglass.models.addresses import Address
from tokenglass.models.discovery import HUB, models_on_disk, named_in_ollama
from tokenglass.models.gguf_files import gguf_files
from tokenglass.models.hub_cache import HubName, cache_root
from tokenglass.models.locate import files_at
from tokenglass.models.unfinished import discard_download, staging_folder


def remove_model(model: str) -> None:
    """Delete a download, finished or not. Other apps' models are refused."""
    if not named_in_ollama(model) and (address := Address.parse(model)):
        if not (here := address.on_disk()):
            raise _not_downloaded(model)
        model = str(here)
    found = next((each for each in models_on_disk() if each.model == model), None)
    found = found or named_in_ollama(model)
    if found and found.source != HUB:
        raise ModelError(f"{model} belongs to {found.source}. Remove it there.")
    name = HubName.parse(model)
    if not (found or staging_folder(name).exists()):
        raise _not_downloaded(model)
    discard_download(name)
    try:
        while path := name.cached():
            for file in derived_files(files_at(path, model), model):
                with suppress(OSError):  # Windows keeps a file that an open model has mapped
                    file.unlink()
            for file in gguf_files(path) if name.file else _outside_ggufs(path):
                file.unlink()
        left = [*name.folder.glob("snapshots/**/*.gguf")]
        if all(is_projector(file.name) for file in left):  # no model is left to see with them
            for file in left:
                file.unlink()
        in_use = {file.resolve() for file in name.folder.glob("snapshots/**/*") if file.is_file()}
        blobs = (blob for blob in name.folder.glob("blobs/*") if not blob.suffix)
        _delete_blobs(frozenset(blob for blob in blobs if blob.resolve() not in in_use))
        if found and not in_use and not any(name.folder.glob("tokenglass-*")):
            shutil.rmtree(name.folder)
    except OSError as error:
        raise ModelError(f"{model} can't be removed: {error.strerror}.") from error


def _not_downloaded(model: str) -> ModelError:
    return ModelError(f"{model} is not among the downloaded models. See `tokenglass models`.")


def _outside_ggufs(folder: Path) -> list[Path]:
    return [file for file in folder.iterdir() if file.is_file() and file.suffix != ".gguf"]


def _delete_blobs(blobs: frozenset[Path]) -> None:
    """Delete them, and what they link to in the shared store if no other repository uses it."""
    nothing: frozenset[Path] = frozenset()
    DeleteCacheStrategy(
        expected_freed_size=0,
        blobs=blobs,
        refs=nothing,
        repos=nothing,
        snapshots=nothing,
        cache_dir=cache_root(),
    ).execute()
    for blob in blobs:
        blob.unlink(missing_ok=True)  # raises a failure that the library only logs
