"""Indexes documents, and ranks their passages by words and by meaning."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from threading import Event as CancelFlag
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import Cancelled, ModelError
from tokenglass.core.events import LoadProgress
from tokenglass.core.messages import Document
from tokenglass.core.sources import Passage
from tokenglass.documents.embedding_models import SEARCH_MODEL, EmbeddingModel
from tokenglass.documents.index import DamagedIndex, Entry, Index, UnwritableIndex, open_index
from tokenglass.documents.passages import for_search

BATCH = 8
MOST_WAITED_FOR = 300  # passages that a question waits for; about ten seconds on two cores
MOST_HITS = 200
WORDS_ONLY = "Passages were found by their words alone"
# A score is the cosine of the two meanings, and more for the share of the question's words.
WORDS_WEIGHT = 0.3
LEAST_SCORE = 0.645  # of a match
# Texts are closer within a language. That is told by how many of the question's words a file has.
SAME_LANGUAGE_RAISE = 0.085
SAME_LANGUAGE_SHARES = 0.15, 0.4
LEAST_SHARE = 0.12  # of a match by words alone
WORDS_ALONE_WEIGHT = 0.5

Result = TypeVar("Result")
Scores = NDArray[np.float32]


class Hit(NamedTuple):
    passage: Passage  # an empty one stands for the table that begins there
    score: float
    margin: float  # by which it counts as a match; below 0 if it is none
    share: float  # of the question's words that it has, of which a rare one counts for more


class Search(NamedTuple):
    hits: list[list[Hit]]  # for each query, the best first
    caveat: str


@dataclass
class _Corpus:
    """The entries of some documents, ready to be scored."""

    key: object
    entries: list[Entry]
    ids: NDArray[np.int64]
    owners: NDArray[np.int64]  # the entries' documents
    vectors: Scores | None = None  # of those that have a meaning
    vector_rows: NDArray[np.int64] | None = None  # each one's own, or the last before it


class Library:
    """Any thread may use it."""

    def __init__(self, in_memory: bool = False, model: EmbeddingModel | None = None) -> None:
        self.model = model or EmbeddingModel(SEARCH_MODEL)
        self._in_memory = in_memory
        self._last: _Corpus | None = None  # so that a further question reads no entry again

    def index(
        self,
        documents: Sequence[Document],
        report: ProgressCallback,
        cancel: CancelFlag,
        wait_for_turn: Callable[[CancelFlag], object] = bool,
    ) -> str:
        """Index all that is new. Return why that was by words alone; empty if it wasn't."""

        def work(index: Index) -> str:
            corpus = self._corpus(index, documents, report, cancel)
            return self._add_vectors(index, documents, corpus, report, cancel, wait_for_turn)

        return _with_index(work, self._in_memory)

    def search(
        self,
        documents: Sequence[Document],
        queries: Sequence[str],
        report: ProgressCallback,
        cancel: CancelFlag,
    ) -> Search:
        def work(index: Index) -> Search:
            corpus = self._corpus(index, documents, report, cancel)
            if corpus.vectors is None and len(_missing(corpus.entries)) > MOST_WAITED_FOR:
                caveat = f"{WORDS_ONLY}: the index of their meaning isn't finished."
            else:
                caveat = self._add_vectors(index, documents, corpus, report, cancel)
            by_meaning = not caveat and corpus.entries
            asked = (
                self.model.open(report, cancel)(queries) if by_meaning else [None] * len(queries)
            )
            pairs = zip(map(index.having_words, queries), asked, strict=True)
            return Search([_hits(corpus, *pair) for pair in pairs], caveat)

        return _with_index(work, self._in_memory)

    def _corpus(
        self,
        index: Index,
        documents: Sequence[Document],
        report: ProgressCallback,
        cancel: CancelFlag,
    ) -> _Corpus:
        """A document that is there twice counts once."""
        names = [(each.digest, each.name, each.pages) for each in documents]
        if (last := self._last) and last.key == (index.stamp(), names) and last.vectors is not None:
            return last
        index.forget([])
        found: dict[int, Entry] = {}
        for number, document in enumerate(documents):
            if cancel.is_set():
                raise Cancelled
            if number % 16 == 0:
                report(LoadProgress("Indexing by words", number, len(documents)))
            found |= {entry.id: entry for entry in index.entries(document, number)}
        ids = sorted(found)
        entries = [found[each] for each in ids]
        owners = np.array([each.passage.document for each in entries], np.int64)
        corpus = self._last = _Corpus((index.stamp(), names), entries, np.array(ids), owners)
        return corpus

    def _add_vectors(
        self,
        index: Index,
        documents: Sequence[Document],
        corpus: _Corpus,
        report: ProgressCallback,
        cancel: CancelFlag,
        wait_for_turn: Callable[[CancelFlag], object] = bool,
    ) -> str:
        """Fill in those that the corpus lacks, or return why that can't be done."""
        try:
            embed = self.model.open(report, cancel)
        except ModelError as error:
            return f"{WORDS_ONLY}, since the embedding model is missing. {error}"
        if corpus.vectors is not None:
            return ""
        entries = corpus.entries
        missing = _missing(entries)
        missing.sort(key=lambda place: entries[place].passage.end - entries[place].passage.start)
        for done in range(0, len(missing), BATCH):
            report(LoadProgress("Indexing by meaning", done, len(missing)))
            wait_for_turn(cancel)
            if cancel.is_set():
                raise Cancelled
            places = missing[done : done + BATCH]
            passages = [entries[place].passage for place in places]
            texts = [for_search(documents[p.document], (p.start, p.end)) for p in passages]
            for place, vector in zip(places, embed(texts), strict=True):
                entries[place] = entries[place]._replace(vector=vector.tobytes())
            index.add_vectors((entries[at].id, entries[at].vector or b"") for at in places)
        if stored := [each.vector for each in entries if each.vector]:
            corpus.vector_rows = np.cumsum([each.has_meaning for each in entries]) - 1
            corpus.vectors = np.frombuffer(b"".join(stored), np.float32).reshape(len(stored), -1)
        return ""


def _missing(entries: list[Entry]) -> list[int]:
    return [place for place, each in enumerate(entries) if each.has_meaning and not each.vector]


def _hits(
    corpus: _Corpus, having_words: list[NDArray[np.int64]], asked: Scores | None
) -> list[Hit]:
    count = len(corpus.entries)
    if not count:
        return []
    shares = np.zeros(count)
    words_in_file = np.zeros(corpus.owners.max() + 1)
    whole = 0.0
    for ids in having_words:
        places = np.flatnonzero(np.isin(corpus.ids, ids))
        weight = math.log((count + 1) / (max(len(places), 1) + 0.5))
        shares[places] += weight
        whole += weight
        words_in_file[np.unique(corpus.owners[places])] += 1 / len(having_words)
    shares /= whole or 1
    if asked is None or corpus.vectors is None:
        scores = WORDS_ALONE_WEIGHT * shares
        margins = scores - WORDS_ALONE_WEIGHT * LEAST_SHARE
    else:
        cosines = np.einsum("ij,j->i", corpus.vectors, asked)[corpus.vector_rows]
        scores = cosines + WORDS_WEIGHT * shares**2
        raised = np.interp(words_in_file, SAME_LANGUAGE_SHARES, (0, SAME_LANGUAGE_RAISE))
        margins = scores - LEAST_SCORE - raised[corpus.owners]
    best = np.argsort(-scores, kind="stable")[:MOST_HITS]
    figures = np.stack([scores, margins, shares], 1)
    return [Hit(corpus.entries[at].passage, *figures[at].tolist()) for at in best]


def _with_index(work: Callable[[Index], Result], in_memory: bool) -> Result:
    """Do work on the index. A damaged one is made anew, and one in memory serves a full disk."""
    with suppress(UnwritableIndex):
        with suppress(DamagedIndex), open_index(in_memory) as index:
            return work(index)
        with open_index(in_memory) as index:
            return work(index)
    with open_index(in_memory=True) as index:
        return work(index)
