#!/usr/bin/env python3
"""Builds this platform's installer into dist/. Needs only Python's standard library."""

import argparse
import os
import platform
import shutil
import subprocess
import sys

from environments import build_wheel, install_torch, make_environment, pip, python_in, run
from installers import BY_PLATFORM, Release
from run import ROOT, install_qt_libraries

BUILD, DIST = ROOT / "build" / "installer", ROOT / "dist"
VERSION = "import tokenglass; print(tokenglass.__version__)"


def freeze(torch_index: str | None) -> Release:
    environment = make_environment(BUILD / "environment")
    install_torch(environment, torch_index)
    python = python_in(environment)
    pip(environment, "install", build_wheel(environment, BUILD / "wheel"), "pyinstaller")
    folders = "--distpath", BUILD / "frozen", "--workpath", BUILD / "work"
    run(
        python, "-m", "PyInstaller", "--noconfirm", *folders, ROOT / "packaging" / "tokenglass.spec"
    )
    version = subprocess.check_output([python, "-c", VERSION], text=True).strip()
    return Release(version, platform.machine().lower(), BUILD, DIST)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch-index", metavar="URL", help="where to get torch")
    arguments = parser.parse_args()
    if sys.platform == "linux":
        install_qt_libraries(for_x11=True)
    shutil.rmtree(BUILD, ignore_errors=True)
    DIST.mkdir(exist_ok=True)
    os.umask(0o022)
    for file in BY_PLATFORM[sys.platform](freeze(arguments.torch_index)):
        print(f"{file}: {file.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
