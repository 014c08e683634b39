"""The GPUs that torch reaches, for the transformers runner and the vision encoder.

torch is imported only if there may be one.
"""

import ctypes
import runpy
import sys
import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tokenglass.core import nvidia
from tokenglass.core.errors import first_line
from tokenglass.core.heavy_imports import importing_torch
from tokenglass.runners.gpu.cards import is_apple_silicon, is_nvidia_hidden, may_have_gpu


class TorchBuild(NamedTuple):
    version: str
    cuda: str | None  # the version that it was built with
    hip: str | None  # ROCm builds present AMD's GPUs as cuda


@cache
def torch_build() -> TorchBuild:
    """Read torch's version file by itself, since importing torch takes seconds."""
    spec = find_spec("torch")
    assert spec and spec.origin, "torch is a dependency"
    stated = runpy.run_path(str(Path(spec.origin).with_name("version.py")))
    return TorchBuild(stated["__version__"], stated["cuda"], stated["hip"])


def has_torch_device(name: str) -> bool:
    """Tell whether it is there and works."""
    return name == "cpu" or (_is_listed(name) and not _fault(name))


def _is_listed(name: str) -> bool:
    if name == "mps":
        return is_apple_silicon()
    if not _may_have_cuda():
        return False
    with importing_torch(), warnings.catch_warnings(action="ignore"):  # we word the advice
        import torch

        return torch.cuda.is_available()


def _fault(name: str) -> str:
    """Try a sum. torch lists cards that it has no code for, and virtual Macs list a GPU."""
    try:
        with importing_torch(), warnings.catch_warnings(action="ignore"):
            import torch

            (torch.ones(1, device=name) + 1).item()
    except (RuntimeError, ValueError, ImportError) as error:
        return first_line(error)
    return ""


def _may_have_cuda() -> bool:
    build = torch_build()
    if not build.cuda:
        return bool(build.hip)
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")  # the driver
    except OSError:
        return False
    return True


def torch_device(wanted: str) -> str:
    """Return the device that torch has for this value of --device, or else the CPU."""
    names = ("cuda", "mps") if wanted == "auto" else (wanted,) if wanted in ("cuda", "mps") else ()
    return next(filter(has_torch_device, names), "cpu")


def has_visible_nvidia_card() -> bool:
    return may_have_gpu() and not is_nvidia_hidden() and nvidia.has_card()


def unused_gpu_advice() -> str:
    """Say why torch can't use a GPU in this machine, and the remedy; empty if none is."""
    if is_apple_silicon():
        return f"Apple's GPU can't be used: {fault}." if (fault := _fault("mps")) else ""
    if not has_visible_nvidia_card() or has_torch_device("cuda"):
        return ""
    build = torch_build()
    card = nvidia.first_card()
    if not (card and card.best_cuda):
        remedy = "It or its driver is too old: update NVIDIA's driver."
    elif build.cuda and card.works_with(build.cuda):
        remedy = "Close other programs that use it, or restart the machine."
    else:
        remedy = (
            f"To use it, install a CUDA build of torch, for CUDA {card.best_cuda}: "
            "see https://pytorch.org/get-started."
        )
    if getattr(sys, "frozen", False):
        remedy = "To use it, install Tokenglass with pip, beside a CUDA build of torch."
    if build.cuda is None:
        return f"There is an NVIDIA GPU, but torch {build.version} is built without CUDA. {remedy}"
    cause = f" ({_fault('cuda')})" if _is_listed("cuda") else ""
    return f"There is an NVIDIA GPU, but CUDA {build.cuda} can't start on it{cause}. {remedy}"
