"""From logits to one token: repetition penalty, temperature, top-k, top-p, min-p, then a draw."""

import math
import random
from collections.abc import Collection, Iterable
from typing import NamedTuple

import torch

from tokenglass.core.errors import ModelError
from tokenglass.core.settings import Decoding


class Odds(NamedTuple):
    """The tokens still in the running, likeliest first."""

    token_ids: torch.Tensor
    probabilities: torch.Tensor

    def head(self, count: int) -> "Odds":
        kept = self.probabilities[: max(count, 1)]
        return Odds(self.token_ids[: len(kept)], kept / kept.sum())


def penalise_repeats(logits: torch.Tensor, seen: Collection[int], penalty: float) -> torch.Tensor:
    if penalty == 1 or not seen:
        return logits
    token_ids = torch.tensor(list(seen), device=logits.device)
    scores = logits[token_ids]
    return logits.scatter(0, token_ids, torch.where(scores < 0, scores * penalty, scores / penalty))


def top_k(scores: torch.Tensor, k: int) -> Odds:
    """The k best, and any that tie with the last of them."""
    best, token_ids = scores.topk(min(k + 1, len(scores)))
    if k < len(scores):
        tied = bool(best[k] == best[k - 1])
        best, token_ids = (
            scores.topk(int((scores >= best[k]).sum())) if tied else (best[:k], token_ids[:k])
        )
    return Odds(token_ids.cpu(), best.cpu().double().softmax(0))


def contenders(scores: torch.Tensor, decoding: Decoding) -> Odds:
    """Without top-k: skip sorting the long tail that top-p or min-p is sure to cut."""
    probabilities = scores.softmax(0)
    floor = max((1 - decoding.top_p) / len(scores), decoding.min_p * float(probabilities.max()))
    token_ids = (probabilities >= floor / 2).nonzero()[:, 0]  # halved to be safe from rounding
    ranked, order = probabilities[token_ids].sort(descending=True)
    return Odds(token_ids[order].cpu(), ranked.cpu().double())


def top_p(odds: Odds, mass: float) -> Odds:
    """The fewest tokens whose probabilities add up to `mass`."""
    if mass >= 1:
        return odds
    mass_before = odds.probabilities.cumsum(0) - odds.probabilities
    return odds.head(int((mass_before < mass).sum()))


def min_p(odds: Odds, share: float) -> Odds:
    """The tokens at least `share` as likely as the best."""
    return odds.head(int((odds.probabilities >= share * odds.probabilities[0]).sum()))


def next_token_odds(logits: torch.Tensor, seen: Collection[int], decoding: Decoding) -> Odds:
    """Apply the settings in the order that transformers does."""
    scores = penalise_repeats(logits, seen, decoding.repetition_penalty)
    if not math.isfinite(scores.max()):
        raise ModelError(
            "The model's scores are not numbers (NaN), which usually means an overflow. "
            "Load it in another precision, such as float32."
        )
    if decoding.is_greedy:
        return Odds(scores.argmax().cpu()[None], torch.ones(1, dtype=torch.float64))
    scores = scores / decoding.temperature
    odds = top_k(scores, decoding.top_k) if decoding.top_k else contenders(scores, decoding)
    return min_p(top_p(odds, decoding.top_p), decoding.min_p)


class Sampler:
    """Chooses one reply's tokens, with a random generator of its own."""

    def __init__(self, prompt_ids: Iterable[int], seed: int | None) -> None:
        self.seed = random.SystemRandom().randrange(2**31) if seed is None else seed
        self._random = random.Random(self.seed)
        self._seen = set(prompt_ids)

    def choose(self, logits: torch.Tensor, decoding: Decoding) -> int:
        odds = next_token_odds(logits, self._seen, decoding)
        cumulative = odds.probabilities.cumsum(0)
        rank = torch.searchsorted(cumulative, self._random.random() * float(cumulative[-1]))
        token_id = int(odds.token_ids[rank])
        self._seen.add(token_id)
        return token_id
