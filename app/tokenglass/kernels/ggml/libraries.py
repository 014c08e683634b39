"""Finds ggml's shared libraries, and fetches them from conda-forge's build of llama.cpp."""

import os
import platform
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from threading import Event as CancelFlag
from typing import Any

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import Cancelled, GpuFailure, first_line
from tokenglass.core.events import LoadProgress
from tokenglass.core.paths import cache_folder

GGML_VERSION = "0.12"
BUILD = "9222"  # of llama.cpp, which has that version
CHANNEL = "conda-forge"
TIMEOUT_S = 30
# For each system: the packages, and the files to take from them. That leaves out ggml's registry
# and its BLAS backend, which would need MKL. The others are what ggml's CPU backend links to.
PACKAGES = {
    "linux": (
        [f"llama.cpp =={BUILD} cpu_*", "libgomp >=14"],
        [*(f"lib/libggml-{name}.so.0" for name in ("base", "cpu", "vulkan")), "lib/libgomp.so.1.*"],
    ),
    "win32": (
        [f"llama.cpp =={BUILD} cpu_*", "vc14_runtime", "vcomp14"],
        [
            *(f"Library/bin/ggml-{name}.dll" for name in ("base", "cpu", "vulkan")),
            *(f"{name}140*.dll" for name in ("msvcp", "vcruntime", "vcomp")),
        ],
    ),
    "darwin": (
        [f"llama.cpp =={BUILD} mps_*", "llvm-openmp", "libcxx"],
        [
            *(f"lib/libggml-{name}.0.dylib" for name in ("base", "cpu", "metal")),
            *(f"lib/{name}.dylib" for name in ("libomp", "libc++.1", "libc++abi.1")),
        ],
    ),
}
FILE_NAMES = {"linux": "libggml-{}.so.0", "win32": "ggml-{}.dll", "darwin": "libggml-{}.0.dylib"}


def library_file(folder: Path, name: str) -> Path:
    return folder / FILE_NAMES[sys.platform].format(name)


def library_folder() -> Path:
    """Return the user's own build, the installed app's, or the place for a fetched one."""
    if chosen := os.environ.get("TOKENGLASS_GGML"):
        return Path(chosen).expanduser().resolve()
    if bundle := getattr(sys, "_MEIPASS", None):
        return Path(bundle) / "ggml"
    return cache_folder().resolve() / "ggml" / f"{BUILD}-{platform.machine()}"


def has_libraries() -> bool:
    return all(library_file(library_folder(), name).exists() for name in ("base", "cpu"))


def require_libraries(report: ProgressCallback, cancel: CancelFlag) -> Path:
    """Return the libraries' folder, fetching them if they are missing. Raises GpuFailure."""
    folder = library_folder()
    if not has_libraries():
        if os.environ.get("TOKENGLASS_GGML") or getattr(sys, "frozen", False):
            raise GpuFailure(f"{library_file(folder, 'base')} or its CPU library is missing")
        fetch_libraries(folder, report, cancel)
    return folder


def fetch_libraries(folder: Path, report: ProgressCallback, cancel: CancelFlag) -> None:
    """Fill the folder with the libraries and their licences, or leave it missing."""
    import asyncio  # late, since every start imports this module
    import tempfile

    specs, patterns = PACKAGES[sys.platform]
    step = "Downloading the GPU's libraries, this once"
    report(LoadProgress(step))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            records = asyncio.run(asyncio.wait_for(_find(specs, Path(scratch)), TIMEOUT_S))
            (gathered := Path(scratch, "gathered")).mkdir()
            done, total = 0, sum(record.size for record in records)

            def advance(count: int) -> None:
                nonlocal done
                if cancel.is_set():
                    raise Cancelled
                report(LoadProgress(step, done := done + count, total, in_bytes=True))

            for record in records:
                package = _download(record, Path(scratch), advance)
                for file in (file for pattern in patterns for file in package.glob(pattern)):
                    # The name that other libraries ask for is a link in a further package.
                    shutil.copy(file, gathered / file.name.replace(".so.1.0.0", ".so.1"))
                if (licences := package / "info" / "licenses").is_dir():
                    shutil.copytree(licences, gathered / "licences" / record.name.normalized)
            if not library_file(gathered, "base").exists():
                raise LookupError("the package lacks them")
            if not library_file(folder, "base").exists():  # another process may have been quicker
                shutil.rmtree(folder, ignore_errors=True)
                gathered.replace(folder)
    except Cancelled:
        raise
    except Exception as error:  # rattler and httpx have many kinds of their own
        cause = first_line(error)
        raise GpuFailure(f"its libraries can't be downloaded from {CHANNEL} ({cause})") from error


async def _find(specs: list[str], scratch: Path) -> list[Any]:
    """Return the newest package that matches each spec."""
    from rattler import Gateway, MatchSpec, Subdir

    (found,) = await Gateway(scratch).query([CHANNEL], [Subdir.current()], specs, recursive=False)
    records = []
    for spec in specs:
        if not (matching := list(filter(MatchSpec(spec).matches, found))):
            raise LookupError(f"it has no {spec} for {Subdir.current()}")
        records.append(max(matching, key=lambda each: (each.version, each.build_number)))
    return records


def _download(record: Any, scratch: Path, advance: Callable[[int], None]) -> Path:
    """Return the folder of the unpacked package."""
    import httpx2
    from rattler.package_streaming import extract

    archive, package = Path(scratch, record.file_name), Path(scratch, record.name.normalized)
    with (
        httpx2.stream("GET", record.url, follow_redirects=True, timeout=TIMEOUT_S) as response,
        archive.open("wb") as stream,
    ):
        for piece in response.raise_for_status().iter_bytes(2**18):
            advance(stream.write(piece))
    if extract(archive, package)[0] != record.sha256:
        raise ValueError(f"{record.file_name} has the wrong checksum")
    return package
