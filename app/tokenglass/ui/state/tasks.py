"""Work that needs no model, done off the GUI thread: files, imports, downloads."""

import sys
import threading
from collections.abc import Callable
from functools import partial
from threading import Event as CancelFlag
from typing import Any

from PySide6.QtCore import QObject

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import Cancelled, TokenglassError, first_line
from tokenglass.ui.state.relay import Relay

GRACE_S = 1.0


class Tasks(QObject):
    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._running: dict[threading.Thread, CancelFlag] = {}
        self._relay = Relay(self)

    def start(
        self,
        work: Callable[[ProgressCallback, CancelFlag], Any],
        done: Callable[[Any], object],
        failed: Callable[[str], object],
        progressed: Callable[[Any], object] = bool,
    ) -> CancelFlag:
        """Run work on a thread. Callbacks run on the GUI's; cancelled work fails with ""."""

        tell = self._relay.send

        def run() -> None:
            try:
                tell(done, work(partial(tell, progressed), cancel))
            except (Cancelled, TokenglassError) as error:
                tell(failed, str(error))
            except Exception as error:
                tell(failed, f"Something failed: {first_line(error)}.")
                sys.excepthook(type(error), error, error.__traceback__)
            tell(self._running.pop, thread)

        thread = threading.Thread(target=run, daemon=True)
        cancel = CancelFlag()
        self._running[thread] = cancel
        thread.start()
        return cancel

    def stop(self, cancel: CancelFlag) -> None:
        """Cancel the work that `start` gave this flag for, and wait for its end."""
        cancel.set()
        for thread, flag in self._running.items():
            if flag is cancel:
                thread.join()

    def close(self) -> None:
        self._relay.close()
        for cancel in self._running.values():
            cancel.set()
        for thread in self._running:
            thread.join(GRACE_S)
