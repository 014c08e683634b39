"""Condenses a step's logits into a note, from which the odds under any settings follow."""

import math
from collections.abc import Callable, Collection
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray

from tokenglass.core.trace import Candidate, Ranking, TokenNote, rank_groups
from tokenglass.engine.sampling import Scores

NAMED = 8
NAMED_UNSEEN = 3  # a high repetition penalty puts these first


def take_note(
    logits: torch.Tensor,
    seen: Collection[int],
    token_id: int,
    seconds: float,
    piece: Callable[[int], bytes],
) -> TokenNote:
    scores, seen_ids = logits.cpu().numpy(), np.fromiter(seen, np.int64, len(seen))
    repeats = np.sort(scores[seen_ids])
    if logits.is_cpu:
        rest = scores.copy()
        rest[seen_ids] = np.inf
        rest.sort()
    else:
        places = torch.from_numpy(seen_ids).to(logits.device)
        rest = logits.index_fill(0, places, math.inf).sort().values.cpu().numpy()
    rest = rest[: len(rest) - len(repeats)]

    best = sorted([*rest[-NAMED:].tolist(), *repeats[-NAMED:].tolist()])[-NAMED:]
    contenders = np.flatnonzero(scores >= min([best[0], *rest[-NAMED_UNSEEN:].tolist()]))
    ranked = contenders[np.argsort(-scores[contenders], kind="stable")].tolist()
    fresh = [each for each in ranked if each not in seen][:NAMED_UNSEEN]
    named = sorted(dict.fromkeys([*ranked[:NAMED], *fresh, token_id]), key=lambda i: -scores[i])
    (seen_ranking, seen_mass), (unseen_ranking, unseen_mass) = (
        _condensed(part, best[-1]) for part in (repeats, rest)
    )
    return TokenNote(
        tuple(Candidate(each, piece(each), float(scores[each]), each in seen) for each in named),
        named.index(token_id),
        math.exp(scores[token_id] - best[-1]) / (seen_mass + unseen_mass),
        seconds,
        seen_ranking,
        unseen_ranking,
    )


def _condensed(ascending: Scores, best: float) -> tuple[Ranking, float]:
    """Also its sum of weights, with the best score's as 1."""
    if not len(ascending):
        return Ranking(0, b""), 0.0
    starts, sizes = _ascending_groups(len(ascending))
    means = np.add.reduceat(ascending, starts) / sizes
    mass = float(np.exp(means - best) @ sizes)
    return Ranking(len(ascending), means[::-1].astype("<f4").tobytes()), mass


@lru_cache(8)
def _ascending_groups(tokens: int) -> tuple[NDArray[np.int64], Scores]:
    edges = tokens - np.array([*rank_groups(tokens), tokens][::-1])
    return edges[:-1], np.diff(edges).astype(np.float32)
