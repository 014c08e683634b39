"""Gets the CPU runner ready: checks, kernels, prepared weights."""

import sys
from dataclasses import replace
from threading import Event as CancelFlag

from tokenglass.arch.checking import check_pass
from tokenglass.arch.spec import ModelSpec
from tokenglass.core.backend import ProgressCallback
from tokenglass.core.events import LoadProgress
from tokenglass.formats.plan import parts_that_fit, plan_draft_head, weights_label
from tokenglass.formats.source import ModelSource
from tokenglass.kernels.cpu.pool import shared_pool
from tokenglass.runners.base import Placement
from tokenglass.runners.cpu.executor import CpuExecutor
from tokenglass.runners.cpu.ops import CpuLimits, CpuOps
from tokenglass.runners.preparing import prepare_weights, require_cpu_kernels
from tokenglass.runners.releasing import release_memory
from tokenglass.runners.threads import cpu_label


def load_cpu_executor(
    source: ModelSource,
    spec: ModelSpec,
    weights: str,
    threads: int,
    report: ProgressCallback,
    cancel: CancelFlag,
) -> CpuExecutor:
    check_pass(CpuLimits(spec), CpuOps)
    report(LoadProgress("Preparing the CPU kernels"))
    require_cpu_kernels()
    parts = parts_that_fit(spec, source, weights)
    if "torch" in sys.modules:  # it has read the model, or served an earlier one
        release_memory()
    prepared = prepare_weights(source, parts, threads, report, cancel)
    placement = Placement(
        runner="cpu",
        device="cpu",
        device_label=cpu_label(threads),
        weights=weights_label(parts),
        weight_bytes=sum(part.size for part in parts),
        step_bytes=round(sum(part.size * part.share_read for part in parts)),
    )
    return CpuExecutor(spec, prepared, shared_pool(threads), placement)


def load_cpu_draft_head(
    source: ModelSource,
    spec: ModelSpec,
    model: CpuExecutor,
    threads: int,
    report: ProgressCallback,
    cancel: CancelFlag,
) -> CpuExecutor:
    check_pass(CpuLimits(spec), CpuOps)
    parts = plan_draft_head(spec, source)
    tables = {name: model.weights[name] for name in ("embedding", spec.head.matrix)}
    prepared = prepare_weights(source, parts, threads, report, cancel) | tables
    own_bytes = round(sum(part.size * part.share_read for part in parts))
    placement = replace(
        model.placement,
        weight_bytes=sum(part.size for part in parts),
        step_bytes=own_bytes + tables[spec.head.matrix].data.nbytes,
    )
    return CpuExecutor(spec, prepared, shared_pool(threads), placement)
