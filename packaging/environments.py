"""Clean virtual environments with the tested versions, for building and checking."""

import shutil
import subprocess
import sys
from pathlib import Path

from run import PINS, ROOT, TORCH, TORCH_ARGUMENTS, WINDOWS, suitable_python


def run(*command: str | Path, folder: Path | None = None) -> None:
    if subprocess.call(command, cwd=folder, stdin=subprocess.DEVNULL):
        sys.exit(f"This failed: {' '.join(map(str, command))}")


def program_in(environment: Path, name: str) -> Path:
    return environment / "Scripts" / f"{name}.exe" if WINDOWS else environment / "bin" / name


def python_in(environment: Path) -> Path:
    return program_in(environment, "python")


def make_environment(folder: Path) -> Path:
    run(suitable_python(), "-m", "venv", folder)
    return folder


def pip(environment: Path, action: str, *arguments: str | Path) -> None:
    run(python_in(environment), "-m", "pip", action, "--quiet", "-c", PINS, *arguments)


def install_torch(environment: Path, index: str | None) -> None:
    pip(environment, "install", *([TORCH, "--index-url", index] if index else TORCH_ARGUMENTS))


def build_wheel(environment: Path, folder: Path) -> Path:
    shutil.rmtree(ROOT / "build" / "lib", ignore_errors=True)  # it would keep deleted modules
    pip(environment, "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("tokenglass-*.whl"))
