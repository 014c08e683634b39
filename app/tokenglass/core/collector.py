"""Keeps Python's garbage collector from freezing other threads."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Around code that may import a large library, and makes nothing large that must be freed.

    A full collection walks every object with the GIL held, which takes over 100 ms once torch or
    Numba is loaded. None runs inside, and what the imports made is left out of later ones.
    """
    thresholds, modules = gc.get_threshold(), len(sys.modules)
    gc.set_threshold(*thresholds[:2], 10**9)
    try:
        yield
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
        gc.set_threshold(*thresholds)
