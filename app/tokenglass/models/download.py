"""Fetches a model into the Hugging Face cache."""

import re
import shutil
from pathlib import Path
from threading import Event as CancelFlag
from typing import Any, Self

import huggingface_hub as hub
from huggingface_hub import constants, errors

from tokenglass.core.backend import Report
from tokenglass.core.errors import Cancelled, ModelError, first_line
from tokenglass.core.events import LoadProgress
from tokenglass.core.units import format_bytes
from tokenglass.models.folder import no_weights_error

WEIGHT_FILE = re.compile(r"model([-_.][^/]*)?\.safetensors")
SMALL_FILE = re.compile(
    r"(config|generation_config|tokenizer|tokenizer_config|special_tokens_map|added_tokens|vocab"
    r"|tekken|chat_template|model\.safetensors\.index)\.json"
    r"|merges\.txt|tokenizer\.model|chat_template\.jinja"
)
LOOKUP_TIMEOUT_S = 20


def download_model(hub_id: str, report: Report, cancel: CancelFlag) -> Path:
    report(LoadProgress(f"Looking up {hub_id}"))
    try:
        return _download(hub_id, report, cancel)
    except (Cancelled, ModelError):
        raise
    except Exception as error:
        raise ModelError(_explain(hub_id, error)) from error


def _download(hub_id: str, report: Report, cancel: CancelFlag) -> Path:
    listing = hub.model_info(hub_id, timeout=LOOKUP_TIMEOUT_S).siblings or []
    names = [file.rfilename for file in listing]
    weights = [name for name in names if WEIGHT_FILE.fullmatch(name)]
    if not weights:
        raise no_weights_error(hub_id, names)
    # Weights come last, so a folder that has them has everything.
    wanted = [name for name in names if SMALL_FILE.fullmatch(name)] + weights

    sizes = {}
    for name in wanted:
        if cancel.is_set():
            raise Cancelled
        planned = hub.hf_hub_download(hub_id, name, dry_run=True)
        sizes[name] = (planned.file_size or 0) if planned.will_download else 0
    total = sum(sizes.values())
    _check_room(hub_id, total)

    done = 0

    class Progress:
        """Stands in for the hub client's progress bar, its only way out of a download."""

        def __init__(self, **_: Any) -> None: ...
        def __enter__(self) -> Self:
            return self

        def __exit__(self, *_: object) -> None: ...
        def update(self, count: int) -> None:
            nonlocal done
            if cancel.is_set():
                raise Cancelled
            done += count
            report(LoadProgress("Downloading", min(done, total), total, in_bytes=True))

    progress: Any = Progress
    report(LoadProgress("Downloading", 0, total, in_bytes=True))
    paths = [hub.hf_hub_download(hub_id, name, tqdm_class=progress) for name in wanted]
    return Path(paths[-1]).parent


def _check_room(hub_id: str, needed: int) -> None:
    cache = Path(constants.HF_HUB_CACHE)
    cache.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(cache).free
    if needed > free:
        raise ModelError(
            f"{hub_id} needs {format_bytes(needed)} of disk, and {cache} has "
            f"{format_bytes(free)} free. Make room and try again."
        )


def _explain(hub_id: str, error: Exception) -> str:
    if isinstance(error, errors.GatedRepoError):
        return (
            f"{hub_id} is gated. Accept its terms at https://huggingface.co/{hub_id}, "
            "then sign in with `hf auth login` or set HF_TOKEN."
        )
    if isinstance(error, errors.HfHubHTTPError):
        if error.response.status_code in (401, 403, 404):
            return (
                f"There is no folder or public Hugging Face model named {hub_id}. "
                "Check the spelling; for a private model, set HF_TOKEN."
            )
        return f"Hugging Face answered {error.response.status_code} for {hub_id}. Try again later."
    if isinstance(error, errors.HFValidationError):
        return f"{hub_id} is neither a folder nor a Hugging Face id (owner/name)."
    if isinstance(error, OSError) and error.errno:
        return f"{hub_id} can't be saved in {constants.HF_HUB_CACHE}: {error.strerror}."
    return (
        f"{hub_id} is not on this machine, and Hugging Face can't be reached "
        f"({first_line(error)}). Check the network, or choose a model on disk."
    )
