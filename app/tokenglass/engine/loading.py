"""From a model's folder to an engine."""

from pathlib import Path
from threading import Event as CancelFlag
from typing import Any

import torch
import transformers
from transformers.models.auto import configuration_auto, modeling_auto

from tokenglass.core.backend import Report
from tokenglass.core.errors import Cancelled, ModelError, TokenglassError, first_line
from tokenglass.core.events import LoadProgress, ModelInfo
from tokenglass.core.settings import DEFAULT_CONTEXT, Decoding, ModelOptions
from tokenglass.engine.devices import choose_device, release_memory
from tokenglass.engine.failures import explain_failure
from tokenglass.engine.generation import Engine
from tokenglass.engine.runners.transformers_loading import load_transformers_runner
from tokenglass.engine.template import ChatFormat

DEFAULT_THREADS = torch.get_num_threads()
NO_TEMPLATE_NOTE = "This model has no chat template: it continues your text instead of answering."
UNFILTERED = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0}


def load_engine(
    folder: Path, options: ModelOptions, report: Report, cancel: CancelFlag
) -> tuple[Engine, ModelInfo]:
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(options.threads or DEFAULT_THREADS)
    try:
        return _load(folder, options, report, cancel)
    except Cancelled:
        raise
    except Exception as error:
        message = explain_failure(error, f"loading {options.model}")
    release_memory()  # outside the handler, whose traceback holds the half-loaded model
    raise ModelError(message)


def _load(
    folder: Path, options: ModelOptions, report: Report, cancel: CancelFlag
) -> tuple[Engine, ModelInfo]:
    device = choose_device(options.device)
    report(LoadProgress("Reading the tokenizer"))
    config = _read_config(folder, options.model)
    text_config = config.get_text_config(decoder=True)
    context = _choose_context(text_config, options)
    generation = _read_generation_config(folder)
    stop_ids = [
        token_id
        for declared in (generation.get("eos_token_id"), _eos(config), _eos(text_config))
        for token_id in (declared if isinstance(declared, list) else [declared])
    ]
    chat = ChatFormat(_read_tokenizer(folder, options.model), stop_ids)
    runner = load_transformers_runner(folder, options, device, report, cancel)
    placement = runner.placement
    info = ModelInfo(
        name=Path(options.model).name or folder.resolve().name,
        runner=placement.runner,
        device=placement.device,
        device_label=placement.device_label,
        weights=placement.weights,
        weight_bytes=placement.weight_bytes,
        context=context,
        has_chat_template=chat.has_template,
        suggested=_suggested_decoding(generation),
        notes=placement.notes + (() if chat.has_template else (NO_TEMPLATE_NOTE,)),
    )
    return Engine(runner, chat, context), info


def _read_config(folder: Path, name: str) -> Any:
    stated, _ = transformers.PreTrainedConfig.get_config_dict(folder, local_files_only=True)
    family = stated.get("model_type")
    if family not in configuration_auto.CONFIG_MAPPING:
        if "auto_map" in stated:
            raise ModelError(
                f"{name} needs code of its own to run, and Tokenglass never runs a model's code. "
                "Choose another model."
            )
        raise ModelError(
            f"{name} is of a kind ({family}) that transformers {transformers.__version__} "
            "doesn't know. Choose another model."
        )
    is_encoder = family in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if (
        family not in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        or stated.get("is_encoder_decoder")
        or (is_encoder and not stated.get("is_decoder"))
    ):
        raise ModelError(
            f"{name} is a {family} model, which can't chat: it is not a causal language model. "
            "Choose a text generation model."
        )
    return transformers.AutoConfig.from_pretrained(
        folder, trust_remote_code=False, local_files_only=True
    )


def _read_tokenizer(folder: Path, name: str) -> Any:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, local_files_only=True
        )
    except Exception as error:
        raise ModelError(
            f"The tokenizer of {name} can't be read ({first_line(error)}). Get the model again."
        ) from error
    if not tokenizer.encode("a", add_special_tokens=False):  # built empty, for want of files
        raise ModelError(f"{name} has no tokenizer files. Get the whole model again.")
    return tokenizer


def _read_generation_config(folder: Path) -> dict[str, Any]:
    if not (folder / "generation_config.json").exists():
        return {}
    return dict(transformers.GenerationConfig.from_pretrained(folder).to_diff_dict())


def _eos(config: Any) -> Any:
    return getattr(config, "eos_token_id", None)


def _choose_context(config: Any, options: ModelOptions) -> int:
    longest = getattr(config, "max_position_embeddings", None)
    if not isinstance(longest, int) or longest <= 0:  # recurrent models have no limit
        return options.context or DEFAULT_CONTEXT
    if options.context and options.context > longest:
        raise ModelError(
            f"{options.model} can read at most {longest:,} tokens, not {options.context:,}. "
            "Lower the context."
        )
    return options.context or min(longest, DEFAULT_CONTEXT)


def _suggested_decoding(generation: dict[str, Any]) -> dict[str, float]:
    stated = {name: generation[name] for name in UNFILTERED if generation.get(name) is not None}
    try:
        Decoding(**stated)
    except TokenglassError:
        return {}
    return UNFILTERED | stated if stated else {}
