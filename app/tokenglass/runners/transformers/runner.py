"""Runs any causal language model that transformers knows."""

import inspect
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from threading import Event as CancelFlag
from typing import Any, cast

import torch

from tokenglass.arch.registry import describe
from tokenglass.arch.rope import Rope
from tokenglass.arch.spec import ModelSpec, Unsupported
from tokenglass.core.errors import Cancelled, ModelError
from tokenglass.core.kv import CacheShape
from tokenglass.core.units import format_bytes
from tokenglass.formats.description import plain_config
from tokenglass.kernels.layout import Floats
from tokenglass.runners.base import EmbedPictures, Placement, Rows, Span
from tokenglass.runners.cache import KVCache
from tokenglass.runners.codec import Codec
from tokenglass.runners.observing import AttentionLayer, Output, Watch
from tokenglass.runners.pictures import from_picture_start, no_pictures
from tokenglass.runners.threads import cpu_label
from tokenglass.runners.transformers.picture_inputs import picture_inputs
from tokenglass.runners.transformers.recorder import Recorder
from tokenglass.runners.transformers.storage import TransformersStorage

CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params")  # by version and family
NO_CACHE_NOTE = "This model has no usable KV cache, so every token rereads the whole chat."


class TransformersRunner:
    shares_steps = False

    def __init__(self, model: Any) -> None:
        self._model = model.eval()
        self._threads = torch.get_num_threads()
        self._arguments = inspect.signature(model.forward).parameters
        self._cache_argument = next((a for a in CACHE_ARGUMENTS if a in self._arguments), None)
        if not model._supports_default_dynamic_cache():
            self._cache_argument = None
        # Offloaded weights wait on the meta device; accelerate moves the input for them.
        self._device = torch.device("cpu") if model.device.type == "meta" else model.device
        self._blocks = [
            block
            for module in model.modules()
            if isinstance(module, torch.nn.ModuleList)
            and len(module) == getattr(model.config.get_text_config(), "num_hidden_layers", None)
            for block in module
        ]
        self._hidden = range(0)
        self.embed_pictures: EmbedPictures = no_pictures
        # Some recurrent families silently drop their state when given several tokens at once.
        self._one_by_one = False
        if (
            self._cache_argument
            and self._new_storage().is_recurrent
            and not self._cache_is_faithful()
        ):
            self._one_by_one = True
            if not self._cache_is_faithful():
                self._one_by_one = False
                self._cache_argument = None
        self.placement = _placement(model, () if self._cache_argument else (NO_CACHE_NOTE,))
        self.gpu = TorchGpu(self.placement.device) if self.placement.gpu_weight_bytes else None
        self.prefill_chunk = 128 if self.placement.device == "cpu" else 1024
        # On a CPU, a pass over several tokens costs transformers too much for guesses to pay.
        can_draft = self._cache_argument and self.new_cache().rewinds_anywhere
        self.longest_draft = 7 if self.placement.device != "cpu" and can_draft else 0
        if self._one_by_one or not self._cache_argument:
            self.prefill_chunk = sys.maxsize  # only a pass from the start is quick

    @cached_property
    def cache_shape(self) -> CacheShape:
        """Read from a real cache: configs name these things in too many ways."""
        cache = self.new_cache()
        self._pass([10, 11], cache, CancelFlag(), 1)
        heads = getattr(self._model.config.get_text_config(), "num_attention_heads", 0)
        return CacheShape(_storage(cache).shapes(), heads, self._model.dtype.itemsize)

    @cached_property
    def ropes(self) -> list[Rope | None]:
        count = len(self.cache_shape.layers)  # it lacks the layers that share another's
        return self._spec.layer_ropes[:count] if self._spec else [None] * count

    @property
    def reads_pictures_whole(self) -> bool:
        return bool(self._spec and self._spec.reads_pictures_whole)

    @cached_property
    def _spec(self) -> ModelSpec | None:
        try:
            return describe(plain_config(self._model.config))
        except Unsupported:
            return None

    @cached_property
    def attention_layers(self) -> list[AttentionLayer]:
        """List those that give their weights in a trial pass."""
        if not self._blocks:
            return []
        recorder = Recorder(self._model, self._blocks, Watch())
        with recorder.recording():
            self._pass([10, 11], self.new_cache(), CancelFlag(), 1)
        kinds = getattr(self._model.config.get_text_config(), "layer_types", None) or ()
        sliding = {index for index, kind in enumerate(kinds) if "sliding" in kind}
        return [
            AttentionLayer(at, heads, at in sliding) for at, heads in recorder.head_counts.items()
        ]

    def new_cache(self, codec: Codec | None = None) -> KVCache:
        return KVCache(self._new_storage(codec), codec)

    def _new_storage(self, codec: Codec | None = None) -> TransformersStorage:
        return TransformersStorage(self._model.config, codec)

    def take_back(self, cache: KVCache, count: int, output: Output) -> None:
        cache.rewind(cache.length - count)

    def fork(self, cache: KVCache) -> Rows:
        return BatchedRows(self, cache)

    @torch.inference_mode()
    def run(self, rows: Sequence[Sequence[int]], new: int, native: Any, kept: int) -> torch.Tensor:
        """Return logits [rows, kept, vocabulary]. `native` holds all but the `new` tokens."""
        if torch.get_num_threads() != self._threads:  # it was loaded on another thread
            torch.set_num_threads(self._threads)
        end = len(rows[0])
        start = end - new if self._cache_argument else 0
        positions = torch.arange(start, end, device=self._device)
        offered = {
            "input_ids": torch.tensor([row[start:] for row in rows], device=self._device),
            "position_ids": positions.expand(len(rows), -1),
            "logits_to_keep": kept,
            "use_cache": self._cache_argument is not None,
            self._cache_argument or "": native,
        }
        if self._hidden:
            mask = torch.ones(len(rows), end, dtype=torch.long, device=self._device)
            mask[:, self._hidden.start : self._hidden.stop] = 0
            offered["attention_mask"] = mask
        with ExitStack() as stack:
            if self.embed_pictures is not no_pictures and self._spec and min(rows[0]) < 0:
                pictures = picture_inputs(self._model, self._spec, rows, start, self.embed_pictures)
                offered |= {k: v.to(self._device) for k, v in stack.enter_context(pictures).items()}
            inputs = {name: value for name, value in offered.items() if name in self._arguments}
            logits: torch.Tensor = self._model(**inputs).logits
        return logits[:, -kept:].float()

    def forward(
        self, spans: Sequence[Span], cancel: CancelFlag, watch: Watch | None = None
    ) -> Output:
        if watch:
            return self._observe(spans[0], watch, cancel)
        logits = [self._read(span.token_ids, span.cache, cancel, span.logit_rows) for span in spans]
        return Output(torch.cat(logits).numpy(force=True))

    def _observe(self, span: Span, watch: Watch, cancel: CancelFlag) -> Output:
        if not self._blocks:
            raise ModelError("This model's layers can't be looked into.")
        recorder = Recorder(self._model, self._blocks, watch)
        self._hidden = watch.hidden
        try:
            with recorder.recording():
                logits = self.forward([span], cancel).logits
        finally:
            self._hidden = range(0)
        attention = recorder.attention(span.logit_rows, span.cache.length).numpy()
        if not watch.layers:
            return Output(logits, attention)
        layer_logits = recorder.layer_logits(
            lambda count: self.run([[10] * count], count, self._new_storage().native, count)[0]
        )
        return Output(logits, attention, layer_logits.numpy(force=True), recorder.experts)

    def _read(
        self, token_ids: Sequence[int], cache: KVCache, cancel: CancelFlag, rows: int = 1
    ) -> torch.Tensor:
        if token_ids[0] < 0 and self.reads_pictures_whole:
            token_ids = from_picture_start(cache, token_ids)
        if not (self._one_by_one and cache.length and len(token_ids) > 1):
            return self._pass(token_ids, cache, cancel, rows)
        steps: deque[torch.Tensor] = deque(maxlen=rows)
        for token_id in token_ids:
            if cancel.is_set():
                raise Cancelled
            steps.append(self._pass([token_id], cache, cancel, 1))
        return torch.cat(list(steps))

    def _cache_is_faithful(self) -> bool:
        """Check that reading in parts, with a rewind between, gives the logits of one pass."""
        token_ids = range(10, 22)
        cache = self.new_cache()
        never = CancelFlag()
        expected = self._read(token_ids, self.new_cache(), never)
        try:
            self._read(token_ids[:10], cache, never)
            cache.checkpoint()
            self._read([30], cache, never)
            logits = self._read(token_ids[cache.rewind(10) :], cache, never)
        except (RuntimeError, ValueError, LookupError):
            return False
        rounding = 1e-4 if self._model.dtype == torch.float32 else 0.05
        return bool((logits - expected).abs().mean() <= rounding * expected.std())

    def _pass(
        self, token_ids: Sequence[int], cache: KVCache, cancel: CancelFlag, rows: int
    ) -> torch.Tensor:
        def check(*_: object) -> None:
            if cancel.is_set():
                raise Cancelled

        # A chunk can take seconds, so look between layers. A single step is left to finish:
        # breaking it off would cost a recurrent model its state.
        blocks = self._blocks if len(token_ids) > 1 else []
        hooks = [block.register_forward_pre_hook(check) for block in blocks]
        try:
            logits = self.run(
                [[*cache.token_ids, *token_ids]], len(token_ids), _storage(cache).native, rows
            )
        except Cancelled:
            cache.cut(cache.length)
            raise
        finally:
            for hook in hooks:
                hook.remove()
        cache.token_ids += token_ids
        return logits[0]


class BatchedRows:
    """Beams as the rows of one batch."""

    def __init__(self, runner: TransformersRunner, root: KVCache) -> None:
        self._runner = runner
        self._root = root
        self._cache = runner.new_cache(root.codec)
        self._cache.copy_from(root)
        self._rows = [root.token_ids]

    @property
    def held_bytes(self) -> int:
        return sum(self._root.layer_bytes + self._cache.layer_bytes)

    @torch.inference_mode()
    def select_rows(self, indices: Sequence[int]) -> None:
        _storage(self._cache).native.reorder_cache(torch.tensor(indices))
        self._rows = [self._rows[index] for index in indices]

    def forward(self, token_ids: Sequence[int], cancel: CancelFlag) -> Floats:
        self._rows = [[*row, token] for row, token in zip(self._rows, token_ids, strict=True)]
        return self._runner.run(self._rows, 1, _storage(self._cache).native, 1)[:, 0].numpy(
            force=True
        )


class TorchGpu:
    def __init__(self, device: str) -> None:
        self._device = device

    def free_memory(self) -> int | None:
        """Count what torch has set aside but doesn't use as free."""
        if self._device == "mps":
            return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
        idle = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return torch.cuda.mem_get_info()[0] + idle

    def peak_memory(self) -> int:
        if self._device == "mps":
            return torch.mps.driver_allocated_memory()
        return torch.cuda.max_memory_allocated()

    def sweeper(self, size: int, passes: int) -> Callable[[], object]:
        memory = torch.ones(size // 4, device=self._device)
        return lambda: float(sum(memory.sum() for _ in range(passes)))


def _storage(cache: KVCache) -> TransformersStorage:
    return cast(TransformersStorage, cache.storage)


def _placement(model: Any, notes: tuple[str, ...]) -> Placement:
    homes = getattr(model, "hf_device_map", None) or {"": model.device}
    bytes_at: dict[str, int] = {}
    for name, weight in model.named_parameters():
        owners = (path for path in homes if not path or f"{name}.".startswith(f"{path}."))
        home = homes[max(owners, key=len, default=next(iter(homes)))]
        place = home if home == "disk" else str(torch.device(home))
        bytes_at[place] = bytes_at.get(place, 0) + weight.nbytes
    gpus = [place for place in bytes_at if place not in ("cpu", "disk")]
    if len(bytes_at) > 1:
        shares = (f"{format_bytes(size)} on {_label(place)}" for place, size in bytes_at.items())
        notes += (f"The model is spread out: {', '.join(shares)}.",)
    embeddings = model.get_input_embeddings().weight
    tied = embeddings is getattr(model.get_output_embeddings(), "weight", None)
    return Placement(
        runner="transformers",
        device=torch.device(gpus[0]).type if gpus else "cpu",
        device_label=(
            " + ".join(_label(place) for place in bytes_at)
            if gpus
            else cpu_label(torch.get_num_threads())
        ),
        weights=str(model.dtype).removeprefix("torch."),
        weight_bytes=sum(bytes_at.values()),
        step_bytes=sum(bytes_at.values()) - (0 if tied else embeddings.nbytes) - _idle_bytes(model),
        gpu_weight_bytes=sum(bytes_at[place] for place in gpus),
        notes=notes,
    )


def _idle_bytes(model: Any) -> int:
    """Count the bytes of the experts that a token doesn't use."""
    config = model.config.get_text_config()
    names = "num_local_experts", "num_experts", "n_routed_experts"
    experts = next((count for name in names if (count := getattr(config, name, None))), 0)
    used = getattr(config, "num_experts_per_tok", None) or getattr(config, "top_k_experts", None)
    if not (isinstance(experts, int) and isinstance(used, int) and experts):
        return 0
    held = sum(weight.nbytes for name, weight in model.named_parameters() if ".experts." in name)
    return int(held * (1 - used / experts))


def _label(place: str) -> str:
    if place.startswith("cuda"):
        return torch.cuda.get_device_name(place)
    return "Apple GPU" if place.startswith("mps") else {"cpu": "CPU", "disk": "disk"}[place]
