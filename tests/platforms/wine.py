"""Runs a Windows Python under Wine, with the source tree and the tested versions.

python tests/platforms/wine.py FOLDER [ARGUMENTS FOR PYTHON]

Without arguments it runs the tests. It needs wine64, micromamba and MinGW's gcc, and a display for
the window. FOLDER keeps the Python and Wine's prefix between runs.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from foreign import PINS, ROOT, conda, once, run, wheels

COMPILER = "x86_64-w64-mingw32-gcc"
# Windows has these libraries, and Wine 8 lacks all or part of them.
RANDOM_BYTES = """
char SystemFunction036(void *, unsigned long);
__declspec(dllexport) int ProcessPrng(void *to, unsigned long long count) {
    return SystemFunction036(to, count);
}
"""
NEVER_NEEDED = "icuuc", "mscms"  # Qt links to them, for rare encodings and colour profiles
# Wine 8 makes no symbolic links, and lacks the socket options that Anthropic's client sets.
BEYOND_WINE = (
    "a_folder_loads_what_it_can",
    "a_shared_blob",
    "anthropic",
    "test_a_picture_is_the_same",
    "parse_helper",
    "held_to_a_required_call",
)
NATIVE = "ucrtbase,msvcp140,vcruntime140,vcruntime140_1,bcryptprimitives,icuuc,mscms=n,b"


def imported_from(library, site):
    """List the functions that Qt takes from a library."""
    names = set()
    for file in (site / "PySide6").rglob("*.dll"):
        if library.encode() not in file.read_bytes().lower():
            continue
        listing = run("objdump", "-p", file, capture_output=True, text=True).stdout
        for table in listing.split("DLL Name: ")[1:]:
            title, _, *rows = table.partition("\n\n")[0].splitlines()
            if title.lower() == f"{library}.dll":
                names |= {row.split()[-1] for row in rows}
    return names


def fill_wines_gaps(prefix):
    stub = "__declspec(dllexport) long long {}(void) {{ return 0; }}\n"
    sources = {"bcryptprimitives": RANDOM_BYTES}
    for library in NEVER_NEEDED:
        sources[library] = "".join(
            map(stub.format, imported_from(library, prefix / "Lib/site-packages"))
        )
    for library, source in sources.items():
        command = COMPILER, "-shared", "-x", "c", "-", "-o", prefix / f"{library}.dll", "-ladvapi32"
        run(*command, input=source, text=True)


def set_up(folder):
    prefix = folder / "python"
    conda(prefix, "win-64", "python=3.11", "ucrt")
    for library in (prefix / "Library/bin").glob("*.dll"):
        shutil.copy(library, prefix)
    project = "-c", PINS, "-r", "pyproject.toml", "--extra", "dev"
    wheels(folder, prefix / "Lib/site-packages", "x86_64-pc-windows-msvc", *project)
    fill_wines_gaps(prefix)
    # The Python sandbox's program must be beside the libraries that fill those gaps.
    shutil.copy(prefix / "Lib/site-packages/bin/monty.exe", prefix)


def install_the_source_tree(folder):
    site = folder / "python/Lib/site-packages"
    wheels(folder, site, "x86_64-pc-windows-msvc", "--no-deps", "--reinstall", "-e", ROOT)
    for finder in site.glob("__editable___tokenglass_*.py"):
        finder.write_text(finder.read_text().replace(f"'{ROOT}", f"'Z:{ROOT}"))


def main(folder, *arguments):
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    once(folder / "ready", lambda: set_up(folder))
    install_the_source_tree(folder)
    environment = os.environ | {
        "WINEPREFIX": str(folder / "prefix"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": f"{NATIVE};mscoree,mshtml=",
        "KMP_AFFINITY": "disabled",  # Wine's list of processors makes Intel's OpenMP abort
        "PYTEST_ADDOPTS": f'-k "not ({" or ".join(BEYOND_WINE)})"',
        "MONTY_BIN": f"Z:{folder / 'python/monty.exe'}",
        "HF_HUB_ETAG_TIMEOUT": "300",
        "HF_HOME": f"Z:{folder / 'huggingface'}",
    }
    once(folder / "booted", lambda: run("winecfg", "-v", "win10", env=environment))
    python = "wine", folder / "python/python.exe", *(arguments or ("-m", "pytest", "-q"))
    # Wine can't give Python a standard stream that is a file, or closed.
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(python, env=environment, cwd=ROOT, bufsize=0, **streams) as process:
        process.stdin.close()
        while output := process.stdout.read(4096):
            os.write(sys.stdout.fileno(), output)
    return process.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
