#!/usr/bin/env python3
"""Sets Tokenglass up in .venv and runs it. Needs only Python's standard library.

python3 packaging/run.py [ARGUMENTS]        run tokenglass
python3 packaging/run.py test [ARGUMENTS]   run the tests; arguments go to pytest
python3 packaging/run.py lint               run ruff, mypy and import-linter
"""

from __future__ import annotations

import ctypes
import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = Path(os.environ.get("TOKENGLASS_VENV") or ROOT / ".venv").resolve()
WINDOWS = sys.platform == "win32"
SCRIPTS = VENV / ("Scripts" if WINDOWS else "bin")
PYTHON = SCRIPTS / ("python.exe" if WINDOWS else "python")
PINS = ROOT / "packaging" / "constraints.txt"
TORCH = next(pin for pin in PINS.read_text().split() if pin.startswith("torch=="))
# PyPI's torch for Linux brings gigabytes of CUDA, which only the transformers runner could use.
CPU_TORCH = ["--extra-index-url", "https://download.pytorch.org/whl/cpu", "--retries", "1"]
TORCH_ARGUMENTS = [TORCH, *(CPU_TORCH if sys.platform == "linux" else [])]
PYTHONS = range(11, 15)  # the versions of Python 3 for which every dependency has wheels
WITHOUT_WINDOW = {
    "ask",
    "serve",
    "models",
    "import",
    "export",
    "bench",
    "doctor",
    "lint",
    "-h",
    "--help",
    "--version",
}

INSTALLERS = {
    "apt-get": ["install", "-y", "--no-install-recommends"],
    "dnf": ["install", "-y"],
    "pacman": ["-S", "--needed", "--noconfirm"],
}
# A library, then its package for each installer above.
QT_LIBRARIES = [
    ("libEGL.so.1", "libegl1", "mesa-libEGL", "libglvnd"),
    ("libGL.so.1", "libgl1", "mesa-libGL", "libglvnd"),
    ("libglib-2.0.so.0", "libglib2.0-0", "glib2", "glib2"),
    ("libfontconfig.so.1", "libfontconfig1", "fontconfig", "fontconfig"),
    ("libdbus-1.so.3", "libdbus-1-3", "dbus-libs", "dbus"),
    ("libxkbcommon.so.0", "libxkbcommon0", "libxkbcommon", "libxkbcommon"),
]
X11_LIBRARIES = [
    ("libxcb-cursor.so.0", "libxcb-cursor0", "xcb-util-cursor", "xcb-util-cursor"),
    ("libxcb-icccm.so.4", "libxcb-icccm4", "xcb-util-wm", "xcb-util-wm"),
    ("libxcb-keysyms.so.1", "libxcb-keysyms1", "xcb-util-keysyms", "xcb-util-keysyms"),
    ("libxcb-shape.so.0", "libxcb-shape0", "libxcb", "libxcb"),
    ("libxkbcommon-x11.so.0", "libxkbcommon-x11-0", "libxkbcommon-x11", "libxkbcommon-x11"),
]


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def succeeds(*command: str | Path) -> bool:
    """Set-up leaves standard input and output to the app."""
    words = [str(word) for word in command]
    return subprocess.call(words, stdin=subprocess.DEVNULL, stdout=sys.stderr) == 0


def suitable_python() -> str:
    if sys.version_info.minor in PYTHONS:
        return sys.executable
    for minor in reversed(PYTHONS):
        found = shutil.which(f"python3.{minor}")
        if found and subprocess.run([found, "-V"], capture_output=True).returncode == 0:
            return found
    sys.exit(
        f"Tokenglass needs Python 3.{PYTHONS[0]} to 3.{PYTHONS[-1]}. Install one, and try again."
    )


def set_up(extra: str) -> None:
    """Install the tested versions, unless a stamp says that this very set is there."""
    recipe = (ROOT / "pyproject.toml").read_bytes() + PINS.read_bytes() + os.fsencode(ROOT)
    fingerprint = hashlib.sha256(recipe).hexdigest()
    stamp = VENV / "tokenglass.stamp"
    installed = stamp.read_text() if stamp.exists() and PYTHON.exists() else ""
    if installed in (fingerprint + extra, fingerprint + "dev"):
        return
    say(f"Setting up Tokenglass in {VENV}. This takes a few minutes, once.")
    has_pip = PYTHON.exists() and any(SCRIPTS.glob("pip*"))
    if not has_pip and not succeeds(suitable_python(), "-m", "venv", VENV):
        sys.exit("No virtual environment could be made. On Debian: sudo apt install python3-venv")
    pip: list[str | Path] = [PYTHON, "-m", "pip", "install", "--disable-pip-version-check"]
    project = f"{ROOT}[{extra}]" if extra else ROOT
    if not (succeeds(*pip, *TORCH_ARGUMENTS) and succeeds(*pip, "-c", PINS, "-e", project)):
        sys.exit("Installing failed; pip says why above. Run this again to go on from there.")
    stamp.write_text(fingerprint + extra)


def is_loadable(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def install_qt_libraries(for_x11: bool) -> None:
    wanted = QT_LIBRARIES + (X11_LIBRARIES if for_x11 else [])
    missing = [names for names in wanted if not is_loadable(names[0])]
    if not missing:
        return
    installer = next((name for name in INSTALLERS if shutil.which(name)), None)
    if installer is None:
        sys.exit(f"Qt needs these system libraries: {' '.join(names[0] for names in missing)}")
    column = 1 + list(INSTALLERS).index(installer)
    command = [installer, *INSTALLERS[installer], *sorted({names[column] for names in missing})]
    if os.geteuid() == 0:
        say(f"Installing Qt's system libraries: {shlex.join(command)}")
        if succeeds(*command) or (
            installer == "apt-get" and succeeds(installer, "update") and succeeds(*command)
        ):
            return
    sys.exit(f"Qt needs system libraries. Install them with:\n  sudo {shlex.join(command)}")


def use_lavapipe() -> None:
    """Give the tests a Vulkan device of their own, unless the caller has named a driver."""
    folder = VENV / "lavapipe"
    drivers = folder / "share" / "vulkan" / "icd.d"
    if "VK_DRIVER_FILES" in os.environ:
        return
    if not (folder / "installed").exists():
        say(f"Installing lavapipe, a Vulkan driver for CPUs, in {folder}")
        if not succeeds(PYTHON, ROOT / "packaging" / "lavapipe.py", folder):
            say("That failed, so the tests use this system's Vulkan drivers.")
            return
        (folder / "installed").touch()
    os.environ["VK_DRIVER_FILES"] = str(drivers)
    # The driver needs a newer C++ library than most systems have.
    needed = [str(folder / "lib" / name) for name in ("libstdc++.so.6", "libvulkan.so.1")]
    os.environ["LD_PRELOAD"] = ":".join(needed)


def lint() -> int:
    os.chdir(ROOT)
    checks = ["ruff check", "ruff format --check", "mypy", "lint-imports"]
    passed = [succeeds(SCRIPTS / tool, *rest) for tool, *rest in map(str.split, checks)]
    return 0 if all(passed) else 1


def become(*arguments: str) -> int:
    command = [str(PYTHON), *arguments]
    if not WINDOWS:
        os.execv(PYTHON, command)
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl+C is the app's to handle
    return subprocess.call(command)


def main(arguments: list[str]) -> int:
    task = arguments[0] if arguments else ""
    writes_pdf = task == "export" and any(each.lower().endswith("pdf") for each in arguments)
    if sys.platform == "linux" and (writes_pdf or not WITHOUT_WINDOW.intersection(arguments)):
        install_qt_libraries(for_x11=task != "test" and bool(os.environ.get("DISPLAY")))
    set_up("dev" if task in ("test", "lint") else "")
    if task == "lint":
        return lint()
    if task == "test":
        if sys.platform == "linux":
            use_lavapipe()
        os.chdir(ROOT)
        return become("-m", "pytest", *arguments[1:])
    return become("-P", "-m", "tokenglass", *arguments)  # -P: import nothing from this folder


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
