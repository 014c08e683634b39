"""The backend that runs a model on this machine."""

from collections.abc import Iterator
from threading import Event as CancelFlag

from tokenglass.backends.heavy_imports import import_engine
from tokenglass.core.backend import Report
from tokenglass.core.errors import Cancelled
from tokenglass.core.events import Event, LoadProgress, Speeds
from tokenglass.core.requests import Request
from tokenglass.core.settings import ModelOptions
from tokenglass.models.locate import locate_model


class LocalBackend:
    """Create, use and close it on one thread."""

    def __init__(
        self,
        options: ModelOptions,
        report: Report,
        cancel: CancelFlag,
        random_weights: bool = False,
    ) -> None:
        if gpu := {options.device, options.runner} & {"cuda", "mps"}:  # refuse before any download
            import_engine()
            from tokenglass.engine.devices import choose_device

            choose_device(gpu.pop())
        files = None if random_weights else locate_model(options.model, report, cancel)
        report(LoadProgress("Starting the engine"))
        import_engine()
        if cancel.is_set():
            raise Cancelled
        from tokenglass.engine.loading import load_engine

        self._threads = options.threads
        self._engine, self.info = load_engine(files, options, report, cancel)

    def stream(self, request: Request, cancel: CancelFlag) -> Iterator[Event]:
        return self._engine.stream(request, cancel)

    def benchmark(
        self, prompt_tokens: int, depth: int, reply_tokens: int, runs: int, report: Report
    ) -> Speeds:
        from tokenglass.engine.benchmark import measure

        return measure(
            self._engine, prompt_tokens, depth, reply_tokens, runs, self._threads, report
        )

    def close(self) -> None:
        from tokenglass.engine.devices import release_memory

        del self._engine
        release_memory()
