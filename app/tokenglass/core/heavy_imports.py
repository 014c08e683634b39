"""Imports large libraries without freezing other threads for long."""

import ctypes
import gc
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock, RLock

_ONE_IMPORTER = RLock()  # transformers' lazy imports fail if two threads begin them at once
_COUNTING = Lock()
_usual_thresholds: list[tuple[int, ...]] = []  # one copy for each `importing` that is under way


@contextmanager
def importing() -> Iterator[None]:
    """Around code that may import a large library, and makes nothing large that must be freed.

    A full collection walks every object with the GIL held, which takes over 100 ms once torch or
    Numba is loaded. None runs inside, and what the imports made is left out of later ones.
    Threads may overlap here: full collections come back when the last one leaves.
    """
    modules = len(sys.modules)
    with _COUNTING:
        usual = _usual_thresholds[0] if _usual_thresholds else gc.get_threshold()
        _usual_thresholds.append(usual)
        gc.set_threshold(usual[0], usual[1], 10**9)
    try:
        yield
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
        with _COUNTING:
            _usual_thresholds.pop()
            if not _usual_thresholds:
                gc.set_threshold(*usual)


@contextmanager
def importing_torch() -> Iterator[None]:
    """Like `importing`, around code that imports torch or transformers."""
    with _ONE_IMPORTER, importing():
        _preload_torch()
        yield


def _preload_torch() -> None:
    """Load torch's libraries through ctypes, which, unlike an import, releases the GIL."""
    spec = importlib.util.find_spec("torch")
    if sys.platform != "linux" or "torch" in sys.modules or not (spec and spec.origin):
        return
    libraries = Path(spec.origin).parent / "lib"
    dlopen = getattr(ctypes.CDLL(None), "dlopen", None)
    if dlopen:  # if this fails, the import that follows does the work
        dlopen(os.fsencode(libraries / "libtorch_global_deps.so"), os.RTLD_NOW | os.RTLD_GLOBAL)
        dlopen(os.fsencode(libraries / "libtorch_cpu.so"), os.RTLD_NOW)
