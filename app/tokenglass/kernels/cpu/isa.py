"""Which vector instructions this CPU has. LLVM aborts the process on one that it lacks."""

import os
import platform
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from tokenglass.kernels.cpu.arm import has_dot_product


@dataclass(frozen=True)
class InstructionSet:
    name: str
    lanes: int  # 32-bit values in a register
    dot: str  # how it multiplies bytes
    needs: frozenset[str]

    @property
    def cpu(self) -> str:
        """The kind of CPU that LLVM compiles for. Every CPU with these features is of that kind."""
        return "x86-64-v3" if "avx2" in self.needs else "generic"


AVX2_FEATURES = frozenset({"avx", "avx2", "fma", "f16c"})
AVX512_FEATURES = AVX2_FEATURES | {"avx512f", "avx512bw", "avx512vl", "avx512dq"}
X86 = (  # best first
    InstructionSet("AVX-512 VNNI", 16, "vnni", AVX512_FEATURES | {"avx512vnni"}),
    InstructionSet("AVX-512", 16, "pairs", AVX512_FEATURES),
    InstructionSet("AVX2 VNNI", 8, "vnni", AVX2_FEATURES | {"avxvnni"}),
    InstructionSet("AVX2", 8, "pairs", AVX2_FEATURES),
)
ARM = (
    InstructionSet("NEON dot product", 4, "sdot", frozenset({"dotprod"})),
    InstructionSet("NEON", 4, "widening", frozenset()),
)
BY_MACHINE = {"x86_64": X86, "amd64": X86, "arm64": ARM, "aarch64": ARM}


def target_features() -> frozenset[str]:
    """List this CPU's features. NUMBA_CPU_FEATURES can narrow them."""
    import llvmlite.binding as llvm

    if (listed := os.environ.get("NUMBA_CPU_FEATURES")) is None:
        listed = ",+dotprod" * has_dot_product()
        with suppress(RuntimeError):  # LLVM lists none on macOS
            listed = llvm.get_host_cpu_features().flatten() + listed
    return frozenset(feature[1:] for feature in listed.split(",") if feature.startswith("+"))


def known_instructions() -> tuple[InstructionSet, ...]:
    """List the sets that this kind of machine may have, the best first."""
    return BY_MACHINE.get(platform.machine().lower(), ())


@cache
def host_instructions() -> InstructionSet | None:
    features = target_features()
    return next((each for each in known_instructions() if each.needs <= features), None)
