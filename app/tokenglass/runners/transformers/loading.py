"""Reads a model's weights through transformers."""

import math
from collections.abc import Iterable, Iterator
from threading import Event as CancelFlag
from typing import Any

import torch
import transformers

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import Cancelled, ModelError
from tokenglass.core.events import LoadProgress
from tokenglass.core.heavy_imports import importing
from tokenglass.core.memory import refuse_if_too_large
from tokenglass.core.settings import ModelOptions
from tokenglass.formats.folder_reader import FolderReader
from tokenglass.formats.random_reader import RandomReader
from tokenglass.formats.reader import Rows, missing_weights_error
from tokenglass.formats.source import ModelSource
from tokenglass.runners.threads import default_threads
from tokenglass.runners.transformers.precision import choose_dtype
from tokenglass.runners.transformers.runner import TransformersRunner


def load_transformers_runner(
    source: ModelSource,
    options: ModelOptions,
    device: str,
    report: ProgressCallback,
    cancel: CancelFlag,
) -> TransformersRunner:
    torch.set_num_threads(options.threads or default_threads())
    transformers.logging.set_verbosity_error()
    reader = source.reader
    if source.is_gguf and any("experts." in name for name in reader.shapes):
        raise ModelError(
            f"{source.name} is a mixture of experts in GGUF, which only the fast runners load. "
            "Choose the runner cpu or gpu."
        )
    parameters = sum(map(math.prod, reader.shapes.values()))
    dtype = choose_dtype(options.dtype, device, parameters, "gemma" in reader.config.model_type)
    if device != "cuda":
        refuse_if_too_large(source.name, parameters * dtype.itemsize)

    def with_progress(work: Iterable[Any]) -> Iterator[Any]:
        tensors = list(work)
        for done, tensor in enumerate(tensors):
            if cancel.is_set():
                raise Cancelled
            report(LoadProgress("Loading weights", done, len(tensors)))
            yield tensor

    common = {
        "dtype": dtype,
        "device_map": "auto" if device == "cuda" else device,
        "output_loading_info": True,
    }
    with importing():
        classes = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        auto = transformers.AutoModelForCausalLM
        if type(reader.config) not in classes:
            classes = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
            auto = transformers.AutoModelForImageTextToText
        model_class = classes[type(reader.config)]
    hook = transformers.utils.logging.set_tqdm_hook
    previous = hook(lambda _factory, arguments, _options: with_progress(arguments[0]))
    try:
        if isinstance(reader, FolderReader):
            model, loading = auto.from_pretrained(
                reader.folder,
                use_safetensors=True,
                trust_remote_code=False,
                local_files_only=True,
                **common,
            )
        else:
            names = reader.stored_names if isinstance(reader, RandomReader) else {}
            expanded = {
                names.get(name, name): torch.tensor(
                    reader.read(Rows(name, 0, shape[0])), dtype=dtype
                )
                for name, shape in with_progress(reader.shapes.items())
            }
            model, loading = model_class.from_pretrained(
                None, config=reader.config, state_dict=expanded, **common
            )
    finally:
        hook(previous)
    if missing := sorted(loading["missing_keys"]):  # transformers would fill them with noise
        raise missing_weights_error(source.name, missing[0])
    return TransformersRunner(model)
