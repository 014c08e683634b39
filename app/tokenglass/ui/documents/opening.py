"""Hands an attached file to the user's own program, unless opening it could run it."""

import shutil
import sys
from pathlib import Path, PurePath

from PySide6.QtCore import QProcess, QProcessEnvironment, QUrl
from PySide6.QtGui import QDesktopServices

from tokenglass.core.children import outside_environment
from tokenglass.core.pictures import SUFFIXES

# Left out on purpose: code, web pages, notebooks, and the Office kinds that are meant for macros.
ONLY_SHOWN = SUFFIXES | {
    *(".pdf", ".epub", ".eml", ".msg", ".rtf", ".txt", ".md", ".csv", ".tsv"),
    *(".doc", ".docx", ".odt", ".ppt", ".pptx", ".odp", ".xls", ".xlsx", ".ods"),
}


def is_safe_to_open(path: str) -> bool:
    return PurePath(path).suffix.lower() in ONLY_SHOWN


def open_outside(path: str) -> str:
    """Open the file if that is safe, and otherwise its folder. Return what to tell the user."""
    try:
        file = Path(path).resolve(strict=True)
        may_run = sys.platform != "win32" and file.stat().st_mode & 0o111
    except (OSError, ValueError, RuntimeError):
        return "The file has been moved or deleted."
    target = file
    if may_run or not (is_safe_to_open(path) and is_safe_to_open(str(file)) and file.is_file()):
        # macOS starts a folder such as Some.app as a program.
        target = next(f for f in file.parents if sys.platform != "darwin" or not f.suffix)
    if not _start_program_for(target):
        return "No program on this machine opens it."
    is_surprise = target != file and is_safe_to_open(path)
    return "The file could run as a program, so its folder is shown." if is_surprise else ""


def _start_program_for(target: Path) -> bool:
    is_installed_on_linux = sys.platform == "linux" and getattr(sys, "frozen", False)
    if not (is_installed_on_linux and (opener := shutil.which("xdg-open"))):
        return QDesktopServices.openUrl(QUrl.fromLocalFile(target))
    # Qt would pass on the paths of our own libraries and plugins, which can crash another program.
    environment = QProcessEnvironment()
    for name, value in outside_environment().items():
        if name not in ("QT_PLUGIN_PATH", "QML2_IMPORT_PATH"):
            environment.insert(name, value)
    process = QProcess()
    process.setProgram(opener)
    process.setArguments([str(target)])
    process.setProcessEnvironment(environment)
    return bool(process.startDetached())
