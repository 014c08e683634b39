"""Indexes documents, and ranks their passages by words and by meaning."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from threading import Event as CancelFlag
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import Cancelled, ModelError, first_line
from tokenglass.core.events import LoadProgress
from tokenglass.core.heavy_imports import importing_torch
from tokenglass.core.messages import Document
from tokenglass.core.sources import Passage
from tokenglass.documents.index import DamagedIndex, Entry, Index, UnwritableIndex, open_index
from tokenglass.documents.passages import for_search
from tokenglass.models.locate import locate_model

if TYPE_CHECKING:
    from tokenglass.documents.embedder import Embedder

EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 8
MOST_WAITED_FOR = 300  # passages that a question waits for; about ten seconds on two cores
TRY_AGAIN_AFTER_S = 300
WORDS_ONLY = "Passages were found by their words alone"
NO_EMBEDDER = f"{WORDS_ONLY}, since the embedding model is missing."

Result = TypeVar("Result")
Scores = NDArray[np.float32]


class Ranking(NamedTuple):
    passages: list[Passage]  # all of them, the best first
    caveat: str


class Library:
    """Any thread may use it."""

    def __init__(self, in_memory: bool = False) -> None:
        self._in_memory = in_memory
        self._embedder: Embedder | None = None
        self._opening = Lock()
        self._failure = ""
        self._failed_at = 0.0

    def index(
        self,
        documents: Sequence[Document],
        report: ProgressCallback,
        cancel: CancelFlag,
        wait_for_turn: Callable[[CancelFlag], object] = bool,
    ) -> str:
        """Index all that is new. Return why that was by words alone; empty if it wasn't."""

        def work(index: Index) -> str:
            index.forget([])
            entries = _entries(index, documents, report, cancel)
            return self._add_vectors(index, documents, entries, report, cancel, wait_for_turn)

        return _with_index(work, self._in_memory)

    def rank(
        self,
        documents: Sequence[Document],
        queries: Sequence[str],
        report: ProgressCallback,
        cancel: CancelFlag,
    ) -> Ranking:
        """Each query ranks the passages, and they take turns to name their next."""

        def work(index: Index) -> Ranking:
            index.forget([])
            entries = _entries(index, documents, report, cancel)
            if sum(entry.vector is None for entry in entries) > MOST_WAITED_FOR:
                caveat = f"{WORDS_ONLY}: the index of their meaning isn't finished."
            else:
                caveat = self._add_vectors(index, documents, entries, report, cancel)
                caveat = caveat or self._open_embedder(report, cancel)
            by_words = [index.word_scores(query) for query in queries]
            scores = [
                _spread(np.array([found.get(e.id, 0) for e in entries])) for found in by_words
            ]
            if self._embedder and entries and not caveat:
                stored = np.frombuffer(b"".join(e.vector or b"" for e in entries), np.float32)
                vectors = stored.reshape(len(entries), -1)
                for own, asked in zip(scores, self._embedder(queries), strict=True):
                    own += _spread(np.einsum("ij,j->i", vectors, asked))
            order = dict.fromkeys(np.argsort(-np.array(scores), kind="stable").T.ravel().tolist())
            return Ranking([entries[place].passage for place in order], caveat)

        return _with_index(work, self._in_memory)

    def embed(self, texts: Sequence[str], cancel: CancelFlag) -> tuple[Scores, int]:
        """Return a vector for each text, and the number of tokens that were read."""
        failure = self._open_embedder(lambda _: None, cancel)
        if not self._embedder:
            raise ModelError(failure.removeprefix(NO_EMBEDDER).strip())
        found = []
        for text in texts:
            if cancel.is_set():
                raise Cancelled
            found.append(self._embedder.whole(text))
        return np.stack([vector for vector, _ in found]), sum(tokens for _, tokens in found)

    def _add_vectors(
        self,
        index: Index,
        documents: Sequence[Document],
        entries: list[Entry],
        report: ProgressCallback,
        cancel: CancelFlag,
        wait_for_turn: Callable[[CancelFlag], object] = bool,
    ) -> str:
        """Fill in those that the entries lack, or return why that can't be done."""
        missing = [place for place, entry in enumerate(entries) if entry.vector is None]
        if missing and (caveat := self._open_embedder(report, cancel)):
            return caveat
        missing.sort(key=lambda place: entries[place].passage.end - entries[place].passage.start)
        for done in range(0, len(missing), BATCH):
            report(LoadProgress("Indexing by meaning", done, len(missing)))
            wait_for_turn(cancel)
            if cancel.is_set():
                raise Cancelled
            assert self._embedder
            places = missing[done : done + BATCH]
            passages = [entries[place].passage for place in places]
            texts = [for_search(documents[p.document], (p.start, p.end)) for p in passages]
            for place, vector in zip(places, self._embedder(texts), strict=True):
                entries[place] = entries[place]._replace(vector=vector.tobytes())
            index.add_vectors((entries[at].id, entries[at].vector or b"") for at in places)
        return ""

    def _open_embedder(self, report: ProgressCallback, cancel: CancelFlag) -> str:
        """Return why it can't be had; empty if it is open."""
        while not self._opening.acquire(timeout=0.1):
            if cancel.is_set():
                raise Cancelled
        try:
            has_just_failed = self._failure and time.time() < self._failed_at + TRY_AGAIN_AFTER_S
            if not (self._embedder or has_just_failed):
                self._failure = ""
                self._embedder = _load_embedder(report, cancel)
        except ModelError as error:
            self._failure = f"{NO_EMBEDDER} {error}"
            self._failed_at = time.time()
        finally:
            self._opening.release()
        return self._failure


def _load_embedder(report: ProgressCallback, cancel: CancelFlag) -> "Embedder":
    def tell(progress: LoadProgress) -> None:
        report(replace(progress, step="Downloading the embedding model"))

    folder = locate_model(EMBEDDING_MODEL, tell, cancel).path
    report(LoadProgress("Loading the embedding model"))
    with importing_torch():
        from tokenglass.documents.embedder import Embedder
    try:
        return Embedder(folder)
    except Exception as error:  # a damaged file can raise anything
        raise ModelError(f"{folder} is damaged ({first_line(error)}). Delete it.") from error


def _with_index(work: Callable[[Index], Result], in_memory: bool) -> Result:
    """Do work on the index. A damaged one is made anew, and one in memory serves a full disk."""
    with suppress(UnwritableIndex):
        with suppress(DamagedIndex), open_index(in_memory) as index:
            return work(index)
        with open_index(in_memory) as index:
            return work(index)
    with open_index(in_memory=True) as index:
        return work(index)


def _entries(
    index: Index, documents: Sequence[Document], report: ProgressCallback, cancel: CancelFlag
) -> list[Entry]:
    """A document that was attached twice counts once."""
    entries: dict[int, Entry] = {}
    for number, document in enumerate(documents):
        if cancel.is_set():
            raise Cancelled
        if number % 16 == 0:
            report(LoadProgress("Indexing by words", number, len(documents)))
        entries |= {entry.id: entry for entry in index.entries(document, number)}
    return list(entries.values())


def _spread(scores: Scores) -> Scores:
    """Scale scores to run from 0 to 1, so that two kinds can be added."""
    if not scores.size:
        return scores
    return np.asarray((scores - scores.min()) / (np.ptp(scores) or 1), np.float32)
