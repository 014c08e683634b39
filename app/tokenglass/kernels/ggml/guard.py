"""Turns ggml's fatal errors into Python exceptions.

On a failed assertion or a lost device, ggml calls a handler and then ends the process, unless that
handler never returns. So a caller hands its ggml calls to a thread that can be given up, and waits.
The handler wakes the caller with the cause, and sleeps for good. ggml is not used again after that.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar, cast

from tokenglass.core.errors import OUT_OF_GPU_MEMORY, GpuFailure, first_line
from tokenglass.kernels.ggml.api import Ggml

Result = TypeVar("Result")
CPP_RUNTIME = "libc++abi.dylib" if sys.platform == "darwin" else "libstdc++.so.6"
WINDOWS_EXCEPTION = "Windows Error 0x", "exception: access violation"  # as ctypes words them


class Guard:
    def __init__(self, ggml: Ggml) -> None:
        self.failure = ""
        self.errors: list[str] = []  # that ggml has logged during the work in hand
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._waiting: set[Future[Any]] = set()
        self._thread = threading.Thread(target=self._serve, name="ggml", daemon=True)
        self._thread.start()
        # The libraries keep only the addresses of these two.
        self._on_abort = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(self._aborted)
        self._on_terminate = ctypes.CFUNCTYPE(None)(self._terminated)
        ggml.on_error = self._logged
        ggml.set_abort_callback(self._on_abort)
        if sys.platform != "win32":  # there, ctypes turns a C++ exception into an OSError
            self._runtime = ctypes.CDLL(CPP_RUNTIME)
            self._runtime["_ZSt13set_terminatePFvvE"](self._on_terminate)

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def run(self, work: Callable[[], Result]) -> Result:
        """Do the work and return its result, or raise GpuFailure if ggml has failed."""
        future: Future[Result] = Future()
        self._waiting.add(future)
        try:
            if self.failure:
                raise GpuFailure(self.failure)
            self._jobs.put((work, future))
            return future.result()
        finally:
            self._waiting.discard(future)
            del future  # its exception's traceback holds this frame

    def later(self, work: Callable[..., object], *arguments: object) -> None:
        """Do the work without waiting for it. Finalisers free memory so, from any thread."""
        self._jobs.put((lambda: work(*arguments), Future()))

    def _serve(self) -> None:
        while True:
            self._do(*self._jobs.get())

    def _do(self, work: Callable[[], Any], future: Future[Any]) -> None:
        self.errors.clear()
        try:
            result = work()
        except Exception as error:
            if isinstance(error, OSError) and any(each in str(error) for each in WINDOWS_EXCEPTION):
                self._give_up(f"its driver failed ({first_line(error)})")
            future.set_exception(error)
        else:
            future.set_result(result)

    def _logged(self, message: str) -> None:
        self.errors.append(message)
        if message.startswith("ggml_gallocr_reserve"):  # ggml would go on with a null buffer
            self._give_up(OUT_OF_GPU_MEMORY)

    def _aborted(self, message: bytes) -> None:
        text = message.decode(errors="replace").strip().partition(": ")[2]  # without its file
        self._give_up(f"ggml stopped ({text})")

    def _terminated(self) -> None:
        """Handle a C++ exception that nothing caught, which is how Vulkan reports a lost device."""
        if not self.is_current:
            os.abort()
        current = self._runtime["__cxa_current_exception_type"]
        current.restype = ctypes.POINTER(ctypes.c_char_p)  # a type_info: a table, then the name
        name = cast(bytes, kind[1]).decode() if (kind := current()) else "no exception"
        if "DeviceLost" in name:
            self._give_up("the device was lost")
        self._give_up(OUT_OF_GPU_MEMORY if "Memory" in name else f"its driver failed ({name})")

    def _give_up(self, cause: str) -> None:
        self.failure = cause
        if sys.platform == "linux" and (on_exit := getattr(ctypes.CDLL(None), "on_exit", None)):
            on_exit(ctypes.CDLL(None)._exit, None)  # ggml's destructors would use the device
        for future in list(self._waiting):
            if not future.done():
                future.set_exception(GpuFailure(cause))
        threading.Event().wait()


@cache
def guard_of(ggml: Ggml) -> Guard:
    return Guard(ggml)
