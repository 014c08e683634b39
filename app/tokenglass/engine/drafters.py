"""The ways to guess a reply's next tokens: from earlier text, a small model, or a draft head."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tokenglass.core.steps import Steps
from tokenglass.engine.cache.cached_model import reusable
from tokenglass.engine.passes import forward
from tokenglass.engine.payoff import Odds
from tokenglass.engine.sampling import top_k, with_temperature
from tokenglass.kernels.layout import Floats
from tokenglass.runners.base import Runner, Span

MATCH_LENGTHS = (6, 3)  # tried in this order
PRIOR_BY_MATCH = {3: 0.35, 4: 0.5, 6: 0.7, 10: 0.85, 16: 0.95}  # by the least number of tokens
RIVALS = 40  # a guess's probability is taken among this many of the best tokens
CONFIDENCE_LEVELS = 8
# A drafter begins with only the latest tokens, so that a long prompt costs it no more than a short
# one. Lookup covers what is copied from further back.
FIRST_TOKENS = 256
HEAD_FIRST_TOKENS = 128  # they must go through one step
DRAFTER_CONTEXT = 2048

Penalise = Callable[[Floats, Sequence[int]], Floats]  # logits, and the guesses before them


class Guess(NamedTuple):
    token_id: int
    odds: Odds


class PromptLookup:
    """Guesses the next tokens from where the latest ones appeared before."""

    def __init__(self, token_ids: Iterable[int]) -> None:
        self._tokens: list[int] = []
        self._followed_at: dict[tuple[int, ...], int] = {}
        for token_id in token_ids:
            self.add(token_id)

    def add(self, token_id: int) -> None:
        for length in MATCH_LENGTHS:
            self._followed_at[tuple(self._tokens[-length:])] = len(self._tokens)
        self._tokens.append(token_id)

    def guesses(self, most: int) -> list[Guess]:
        """The longer the match, the surer a guess is."""
        tokens = self._tokens
        starts = (self._followed_at.get(tuple(tokens[-length:])) for length in MATCH_LENGTHS)
        if not (start := next(filter(None, starts), 0)):
            return []
        matched = min(MATCH_LENGTHS)
        while matched < min(start, max(PRIOR_BY_MATCH)) and (
            tokens[start - matched - 1] == tokens[-matched - 1]
        ):
            matched += 1
        found = []
        for length, token_id in enumerate(tokens[start : start + most], matched):
            if token_id < 0:  # a picture's
                break
            level = max(each for each in PRIOR_BY_MATCH if each <= length)
            found.append(Guess(token_id, Odds(("lookup", level), PRIOR_BY_MATCH[level])))
        return found


@dataclass(frozen=True)
class DraftModel:
    """A small model with a large one's vocabulary, or the large one's own draft head."""

    name: str
    runner: Runner
    vocabulary: int  # the token ids that both models know are below this
    is_head: bool = False  # beside each token, it reads the large model's state before that token


class ModelDrafter:
    """Follows one reply with a DraftModel, and guesses its likeliest tokens."""

    def __init__(self, model: DraftModel) -> None:
        self.model = model
        self._cache = model.runner.new_cache()
        self._tokens: list[int] = []  # the latest of the prompt and the reply
        self._unread_states: list[Floats] = []  # a head's, one for each of the last tokens
        self._guesses: list[int] = []  # since the last token was added
        self._state: Floats | None = None  # a head's own, after its last guess

    @property
    def backlog(self) -> int:
        """About how many tokens it must read before it can guess."""
        return min(len(self._tokens) - self._cache.length, self._first_tokens)

    @property
    def is_ready(self) -> bool:
        return bool(self._tokens)

    def add(self, token_id: int, state_before: Floats | None = None) -> None:
        """Take note of a token. A head that lacks its state must begin anew after it."""
        self._guesses = []
        if self.model.is_head and state_before is None:
            self._begin_anew(0)
            return
        self._tokens.append(token_id if 0 <= token_id < self.model.vocabulary else 0)
        if state_before is not None:
            self._unread_states.append(state_before)
            if len(self._unread_states) > HEAD_FIRST_TOKENS:
                self._begin_anew(HEAD_FIRST_TOKENS)

    def guess(self, penalise: Penalise) -> Steps[Guess]:
        """Guess the token after those that were added, and after its earlier guesses."""
        cache, is_head = self._cache, self.model.is_head
        if self._guesses:
            span = Span(self._guesses[-1:], cache, states=self._state, wants_states=is_head)
        else:
            span = self._catching_up()
        output = yield from forward(self.model.runner, span)
        self._state = None if output.states is None else output.states[-1:]
        if not (self._guesses or cache.rewinds_anywhere):
            cache.checkpoint_before_pass()
        logits = penalise(output.logits[-1], self._guesses)[: self.model.vocabulary]
        token_ids, probabilities = with_temperature(*top_k(logits, min(RIVALS, len(logits))), 1.0)
        self._guesses.append(token_id := token_ids.item(0))
        level = min(int(probabilities[0] * CONFIDENCE_LEVELS), CONFIDENCE_LEVELS - 1)
        return Guess(token_id, Odds(("model", level), (level + 0.5) / CONFIDENCE_LEVELS))

    @property
    def _first_tokens(self) -> int:
        return HEAD_FIRST_TOKENS if self.model.is_head else FIRST_TOKENS

    def _catching_up(self) -> Span:
        """Drop wrong guesses from the cache, and return the tokens that it then lacks."""
        cache = self._cache
        is_far_behind = len(self._tokens) - cache.length > self._first_tokens
        if is_far_behind or len(self._tokens) > DRAFTER_CONTEXT:
            self._begin_anew(len(self._unread_states) or FIRST_TOKENS)
        if not self.model.is_head:
            kept = cache.rewind(reusable(cache.token_ids, self._tokens))
            return Span(self._tokens[kept:], cache)
        # Even a right guess is read again, with the large model's state in place of the head's.
        states, self._unread_states = np.stack(self._unread_states), []
        kept = cache.rewind(len(self._tokens) - len(states))
        return Span(self._tokens[kept:], cache, states=states, wants_states=True)

    def _begin_anew(self, kept: int) -> None:
        self._cache.rewind(0)
        self._tokens = self._tokens[-kept:] if kept else []
        self._unread_states = self._unread_states[-kept:] if kept else []
