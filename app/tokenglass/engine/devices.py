"""Chooses the device and the precision, and gives memory back."""

import ctypes
import gc
import os
import platform
import sys

import psutil
import torch

from tokenglass.core.errors import ModelError
from tokenglass.core.units import format_bytes

TORCH_THREADS = torch.get_num_threads()


def choose_device(wanted: str) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if wanted == "auto":
        return next((name for name, found in present.items() if found), "cpu")
    if not present.get(wanted, True):
        gpu = "an NVIDIA GPU" if wanted == "cuda" else "an Apple GPU"
        raise ModelError(
            f"The device {wanted} needs {gpu}, and torch {torch.__version__} finds none. "
            "Use the device auto or cpu."
        )
    return wanted


def choose_dtype(wanted: str, device: str, parameters: int) -> torch.dtype:
    if wanted != "auto":
        dtype: torch.dtype = getattr(torch, wanted)
        return dtype
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    if device == "mps":
        macos = int(platform.mac_ver()[0].partition(".")[0])
        return torch.bfloat16 if macos >= 14 else torch.float16
    # Most CPUs multiply float32 fastest, so halve the size only when memory demands it.
    fits = 4 * parameters < 0.7 * psutil.virtual_memory().available
    return torch.float32 if fits else torch.bfloat16


def default_threads() -> int:
    """One a physical core, as torch counts them, and no more than this process may use."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else TORCH_THREADS
    return min(TORCH_THREADS, allowed)


def refuse_if_too_large(model: str, needed: int) -> None:
    """The system would kill the process without a word."""
    if needed > (installed := psutil.virtual_memory().total):
        raise ModelError(
            f"{model} needs {format_bytes(needed)} of memory, and this machine has "
            f"{format_bytes(installed)}. Lower the precision, or choose a smaller model."
        )


def cpu_label(threads: int) -> str:
    return f"CPU · {threads} thread{'' if threads == 1 else 's'}"


def peak_memory() -> int:
    """The most that this process has held in main memory, mapped weights included."""
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def release_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)  # glibc keeps freed memory unless asked
