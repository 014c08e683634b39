"""Compiles the kernels once and saves their machine code. Later starts don't import Numba."""

import ctypes
import hashlib
import platform
import sys
from functools import cache
from pathlib import Path

from tokenglass.core.cache_files import read_checked, trim_folder, write_checked
from tokenglass.core.errors import first_line
from tokenglass.core.heavy_imports import importing
from tokenglass.core.paths import cache_folder
from tokenglass.kernels.cpu.isa import host_instructions

SUFFIX = ".kernels"
FOLDER_BYTES = 16 * 2**20
# Numba's calling convention puts two pointers, for the result and an error, before the arguments.
ENTRY_POINT = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 6)


class NoKernels(Exception):
    """The kernels can't run on this machine. The message completes "because …"."""


class Kernels:
    def __init__(self, symbol: str, object_code: bytes) -> None:
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)  # owns the code
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
        self._engine.finalize_object()
        self._work = ENTRY_POINT(self._engine.get_function_address(symbol))
        self._unused = (ctypes.c_int64 * 2)()

    def work(self, board: int, job: int, helper: int, ways_to_wait: int) -> None:
        """Call interpreter.work, without the GIL."""
        unused = ctypes.addressof(self._unused)
        self._work(unused, unused + 8, board, job, helper, ways_to_wait)


@cache
def load_kernels() -> Kernels:
    """Raises NoKernels."""
    with importing():
        file = kernel_file()
        if not (saved := read_checked(shipped_folder() / file.name) or read_checked(file)):
            saved = _compile()
            write_checked(file, saved)
            trim_folder(file.parent, SUFFIX, FOLDER_BYTES)
        symbol, _, object_code = saved.partition(b"\n")
        return Kernels(symbol.decode(), object_code)


def shipped_folder() -> Path:
    """An installer has the machine code for every instruction set here."""
    return Path(__file__).parent / "compiled"


def kernel_file() -> Path:
    """Name the file after the kernels' source, the compiler, and the instruction set."""
    name = instruction_set()
    import llvmlite

    target = sys.platform, platform.machine(), name, llvmlite.__version__
    digest = hashlib.sha256(repr(target).encode())
    package = Path(__file__).parent
    shared = package.parent / "layout.py", package.parents[1] / "core" / "kv.py"
    for source in (*sorted(package.glob("*.py")), *shared):
        digest.update(source.read_bytes())
    return cache_folder() / "kernels" / (digest.hexdigest()[:24] + SUFFIX)


def instruction_set() -> str:
    """Name the vector instructions that the kernels use here, or raise NoKernels."""
    try:
        found = host_instructions()
    except (ImportError, OSError) as error:
        raise NoKernels(f"LLVM can't start ({first_line(error)})") from error
    if not found:
        raise NoKernels("this CPU has neither AVX2 with FMA and F16C, nor NEON")
    return found.name


def _compile() -> bytes:
    """Return the entry point's name on one line, then the object code."""
    try:
        from tokenglass.kernels.cpu.interpreter import compile_work
    except (ImportError, OSError) as error:
        raise NoKernels(f"Numba can't start ({first_line(error)})") from error

    compiled = compile_work()
    _, _, (object_code, _) = compiled.library.serialize_using_object_code()
    return b"\n".join([compiled.fndesc.mangled_name.encode(), object_code])
