"""Compiles the CPU kernels for every instruction set, so that the installed app never has to."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tokenglass.kernels.cpu.isa import InstructionSet, known_instructions

COMPILE = "from tokenglass.kernels.cpu.machine_code import load_kernels; load_kernels()"


def compile_kernels(folder: Path) -> list[Path]:
    """The code is never run here, so this CPU needn't have the instructions."""

    def compile_for(instructions: InstructionSet) -> None:
        features = ",".join(f"+{feature}" for feature in instructions.needs)
        changes = {"NUMBA_CPU_FEATURES": features, "TOKENGLASS_CACHE": str(folder)}
        subprocess.run([sys.executable, "-c", COMPILE], env=os.environ | changes, check=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(compile_for, known_instructions()))
    return sorted(folder.glob("kernels/*.kernels"))
