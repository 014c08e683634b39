"""Finds this machine's GPUs, and chooses among them. It loads no driver in this process."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path
from threading import Event as CancelFlag
from typing import NamedTuple

from tokenglass.core.cache_files import digest, read_checked, write_checked
from tokenglass.core.errors import GpuFailure
from tokenglass.core.memory import installed_memory
from tokenglass.core.paths import cache_folder
from tokenglass.kernels.ggml.libraries import library_folder
from tokenglass.runners.gpu.child import call_in_child

NVIDIA = 0x10DE
KINDS = "discrete", "integrated", "software"  # the best first
LISTING_TIMEOUT_S = 30
APPLE_SHARE = 2 / 3  # of its memory, which macOS lets the GPU use
DEVICE_FILES = "dri/renderD*", "nvidia[0-9]*", "dxg"
DRIVER_FOLDERS = "/usr/share/vulkan/icd.d", "/etc/vulkan/icd.d"


class Card(NamedTuple):
    api: str  # vulkan or metal; or cpu, for ggml's CPU backend, which checks them
    number: int  # in Vulkan's list
    name: str
    kind: str
    vendor: int = 0
    driver: str = ""
    memory: int = 0

    @property
    def device(self) -> str:
        """Return the name that --device has for it."""
        return "mps" if self.api == "metal" else "cuda" if self.vendor == NVIDIA else "vulkan"

    def file(self, suffix: str) -> Path:
        """Name a file about it, which another driver or build of ggml doesn't find."""
        key = digest(repr((self.name, self.driver, str(library_folder()))))
        return cache_folder() / "gpu" / f"{key}.{suffix}"


GGML_CPU = Card("cpu", 0, "ggml's CPU backend", "software")


def is_apple_silicon() -> bool:
    return sys.platform == "darwin" and platform.machine() == "arm64"


def may_have_gpu() -> bool:
    """Tell without starting anything, so that a machine with none starts no slower."""
    if sys.platform == "linux":
        return any(any(Path("/dev").glob(pattern)) for pattern in DEVICE_FILES)
    return sys.platform == "win32" or is_apple_silicon()


def list_cards(anew: bool = False) -> list[Card]:
    """List all devices, or raise GpuFailure. Vulkan's list is kept until the machine restarts."""
    if sys.platform == "darwin":
        return [_apple_card()] if is_apple_silicon() else []
    file = cache_folder() / "gpu" / "vulkan.devices"
    circumstances = _circumstances()
    saved = json.loads(read_checked(file) or "{}")
    if anew or saved.get("circumstances") != circumstances:
        saved = {"circumstances": circumstances}
        try:
            lister = "tokenglass.kernels.ggml.vulkan:list_devices"
            saved["devices"] = call_in_child(lister, [], LISTING_TIMEOUT_S, CancelFlag())
        except GpuFailure as failure:
            saved["fault"] = str(failure)
        write_checked(file, json.dumps(saved).encode())
    if "fault" in saved:
        raise GpuFailure(saved["fault"])
    return [Card("vulkan", number, *facts) for number, facts in enumerate(saved["devices"])]


def choose_card(device: str) -> Card | None:
    """Return the best card that this value of --device allows. Only `vulkan` allows software."""
    api, _, number = device.partition(":")
    if api != "vulkan" and not may_have_gpu():
        return None
    cards = list_cards()
    if api == "vulkan":
        cards = [each for each in cards if each.api == api and number in ("", str(each.number))]
    else:
        cards = [each for each in cards if _is_offered(each) and api in ("auto", each.device)]
    return min(cards, key=lambda each: (KINDS.index(each.kind), -each.memory), default=None)


def is_nvidia_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def _is_offered(card: Card) -> bool:
    return card.kind != "software" and not (card.vendor == NVIDIA and is_nvidia_hidden())


def _apple_card() -> Card:
    command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
    chip = subprocess.run(command, capture_output=True, text=True).stdout.strip() or "Apple"
    memory = int(APPLE_SHARE * installed_memory())
    return Card("metal", 0, f"{chip} GPU", "integrated", 0, platform.mac_ver()[0], memory)


def _circumstances() -> str:
    """Describe what Vulkan's list depends on: the machine's start, its drivers, and variables."""
    import psutil

    variables = {k: v for k, v in os.environ.items() if k.startswith(("VK_", "MESA_", "DRI_"))}
    drivers = [each.stat().st_mtime for each in map(Path, DRIVER_FOLDERS) if each.exists()]
    return repr((round(psutil.boot_time() / 60), drivers, sorted(variables.items())))
