"""Chooses a runner: the fast one where it can serve, else transformers, with the reason."""

from dataclasses import replace
from threading import Event as CancelFlag
from typing import Any

from tokenglass.core.backend import Report
from tokenglass.core.collector import importing
from tokenglass.core.errors import ModelError, first_line
from tokenglass.core.events import LoadProgress
from tokenglass.core.settings import ModelOptions
from tokenglass.engine.decoder import Decoder, Unsupported, describe
from tokenglass.engine.devices import choose_device, default_threads
from tokenglass.engine.runner import Runner
from tokenglass.engine.runners.transformers_loading import load_transformers_runner
from tokenglass.engine.weights.source import ModelSource


def load_runner(
    source: ModelSource, options: ModelOptions, report: Report, cancel: CancelFlag
) -> Runner[Any]:
    device = "cpu" if options.needs_cpu_runner else choose_device(options.device)
    notes: tuple[str, ...] = ()
    if device == "cpu" and not options.needs_transformers:
        try:
            return _load_cpu_runner(source, describe(source.config), options, report, cancel)
        except Unsupported as reason:
            if options.runner == "cpu":
                raise ModelError(
                    f"The cpu runner can't run {source.name}, because {reason}. "
                    "Use the runner auto."
                ) from reason
            notes = (f"The fast CPU runner is off, because {reason}.",)
    runner = load_transformers_runner(source, options, device, report, cancel)
    runner.placement = replace(runner.placement, notes=notes + runner.placement.notes)
    return runner


def require_cpu_kernels() -> None:
    try:
        from tokenglass.kernels.cpu.isa import host_instructions
    except (ImportError, OSError) as error:
        raise Unsupported(f"Numba can't start ({first_line(error)})") from error
    if host_instructions() is None:
        raise Unsupported("this CPU has neither AVX2 with FMA and F16C, nor NEON")


def _load_cpu_runner(
    source: ModelSource, decoder: Decoder, options: ModelOptions, report: Report, cancel: CancelFlag
) -> Runner[Any]:
    report(LoadProgress("Preparing the CPU kernels"))
    with importing():
        require_cpu_kernels()
        from tokenglass.engine.runners.cpu_loading import load_cpu_runner

    threads = options.threads or default_threads()
    return load_cpu_runner(source, decoder, options.weights, threads, report, cancel)
