# PyInstaller's recipe for every platform. packaging/build.py runs it where the wheel is installed.

import os
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path, PurePath
from threading import Event

from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata
from pydantic_monty._binary import find_monty_binary

from tokenglass import __version__
from tokenglass.kernels.ggml.libraries import fetch_libraries

sys.path.insert(0, SPECPATH)
from icons import write_icons
from machine_code import compile_kernels
from notices import write_notices

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # PyInstaller may import onnxruntime to examine it

WORK = Path(workpath)
UNUSED_FOLDERS = ("torch/test", "torch/include", "torch/share", "PySide6/Qt/translations")
UNUSED_MODULES = ["tkinter", "hf_xet", "rattler", "numba", "readline", "curses", "dbm", "PySide6.QtNetwork", "PySide6.QtTest"]
UNUSED_MODULES += [f"rapidocr.inference_engine.{name}" for name in ("mnn", "openvino", "paddle", "pytorch", "tensorrt")]
# onnxruntime's library for C programs. Its Python module has the same code built in.
# OpenCV's video libraries must stay, since its module is linked against them.
UNUSED_FILES = ("libonnxruntime.*", "onnxruntime.dll")
# Python's own needs, and X helpers that desktops often lack. The rest must match the user's system.
KEPT_SYSTEM_LIBRARIES = [
    *(f"lib{name}.so*" for name in ("ssl", "crypto", "sqlite3", "ffi", "z", "bz2", "lzma", "uuid", "expat")),
    *(f"libxcb-{name}.so*" for name in ("cursor", "icccm", "keysyms", "image", "render-util", "util")),
]


def is_used(destination):
    path = PurePath(destination).as_posix()
    in_torch_bin = path.startswith("torch/bin/") and "torch_shm_manager" not in path
    # PyInstaller picks up a CUDA toolkit on the building machine, though torch doesn't need it.
    stray_cuda = path.startswith("libcudart") and not find_spec("nvidia")
    is_listed = path.startswith(UNUSED_FOLDERS) or any(map(PurePath(path).match, UNUSED_FILES))
    return not (in_torch_bin or stray_cuda or is_listed)


# transformers imports a family by name. Listing files is much quicker than importing them all.
transformers_root = Path(find_spec("transformers").origin).parent
families = [
    ".".join(file.relative_to(transformers_root.parent).with_suffix("").parts).removesuffix(".__init__")
    for file in transformers_root.rglob("*.py")
    if not file.name.startswith(("modular_", "convert_", "testing_")) and "cli" not in file.parts
]

# chardet's compiled modules load libraries by name, which can lie outside the package.
chardet_library = [".".join([*file.parts[:-1], file.name.partition(".")[0]]) for file in metadata.files("chardet") if "__mypyc." in file.name]

# The MCP SDK imports its parts, and the types of each protocol version, only when they are used.
mcp_modules = [*collect_submodules("mcp", lambda name: not name.startswith("mcp.cli.") and name != "mcp.cli"), *collect_submodules("mcp_types")]

analysis = Analysis(
    [str(Path(SPECPATH, "launcher.py"))],
    hiddenimports=[*collect_submodules("tokenglass"), *collect_submodules("chardet"), *chardet_library, *families, *mcp_modules, "socksio", "pydantic_monty._binary", "PySide6.QtSvg", "ziamath.fonts", "rapidocr.main"],
    datas=[
        *collect_data_files("tokenglass.resources"),
        *(file for name in ("ziamath", "ziafont", "latex2mathml", "chardet") for file in collect_data_files(name)),
        *collect_data_files("rapidocr", includes=["*.yaml", "models/*.onnx"], excludes=["inference_engine"]),
        *(collect_data_files("kernels") if find_spec("kernels") else []),
        *copy_metadata("tokenglass", recursive=True),
    ],
    excludes=UNUSED_MODULES,
    # The name of the CPU kernels' cache is a hash of their source files, and of the
    # constants in core/kv.py. runners/torch_devices.py reads torch's version file.
    module_collection_mode={
        "tokenglass.kernels": "py",
        "tokenglass.core.kv": "pyz+py",
        "torch.version": "pyz+py",
    },
)
if sys.platform == "linux":
    analysis.exclude_system_libraries(KEPT_SYSTEM_LIBRARIES)
binaries, datas = ([entry for entry in entries if is_used(entry[0])] for entries in (analysis.binaries, analysis.datas))
notices = write_notices(WORK / "licences", [source for _, source, _ in binaries])
datas += [(str(file.relative_to(WORK)), str(file), "DATA") for file in notices]

# As data, so that PyInstaller leaves them as they are, and the Vulkan loader to the user's system.
fetch_libraries(WORK / "ggml", lambda progress: None, Event())
datas += [(str(file.relative_to(WORK)), str(file), "DATA") for file in (WORK / "ggml").rglob("*") if file.is_file()]

datas += [(f"tokenglass/kernels/cpu/compiled/{file.name}", str(file), "DATA") for file in compile_kernels(WORK / "compiled")]

# The Python sandbox's interpreter is a program beside Python's own scripts.
datas += [(f"sandbox/{Path(find_monty_binary()).name}", find_monty_binary(), "BINARY")]

icons = write_icons(WORK / "icons")
archive = PYZ(analysis.pure)


def program(name, console):
    icon = {"win32": str(icons / "tokenglass.ico"), "darwin": str(icons / "tokenglass.icns")}.get(sys.platform)
    return EXE(archive, analysis.scripts, exclude_binaries=True, name=name, console=console, icon=icon)


programs = [program("tokenglass", console=True)]
if sys.platform != "linux":  # opened from a menu, the app must not bring a terminal with it
    programs.append(program("tokenglass-window", console=False))
folder = COLLECT(*programs, binaries, datas, name="tokenglass")
if sys.platform == "darwin":
    BUNDLE(
        folder,
        name="Tokenglass.app",
        icon=str(icons / "tokenglass.icns"),
        bundle_identifier="app.tokenglass.Tokenglass",
        version=__version__,
        info_plist={"CFBundleExecutable": "tokenglass-window", "LSBackgroundOnly": False},
    )
