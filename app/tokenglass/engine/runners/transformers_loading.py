"""Reads a model's weights through transformers."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from threading import Event as CancelFlag
from typing import Any

import psutil
import torch
import transformers
from safetensors import safe_open

from tokenglass.core.backend import Report
from tokenglass.core.errors import Cancelled, ModelError
from tokenglass.core.events import LoadProgress
from tokenglass.core.settings import ModelOptions
from tokenglass.core.units import format_bytes
from tokenglass.engine.devices import choose_dtype
from tokenglass.engine.runners.transformers_runner import TransformersRunner


def load_transformers_runner(
    folder: Path, options: ModelOptions, device: str, report: Report, cancel: CancelFlag
) -> TransformersRunner:
    parameters = _count_parameters(folder)
    dtype = choose_dtype(options.dtype, device, parameters)
    needed, installed = parameters * dtype.itemsize, psutil.virtual_memory().total
    if device != "cuda" and needed > installed:  # the system would kill us without a word
        raise ModelError(
            f"{options.model} needs {format_bytes(needed)} of memory, and this machine has "
            f"{format_bytes(installed)}. Lower the precision, or choose a smaller model."
        )

    def with_progress(
        _factory: object, args: tuple[Iterable[Any], ...], _: object
    ) -> Iterator[Any]:
        tensors = list(args[0])
        for done, tensor in enumerate(tensors):
            if cancel.is_set():
                raise Cancelled
            report(LoadProgress("Loading weights", done, len(tensors)))
            yield tensor

    previous = transformers.utils.logging.set_tqdm_hook(with_progress)
    try:
        model, loading = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=dtype,
            device_map="auto" if device == "cuda" else device,
            use_safetensors=True,
            trust_remote_code=False,
            local_files_only=True,
            output_loading_info=True,
        )
    finally:
        transformers.utils.logging.set_tqdm_hook(previous)
    if missing := sorted(loading["missing_keys"]):  # transformers would fill them with noise
        raise ModelError(
            f"{options.model} lacks weights that writing text needs, such as {missing[0]}. "
            "It is incomplete or made for another task: choose a text generation model."
        )
    return TransformersRunner(model)


def _count_parameters(folder: Path) -> int:
    single = folder / "model.safetensors"
    count = 0
    for file in [single] if single.exists() else folder.glob("model*.safetensors"):
        with safe_open(file, "pt") as weights:
            names = weights.keys()
            count += sum(torch.Size(weights.get_slice(name).get_shape()).numel() for name in names)
    return count
