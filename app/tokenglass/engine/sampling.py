"""From logits to one token: bias, penalties, temperature, top-k, top-p, min-p, then a draw."""

import math
import random
from collections import Counter, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenglass.core.errors import ModelError
from tokenglass.core.settings import Decoding

TokenIds = NDArray[np.int64]
Scores = NDArray[np.float32]
GROUPS = 1024


class Distribution(NamedTuple):
    """The tokens still in the running, likeliest first."""

    token_ids: TokenIds
    probabilities: NDArray[np.float64]

    def head(self, count: int) -> "Distribution":
        kept = self.probabilities[: max(count, 1)]
        return Distribution(self.token_ids[: len(kept)], kept / kept.sum())


def log_softmax(logits: Scores) -> Scores:
    """Turn each row of logits into log probabilities."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    logprobs: Scores = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return logprobs


def penalise_repeats(logits: Scores, seen: Collection[int], penalty: float) -> Scores:
    if penalty == 1 or not seen:
        return logits
    token_ids = np.fromiter(seen, np.int64, len(seen))
    scores = logits[token_ids]
    penalised = logits.copy()
    penalised[token_ids] = np.where(scores < 0, scores * penalty, scores / penalty)
    return penalised


def penalise_counts(logits: Scores, counts: Mapping[int, int], decoding: Decoding) -> Scores:
    """Apply the frequency and presence penalties. `counts` are of the reply's tokens."""
    if not (counts and decoding.counts_tokens):
        return logits
    token_ids = np.fromiter(counts, np.int64, len(counts))
    times = np.fromiter(counts.values(), np.float32, len(counts))
    penalised = logits.copy()
    penalised[token_ids] -= times * decoding.frequency_penalty + decoding.presence_penalty
    return penalised


class LogitBias:
    def __init__(self, bias: Mapping[int, float]) -> None:
        self._token_ids = np.fromiter(bias, np.int64, len(bias))
        self._amounts = np.fromiter(bias.values(), np.float32, len(bias))

    def added_to(self, logits: Scores) -> Scores:
        if not len(self._token_ids):
            return logits
        scored = self._token_ids < len(logits)  # a tokenizer may have more tokens than its model
        biased = logits.copy()
        biased[self._token_ids[scored]] += self._amounts[scored]
        return biased


def top_k(logits: Scores, k: int) -> tuple[TokenIds, Scores]:
    """Return the k best, best first, and any that tie with the last of them."""
    # The k-th best of the groups' maxima can't exceed the k-th best score, and few reach it.
    groups = min(max(GROUPS, k), len(logits))
    maxima = logits[: len(logits) // groups * groups].reshape(-1, groups).max(0)
    floor = np.partition(maxima, -k)[-k]
    token_ids = np.flatnonzero(~(logits < floor))
    scores = logits[token_ids]
    _require_numbers(scores.max())
    kept = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
    kept = kept[np.argsort(-scores[kept], kind="stable")]
    return token_ids[kept], scores[kept]


def contenders(logits: Scores, decoding: Decoding) -> Distribution:
    """Rank the tokens without top-k, skipping the long tail that top-p or min-p is sure to cut."""
    _require_numbers(highest := logits.max())
    weights = np.exp((logits - highest) / np.float32(decoding.temperature))
    total = float(weights.sum(dtype=np.float64))
    floor = max((1 - decoding.top_p) * total / len(logits), decoding.min_p)
    token_ids = np.flatnonzero(weights >= floor / 2)  # halved to be safe from rounding
    token_ids = token_ids[np.argsort(-weights[token_ids])]
    return Distribution(token_ids, weights[token_ids].astype(np.float64) / total)


def with_temperature(token_ids: TokenIds, scores: Scores, temperature: float) -> Distribution:
    weights = np.exp((scores - scores[0]).astype(np.float64) / temperature)
    return Distribution(token_ids, weights / weights.sum())


def top_p(distribution: Distribution, mass: float) -> Distribution:
    """Keep the fewest tokens whose probabilities add up to `mass`."""
    if mass >= 1:
        return distribution
    return distribution.head(int(distribution.probabilities.cumsum().searchsorted(mass)) + 1)


def min_p(distribution: Distribution, share: float) -> Distribution:
    """Keep the tokens that are at least `share` as likely as the best."""
    return distribution.head(
        int(np.count_nonzero(distribution.probabilities >= share * distribution.probabilities[0]))
    )


def next_token_distribution(
    logits: Scores,
    seen: Collection[int],
    decoding: Decoding,
    counts: Mapping[int, int] | None = None,
    allowed: TokenIds | None = None,
) -> Distribution:
    """Apply the settings to the logits of the `allowed` tokens, in transformers' order."""
    logits = penalise_repeats(logits, seen, decoding.repetition_penalty)
    logits = penalise_counts(logits, counts or {}, decoding)
    if allowed is None:
        return _filtered(logits, decoding)
    places, probabilities = _filtered(logits.take(allowed), decoding)
    return Distribution(allowed[places], probabilities)


def _filtered(logits: Scores, decoding: Decoding) -> Distribution:
    if decoding.is_greedy:
        token_ids, _ = top_k(logits, 1)
        return Distribution(token_ids.min(keepdims=True), np.ones(1))
    if 0 < decoding.top_k < len(logits):
        distribution = with_temperature(*top_k(logits, decoding.top_k), decoding.temperature)
    else:
        distribution = contenders(logits, decoding)
    return min_p(top_p(distribution, decoding.top_p), decoding.min_p)


def _require_numbers(highest: float) -> None:
    if not math.isfinite(highest):
        raise ModelError(
            "The model's scores are not numbers (NaN), which usually means an overflow. "
            "Load it in another precision, such as float32."
        )


class Sampler:
    """Chooses one reply's tokens, with a random generator of its own."""

    def __init__(
        self, prompt_ids: Iterable[int], seed: int | None, window: int | None = None
    ) -> None:
        """With a `window`, the repetition penalty counts only that many of the latest tokens."""
        self.seed = random.SystemRandom().randrange(2**31) if seed is None else seed
        self._random = random.Random(self.seed)
        self._latest = deque(prompt_ids, maxlen=window)
        self.seen = set(self._latest)  # the prompt's tokens and the reply's
        self.counts: Counter[int] = Counter()  # of the reply's alone

    def add(self, token_id: int) -> None:
        """Take note of a token that the reply has."""
        self.seen.add(token_id)
        if self._latest.maxlen is not None:
            self._latest.append(token_id)
            self.seen = set(self._latest)
        self.counts[token_id] += 1

    def penalised(self, logits: Scores, decoding: Decoding, guesses: Sequence[int]) -> Scores:
        """Apply the penalties that would hold once the reply had these tokens too."""
        if decoding.repetition_penalty != 1:
            logits = penalise_repeats(logits, self.seen.union(guesses), decoding.repetition_penalty)
        if decoding.counts_tokens:
            logits = penalise_counts(logits, self.counts + Counter(guesses), decoding)
        return logits

    def choose(self, logits: Scores, decoding: Decoding, allowed: TokenIds | None = None) -> int:
        distribution = next_token_distribution(logits, self.seen, decoding, self.counts, allowed)
        cumulative = distribution.probabilities.cumsum()
        return int(
            distribution.token_ids[cumulative.searchsorted(self._random.random() * cumulative[-1])]
        )
