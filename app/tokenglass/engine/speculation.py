"""Speculative decoding: a drafter guesses the next tokens, and the model checks them.

The model checks a draft in one pass, which costs little more than one token, since the time goes
into reading the weights. Each token is still drawn from the model's own probabilities, so a draft
changes only how soon a reply arrives.
"""

from collections import deque
from collections.abc import Iterable
from typing import Protocol

from tokenglass.core.steps import Steps
from tokenglass.engine.cache.cached_model import CachedModel
from tokenglass.engine.passes import forward
from tokenglass.kernels.layout import Floats
from tokenglass.runners.base import Span

MATCH_LENGTHS = (6, 3)  # tried in this order
FIRST_DRAFT = 3
LONGEST_REST = 16


class Drafter(Protocol):
    def add(self, token_id: int) -> None:
        """Take note of a token that the reply has."""

    def draft(self, most: int) -> list[int]:
        """Guess up to this many of the next tokens."""

    def learn(self, drafted: int, accepted: int) -> None:
        """Take note of how the last draft did."""


class PromptLookup:
    """Guesses the next tokens from where the latest ones appeared before."""

    def __init__(self, token_ids: Iterable[int]) -> None:
        self._tokens: list[int] = []
        self._followed_at: dict[tuple[int, ...], int] = {}
        self._length = FIRST_DRAFT
        self._rest = 0  # tokens to let pass before the next draft
        self._misses = 0
        for token_id in token_ids:
            self.add(token_id)

    def add(self, token_id: int) -> None:
        for length in MATCH_LENGTHS:
            self._followed_at[tuple(self._tokens[-length:])] = len(self._tokens)
        self._tokens.append(token_id)
        self._rest -= 1

    def draft(self, most: int) -> list[int]:
        for length in MATCH_LENGTHS if self._rest <= 0 else ():
            if start := self._followed_at.get(tuple(self._tokens[-length:])):
                return self._tokens[start : start + min(self._length, most)]
        return []

    def learn(self, drafted: int, accepted: int) -> None:
        """Draft further while it pays. After misses, rest for longer and longer."""
        self._length = (
            min(2 * self._length, 64) if accepted == drafted else max(accepted, FIRST_DRAFT)
        )
        self._misses = 0 if accepted else self._misses + 1
        self._rest = min(2**self._misses, LONGEST_REST) if self._misses > 1 else 0


class SpeculativeStepper:
    """One cached step a token, unless a draft has read that token already."""

    def __init__(self, model: CachedModel, drafter: Drafter | None, context: int) -> None:
        self._model = model
        self._drafter = drafter
        self._context = context
        self._ahead: deque[tuple[int, Floats]] = deque()  # each guess, and what follows it
        self._draft_length = 0
        self.drafted = self.accepted = 0

    def logits_after(self, token_id: int, may_draft: bool) -> Steps[Floats]:
        model = self._model
        if self._drafter is None:
            step = Span([token_id], model.cache)
            return (yield from forward(model.runner, step)).logits.ravel()
        self._drafter.add(token_id)
        if self._ahead and self._ahead[0][0] == token_id:
            self.accepted += 1
            return self._ahead.popleft()[1]
        unread = [token_id]
        if self._draft_length:
            self._drafter.learn(self._draft_length, self._draft_length - len(self._ahead))
            right = model.token_ids[: model.cache.length - len(self._ahead)]
            unread = [*right[model.cache.rewind(len(right)) :], token_id]  # it may keep fewer
        room = self._context - model.cache.length - len(unread)
        if not may_draft:
            room = 0
        if len(unread) > 1 and not model.cache.rewinds_anywhere:
            room = 0  # after another wrong draft, all of these would have to be read again
        draft = self._drafter.draft(min(model.runner.longest_draft, room))
        step = Span([*unread, *draft], model.cache, 1 + len(draft))
        logits = (yield from forward(model.runner, step)).logits
        self._ahead = deque(zip(draft, logits[1:], strict=True))
        self._draft_length = len(draft)
        self.drafted += len(draft)
        return logits[:1].ravel()
