"""Asks Hugging Face about models."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub as hub
from huggingface_hub import constants, errors

from tokenglass.core.endpoints import respell_proxies
from tokenglass.core.errors import Cancelled, ModelError, first_line
from tokenglass.core.model_files import is_projector
from tokenglass.models.folder import no_weights_error
from tokenglass.models.gguf_files import is_first_part, part_names
from tokenglass.models.hub_cache import GGUF_PATH, HubName

WEIGHT_FILE = re.compile(r"model([-_.][\w.-]*)?\.safetensors")
SMALL_FILE = re.compile(
    r"(config|generation_config|tokenizer|tokenizer_config|special_tokens_map|added_tokens|vocab"
    r"|tekken|chat_template|(video_)?(pre)?processor_config|model\.safetensors\.index)\.json"
    r"|merges\.txt|tokenizer\.model|chat_template\.jinja"
)
TIMEOUT_S = 20
USUAL_WAIT_S, LONGEST_WAIT_S = 10, 300
MOST_RESULTS = 12
# Models that read images too have a task of their own, and can still be given only text.
WRITING_TASKS = ("text-generation", "image-text-to-text", "any-to-any")
GGUF_RESULTS = 60  # more, since those for other tasks are dropped

respell_proxies()


class RemoteFile(NamedTuple):
    name: str
    url: str
    size: int
    digest: str  # SHA-256, or git's SHA-1, or else only a name for the contents


@dataclass(frozen=True)
class Repository:
    id: str
    commit: str
    licence: str
    names: list[str]

    @property
    def gguf_choices(self) -> list[str]:
        return [name for name in self.names if GGUF_PATH.fullmatch(name) and is_first_part(name)]

    @property
    def has_safetensors(self) -> bool:
        return any(map(WEIGHT_FILE.fullmatch, self.names))

    def needed(self, file: str) -> list[RemoteFile]:
        """List the files to download. Weights come last, so a folder that has them is complete."""
        choices = ", ".join(self.gguf_choices[:30])
        if file and file not in self.names:
            raise ModelError(f"{self.id} has no file {file}. It has: {choices or 'no GGUF files'}.")
        if not (file or self.has_safetensors):
            if choices:
                raise ModelError(f"Name one file, as {self.id}/FILE. It has: {choices}.")
            raise no_weights_error(self.id, self.names)
        kinds = SMALL_FILE, WEIGHT_FILE
        names = (
            [*self._projector_for(file), *part_names(file)]
            if file
            else [n for kind in kinds for n in self.names if kind.fullmatch(n)]
        )
        return [self._describe(name) for name in names]

    def _projector_for(self, file: str) -> list[str]:
        from tokenglass.formats.projector import likeliest_first

        found = [Path(n) for n in self.names if GGUF_PATH.fullmatch(n) and is_projector(n)]
        return [each.as_posix() for each in likeliest_first(file, found)[:1]]

    def _describe(self, name: str) -> RemoteFile:
        url = hub.hf_hub_url(self.id, name, revision=self.commit)
        found = hub.get_hf_file_metadata(url, timeout=TIMEOUT_S)
        digest = found.etag or url
        if not re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", digest):
            digest = hashlib.sha256(digest.encode()).hexdigest()[:32]
        if found.size is None:
            raise ModelError(
                f"Hugging Face gives no size for {name} of {self.id}. Try again later."
            )
        return RemoteFile(name, url, found.size, digest)


def look_up(repository_id: str) -> Repository:
    info = hub.model_info(repository_id, timeout=TIMEOUT_S)
    if not re.fullmatch("[0-9a-f]{40}", info.sha or ""):
        raise ModelError(f"Hugging Face names no version of {repository_id}. Try again later.")
    licences = [tag.partition(":")[2] for tag in info.tags or () if tag.startswith("license:")]
    names = [file.rfilename for file in info.siblings or ()]
    return Repository(repository_id, str(info.sha), ", ".join(licences) or "not stated", names)


@contextmanager
def opened(url: str, start: int, end: int | None = None) -> Iterator[Any]:
    """Request these bytes of a file. A server may send all of it instead (status 200)."""
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

    headers = build_hf_headers() | {"Accept-Encoding": "identity"}
    if start or end:
        headers["Range"] = f"bytes={start}-{end - 1 if end else ''}"
    # A mirror may be silent for minutes while it fetches a large file.
    timeout = max(TIMEOUT_S, constants.HF_HUB_DOWNLOAD_TIMEOUT)
    with hub.get_session().stream(
        "GET", url, headers=headers, timeout=timeout, follow_redirects=True
    ) as response:
        hf_raise_for_status(response)
        yield response


def wait_asked_for(error: errors.HfHubHTTPError) -> float | None:
    """Return the seconds after which a busy server may be asked again; None for other errors."""
    if error.response.status_code not in (408, 429):
        return None
    stated = error.response.headers.get("Retry-After", "")
    return min(int(stated), LONGEST_WAIT_S) if stated.isdecimal() else USUAL_WAIT_S


def search_hub(query: str) -> list[tuple[str, int]]:
    """List models that write text, with their downloads, the most downloaded first."""
    search = partial(hub.list_models, search=query, sort="downloads")
    try:
        found = [
            model
            for task in WRITING_TASKS
            for model in search(pipeline_tag=task, limit=MOST_RESULTS)
        ]
        found += [
            model
            for model in search(filter="gguf", limit=GGUF_RESULTS)
            if not model.pipeline_tag  # many who convert a model state no task
        ]
    except Exception as error:
        if isinstance(error, errors.HfHubHTTPError):
            cause = f"it answered {error.response.status_code}. A whole id (owner/name) may work"
        else:
            cause = "it can't be reached. Check the network"
        raise ModelError(f"Hugging Face can't be searched: {cause}.") from error
    downloads = {model.id: model.downloads or 0 for model in found}
    return sorted(downloads.items(), key=lambda each: -each[1])[:MOST_RESULTS]


def save_token(token: str) -> str:
    """Check a Hugging Face token and save it. Return its owner's name."""
    if not re.fullmatch(r"[\w-]+", token, re.ASCII):
        raise ModelError("Paste a token from your Hugging Face account's settings.")
    try:
        name = str(hub.whoami(token)["name"])
        hub.login(token, add_to_git_credential=False)
    except Exception as error:
        cause = first_line(error).replace(token, "…")
        raise ModelError(f"The token was not saved: {cause}.") from error
    return name


@contextmanager
def explained(name: HubName) -> Iterator[None]:
    try:
        yield
    except (Cancelled, ModelError):
        raise
    except Exception as error:
        raise ModelError(_explain(name.repository, error)) from error


def _explain(hub_id: str, error: Exception) -> str:
    if isinstance(error, errors.GatedRepoError):
        return (
            f"{hub_id} is gated. Accept its terms at https://huggingface.co/{hub_id}, "
            "then give a token in Settings, or set HF_TOKEN."
        )
    if isinstance(error, errors.HfHubHTTPError):
        if error.response.status_code == 403 and error.server_message:
            advice = " ".join(error.server_message.split())[:300]
            return f"Hugging Face refused {hub_id}. It says: {advice}"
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
