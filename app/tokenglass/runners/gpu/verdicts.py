"""Tries a card in a child process before its first use, and remembers how it did."""

import json
from threading import Event as CancelFlag
from typing import Any

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.cache_files import read_checked, write_checked
from tokenglass.core.errors import OUT_OF_GPU_MEMORY, GpuFailure
from tokenglass.core.events import LoadProgress
from tokenglass.kernels.ggml.libraries import require_libraries
from tokenglass.runners.gpu.cards import Card, choose_card
from tokenglass.runners.gpu.child import call_in_child
from tokenglass.runners.gpu.crashes import (
    TO_RETRY,
    failure_advice,
    last_failure,
    refuse_after_failure,
)

TRIAL_TIMEOUT_S = 300  # it compiles shaders, and perhaps the CPU kernels


def approve(card: Card, is_named: bool, report: ProgressCallback, cancel: CancelFlag) -> None:
    """Raise GpuFailure unless the card works. One that nobody named must also beat the CPU."""
    refuse_after_failure(card, is_named)
    verdict = _saved(card)
    if is_named:
        verdict.pop("fault", None)  # try it again
    for trial in ("check",) if is_named else ("check", "race"):
        if trial not in verdict and "fault" not in verdict:
            require_libraries(report, cancel)
            report(LoadProgress(f"Trying {card.name}, this once"))
            try:
                function = f"tokenglass.runners.gpu.trial:{trial}"
                verdict[trial] = call_in_child(function, [*card], TRIAL_TIMEOUT_S, cancel)
            except GpuFailure as failure:
                if OUT_OF_GPU_MEMORY in str(failure):  # another program may hold it for now
                    raise
                verdict["fault"] = str(failure)
            write_checked(card.file("verdict"), json.dumps(verdict).encode())
    if fault := _objection(verdict, is_named):
        raise GpuFailure(fault)


def known_objection(card: Card) -> str:
    """Say why `auto` passes this card over, completing "because …". It tries nothing."""
    failure = last_failure(card)
    return failure_advice(failure[0]) if failure else _objection(_saved(card), is_named=False)


def has_raced(card: Card) -> bool:
    return "race" in _saved(card)


def expected_card(device: str = "auto", is_named: bool = False) -> Card | None:
    """Return the card that a model would run on, as far as is known without a trial.

    Until it has raced the CPU, a card is expected to win, and an integrated GPU only if Apple's.
    """
    try:
        card = None if device == "cpu" else choose_card(device)
    except GpuFailure:
        return None
    if not card or is_named:
        return card
    is_likely = card.kind == "discrete" or card.api == "metal" or has_raced(card)
    return card if is_likely and not known_objection(card) else None


def _saved(card: Card) -> dict[str, Any]:
    return dict(json.loads(read_checked(card.file("verdict")) or "{}"))


def _objection(verdict: dict[str, Any], is_named: bool) -> str:
    if not is_named and (speed := verdict.get("race", 1)) < 1:
        return f"it was slower than the CPU in a trial, at {speed:.0%} of its speed"
    return f"{verdict['fault']}. {TO_RETRY}" if "fault" in verdict else ""
