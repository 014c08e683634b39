"""Speculative decoding: a drafter guesses the next tokens, and the model checks them.

The model checks a draft in one pass, which costs little more than one token, since the time goes
into reading the weights. Each token is still drawn from the model's own probabilities, so a draft
changes only how soon a reply arrives.
"""

import logging
from collections import deque
from collections.abc import Sequence
from time import perf_counter

from tokenglass.core.errors import GpuFailure, ModelError
from tokenglass.core.steps import Steps
from tokenglass.engine.cache.cached_model import CachedModel
from tokenglass.engine.drafters import (
    FIRST_TOKENS,
    HEAD_FIRST_TOKENS,
    DraftModel,
    Guess,
    ModelDrafter,
    Penalise,
    PromptLookup,
)
from tokenglass.engine.passes import forward
from tokenglass.engine.payoff import Costs, Odds, Payoff
from tokenglass.kernels.layout import Floats
from tokenglass.runners.base import Span
from tokenglass.runners.observing import Output

log = logging.getLogger(__name__)

ANY_GUESS = Odds("any of the drafter's", 0.65)
TOKENS_PER_STEP = 5  # that a drafter prefills in about the time of one of its steps
# A reply may end at any token, so reading the prompt waits until it is this small a part of it.
CATCH_UP_SHARE = 0.5
LEAST_GAIN = 1.05  # the timings are each a best case, so a smaller gain is really a loss
# The record of guesses changes slowly, but a reply can turn unpredictable at once. So after this
# many wrong guesses in a row the drafter rests for some passes, and twice as long after each more.
MISSES_BEFORE_REST = 5
FIRST_REST = 8


class Stepper:
    """Reads a reply's prompt, and then takes one cached step for each token."""

    drafted = accepted = 0
    drafter_name = ""  # once a model has drafted

    def __init__(self, model: CachedModel) -> None:
        self._model = model

    def prefill(self, token_ids: Sequence[int], still_to_come: int) -> Steps[Floats]:
        """Read a chunk of the prompt, and return the logits after it."""
        output = yield from forward(self._model.runner, Span(token_ids, self._model.cache))
        logits: Floats = output.logits[-1]
        return logits

    def logits_after(self, token_id: int, most_drafted: int, penalise: Penalise) -> Steps[Floats]:
        return (yield from self.prefill([token_id], 0))

    def take_back(self) -> list[int]:
        """Remove unused guesses from the cache. Return the right tokens that it lost with them."""
        return []


class SpeculativeStepper(Stepper):
    """Spares the step of any token that a draft has read already."""

    def __init__(
        self,
        model: CachedModel,
        prompt_ids: Sequence[int],
        draft_model: DraftModel | None,
        payoff: Payoff,
    ) -> None:
        super().__init__(model)
        self._payoff = payoff
        self._lookup = PromptLookup(prompt_ids)
        self._drafter = ModelDrafter(draft_model) if draft_model else None
        self._wants_states = bool(draft_model and draft_model.is_head)
        self._passes = 0
        self._output: Output | None = None  # of the last pass
        self._state: Floats | None = None  # the model's, after the last token that it has read
        self._guesses: deque[Guess] = deque()  # those that no token has been compared with yet
        self._unused = 0  # of those, the ones that the last pass read
        self._is_models_draft = False
        self._misses = 0  # the drafter's wrong guesses since its last right one
        self._rests_until = 0  # in passes
        for token_id in model.token_ids[-FIRST_TOKENS:]:
            self._follow(token_id, None)

    def prefill(self, token_ids: Sequence[int], still_to_come: int) -> Steps[Floats]:
        wants_states = self._wants_states and still_to_come < HEAD_FIRST_TOKENS
        span = Span(token_ids, self._model.cache, wants_states=wants_states)
        output = yield from forward(self._model.runner, span)
        for place, token_id in enumerate(token_ids):
            self._follow(token_id, _state_at(output, place - len(token_ids)))
        logits: Floats = output.logits[-1]
        return logits

    def logits_after(self, token_id: int, most_drafted: int, penalise: Penalise) -> Steps[Floats]:
        self._lookup.add(token_id)
        self._follow(token_id, None)
        if self._was_guessed(token_id) and self._unused:
            self.accepted += 1
            self._unused -= 1
            return self._current_row()
        model = self._model
        lost = self.take_back()
        if lost and not model.cache.rewinds_anywhere:
            most_drafted = 0  # after another wrong draft, all of these would be read again
        draft = yield from self._draft(min(most_drafted, model.runner.longest_draft), penalise)
        wants_states = self._wants_states and most_drafted > 0
        span = Span([*lost, token_id, *draft], model.cache, 1 + len(draft), None, wants_states)
        began = perf_counter()
        self._output = yield from forward(model.runner, span)
        if most_drafted and not lost:  # or the pass may have served others too
            self._payoff.note_pass(1 + len(draft), model.cache.length, perf_counter() - began)
        self._passes += 1
        self._unused = len(draft)
        self.drafted += len(draft)
        return self._current_row()

    def take_back(self) -> list[int]:
        unused, self._unused = self._unused, 0
        if not (unused and self._output):
            return []
        cache = self._model.cache
        right = cache.token_ids[:-unused]
        self._model.runner.take_back(cache, unused, self._output)
        return right[cache.length :]

    def _current_row(self) -> Floats:
        assert self._output
        self._state = _state_at(self._output, -1 - self._unused)
        logits: Floats = self._output.logits[-1 - self._unused]
        return logits

    def _follow(self, token_id: int, state_after: Floats | None) -> None:
        if self._drafter:
            self._drafter.add(token_id, self._state)
        self._state = state_after

    def _was_guessed(self, token_id: int) -> bool:
        """Score the next guess, even if it was too unlikely to be checked."""
        if not self._guesses:
            return False
        guess = self._guesses.popleft()
        is_right = guess.token_id == token_id
        for odds in (guess.odds, *[ANY_GUESS] * self._is_models_draft):
            self._payoff.note_guess(odds, is_right)
        if self._is_models_draft:
            self._misses = 0 if is_right else self._misses + 1
            if self._misses >= MISSES_BEFORE_REST:
                self._rests_until = self._passes + (FIRST_REST << self._misses - MISSES_BEFORE_REST)
        return is_right

    def _draft(self, most: int, penalise: Penalise) -> Steps[list[int]]:
        """Take the guesses of whichever drafter promises more, as far as they pay."""
        guesses = self._lookup.guesses(most)
        self._guesses, self._is_models_draft = deque(guesses), False
        drafter = self._drafter if most and self._drafter and self._drafter.is_ready else None
        if not (guesses or drafter):
            return []
        own_bytes = drafter.model.runner.placement.step_bytes if drafter else 0
        costs = self._payoff.costs(most, own_bytes / self._model.runner.placement.step_bytes)
        chances = [self._payoff.chance(guess.odds) for guess in guesses]
        length = costs.best_length(chances, 0)
        if drafter and self._promises_more(drafter, costs, costs.rate(chances[:length], 0)):
            try:
                guesses, length = yield from self._ask(drafter, costs, penalise)
                self._guesses, self._is_models_draft = deque(guesses), True
                self.drafter_name = drafter.model.name
            except (GpuFailure, MemoryError, ModelError) as error:  # the reply doesn't need it
                log.warning("The drafter failed, and rests for this reply: %s", error)
                self._drafter = None
        return [guess.token_id for guess in guesses[:length]]

    def _promises_more(self, drafter: ModelDrafter, costs: Costs, rate: float) -> bool:
        if self._passes < self._rests_until:
            return False
        catching_up = drafter.backlog / TOKENS_PER_STEP * costs.drafter_step
        if catching_up > max(1, CATCH_UP_SHARE * self._passes) * costs.passes[0]:
            return False
        usual = self._payoff.chance(ANY_GUESS)
        needed = LEAST_GAIN * rate
        return any(costs.rate([usual] * n, n) > needed for n in range(1, len(costs.passes)))

    def _ask(
        self, drafter: ModelDrafter, costs: Costs, penalise: Penalise
    ) -> Steps[tuple[list[Guess], int]]:
        """Have it guess while one more step is likely to pay. Also return how many to check."""
        guesses: list[Guess] = []
        chances: list[float] = []
        usual = self._payoff.chance(ANY_GUESS)
        while True:
            began = perf_counter()
            guesses.append((yield from drafter.guess(penalise)))
            self._payoff.note_drafter_step(perf_counter() - began)
            chances.append(self._payoff.chance(guesses[-1].odds))
            steps = len(guesses)
            length = costs.best_length(chances, steps)
            is_full = steps == len(costs.passes) - 1
            rate = costs.rate(chances[:length], steps)
            if is_full or costs.rate([*chances, usual], steps + 1) <= rate:
                return guesses, length


def _state_at(output: Output, row: int) -> Floats | None:
    """`row` counts back from the last, which is -1."""
    return output.states[row] if output.states is not None and -row <= len(output.states) else None
