"""Gives freed memory back to the system, without importing a library that is not yet in use."""

import ctypes
import gc
import sys
from contextlib import suppress


def release_memory() -> None:
    gc.collect()
    if "torch" in sys.modules:
        import torch

        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
        if torch.backends.mps.is_available():
            with suppress(RuntimeError):  # it may be listed and not work
                torch.mps.empty_cache()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)  # glibc keeps freed memory unless asked
