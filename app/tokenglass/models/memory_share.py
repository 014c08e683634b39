"""Estimates how much of the memory for models one of them takes, so that several can be open."""

from tokenglass.core.memory import SHARE_OF_MEMORY, available_memory, held_memory, installed_memory
from tokenglass.core.settings import ModelOptions
from tokenglass.models.discovery import UNREADABLE
from tokenglass.models.facts import details_on_disk
from tokenglass.models.fit import estimate
from tokenglass.models.recommendation import PROGRAM_BYTES
from tokenglass.runners.gpu.verdicts import expected_card


def memory_share(options: ModelOptions) -> float:
    """Return the model's share, with its context full: 1 or more if it must be alone.

    A model on a GPU is held against the card's memory. Beside too many others it would be
    quantised further or partly left to the CPU, and so be worse or slower than alone.
    """
    try:
        fit = estimate(details_on_disk(options.model).shape, options)
    except (*UNREADABLE, ArithmeticError):
        return 1.0
    if fit.place and (card := expected_card(options.device, options.names_gpu)):
        return fit.full_bytes / min(fit.room, card.memory)
    needed = fit.full_bytes - PROGRAM_BYTES  # the models share the program
    left_by_other_programs = available_memory() + held_memory()
    return needed / min(SHARE_OF_MEMORY * installed_memory(), left_by_other_programs)
