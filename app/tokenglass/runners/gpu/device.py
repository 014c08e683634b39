"""An open ggml device: its memory, and the graphs that run on it.

Only `Device.run` and the methods of the Gpu protocol may be called from outside the guard's thread.
"""

import ctypes
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenglass.core.errors import OUT_OF_GPU_MEMORY, GpuFailure
from tokenglass.core.memory import available_memory
from tokenglass.core.units import format_bytes
from tokenglass.kernels.ggml.api import WEIGHTS_USAGE, Ggml, InitParams, Tensor, Type, load_ggml
from tokenglass.kernels.ggml.guard import guard_of
from tokenglass.kernels.ggml.libraries import library_folder
from tokenglass.runners.gpu.cards import Card, list_cards
from tokenglass.runners.gpu.crashes import busy_mark, note_failure

Result = TypeVar("Result")
Layout = tuple[int, Sequence[int]]  # a tensor's type, and its sizes, innermost first
SWEEP_SIZES = 4096, 8192  # 128 MiB of float32, which every Vulkan device takes as one tensor
OLD_LAVAPIPE = "-1"  # they give 1 as their version, as Debian 12's does


class Context:
    """Makes tensors without data. Its methods are ggml's functions that take a context."""

    def __init__(self, device: "Device", tensors: int, extra_bytes: int = 0) -> None:
        self._ggml = device.ggml
        size = tensors * self._ggml.tensor_overhead() + extra_bytes
        self.address = self._ggml.init(InitParams(size, None, True))
        device.free_with(self, self._ggml.free, self.address)

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        bound = vars(self)[name] = partial(getattr(self._ggml, name), self.address)
        return bound

    def tensor(self, kind: int, *sizes: int) -> Tensor:
        return self.new_tensor_4d(kind, *(*sizes, 1, 1, 1)[:4])

    def reshape(self, x: Tensor, *sizes: int) -> Tensor:
        return self.reshape_4d(x, *(*sizes, 1, 1, 1)[:4])


class Allocation:
    """Tensors with memory of their own, on the card or in main memory, while this object lives."""

    def __init__(self, device: "Device", layouts: Sequence[Layout], on_card: bool = True) -> None:
        ggml = device.ggml
        self.context = Context(device, len(layouts) + 2)  # and two views
        self.tensors = [self.context.tensor(kind, *sizes) for kind, sizes in layouts]
        where = device.card_memory if on_card else device.main_memory
        self.buffer = ggml.backend_alloc_ctx_tensors_from_buft(self.context.address, where)
        if not self.buffer:
            needed = format_bytes(sum(map(ggml.nbytes, self.tensors)))
            raise GpuFailure(f"{OUT_OF_GPU_MEMORY}, with {needed} more to find")
        device.free_with(self, ggml.backend_buffer_free, self.buffer)
        self.size: int = ggml.backend_buffer_get_size(self.buffer)
        if on_card:
            device.count(self)

    def mark_as_weights(self, ggml: Ggml) -> None:
        """ggml then runs an operation where these tensors are, and never copies them."""
        ggml.backend_buffer_set_usage(self.buffer, WEIGHTS_USAGE)


class Scheduler:
    """Holds the working memory of one graph at a time, and splits it between card and CPU."""

    def __init__(self, device: "Device", most_nodes: int) -> None:
        self._device = device
        ggml = device.ggml
        self._backends = device.new_backends() if device.isolates_graphs else device.backends
        backends = (ctypes.c_void_p * len(self._backends))(*self._backends)
        self._address = ggml.backend_sched_new(backends, None, len(backends), most_nodes, 0, 0)
        for backend in self._backends if device.isolates_graphs else ():
            device.free_with(self, ggml.backend_free, backend)
        device.free_with(self, ggml.backend_sched_free, self._address)  # the last is run first
        self.size = 0

    def allocate(self, graph: int) -> None:
        """The graph that it had before can't run again."""
        device, ggml = self._device, self._device.ggml
        ggml.backend_sched_reset(self._address)
        if not ggml.backend_sched_alloc_graph(self._address, graph):
            raise GpuFailure(OUT_OF_GPU_MEMORY)
        self.size = ggml.backend_sched_get_buffer_size(self._address, self._backends[0])
        device.count(self)

    def compute(self, graph: int) -> None:
        status = self._device.ggml.backend_sched_graph_compute(self._address, graph)
        if (errors := self._device.guard.errors) or status:  # Metal only logs a pass that fails
            raise GpuFailure(f"a pass failed ({errors[-1] if errors else status})")


class Device:
    def __init__(self, card: Card, is_trial: bool = False) -> None:
        """A trial may be killed at any time, and its parent judges how it ends."""
        self.card = card
        self._is_trial = is_trial
        self.ggml = load_ggml(library_folder())
        self.guard = guard_of(self.ggml)
        self._counted: weakref.WeakSet[Allocation | Scheduler] = weakref.WeakSet()
        self._peak = 0
        # Old versions of lavapipe touch buffers that an earlier graph on the backend has freed.
        self.isolates_graphs = card.kind == "software" and card.driver.endswith(OLD_LAVAPIPE)
        self._mark_busy = (lambda is_busy: None) if is_trial else busy_mark(card)
        self.run(self._open)

    def run(self, work: Callable[[], Result]) -> Result:
        """Do work on the guard's thread. A crash or a fatal error in it counts against the card."""
        if self.guard.is_current:
            return work()
        if self.guard.failure:  # or an old failure would be counted against the card again
            raise GpuFailure(self.guard.failure)
        self._mark_busy(True)
        try:
            return self.guard.run(work)
        finally:
            self._mark_busy(False)
            if self.guard.failure not in ("", OUT_OF_GPU_MEMORY) and not self._is_trial:
                note_failure(self.card, self.guard.failure)

    def free_with(self, owner: object, free: Callable[[int], None], address: int) -> None:
        weakref.finalize(owner, self.guard.later, free, address).atexit = False

    def count(self, holder: Allocation | Scheduler) -> None:
        self._counted.add(holder)
        self._peak = max(self._peak, self._held())

    def write(self, tensor: Tensor, values: NDArray[Any], offset: int = 0) -> None:
        values = np.ascontiguousarray(values)
        self.ggml.backend_tensor_set(tensor, values.ctypes.data, offset, values.nbytes)

    def read(self, tensor: Tensor, values: NDArray[Any], offset: int = 0) -> NDArray[Any]:
        """Fill contiguous `values`, and return them."""
        self.ggml.backend_tensor_get(tensor, values.ctypes.data, offset, values.nbytes)
        return values

    def supports(self, node: Tensor) -> bool:
        return bool(self.ggml.backend_supports_op(self.backends[0], node))

    def free_memory(self) -> int | None:
        if self.card.kind == "software":  # what it reports is not enforced
            return available_memory()
        free, total = ctypes.c_size_t(), ctypes.c_size_t()

        def ask() -> int:
            self.ggml.backend_dev_memory(self._device, ctypes.byref(free), ctypes.byref(total))
            return min(free.value, total.value - self._held())  # some drivers count nothing

        try:
            return self.run(ask)
        except GpuFailure:
            return None

    def peak_memory(self) -> int:
        return self._peak

    def sweeper(self, size: int, passes: int) -> Callable[[], object]:
        """Multiply large matrices by a vector, which is limited only by reading them."""

        def build() -> Callable[[], object]:
            count = size // (4 * SWEEP_SIZES[0] * SWEEP_SIZES[1])
            held = Allocation(
                self, [(Type.F32, SWEEP_SIZES[:1]), *[(Type.F32, SWEEP_SIZES)] * count]
            )
            self.ggml.backend_buffer_clear(held.buffer, 0x3C)  # zeros might be compressed
            vector, *matrices = held.tensors
            nodes = 2 * count * (passes + 1)
            context = Context(self, nodes, self.ggml.graph_overhead_custom(nodes, False))
            graph = context.new_graph_custom(nodes, False)
            for matrix in matrices * passes:
                self.ggml.build_forward_expand(graph, context.mul_mat(matrix, vector))
            (scheduler := Scheduler(self, nodes)).allocate(graph)
            return lambda: (held, context, self.run(partial(scheduler.compute, graph)))

        return self.run(build)

    def _held(self) -> int:
        return sum(each.size for each in self._counted)

    def new_backends(self) -> list[int]:
        """Start the card's backend, and then the CPU's."""
        backends = [self.ggml.backend_dev_init(each, None) for each in self._devices]
        if not all(backends):
            raise GpuFailure("its driver didn't start")
        # conda-forge builds it without AVX, so it only looks up embeddings and calls our kernels.
        self.ggml.library("cpu").ggml_backend_cpu_set_n_threads(ctypes.c_void_p(backends[-1]), 1)
        return backends

    def _open(self) -> None:
        ggml, card = self.ggml, self.card
        settings = {}
        if card.api == "metal":  # or ggml aborts at exit if any buffer is left
            settings["GGML_METAL_NO_RESIDENCY"] = "1"
        elif card.api == "vulkan":
            # With this, ggml numbers all devices as Vulkan does, a software one too.
            settings["GGML_VK_VISIBLE_DEVICES"] = ",".join(map(str, range(len(list_cards()))))
            if card.kind == "software":  # with its 8 lanes, these shaders give wrong products
                settings["GGML_VK_DISABLE_COOPMAT"] = "1"
        with _environment(settings):
            self._device, cpu = _device_of(ggml, card.api, card.number), _device_of(ggml, "cpu", 0)
            name = ggml.backend_dev_description(self._device).decode()
            if card.api == "vulkan" and name != card.name:
                raise GpuFailure("the list of GPUs has changed. “tokenglass doctor” renews it")
            self._devices = [*dict.fromkeys((self._device, cpu))]
            self.backends = self.new_backends()
        self.card_memory = ggml.backend_dev_buffer_type(self._device)
        self.main_memory = ggml.backend_dev_buffer_type(cpu)


@contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    """Set variables only for a while, since llama-server and other children would inherit them."""
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)


def _device_of(ggml: Ggml, api: str, index: int) -> int:
    """Look before asking: ggml aborts on a device that isn't there."""
    find_registry = ggml.library(api)[f"ggml_backend_{'vk' if api == 'vulkan' else api}_reg"]
    find_registry.restype = ctypes.c_void_p
    if not (registry := find_registry()) or index >= ggml.backend_reg_dev_count(registry):
        raise GpuFailure("ggml doesn't find it. Its driver may be older than Vulkan 1.2")
    return int(ggml.backend_reg_dev_get(registry, index))


@cache
def open_device(card: Card) -> Device:
    """A device stays open, so that its compiled shaders serve the next model."""
    return Device(card)
