"""Main memory. psutil is imported late, so that a GPU benchmark runs without it."""

import sys
from collections.abc import Callable

from tokenglass.core.errors import ModelError
from tokenglass.core.settings import DEFAULT_CONTEXT, LARGEST_DEFAULT_CONTEXT
from tokenglass.core.units import format_bytes

SHARE_OF_MEMORY = 0.6  # that quantised weights may take before `auto` chooses a narrower form
LEAST_FREE_BYTES = 2**29
SHARE_FOR_FLOAT32 = 0.7  # that original weights may take before they are halved


def usual_context(longest: int, cache_bytes: Callable[[int], int], spare_bytes: float) -> int:
    """Return the largest context whose KV cache takes at most half of what the weights leave."""
    context = LARGEST_DEFAULT_CONTEXT
    while context > DEFAULT_CONTEXT and cache_bytes(min(context, longest)) > spare_bytes / 2:
        context //= 2
    return min(context, longest)


def is_memory_short(wanted: int = 0) -> bool:
    """Tell whether something that is only nice to have, of this size, should be done without."""
    return available_memory() < wanted + LEAST_FREE_BYTES


def installed_memory() -> int:
    import psutil

    return psutil.virtual_memory().total


def available_memory() -> int:
    import psutil

    return psutil.virtual_memory().available


def held_memory() -> int:
    """Return the memory that this process holds now."""
    import psutil

    return psutil.Process().memory_info().rss


def peak_memory() -> int:
    """Return the most memory that this process has held, mapped weights included."""
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def refuse_if_too_large(model: str, needed: int) -> None:
    """Raise ModelError if a model needs more memory than the machine has."""
    if needed > (installed := installed_memory()):
        raise ModelError(
            f"{model} needs {format_bytes(needed)} of memory, and this machine has "
            f"{format_bytes(installed)}. Lower the precision, or choose a smaller model."
        )
