"""From a model's name to its files on this machine."""

from pathlib import Path
from threading import Event as CancelFlag

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import ModelError, first_line
from tokenglass.core.model_files import ModelFiles
from tokenglass.models.addresses import Address, hub_name
from tokenglass.models.discovery import named_in_ollama
from tokenglass.models.folder import check_model_folder, weight_files
from tokenglass.models.gguf_files import gguf_files
from tokenglass.models.hub_cache import HUB_NAME, HubName


def locate_model(name: str, report: ProgressCallback, cancel: CancelFlag) -> ModelFiles:
    """Find a model's files, or download them. One that is on disk needs no network."""
    try:
        path = Path(name).expanduser()
        exists = path.is_file() or path.is_dir()
    except (OSError, RuntimeError) as error:
        raise ModelError(f"{name} can't be opened: {first_line(error)}.") from error
    if not exists:
        path = _by_name(name, report, cancel)
    return files_at(path, name)


def files_at(path: Path, name: str) -> ModelFiles:
    if path.is_file():
        return ModelFiles(path, gguf_files(path))
    check_model_folder(path, name)
    return ModelFiles(path, weight_files(path, name))


def _by_name(name: str, report: ProgressCallback, cancel: CancelFlag) -> Path:
    cached = HubName.parse(name).cached() if HUB_NAME.fullmatch(name) else None
    if not cached and (found := named_in_ollama(name)):
        return found.path
    if Address.parse(name):
        return _by_name(str(hub_name(name)), report, cancel)
    if name.lower().endswith(".gguf") and (
        not HUB_NAME.fullmatch(name) or Path(name).parent.is_dir()
    ):
        raise ModelError(f"There is no file {name}. Check the path.")
    if cached:
        return cached
    on_hub = HubName.parse(name)
    from tokenglass.models.download import download_model

    return download_model(on_hub, report, cancel)
