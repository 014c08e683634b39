"""Gets the GPU runner ready: the form of its weights, what fits the card, and the copying."""

from collections.abc import Iterator
from dataclasses import replace
from threading import Event as CancelFlag

from tokenglass.arch.checking import check_pass
from tokenglass.arch.spec import ModelSpec
from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import GpuFailure
from tokenglass.core.events import LoadProgress
from tokenglass.core.kv import PACKINGS
from tokenglass.core.memory import SHARE_OF_MEMORY, installed_memory, refuse_if_too_large
from tokenglass.core.settings import ModelOptions
from tokenglass.core.units import format_bytes
from tokenglass.formats.parts import FLOAT_BITS, Part
from tokenglass.formats.plan import plan_draft_head, plan_parts, weights_label
from tokenglass.formats.source import ModelSource
from tokenglass.runners.base import Placement, Span
from tokenglass.runners.fast import FastRunner
from tokenglass.runners.gpu.cards import Card
from tokenglass.runners.gpu.device import Device, open_device
from tokenglass.runners.gpu.executor import GpuExecutor
from tokenglass.runners.gpu.offloading import Host
from tokenglass.runners.gpu.ops import GgmlLimits, GgmlOps
from tokenglass.runners.gpu.room import (
    CHUNK_ROWS,
    LEAST_SHARE,
    WORKING_BYTES,
    WORTH_NARROWING,
    bytes_beside_weights,
    mask_bytes,
)
from tokenglass.runners.gpu.weights import PRECISIONS, GpuPart, GpuWeights
from tokenglass.runners.preparing import prepare_weights, require_cpu_kernels
from tokenglass.runners.threads import default_threads

FEED_FORWARD = "gate", "up", "down"


def load_gpu_executor(
    source: ModelSource,
    spec: ModelSpec,
    options: ModelOptions,
    card: Card,
    context: int,
    report: ProgressCallback,
    cancel: CancelFlag,
) -> GpuExecutor:
    """Raises GpuFailure or Unsupported if another runner must serve."""
    check_pass(GgmlLimits(spec), GgmlOps)
    device = open_device(card)
    threads = options.threads or default_threads()
    free = device.free_memory() or 0
    if card.kind != "discrete":  # its memory is the machine's
        free = min(free, int(SHARE_OF_MEMORY * installed_memory()))
    shape = spec.cache_shape(value_bytes=2).packed_in_blocks()
    mask = mask_bytes(spec)
    room = free - bytes_beside_weights(shape, context, PACKINGS.get(options.kv), mask)
    parts = _best_that_fits(device, source, spec, options, room)
    offloaded = _to_offload(parts, room, free, can_offload=card.kind == "discrete")
    if offloaded and not options.may_quantise:
        raise GpuFailure(f"its {format_bytes(free)} of free memory don't hold the original weights")
    refuse_if_too_large(source.name, sum(part.size for part in offloaded))
    prepared = {}
    if offloaded or any(each.is_prepared for each in parts):
        prepared = prepare_weights(source, [each.part for each in parts], threads, report, cancel)
    weights = GpuWeights(device, parts, {part.name for part in offloaded})
    if offloaded:
        require_cpu_kernels()
        weights.host = Host(spec, prepared, threads, CHUNK_ROWS)
    placement = _placement(card, options, parts, weights, offloaded)
    executor = GpuExecutor(spec, weights, replace(placement, mask_bytes=mask))
    weights.upload(prepared, source, threads, report, cancel)
    report(LoadProgress("Starting the GPU"))
    executor.check_device()
    runner = FastRunner(spec, executor)  # a first step compiles the shaders, and shows any fault
    runner.forward([Span([0], runner.new_cache())], cancel)
    return executor


def load_gpu_draft_head(
    source: ModelSource,
    spec: ModelSpec,
    model: GpuExecutor,
    options: ModelOptions,
    report: ProgressCallback,
    cancel: CancelFlag,
) -> GpuExecutor:
    """Raises GpuFailure or Unsupported if the model must do without."""
    check_pass(GgmlLimits(spec), GgmlOps)
    device, threads = model.gpu, options.threads or default_threads()
    planned = plan_draft_head(spec, source)
    form = "auto" if options.may_quantise else "original"
    parts = _in_form(device, source, planned, form, options.dtype)
    size = _card_bytes(parts)
    if size + WORKING_BYTES > (device.free_memory() or 0):
        raise GpuFailure("it has no room left")
    prepared = {}
    if any(each.is_prepared for each in parts):
        prepared = prepare_weights(source, planned, threads, report, cancel)
    weights = GpuWeights(device, parts)
    weights.upload(prepared, source, threads, report, cancel)
    weights.borrow(model.weights, "embedding", spec.head.matrix)
    step_bytes = round(_step_bytes(parts)) + device.ggml.nbytes(weights.tensors[spec.head.matrix])
    placement = replace(
        model.placement, weight_bytes=size, gpu_weight_bytes=size, step_bytes=step_bytes
    )
    return GpuExecutor(spec, weights, placement)


def _best_that_fits(
    device: Device, source: ModelSource, spec: ModelSpec, options: ModelOptions, room: int
) -> list[GpuPart]:
    """Return the best form that fits, or else the narrowest. A GGUF file's own comes first."""
    form = options.weights if options.may_quantise else "original"
    best = _in_form(device, source, plan_parts(spec, source, form), form, options.dtype)
    for narrower in ("q8", "q6", "q4") if form == "auto" else ():
        if _card_bytes(best) > room:
            planned = plan_parts(spec, source, narrower)
            parts = _in_form(device, source, planned, narrower, options.dtype)
            if not source.is_gguf or _card_bytes(parts) < WORTH_NARROWING * _card_bytes(best):
                best = parts
    return best


def _in_form(
    device: Device, source: ModelSource, parts: list[Part], form: str, dtype: str
) -> list[GpuPart]:
    def kind_of(part: Part) -> int | None:
        """Return None for a part that is prepared."""
        if source.is_gguf:
            stored = source.description.quantised_bits.get(part.tensor)
            is_kept = form in ("auto", "original") or part.bits in (stored, FLOAT_BITS)
            return source.gguf.type_of(part.tensor) if is_kept else None
        if form == "original":
            return PRECISIONS[_precision(source) if dtype == "auto" else dtype]
        return None

    return [GpuPart.of(device, part, kind_of(part)) for part in parts]


def _precision(source: ModelSource) -> str:
    return "float16" if source.description.config.get("dtype") == "float16" else "bfloat16"


def _card_bytes(parts: list[GpuPart]) -> int:
    return sum(each.size for each in parts if each.part.share_read)


def _to_offload(parts: list[GpuPart], room: int, free: int, can_offload: bool) -> list[Part]:
    """Choose the matrices that stay in main memory, or raise GpuFailure if too many must."""
    excess = _card_bytes(parts) - room
    chosen: list[GpuPart] = []
    for group in _in_order_of_leaving(parts) if can_offload else ():
        if excess > 0:
            chosen += group
            excess -= _card_bytes(group)
    if excess > 0 or _step_bytes(chosen) > (1 - LEAST_SHARE) * _step_bytes(parts):
        raise GpuFailure(
            f"it has only {format_bytes(free)} of memory free, too little for this model"
        )
    return [each.part for each in chosen]


def _in_order_of_leaving(parts: list[GpuPart]) -> Iterator[list[GpuPart]]:
    """Experts go first, since a token reads few of them; then MLPs, then mixers."""
    groups: dict[tuple[int, int], list[GpuPart]] = {}
    for each in parts:
        layer, _, name = each.part.name.partition(".")
        if name and each.part.bits != FLOAT_BITS:
            kind = 0 if each.part.experts else 1 if name in FEED_FORWARD else 2
            groups.setdefault((kind, -int(layer)), []).append(each)
    return (groups[key] for key in sorted(groups))


def _step_bytes(parts: list[GpuPart]) -> float:
    return sum(each.size * each.part.share_read for each in parts)


def _placement(
    card: Card,
    options: ModelOptions,
    parts: list[GpuPart],
    weights: GpuWeights,
    offloaded: list[Part],
) -> Placement:
    kept = [each for each in parts if each.part.name not in weights.offloaded]
    on_card = sum(each.size for each in weights.on_card)
    on_host = sum(part.size for part in offloaded)
    notes = []
    if offloaded:
        what = "experts" if all(part.experts for part in offloaded) else "weights"
        notes.append(
            f"The model doesn't fit {card.name}, so {format_bytes(on_host)} of its {what} stay in "
            "main memory and run on the CPU. A shorter context leaves more room."
        )
    return Placement(
        runner="gpu",
        device="vulkan" if options.device.startswith("vulkan") else card.device,
        device_label=card.name + " · software" * (card.kind == "software") + " + CPU" * bool(notes),
        weights=_label(parts),
        weight_bytes=sum(each.size for each in kept) + on_host,
        step_bytes=round(
            _step_bytes(kept) + sum(part.size * part.share_read for part in offloaded)
        ),
        gpu_weight_bytes=on_card,
        notes=tuple(notes),
    )


def _label(parts: list[GpuPart]) -> str:
    """Name the narrowest format among the matrices."""
    matrices = [each for each in parts if each.part.bits != FLOAT_BITS]
    narrowest = min(matrices, key=lambda each: each.row_bytes / each.columns)
    if narrowest.is_prepared:
        return weights_label([each.part for each in matrices])
    names = {kind.value: name for name, kind in PRECISIONS.items()}
    bits = 8 * narrowest.row_bytes // narrowest.columns
    return names.get(narrowest.type, f"q{min(bits, narrowest.part.bits)}")
