"""Installs lavapipe, Mesa's Vulkan driver for CPUs, and the Vulkan loader into a folder.

The tests run the GPU runner on it. conda-forge's build is several times quicker than Debian 12's,
and needs no root.
"""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve

PACKAGES = ["mesa-lavapipe >=26,<27", "libvulkan-loader"]


async def install_into(folder: str) -> None:
    records = await solve(["conda-forge"], PACKAGES, virtual_packages=VirtualPackage.detect())
    await install(records, folder, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(install_into(sys.argv[1]))
    os._exit(0)  # so that rattler's threads can't fail a finished install while Python shuts down
