"""Finds the sentences of the documents that each sentence of a reply came from.

They are ranked by the retrieval heads' attention. The best is then hidden, and the reply's
sentence is scored again: if it has become much less likely, the source is confirmed.

A small model that finds no answer often copies some other sentence, which passes that test. So
the question is looked at in the same two ways, and one of the sources must bear on it.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.events import LoadProgress
from tokenglass.core.insight import Head
from tokenglass.core.sources import Passage, Source, SourcedSentence
from tokenglass.core.steps import Steps
from tokenglass.engine.analysis.locating import Located, Spelling
from tokenglass.engine.analysis.rereading import Rereader
from tokenglass.kernels.layout import Floats
from tokenglass.runners.observing import Watch
from tokenglass.text.sentences import Extent, sentences

MOST_SOURCES = 3
LEAST_ATTENTION = 0.15
RIVAL_SHARE = 0.4  # of the best one's attention, for a further source
CONFIRMING_DROP = math.log(10)  # the sentence has become ten times less likely
QUESTION_ATTENTION = 0.3  # a source bears on the question if it got this much from there,
QUESTION_DROP = math.log(3)  # or if the question is this much less likely without it
SHORTEST_QUESTION = 7  # tokens; "How tall is it?" says too little to be tested
QUESTION_TOKENS = 4  # its most attentive ones count
LEAD_IN = 48  # tokens before a sentence that are read again too, since they carry what they saw


class SourceFinder:
    def __init__(
        self,
        reader: Rereader,
        prompt_length: int,
        candidates: Sequence[Located],
        heads: Sequence[Head],
        question: range = range(0),
    ) -> None:
        """The reader has the prompt's tokens, and then the reply's. There may be no question."""
        self._reader = reader
        self._first = prompt_length
        self._candidates = candidates
        self._heads = heads
        self._question = question
        layers = reader.runner.cache_shape.layers
        self._is_recurrent = any(layer.state_bytes for layer in layers)
        self._without: dict[range, Floats] = {}
        self._question_logprob = 0.0
        self._question_attention: Floats = np.zeros(len(candidates), np.float32)  # by candidate

    def find(
        self, text: str, reply: Spelling, report: ProgressCallback
    ) -> Steps[list[SourcedSentence]]:
        written = self.sentences(text, reply)
        if not written:
            return []
        yield from self.rank_question()  # it is the cheapest to read first, as it comes first
        first = written[0][1].start
        logprobs, attention = yield from self.rank(range(first, written[-1][1].stop))
        found = []
        for done, (extent, tokens) in enumerate(written):
            report(LoadProgress("Confirming sources", done, len(written)))
            rows = slice(tokens.start - first, tokens.stop - first)
            sources = yield from self._sources(tokens, logprobs[rows], attention[rows])
            found.append(SourcedSentence(*extent, sources))
        confirmed = {
            source.passage for each in found for source in each.sources if source.confirmed
        }
        is_testable = len(self._question) >= SHORTEST_QUESTION
        if is_testable and not (yield from self._bears_on_question(confirmed)):
            return [replace(each, sources=tuple(map(_off_topic, each.sources))) for each in found]
        return found

    def rank_question(self) -> Steps[None]:
        """Note the question's log probability, and the attention that it gave each candidate."""
        if self._question:
            logprobs, attention = yield from self.rank(self._question)
            self._question_logprob = float(logprobs.sum())
            self._question_attention = _strongest(attention, QUESTION_TOKENS)

    def sentences(self, text: str, reply: Spelling) -> list[tuple[Extent, range]]:
        """List the reply's sentences, with their tokens' positions."""
        extents = [
            (start, end)
            for start, end in sentences(text)
            if any(map(str.isalnum, text[start:end])) and not text.startswith("```", start)
        ]
        found = reply.find_last([text[start:end] for start, end in extents])
        return [
            (extent, range(self._first + tokens.start, self._first + tokens.stop))
            for extent, tokens in zip(extents, found, strict=True)
            if tokens
        ]

    def rank(self, tokens: range) -> Steps[tuple[Floats, Floats]]:
        """Return these tokens' log probabilities, and their attention [tokens, candidates]."""
        reader = self._reader
        start = tokens.start - 1
        token_ids = reader.token_ids[start : tokens.stop]
        edges = np.array([(each.tokens.start, each.tokens.stop) for each in self._candidates])
        shares = []

        def add_up(attention: Floats) -> None:
            running = np.pad(attention.mean(0).cumsum(1), ((0, 0), (1, 0)))
            shares.append(running[:, edges[:, 1]] - running[:, edges[:, 0]])

        cache = yield from reader.cache_at(start)
        watch = Watch(self._heads)
        logprobs = yield from reader.score(cache, token_ids, len(tokens), watch, add_up)
        return logprobs, np.concatenate(shares)

    def _sources(
        self, tokens: range, logprobs: Floats, attention: Floats
    ) -> Steps[tuple[Source, ...]]:
        # Most of a sentence only frames the fact, so its most attentive third counts.
        shares = _strongest(attention, max(len(tokens) // 3, 3))
        rivals = np.flatnonzero(shares >= max(LEAST_ATTENTION, RIVAL_SHARE * shares.max())).tolist()
        scores = shares + self._question_attention  # the question tells near twins apart
        found = []
        for place in sorted(rivals, key=lambda place: -scores[place])[:MOST_SOURCES]:
            candidate = self._candidates[place]
            without = yield from self.score_without(candidate.tokens, tokens)
            drop = float(logprobs.sum() - without.sum())
            found.append(
                Source(candidate.passage, float(shares[place]), drop, drop >= CONFIRMING_DROP)
            )
        return tuple(found)

    def _bears_on_question(self, passages: Collection[Passage]) -> Steps[bool]:
        attention = self._question_attention
        own = [place for place, each in enumerate(self._candidates) if each.passage in passages]
        for place in sorted(own, key=lambda place: -attention[place])[:MOST_SOURCES]:
            if attention[place] >= QUESTION_ATTENTION:
                return True
            without = yield from self.score_without(self._candidates[place].tokens, self._question)
            if self._question_logprob - without.sum() >= QUESTION_DROP:
                return True
        return False

    def score_without(self, source: range, tokens: range) -> Steps[Floats]:
        """Return the tokens' log probabilities if the model can't see the source."""
        if self._is_recurrent:
            scores = yield from self._score_after_removing(source)
            end = len(self._reader.token_ids)
            return scores[tokens.start - end : tokens.stop - end or None]
        reader = self._reader
        start = max(tokens.start - 1 - LEAD_IN, source.stop)
        token_ids = reader.token_ids[start : tokens.stop]
        cache = yield from reader.cache_at(start)
        return (yield from reader.score(cache, token_ids, len(tokens), Watch(hidden=source)))

    def _score_after_removing(self, source: range) -> Steps[Floats]:
        """No mask takes a sentence out of a recurrent state, so all after it is read again."""
        if source not in self._without:
            reader = self._reader
            cache = yield from reader.cache_at(source.start)
            start = max((self._question.start or self._first) - 1, source.stop)
            yield from reader.read(cache, reader.token_ids[source.stop : start])
            token_ids = reader.token_ids[start:]
            scored = len(token_ids) - 1
            self._without[source] = yield from reader.score(cache, token_ids, scored, Watch())
        return self._without[source]


def _strongest(attention: Floats, count: int) -> Floats:
    """Average, for each candidate, the tokens that gave it the most."""
    return np.asarray(np.sort(attention, axis=0)[-count:].mean(0))


def _off_topic(source: Source) -> Source:
    return replace(source, confirmed=False, off_topic=source.confirmed)
