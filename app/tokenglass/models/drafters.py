"""Finds the models on this machine that might draft for a larger one."""

from contextlib import suppress

from tokenglass.arch.spec import ModelSpec
from tokenglass.core.model_files import ModelFiles
from tokenglass.models.catalogue import catalogue_drafter
from tokenglass.models.discovery import UNREADABLE, is_on_disk, models_on_disk

LEAST_MODEL_BYTES = 900 * 10**6  # no drafter is small enough for less, so none is looked for
MOST_SHARE = 1 / 7  # of the parameters that a token reads; a larger drafter costs what it gains
VOCABULARY_PADDING = 0.01  # models of one family pad their tables differently


def likely_drafters(name: str, files: ModelFiles, spec: ModelSpec) -> list[str]:
    """List them, the best first. Only their tokenizers can tell whether they really suit."""
    if (named := catalogue_drafter(name)) and is_on_disk(named):
        return [named]
    size = sum(file.stat().st_size for file in files.weights)
    if size < LEAST_MODEL_BYTES:
        return []
    from tokenglass.models.facts import details_on_disk  # slow to import

    found: dict[str, tuple[float, int]] = {}
    for other in (each for each in models_on_disk() if each.size < size / 2):
        with suppress(*UNREADABLE, ArithmeticError):
            small = details_on_disk(other.model).shape
            difference = abs(small.vocabulary / spec.embedding.vocabulary - 1)
            is_small = small.has_fast_runner and small.active <= MOST_SHARE * spec.active_parameters
            if is_small and difference < VOCABULARY_PADDING:
                found[other.model] = difference, -small.active
    return sorted(found, key=found.__getitem__)
