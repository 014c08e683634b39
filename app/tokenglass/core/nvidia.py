"""What nvidia-smi tells of the first card, and which builds of torch can use it."""

import subprocess
from typing import NamedTuple

from tokenglass.core.children import NO_CONSOLE

# By CUDA version: the oldest driver, and the compute capabilities that torch has code for.
BUILDS = {"13.0": (580, 7.5, 99.0), "12.6": (525, 5.0, 9.0)}
BETWEEN = 525, 7.0, 99.0  # CUDA 12.8 and 12.9


class Card(NamedTuple):
    memory: int
    capability: float
    driver: int

    def works_with(self, cuda: str) -> bool:
        version = tuple(map(int, cuda.split(".")[:2]))
        nearest = "13.0" if version >= (13,) else "12.6" if version <= (12, 6) else ""
        driver, oldest, newest = BUILDS.get(nearest, BETWEEN)
        return self.driver >= driver and oldest <= self.capability <= newest

    @property
    def best_cuda(self) -> str | None:
        """The CUDA version of the build to install; None if the driver or card is too old."""
        return next(filter(self.works_with, BUILDS), None)


def has_card() -> bool:
    """Tell whether nvidia-smi lists a card. It also gets installed where there is none."""
    return _ask("-L").startswith("GPU")


def first_card() -> Card | None:
    told = _ask(
        "--query-gpu=memory.total,compute_cap,driver_version", "--format=csv,noheader,nounits"
    )
    try:
        memory, capability, driver = told.splitlines()[0].split(", ")
        own_memory = int(memory) if memory.isdecimal() else 0  # it may share the CPU's
        return Card(own_memory * 2**20, float(capability), int(driver.partition(".")[0]))
    except (ValueError, IndexError):
        return None


def _ask(*options: str) -> str:
    try:
        return subprocess.run(
            ["nvidia-smi", *options],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=10,
            errors="replace",
            creationflags=NO_CONSOLE,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
