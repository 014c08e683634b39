"""An event loop on a thread of its own, for callers that wait and may be cancelled."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from threading import Event as CancelFlag
from typing import Any, TypeVar

from tokenglass.core.errors import Cancelled

LOOK_EVERY_S = 0.05

Result = TypeVar("Result")


class BackgroundLoop:
    """Runs coroutines for any thread. The loop and its thread begin with the first one."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def start(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        """Begin the work, or raise CancelledError if the loop has been closed."""
        with self._lock:
            if self._is_closed:
                work.close()
                raise CancelledError
            self._loop = self._loop or _loop_on_a_thread()
            return asyncio.run_coroutine_threadsafe(work, self._loop)

    def run(self, work: Coroutine[Any, Any, Result], cancel: CancelFlag) -> Result:
        future = self.start(work)
        try:
            while not wait([future], LOOK_EVERY_S).done:
                if cancel.is_set():
                    raise Cancelled
            return future.result()
        finally:
            future.cancel()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._loop:
                self._loop.call_soon_threadsafe(self._loop.stop)


def _loop_on_a_thread() -> asyncio.AbstractEventLoop:
    # On Windows, a loop made on the main thread would have signals written to its socket.
    with ThreadPoolExecutor(1) as elsewhere:
        loop = elsewhere.submit(asyncio.new_event_loop).result()

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:  # it cancels what is left
            runner.get_loop().run_forever()

    threading.Thread(target=serve, daemon=True).start()
    return loop
