"""Measures what drafts cost and how often they are right, so that only those that pay are made."""

from collections import deque
from collections.abc import Hashable, Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple

# Measurements fade over this many passes. So whatever didn't pay is tried again now and then.
REMEMBERED_PASSES = 256
TIMINGS_KEPT = 7
LEAST_TIMINGS = 3  # the first pass of a size also records its program
ROW_SHARE = 0.08  # of a pass, that each further row is taken to cost until it has been timed
PRIOR_WEIGHT = 6  # a guess's prior counts as this many outcomes
SHALLOW = 512  # tokens. Timings are kept apart for each doubling of the depth from here.


class Odds(NamedTuple):
    """Guesses of one kind are right about equally often."""

    kind: Hashable
    prior: float


class Payoff:
    """One model's record. It lasts from reply to reply."""

    def __init__(self, uses_clock: bool = True) -> None:
        """Without the clock it assumes the usual costs, and so decides alike in every run."""
        self._uses_clock = uses_clock
        self._now = 0  # in passes
        self._depth = 0
        self._timings: dict[tuple[int, int], deque[tuple[int, float]]] = {}  # by depth and rows
        self._outcomes: dict[Hashable, tuple[int, float, float]] = {}  # when, right ones, all

    def note_pass(self, rows: int, depth: int, seconds: float) -> None:
        self._now += 1
        self._depth = (depth // SHALLOW).bit_length()
        self._note_time(rows, seconds)

    def note_drafter_step(self, seconds: float) -> None:
        self._note_time(0, seconds)

    def note_guess(self, odds: Odds, was_right: bool) -> None:
        right, tried = self._faded(odds)
        self._outcomes[odds.kind] = self._now, right + was_right, tried + 1

    def chance(self, odds: Odds) -> float:
        right, tried = self._faded(odds)
        return (right + PRIOR_WEIGHT * odds.prior) / (tried + PRIOR_WEIGHT)

    def costs(self, longest_draft: int, drafter_share: float) -> "Costs":
        """`drafter_share` estimates a drafter's step against the model's, until both are timed."""
        sizes = range(1, longest_draft + 2)
        timed = {rows: seconds for rows in sizes if (seconds := self._seconds(rows))}

        def estimate(rows: int) -> float:
            nearest = min(timed, key=lambda each: abs(each - rows), default=1)
            growth = (1 + ROW_SHARE * (rows - 1)) / (1 + ROW_SHARE * (nearest - 1))
            return timed.get(nearest, 1.0) * growth

        passes = [*accumulate(map(estimate, reversed(sizes)), min)][::-1]  # more never costs less
        drafter_step = self._seconds(0) if timed else None
        return Costs(passes, drafter_step or drafter_share * passes[0])

    def _note_time(self, rows: int, seconds: float) -> None:
        if self._uses_clock:
            kept = self._timings.setdefault((self._depth, rows), deque(maxlen=TIMINGS_KEPT))
            kept.append((self._now, seconds))

    def _seconds(self, rows: int) -> float | None:
        """Return the least of the recent timings, since other programs only ever add to one."""
        kept = self._timings.get((self._depth, rows), ())
        fresh = [seconds for when, seconds in kept if self._now - when < REMEMBERED_PASSES]
        return min(fresh) if len(fresh) >= LEAST_TIMINGS else None

    def _faded(self, odds: Odds) -> tuple[float, float]:
        when, right, tried = self._outcomes.get(odds.kind, (0, 0.0, 0.0))
        kept = 0.25 ** ((self._now - when) / REMEMBERED_PASSES)
        return right * kept, tried * kept


class Costs(NamedTuple):
    passes: Sequence[float]  # by the length of the draft that they check
    drafter_step: float

    def rate(self, chances: Sequence[float], drafter_steps: int) -> float:
        """Return the tokens to expect for the time, of a draft whose guesses have these chances."""
        tokens = 1 + sum(accumulate(chances, mul))
        return tokens / (self.passes[len(chances)] + drafter_steps * self.drafter_step)

    def best_length(self, chances: Sequence[float], drafter_steps: int) -> int:
        """Return how many of the guesses are worth checking."""
        return max(range(len(chances) + 1), key=lambda n: self.rate(chances[:n], drafter_steps))
