"""The one thread that imports torch, loads models and decodes."""

import logging
import sys
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from threading import Event as CancelFlag

from PySide6.QtCore import QThread, QTimer, Signal

from tokenglass.backends.diagnostics import as_table, diagnostics
from tokenglass.backends.local import LocalBackend
from tokenglass.cache_files import delete_cache_files, trim_cache_files
from tokenglass.core.attachments import Attachment
from tokenglass.core.errors import Cancelled, TokenglassError, first_line
from tokenglass.core.requests import Request
from tokenglass.core.settings import CacheLimits, ModelOptions

log = logging.getLogger(__name__)
HEAD_START_MS = 150  # for the window's first paint, which importing torch would hold up


class Worker(QThread):
    """Does jobs in order. A job is cancelled by its flag: no slot can reach a busy thread."""

    # A load's signals carry its flag, which tells them from those of an abandoned load.
    load_progressed = Signal(object, object)
    loaded = Signal(object, object)
    load_failed = Signal(object, str)
    reported = Signal(object)
    diagnosed = Signal(str)
    counted = Signal(object, int)
    kv_refused = Signal(str)
    # With a measurement's flag: its progress, then its results, or a message that says why none.
    measured = Signal(object, object)

    def __init__(self) -> None:
        super().__init__()
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._backend: LocalBackend | None = None
        self.is_unloading = False
        self._first_start = QTimer(self, singleShot=True, interval=HEAD_START_MS)
        self._first_start.timeout.connect(lambda: self.start())

    def load(self, options: ModelOptions, cancel: CancelFlag) -> None:
        self._submit(partial(self._load, options, cancel))
        self._with_model(lambda backend: None if cancel.is_set() else backend.measure_bandwidth())

    def generate(self, request: Request, cancel: CancelFlag) -> None:
        self._submit(partial(self._generate, request, cancel))

    def count_tokens(self, file: Attachment) -> None:
        self._with_model(lambda model: self.counted.emit(file, model.count_tokens(file.for_model)))

    def use_kv(self, kv: str) -> None:
        self._with_model(lambda backend: backend.use_kv(kv), self.kv_refused.emit)

    def limit_caches(self, limits: CacheLimits) -> None:
        self._with_model(lambda backend: backend.limit_caches(limits))
        self._submit(partial(trim_cache_files, limits.disk_bytes))

    def forget(self, chat_id: str) -> None:
        delete_cache_files(chat_id)  # now, since a job can wait long
        self._with_model(lambda backend: backend.forget(chat_id))
        self._submit(partial(delete_cache_files, chat_id))  # an earlier job may have written one

    def measure_compression(self, token_ids: Sequence[int], cancel: CancelFlag) -> None:
        tell = partial(self.measured.emit, cancel)
        self._with_model(
            lambda model: tell(model.measure_compression(token_ids, tell, cancel)), tell
        )

    def diagnose(self) -> None:
        self._submit(lambda: self.diagnosed.emit(as_table(diagnostics())))

    def retire(self) -> None:
        self._first_start.stop()
        self._jobs.put(None)

    def run(self) -> None:
        while job := self._jobs.get():
            try:
                job()
            except Exception as error:  # the thread must outlive a fault in one job
                sys.excepthook(type(error), error, error.__traceback__)
        self._unload()

    def _submit(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)
        if not self.isRunning():
            self._first_start.start()

    def _with_model(
        self, work: Callable[[LocalBackend], object], refuse: Callable[[str], object] = log.warning
    ) -> None:
        def job() -> None:
            try:
                if self._backend:
                    work(self._backend)
            except Cancelled:
                pass
            except TokenglassError as error:
                refuse(str(error))

        self._submit(job)

    def _load(self, options: ModelOptions, cancel: CancelFlag) -> None:
        self._unload()
        if cancel.is_set():
            return
        try:
            self._backend = LocalBackend(
                options, partial(self.load_progressed.emit, cancel), cancel
            )
        except Cancelled:
            pass
        except TokenglassError as error:
            log.warning("Loading failed: %s", error)
            self.load_failed.emit(cancel, str(error))
        except Exception as error:
            log.exception("Loading failed")
            self.load_failed.emit(cancel, f"{options.model} can't be loaded: {first_line(error)}.")
        else:
            model = self._backend.info
            log.info(
                "Loaded %s: %s, %s runner, %s %s",
                model.name,
                model.weights,
                model.runner,
                model.device_label,
                model.notes,
            )
            self.loaded.emit(cancel, model)

    def _generate(self, request: Request, cancel: CancelFlag) -> None:
        assert self._backend, "requests are sent only after `loaded`"
        for event in self._backend.stream(request, cancel):
            self.reported.emit(event)

    def _unload(self) -> None:
        backend, self._backend = self._backend, None
        self.is_unloading = True
        try:
            if backend:
                backend.close()
        except Exception:  # after a fault on the GPU, even freeing its memory raises
            log.exception("Unloading failed")
        self.is_unloading = False
