"""The backend for `--runner llama.cpp`: the remote one, with a server that it runs itself."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from threading import Event as CancelFlag
from threading import Lock
from typing import Any

from tokenglass.backends.llama_control_tokens import ControlTokens, without_joiners
from tokenglass.backends.llama_server import (
    ALIAS,
    HOW_TO_GET,
    LlamaServer,
    find_server,
    gpus_of,
    require_server,
)
from tokenglass.backends.remote.backend import RemoteBackend
from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import Cancelled, ModelError, TokenglassError
from tokenglass.core.events import Event, Failed, Finished, LoadProgress, Token
from tokenglass.core.requests import Request
from tokenglass.core.settings import ModelOptions
from tokenglass.formats.gguf_config import read_family
from tokenglass.formats.gguf_header import read_header
from tokenglass.models.discovery import is_on_disk
from tokenglass.models.locate import locate_model

VIEWS_NOTE = (
    "llama.cpp doesn't show its insides: there are no sources, beams, or views of the cache, "
    "the attention and the layers."
)
NO_GPU = "This build of llama-server finds no GPU"
EXIT_S = 1  # its connections close a moment before it has ended


class LlamaCppBackend(RemoteBackend):
    def __init__(self, options: ModelOptions, report: ProgressCallback, cancel: CancelFlag) -> None:
        self._options = options
        self._program = require_server()
        gpus = [] if options.device == "cpu" else gpus_of(self._program)
        if options.names_gpu and not gpus:
            raise ModelError(f"{NO_GPU}. Leave the device on auto, or get a build for your GPU.")
        files = locate_model(options.model, report, cancel)
        if not files.path.is_file():
            raise ModelError(
                f"llama.cpp needs a GGUF file, and {options.model} is in safetensors. "
                "Choose a GGUF file of this model, or the runner auto."
            )
        self._file = files.path
        self._control_tokens = ControlTokens(metadata := read_header(files.path).metadata)
        longest = metadata.get(f"{metadata.get('general.architecture')}.context_length")
        self._restarting = Lock()  # replies that begin together must start only one server
        report(LoadProgress("Starting llama-server"))
        self._start(cancel)
        path = Path(options.model)
        on_cpu = [f"{NO_GPU}, so this runs on the CPU."] * (options.device == "auto" and not gpus)
        self.info = replace(
            self.info,
            id=options.public_id,
            name=path.name,
            source=options.model,
            runner="llama.cpp",
            device="gpu" if gpus else "cpu",
            device_label=f"{', '.join(gpus) or 'CPU'} · llama.cpp",
            longest_context=longest if isinstance(longest, int) else 0,
            weights="GGUF",
            weight_bytes=sum(file.stat().st_size for file in files.weights),
            why_blind="With the runner llama.cpp, a model is given no pictures.",
            notes=(*on_cpu, VIEWS_NOTE),
            endpoint="",
            neighbours=(),
        )

    def stream(self, request: Request, cancel: CancelFlag) -> Iterator[Event]:
        with self._restarting:
            refusal = self._restart(request, cancel) if self._server.ending() else None
            server = self._server
        if refusal:
            yield refusal
            return
        for event in super().stream(request, cancel):
            if isinstance(event, Failed) and (ending := server.ending(EXIT_S)):
                message = (
                    f"llama-server stopped before the reply ended. {ending} "
                    "Your next message starts it again."
                )
                yield Failed(request.id, message)
            else:
                yield without_joiners(event) if isinstance(event, Token) else event

    def close(self) -> None:
        self._server.stop()

    def _body(self, request: Request) -> dict[str, Any]:
        return self._control_tokens.escape_request(super()._body(request))

    def _start(self, cancel: CancelFlag) -> None:
        server = self._server = LlamaServer(self._program, self._file, self._options, cancel)
        try:
            at_server = ModelOptions(model=ALIAS, endpoint=server.url)
            super().__init__(at_server, lambda: server.key, cancel)
        except BaseException:
            server.stop()
            raise

    def _restart(self, request: Request, cancel: CancelFlag) -> Finished | Failed | None:
        info = self.info
        try:
            self._start(cancel)
        except Cancelled:
            return Finished(request.id, "cancelled", None)
        except (TokenglassError, OSError) as error:
            return Failed(request.id, str(error))
        finally:
            self.info = info
        return None


def for_foreign_family(
    options: ModelOptions, report: ProgressCallback, cancel: CancelFlag
) -> LlamaCppBackend | None:
    """Open a GGUF file of a family that our runners lack. Return None for any other model."""
    if options.runner != "auto" or not is_on_disk(options.model):
        return None
    file = locate_model(options.model, report, cancel).path
    metadata = read_header(file).metadata if file.is_file() else {}
    if not isinstance(metadata.get("general.architecture"), str):
        return None
    try:
        read_family(metadata, options.ref.name)
    except ModelError as lack:
        if not find_server():
            raise ModelError(f"{lack} llama.cpp's llama-server may run it. {HOW_TO_GET}") from lack
        backend = LlamaCppBackend(replace(options, runner="llama.cpp"), report, cancel)
        note = f"{lack} It runs in llama.cpp instead."
        backend.info = replace(backend.info, notes=(note, *backend.info.notes))
        return backend
    return None
