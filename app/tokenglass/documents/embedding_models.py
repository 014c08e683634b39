"""Opens an embedding model when it is first needed, and downloads it if need be."""

import time
from collections.abc import Sequence
from dataclasses import replace
from threading import Event as CancelFlag
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import Cancelled, ModelError, first_line
from tokenglass.core.events import LoadProgress
from tokenglass.core.heavy_imports import importing
from tokenglass.kernels.cpu.machine_code import NoKernels
from tokenglass.models.locate import locate_model

if TYPE_CHECKING:
    from tokenglass.documents.embedder import Embedder

SEARCH_MODEL = "ibm-granite/granite-embedding-107m-multilingual"
API_MODEL = "sentence-transformers/all-MiniLM-L6-v2"  # programs have stored its vectors
TRY_AGAIN_AFTER_S = 300


class EmbeddingModel:
    """Any thread may use it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._embedder: Embedder | None = None
        self._opening = Lock()
        self._failure = ""
        self._failed_at = 0.0

    def open(self, report: ProgressCallback, cancel: CancelFlag) -> "Embedder":
        """Raise ModelError if it can't be had. It is then not tried again for some minutes."""
        while not self._opening.acquire(timeout=0.1):
            if cancel.is_set():
                raise Cancelled
        try:
            if not self._embedder and time.time() > self._failed_at + TRY_AGAIN_AFTER_S:
                self._embedder = self._load(report, cancel)
        except ModelError as error:
            self._failure, self._failed_at = str(error), time.time()
        finally:
            self._opening.release()
        if not self._embedder:
            raise ModelError(self._failure)
        return self._embedder

    def embed(self, texts: Sequence[str], cancel: CancelFlag) -> tuple[NDArray[np.float32], int]:
        """Return a vector for all of each text, and the number of tokens that were read."""
        embedder = self.open(lambda _: None, cancel)
        found = []
        for text in texts:
            if cancel.is_set():
                raise Cancelled
            found.append(embedder.whole(text))
        return np.stack([vector for vector, _ in found]), sum(tokens for _, tokens in found)

    def _load(self, report: ProgressCallback, cancel: CancelFlag) -> "Embedder":
        def tell(progress: LoadProgress) -> None:
            report(replace(progress, step="Downloading the embedding model"))

        folder = locate_model(self.name, tell, cancel).path
        report(LoadProgress("Loading the embedding model"))
        with importing():
            from tokenglass.documents.embedder import Embedder
        try:
            return Embedder(folder)
        except NoKernels as reason:
            raise ModelError(f"The embedding model can't run, because {reason}.") from reason
        except Exception as error:  # a damaged file can raise anything
            raise ModelError(f"{folder} is damaged ({first_line(error)}). Delete it.") from error
