"""Imports torch and transformers without freezing other threads for long."""

import ctypes
import importlib
import importlib.util
import os
import sys
from pathlib import Path

from tokenglass.core.collector import importing

ENGINE = "tokenglass.engine.loading"


def import_engine() -> None:
    with importing():
        _preload_torch()
        importlib.import_module(ENGINE)


def _preload_torch() -> None:
    """Python holds the GIL while it loads a library; a call to dlopen through ctypes doesn't."""
    spec = importlib.util.find_spec("torch")
    if sys.platform != "linux" or "torch" in sys.modules or not (spec and spec.origin):
        return
    libraries = Path(spec.origin).parent / "lib"
    dlopen = getattr(ctypes.CDLL(None), "dlopen", None)
    if dlopen:  # if this fails, the import that follows does the work
        dlopen(os.fsencode(libraries / "libtorch_global_deps.so"), os.RTLD_NOW | os.RTLD_GLOBAL)
        dlopen(os.fsencode(libraries / "libtorch_cpu.so"), os.RTLD_NOW)
