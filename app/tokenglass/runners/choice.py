"""Chooses a runner: the fastest that can serve, with the reason for any that was passed over."""

import logging
from dataclasses import replace
from functools import partial
from threading import Event as CancelFlag

from tokenglass.arch.registry import describe, describe_draft_head
from tokenglass.arch.spec import ModelSpec, Unsupported
from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import GpuFailure, ModelError, first_line
from tokenglass.core.heavy_imports import importing, importing_torch
from tokenglass.core.settings import ModelOptions
from tokenglass.formats.plan import has_draft_head
from tokenglass.formats.source import ModelSource
from tokenglass.kernels.ggml.libraries import require_libraries
from tokenglass.runners.base import Runner
from tokenglass.runners.cpu.executor import CpuExecutor
from tokenglass.runners.cpu.loading import load_cpu_draft_head, load_cpu_executor
from tokenglass.runners.fast import Executor, FastRunner
from tokenglass.runners.gpu.cards import Card, choose_card, may_have_gpu
from tokenglass.runners.gpu.verdicts import approve, expected_card
from tokenglass.runners.releasing import release_memory
from tokenglass.runners.threads import default_threads
from tokenglass.runners.torch_devices import (
    has_torch_device,
    has_visible_nvidia_card,
    torch_device,
    unused_gpu_advice,
)

log = logging.getLogger(__name__)

MAKERS = {"cuda": "an NVIDIA GPU", "mps": "an Apple GPU"}


def refuse_missing_gpu(options: ModelOptions) -> None:
    """Raise ModelError if the options name a maker's GPU, and the machine has none."""
    device = options.device
    if device in MAKERS and not (expected_card(device, is_named=True) or has_torch_device(device)):
        raise ModelError(
            f"The device {device} needs {MAKERS[device]} with its driver, and none was found. "
            "Leave the device and the runner on auto."
        )


def load_runner(
    source: ModelSource,
    options: ModelOptions,
    context: int,
    report: ProgressCallback,
    cancel: CancelFlag,
) -> Runner:
    notes: list[str] = []
    runner = _load_fast(source, options, context, notes, report, cancel) or _load_transformers(
        source, options, notes, report, cancel
    )
    placement = runner.placement
    runner.placement = replace(placement, notes=(*filter(None, notes), *placement.notes))
    return runner


def load_draft_head(
    source: ModelSource,
    model: FastRunner,
    options: ModelOptions,
    report: ProgressCallback,
    cancel: CancelFlag,
) -> FastRunner | None:
    """Load a model's draft head beside it, if its files have one."""
    if not has_draft_head(source):
        return None
    spec = describe_draft_head(describe(source.description.config))
    executor = model.executor
    if isinstance(executor, CpuExecutor):
        threads = options.threads or default_threads()
        head = load_cpu_draft_head(source, spec, executor, threads, report, cancel)
        return FastRunner(spec, head)
    from tokenglass.runners.gpu.executor import GpuExecutor
    from tokenglass.runners.gpu.loading import load_gpu_draft_head

    assert isinstance(executor, GpuExecutor)
    return FastRunner(spec, load_gpu_draft_head(source, spec, executor, options, report, cancel))


def _load_fast(
    source: ModelSource,
    options: ModelOptions,
    context: int,
    notes: list[str],
    report: ProgressCallback,
    cancel: CancelFlag,
) -> FastRunner | None:
    """Return None if transformers must serve."""
    if options.runner == "transformers":
        return None
    try:
        spec = describe(source.description.config)
        if options.allows_gpu:
            if runner := _load_on_gpu(source, spec, options, context, notes, report, cancel):
                return runner
            if (
                options.device in MAKERS
                and not options.is_quantised
                and has_torch_device(options.device)
            ):
                return None
        if options.may_quantise or options.runner == "cpu":
            return FastRunner(spec, _cpu_executor(source, spec, options, report, cancel))
    except Unsupported as reason:
        if options.runner != "auto":
            raise ModelError(
                f"The {options.runner} runner can't run {source.name}, because {reason}. "
                "Use the runner auto."
            ) from reason
        if options.may_quantise or options.allows_gpu:
            notes.append(f"The fast runners are off, because {reason}.")
    return None


def _load_on_gpu(
    source: ModelSource,
    spec: ModelSpec,
    options: ModelOptions,
    context: int,
    notes: list[str],
    report: ProgressCallback,
    cancel: CancelFlag,
) -> FastRunner | None:
    """Return None, and note the cause, if there is a GPU that can't be used."""
    card = None
    try:
        if not (card := choose_card(options.device)):
            if options.names_gpu or has_visible_nvidia_card():
                raise GpuFailure(_why_none(options.device))
            return None
        approve(card, options.names_gpu, report, cancel)
        require_libraries(report, cancel)
        with importing():
            from tokenglass.runners.gpu.loading import load_gpu_executor
        executor = load_gpu_executor(source, spec, options, card, context, report, cancel)
        return FastRunner(spec, executor, partial(_take_over, source, spec, options, card))
    except (GpuFailure, Unsupported, MemoryError) as error:
        log.info("The GPU runner is not used", exc_info=error)
        name = card.name if card else "a GPU"
        notes.append(f"The GPU runner doesn't use {name}, because {_cause(error)}.")
    if card:
        release_memory()  # outside the handler, whose traceback holds the half-loaded model
    return None


def _why_none(device: str) -> str:
    if device.startswith("vulkan"):
        return f"there is no device {device}. “tokenglass doctor” lists those that there are"
    if may_have_gpu():
        return "Vulkan lists none. Install or update the graphics driver"
    return "this machine has none"


def _cause(error: BaseException) -> str:
    return "memory ran out" if isinstance(error, MemoryError) else first_line(error)


def _take_over(
    source: ModelSource,
    spec: ModelSpec,
    options: ModelOptions,
    card: Card,
    failure: GpuFailure,
    report: ProgressCallback,
    cancel: CancelFlag,
) -> Executor:
    """Load the CPU's executor in the middle of a chat."""
    log.info("%s failed: %s", card.name, failure)
    told = f"{card.name} is no longer used, because {failure}"
    try:
        executor = _cpu_executor(source, spec, options, report, cancel)
    except Unsupported as reason:
        raise ModelError(f"{told}. Load the model again: {reason}.") from reason
    executor.placement = replace(executor.placement, notes=(f"{told}. The CPU has taken over.",))
    return executor


def _cpu_executor(
    source: ModelSource,
    spec: ModelSpec,
    options: ModelOptions,
    report: ProgressCallback,
    cancel: CancelFlag,
) -> Executor:
    weights = options.weights if options.is_quantised else "auto"
    threads = options.threads or default_threads()
    return load_cpu_executor(source, spec, weights, threads, report, cancel)


def _load_transformers(
    source: ModelSource,
    options: ModelOptions,
    notes: list[str],
    report: ProgressCallback,
    cancel: CancelFlag,
) -> Runner:
    with importing_torch():
        from tokenglass.runners.transformers.loading import load_transformers_runner

    device = torch_device(options.device) if options.allows_gpu else "cpu"
    if device != "cpu":
        try:
            return load_transformers_runner(source, options, device, report, cancel)
        except (RuntimeError, ValueError, MemoryError) as error:
            log.info("Loading on the GPU failed", exc_info=error)
            notes.append(f"This runs on the CPU, because the GPU failed: {_cause(error)}.")
        release_memory()
    elif options.allows_gpu:
        general = "This runs on the CPU: transformers reaches only NVIDIA's and Apple's GPUs."
        has_card = expected_card(options.device, options.names_gpu)
        notes.append(unused_gpu_advice() or (general if has_card else ""))
    return load_transformers_runner(source, options, "cpu", report, cancel)
