"""A small rotating log. It never holds chat text."""

import logging
import sys
import traceback
from contextlib import suppress
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from tokenglass import __version__
from tokenglass.core.paths import home_folder
from tokenglass.core.private_files import create_private

FILE_BYTES = 500_000
OLD_FILES = 2


class WithoutMessages(logging.Formatter):
    """Gives an error's type and where it arose, but not its message, which may quote a chat."""

    def format(self, record: logging.LogRecord) -> str:
        record.exc_text = None  # another handler may have cached the full text
        return super().format(record)

    def formatException(self, ei: Any) -> str:
        kind, _, trace = ei
        return "".join(traceback.format_tb(trace)) + str(kind.__name__)


class PrivateLog(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        create_private(Path(self.baseFilename))
        return super()._open()

    def handleError(self, record: logging.LogRecord) -> None:
        """Drop a record that the disk has no room for. Saving the chats tells the user of that."""
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


def log_file() -> Path:
    return home_folder() / "tokenglass.log"


def start_logging() -> None:
    """Send our own records to the log file. A library's could hold chat text."""
    log = logging.getLogger("tokenglass")
    with suppress(OSError):
        handler = PrivateLog(log_file(), "a", FILE_BYTES, OLD_FILES, "utf-8")
        handler.setFormatter(WithoutMessages("%(asctime)s %(levelname)s %(message)s"))
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.info("Tokenglass %s started", __version__)
