"""What a choice of model depends on: this machine's memory, GPU and bandwidth."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event as CancelFlag
from time import perf_counter
from typing import NamedTuple

from tokenglass.core.cache_files import digest, read_checked, write_checked
from tokenglass.core.errors import Cancelled
from tokenglass.core.memory import available_memory, installed_memory
from tokenglass.core.paths import cache_folder
from tokenglass.runners.gpu.cards import is_apple_silicon
from tokenglass.runners.gpu.verdicts import expected_card
from tokenglass.runners.threads import default_threads

SWEEP_BYTES = 2**29  # well beyond a processor's caches
SWEEPS = 12


class Machine(NamedTuple):
    memory: int
    has_apple_gpu: bool = False
    gpu_memory: int = 0  # of a card that has its own
    bandwidth: float | None = None  # of main memory in bytes a second, if measured
    gpu_name: str = "GPU"


def machine_at_a_glance() -> Machine:
    """Return what is known without waiting."""
    return Machine(installed_memory(), is_apple_silicon())


def measured_machine(cancel: CancelFlag) -> Machine:
    """Look for a graphics card, and measure the bandwidth if models would run on the CPU."""
    machine = machine_at_a_glance()
    if (card := expected_card()) and card.kind == "discrete":
        machine = machine._replace(gpu_memory=card.memory, gpu_name=card.name)
    if machine.gpu_memory or machine.has_apple_gpu or available_memory() < 2 * SWEEP_BYTES:
        return machine
    # It is measured once, so that the advice is the same at every start.
    file = cache_folder() / f"bandwidth-{digest(repr((machine.memory, default_threads())))}"
    if not (saved := read_checked(file)):
        write_checked(file, saved := str(_bandwidth(cancel)).encode())
    return machine._replace(bandwidth=float(saved))


def _bandwidth(cancel: CancelFlag) -> float:
    """Time the quickest of several sweeps. NumPy, unlike our kernels, needs no compiling first."""
    import numpy as np

    threads = default_threads()
    shares = np.array_split(np.ones(SWEEP_BYTES // 4, np.int32), threads)
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(SWEEPS):
            if cancel.is_set():
                raise Cancelled
            began = perf_counter()
            list(pool.map(np.max, shares))  # it is vectorised, and releases the GIL
            seconds.append(perf_counter() - began)
    return SWEEP_BYTES / min(seconds)
