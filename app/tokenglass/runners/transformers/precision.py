"""Chooses the precision of original weights."""

import platform

import torch

from tokenglass.core.memory import SHARE_FOR_FLOAT32, available_memory


def choose_dtype(wanted: str, device: str, parameters: int, is_wide: bool) -> torch.dtype:
    """`is_wide` says that the model's activations overflow float16."""
    if wanted != "auto":
        dtype: torch.dtype = getattr(torch, wanted)
        return dtype
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native or is_wide else torch.float16
    if device == "mps":
        macos = int(platform.mac_ver()[0].partition(".")[0])
        return torch.bfloat16 if macos >= 14 else torch.float32 if is_wide else torch.float16
    # Most CPUs multiply float32 fastest, so halve the size only when memory demands it.
    fits = 4 * parameters < SHARE_FOR_FLOAT32 * available_memory()
    return torch.float32 if fits else torch.bfloat16
