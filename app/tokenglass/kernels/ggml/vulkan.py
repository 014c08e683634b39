"""Lists Vulkan's devices. It starts every driver, any of which may crash, so run it in a child.

ggml's own list can't tell a software device from a card, and comes only after its download.
"""

import ctypes
import struct
import sys
from typing import NamedTuple

from tokenglass.core.errors import GpuFailure

LOADER = "vulkan-1.dll" if sys.platform == "win32" else "libvulkan.so.1"
KINDS = {1: "integrated", 2: "discrete", 3: "integrated", 4: "software"}  # 3 is a virtual machine's
INSTANCE_CREATE_INFO = 1
MOST_DEVICES = 64
STRUCT_BYTES = 1024  # more than any of the structures below has
HEAPS_AT = 4 + 32 * 8  # in VkPhysicalDeviceMemoryProperties, after the memory types
DEVICE_LOCAL = 1


class VulkanDevice(NamedTuple):
    name: str
    kind: str
    vendor: int
    driver: str
    memory: int


def list_devices() -> list[VulkanDevice]:
    try:
        loader = ctypes.CDLL(LOADER)
    except OSError:
        raise GpuFailure(f"Vulkan is not installed ({LOADER} is missing)") from None
    wanted = ctypes.create_string_buffer(struct.pack("i", INSTANCE_CREATE_INFO), STRUCT_BYTES)
    instance = ctypes.c_void_p()
    if loader.vkCreateInstance(wanted, None, ctypes.byref(instance)):
        raise GpuFailure("no Vulkan driver is installed")
    count, handles = ctypes.c_uint32(MOST_DEVICES), (ctypes.c_void_p * MOST_DEVICES)()
    if loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0:
        return []
    return [_describe(loader, ctypes.c_void_p(handle)) for handle in handles[: count.value]]


def _describe(loader: ctypes.CDLL, handle: ctypes.c_void_p) -> VulkanDevice:
    found = ctypes.create_string_buffer(STRUCT_BYTES)
    loader.vkGetPhysicalDeviceProperties(handle, found)
    api, driver, vendor, _, kind, name = struct.unpack_from("5I256s", found)
    loader.vkGetPhysicalDeviceMemoryProperties(handle, found)
    (count,) = struct.unpack_from("I", found, HEAPS_AT)
    heaps = [struct.unpack_from("QI", found, HEAPS_AT + 4 + 16 * n) for n in range(count)]
    own = [size for size, flags in heaps if flags & DEVICE_LOCAL]
    return VulkanDevice(
        name.partition(b"\0")[0].decode(errors="replace"),
        KINDS.get(kind, "software"),
        vendor,
        f"{api:x}-{driver:x}",
        max(own, default=0) if KINDS.get(kind) == "discrete" else sum(size for size, _ in heaps),
    )
