"""Gets a model's files, estimates its memory, and opens the backend that runs it."""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Event as CancelFlag

from tokenglass.core.backend import Backend, ProgressCallback
from tokenglass.core.endpoints import host_of
from tokenglass.core.errors import ModelError
from tokenglass.core.events import LoadProgress
from tokenglass.core.heavy_imports import importing
from tokenglass.core.keys import Keys
from tokenglass.core.settings import CacheLimits, ModelOptions


@dataclass(frozen=True)
class Opener:
    """Opens backends. It imports only the one that is needed, to keep the start quick."""

    keys: Keys
    with_bandwidth: bool = False  # measure the memory's, so that replies' figures include it
    cache_limits: Callable[[], CacheLimits] = CacheLimits

    def fetch(self, options: ModelOptions, report: ProgressCallback, cancel: CancelFlag) -> None:
        """Download a local model unless it is on disk. One that could never run here is refused."""
        with importing():
            from tokenglass.models.locate import locate_model
        if options.runner == "llama.cpp":
            from tokenglass.backends.llama_server import require_server

            require_server()
        else:
            with importing():
                from tokenglass.runners.choice import refuse_missing_gpu
            refuse_missing_gpu(options)
        for name in (*[options.draft] * options.names_drafter, options.model):
            locate_model(name, report, cancel)

    def memory_share(self, options: ModelOptions) -> float:
        with importing():
            from tokenglass.models.memory_share import memory_share
        return memory_share(options)

    def open(self, options: ModelOptions, report: ProgressCallback, cancel: CancelFlag) -> Backend:
        if options.endpoint:
            report(LoadProgress(f"Connecting to {host_of(options.endpoint)}"))
            from tokenglass.backends.remote.backend import RemoteBackend

            return RemoteBackend(options, lambda: self.keys.get(options.endpoint), cancel)
        if options.runner == "llama.cpp":
            from tokenglass.backends.llama_cpp import LlamaCppBackend

            return LlamaCppBackend(options, report, cancel)
        with importing():
            from tokenglass.backends.local import LocalBackend
        try:
            backend = LocalBackend(options, report, cancel, with_bandwidth=self.with_bandwidth)
        except ModelError:
            from tokenglass.backends.llama_cpp import for_foreign_family

            if not (instead := for_foreign_family(options, report, cancel)):
                raise
            return instead
        backend.limit_caches(self.cache_limits())
        return backend
