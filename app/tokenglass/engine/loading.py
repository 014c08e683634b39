"""From a model's files to an engine."""

import json
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from threading import Event as CancelFlag
from typing import Any

from tokenglass import __version__
from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import Cancelled, ModelError, TokenglassError
from tokenglass.core.events import LoadProgress, ModelInfo
from tokenglass.core.failures import explain_failure
from tokenglass.core.kv import PACKINGS
from tokenglass.core.memory import SHARE_OF_MEMORY, installed_memory, usual_context
from tokenglass.core.model_files import ModelFiles
from tokenglass.core.settings import DEFAULT_CONTEXT, Decoding, ModelOptions
from tokenglass.engine.benchmark import known_bandwidth
from tokenglass.engine.draft_loading import FindDrafters, load_drafter
from tokenglass.engine.engine import Engine
from tokenglass.engine.sight_loading import give_sight
from tokenglass.formats import prepared
from tokenglass.formats.source import ModelSource
from tokenglass.runners.base import Runner
from tokenglass.runners.choice import load_runner
from tokenglass.runners.gpu.room import WORKING_BYTES
from tokenglass.runners.gpu.verdicts import expected_card
from tokenglass.runners.releasing import release_memory
from tokenglass.text.chat_format import ChatFormat

NO_TEMPLATE_NOTE = "This model has no chat template: it continues your text instead of answering."
UNFILTERED = {
    "temperature": 1.0,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
}


def load_engine(
    files: ModelFiles | None,
    options: ModelOptions,
    report: ProgressCallback,
    cancel: CancelFlag,
    with_bandwidth: bool = False,
    find_drafters: FindDrafters = lambda _: (),
) -> tuple[Engine, ModelInfo]:
    """`with_bandwidth` measures the memory's bandwidth, so that replies' figures include it."""
    try:
        return _load(files, options, report, cancel, with_bandwidth, find_drafters)
    except Cancelled:
        raise
    except Exception as error:
        message = explain_failure(error, f"loading {options.model}")
    release_memory()  # outside the handler, whose traceback holds the half-loaded model
    raise ModelError(message)


def _load(
    files: ModelFiles | None,
    options: ModelOptions,
    report: ProgressCallback,
    cancel: CancelFlag,
    with_bandwidth: bool,
    find_drafters: FindDrafters,
) -> tuple[Engine, ModelInfo]:
    report(LoadProgress("Reading the tokenizer"))
    source = ModelSource(files, options.model)
    if cancel.is_set():
        raise Cancelled
    description = source.description
    context = _choose_context(description.max_context, options)
    chat = ChatFormat(description.tokenizer, description.stop_ids)
    if with_bandwidth and not (
        options.allows_gpu and expected_card(options.device, options.names_gpu)
    ):
        # Now, since beside the weights its memory would add to the peak. The result is kept.
        report(LoadProgress("Preparing the CPU kernels"))
        known_bandwidth(None, options.threads)
        if cancel.is_set():
            raise Cancelled
    runner = load_runner(source, options, context, report, cancel)
    drafter = load_drafter(source, runner, options, find_drafters, report, cancel)
    if not options.context and (description.max_context or 0) > context:
        context = _grown_context(description.max_context or 0, runner, options)
    sight = give_sight(chat, description, files, runner, options) if files else None
    info = ModelInfo(
        id=options.public_id,
        name=Path(options.public_id).name,
        source=options.model,
        runner="",
        device="",
        device_label="",
        context=context,
        longest_context=description.max_context or 0,
        can_think=chat.can_think,
        knows_tools=chat.knows_tools,
        why_blind="" if sight else chat.why_blind,
        vocabulary=chat.vocabulary,
        suggested=_suggested_decoding(description.sampling),
    )
    engine = Engine(runner, chat, context, _identity(source, options, runner))
    engine.sight = sight
    engine.drafter = drafter
    engine.longest_context = description.max_context or max(context, DEFAULT_CONTEXT)
    if with_bandwidth:
        engine.bandwidth_bytes_s = known_bandwidth(runner.gpu, options.threads)
    if options.kv != "auto":
        report(LoadProgress("Fitting the cache compression"))
        engine.use_kv(options.kv)
    return engine, with_placement(info, engine)


def with_placement(info: ModelInfo, engine: Engine) -> ModelInfo:
    """Fill in where the model runs, which changes if its GPU fails."""
    runner = engine.model.runner
    placement = runner.placement
    return replace(
        info,
        runner=placement.runner,
        device=placement.device,
        device_label=placement.device_label,
        weights=placement.weights,
        weight_bytes=placement.weight_bytes,
        gpu_weight_bytes=placement.gpu_weight_bytes,
        cache_shape=runner.cache_shape,
        drafter=engine.drafter.name if engine.drafter else "",
        notes=placement.notes + (() if engine.chat.has_template else (NO_TEMPLATE_NOTE,)),
    )


def _identity(source: ModelSource, options: ModelOptions, runner: Runner) -> str:
    """Describe all that the keys and values of a token depend on."""
    placement = runner.placement
    form = placement.runner, placement.device, placement.weights, options.weights, options.dtype
    versions = [__version__, str(prepared.VERSION)]
    if placement.runner == "transformers":
        versions += map(metadata.version, ("torch", "transformers"))
    config = json.dumps(source.description.config.values, sort_keys=True)
    return repr((prepared.origins(source.weight_files), config, form, versions))


def _choose_context(longest: int | None, options: ModelOptions) -> int:
    if longest is None:
        return options.context or DEFAULT_CONTEXT
    if options.context and options.context > longest:
        raise ModelError(
            f"{options.model} can read at most {longest:,} tokens, not {options.context:,}. "
            "Lower the context."
        )
    return options.context or min(longest, DEFAULT_CONTEXT)


def _grown_context(longest: int, runner: Runner, options: ModelOptions) -> int:
    """A cache takes memory only as it fills, so its limit can be set after the weights are in."""
    placement, shape = runner.placement, runner.cache_shape
    spare = SHARE_OF_MEMORY * installed_memory() - placement.weight_bytes
    if gpu := runner.gpu:
        spare = min(spare, (gpu.free_memory() or 0) - WORKING_BYTES)
    elif placement.device != "cpu":
        spare = 0
    form, mask = PACKINGS.get(options.kv, 2), placement.mask_bytes
    return usual_context(longest, lambda tokens: shape.size(tokens, form) + mask * tokens, spare)


def _suggested_decoding(stated: dict[str, Any]) -> dict[str, float]:
    try:
        Decoding(**stated)
    except TokenglassError:
        return {}
    return UNFILTERED | stated if stated else {}
