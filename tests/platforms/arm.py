"""Runs the CPU kernels' tests under qemu, with and without Arm's dot-product instructions.

python tests/platforms/arm.py FOLDER ["NEON dot product" | NEON]

It needs qemu-aarch64-static and micromamba. FOLDER keeps an Arm Python between runs.
"""

import os
import sys
from pathlib import Path

from foreign import PINS, ROOT, conda, once, run, wheels

CPU = "neoverse-n1"
# torch, the reference, doesn't start on a CPU without dot products, so only Numba is told of one.
NARROWING = {
    "NEON dot product": {},
    "NEON": {"NUMBA_CPU_FEATURES": "+neon"},
}
PINNED = "gguf", "numba", "numpy", "pytest", "hypothesis", "psutil", "platformdirs"
TESTS = "tests/kernels/test_cpu.py", "tests/kernels/test_cpu_layers.py"
WHICH = "from tokenglass.kernels.cpu.machine_code import instruction_set as name; print(name())"


def set_up(folder):
    prefix = folder / "python"
    conda(prefix, "linux-aarch64", "python=3.11", "libstdcxx", "sysroot_linux-aarch64=2.28")
    versions = [line for line in PINS.read_text().split() if line.partition("==")[0] in PINNED]
    # torch is only the reference here, and its later Arm wheels need CUDA's libraries.
    site = prefix / "lib/python3.11/site-packages"
    wheels(folder, site, "aarch64-manylinux_2_28", *versions, "torch<2.11")


def main(folder, *instruction_sets):
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    once(folder / "ready", lambda: set_up(folder))
    prefix = folder / "python"
    environment = os.environ | {
        "PYTHONPATH": str(ROOT / "app"),
        "OMP_NUM_THREADS": "1",
        "QEMU_SET_ENV": f"LD_LIBRARY_PATH={prefix / 'lib'}",
    }
    system = prefix / "aarch64-conda-linux-gnu/sysroot"
    python = "qemu-aarch64-static", "-cpu", CPU, "-L", system, prefix / "bin/python"
    for name in instruction_sets or NARROWING:
        narrowed = environment | NARROWING[name]
        found = run(*python, "-c", WHICH, env=narrowed, capture_output=True, text=True).stdout
        print(found.strip(), flush=True)
        assert found.strip() == name
        run(*python, "-m", "pytest", "-q", *TESTS, env=narrowed, cwd=ROOT)


if __name__ == "__main__":
    main(*sys.argv[1:])
