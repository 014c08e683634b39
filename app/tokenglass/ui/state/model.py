"""The model that is loaded or loading, and the options that each model was last loaded with."""

import logging
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QObject, Signal

from tokenglass.core.errors import TokenglassError, first_line
from tokenglass.core.events import LoadProgress, ModelInfo
from tokenglass.core.settings import ModelOptions, ModelRef
from tokenglass.models.discovery import is_on_disk
from tokenglass.store.preferences import Preferences
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.throttle import Throttle
from tokenglass.ui.state.worker import Worker

log = logging.getLogger(__name__)


class ModelState(QObject):
    changed = Signal()
    progressed = Signal()
    load_began = Signal()
    chosen = Signal(object)  # with the user's choice, which is about to be loaded
    loaded = Signal()
    load_stopped = Signal()  # it failed, or was cancelled
    load_failed = Signal(object)  # with its options

    def __init__(
        self, worker: Worker, preferences: Preferences, notices: Notices, parent: QObject
    ) -> None:
        super().__init__(parent)
        self._worker = worker
        self._preferences = preferences
        self._notices = notices
        self._progress = Throttle(self.progressed, self)
        self.info: ModelInfo | None = None
        self.options: ModelOptions | None = None
        self.loading: LoadProgress | None = None
        self._attempt = 0  # tells a load's news from that of an abandoned one
        self._to_remember: ModelOptions | None = None
        self._open_before: tuple[ModelOptions, ModelOptions | None] | None = None
        self.ref: ModelRef | None = None  # of the one that is loaded
        self._remember_options()

    @property
    def server_models(self) -> dict[str, list[str]]:
        """By each server's URL, the models that it had when it was last asked."""
        return self._preferences.servers

    def is_loaded(self, ref: ModelRef) -> bool:
        info = self.info
        if info is None or ref.endpoint != info.endpoint:
            return False
        asked = self._to_remember and self._to_remember.ref  # a server may know it by a longer name
        return ref in (self.ref, asked) or ref.model in (info.id, info.source)

    @property
    def current(self) -> ModelRef | None:
        """The one that is loaded or loading."""
        return self._to_remember.ref if self.loading and self._to_remember else self.ref

    def is_available(self, ref: ModelRef) -> bool:
        """Tell whether it is on this machine, or on a server that the user has added."""
        last = self._preferences.model  # looking for it on disk would slow the start
        if self.is_loaded(ref) or ref in (self.current, last and last.ref):
            return True
        return ref.endpoint in self.server_models if ref.endpoint else is_on_disk(ref.model)

    def may_stand_in_for(self, gone: ModelRef) -> bool:
        """Tell whether the current model may answer a chat whose own is gone.

        A server that has not had the chat gets it only by the user's choice.
        """
        return not self.current or self.current.endpoint in ("", gone.endpoint)

    def options_for(self, ref: ModelRef) -> ModelOptions:
        if self.options and self.is_loaded(ref):
            return self.options
        remembered = None if ref.endpoint else self._preferences.model_options.get(ref.model)
        return ModelOptions.like(remembered, ref.model, ref.endpoint)

    def choose(self, ref: ModelRef) -> None:
        if self.is_loaded(ref) and not ref.endpoint:
            self.chosen.emit(ref)
            self.loaded.emit()
            self.changed.emit()
        else:
            self.load(self.options_for(ref))

    def load(self, options: ModelOptions, remember: ModelOptions | None = None) -> None:
        """Load the user's choice. If that works, `remember` or else these options are kept."""
        self._notices.report_mistake("")
        self.chosen.emit((remember or options).ref)
        self.begin_load(options, remember)

    def load_for_chat(self, ref: ModelRef) -> None:
        self.begin_load(self.options_for(ref), None)

    def begin_load(self, options: ModelOptions, remember: ModelOptions | None) -> None:
        """As `load`, but the chat on show keeps its own model."""
        if self.info and self.options:
            self._open_before = self.options, self._preferences.model
        self.options = options
        self.info = self.ref = None
        self.loading = LoadProgress("Loading")
        self._to_remember = remember or options
        self._attempt += 1
        worker = self._worker
        report = worker.relayed(partial(self._on_progress, self._attempt))
        ended = worker.relayed(partial(self._on_load_ended, self._attempt, options))
        worker.host.load(options, report).add_done_callback(ended)
        self.load_began.emit()
        self.changed.emit()

    def cancel_load(self) -> None:
        """Go back to the model that was loaded before, if there was one."""
        before = self._open_before
        self.unload()
        if before:
            self.begin_load(*before)

    def unload(self) -> None:
        self._attempt += 1
        self._worker.follow(self._worker.host.unload())
        self.info = self.ref = self.loading = self._open_before = None
        self.load_stopped.emit()
        self.changed.emit()

    def leave_server(self, url: str) -> None:
        """Close this server's model if it is open, and never go back to it."""
        self._open_before = None
        if self._preferences.model and self._preferences.model.endpoint == url:
            self._preferences.model = None
        if self.options and self.options.endpoint == url:
            self.options = None
            self.unload()

    def forget(self, model: str) -> None:
        """Keep the next start, and a cancelled load, from loading this model."""
        if self._open_before and self._open_before[0].model == model:
            self._open_before = None
        self._preferences.model_options.pop(model, None)
        if self._preferences.model and self._preferences.model.model == model:
            self._preferences.model = None

    def use_kv(self, kv: str) -> None:
        if self.options and self._preferences.model:
            self.options = replace(self.options, kv=kv)
            self._preferences.model = replace(self._preferences.model, kv=kv)
            self._remember_options()
            switch = self._worker.host.call_local(lambda backend: backend.use_kv(kv))
            self._worker.follow(switch, failed=self._on_kv_refused)
            self.changed.emit()

    def revise(self, info: ModelInfo | None) -> None:
        """Take in what a reply showed: more of a server's model, or that a GPU has failed."""
        now = self.info
        if info and now and info != now and (info.endpoint, info.id) == (now.endpoint, now.id):
            self.info = info
            self.changed.emit()

    def _remember_options(self) -> None:
        if (last := self._preferences.model) and not last.endpoint:
            self._preferences.model_options[last.model] = last

    def _on_kv_refused(self, message: str) -> None:
        self.use_kv("auto")
        self._notices.report_mistake(message)

    def _on_progress(self, attempt: int, progress: LoadProgress) -> None:
        if attempt == self._attempt:
            self.loading = progress
            self._progress.request()

    def _on_load_ended(self, attempt: int, options: ModelOptions, load: Future[ModelInfo]) -> None:
        if attempt != self._attempt:
            return
        error = load.exception()
        if error is None:
            self._on_loaded(load.result())
        elif isinstance(error, TokenglassError):
            log.warning("Loading failed: %s", options.endpoint or error)  # it may quote the key
            self._on_load_failed(options, str(error))
        else:
            log.error("Loading failed", exc_info=error)
            self._on_load_failed(options, f"{options.model} can't be loaded: {first_line(error)}.")

    def _on_loaded(self, info: ModelInfo) -> None:
        facts = info.name, info.weights, info.runner, info.device_label, info.notes
        log.info("Loaded %s: %s, %s runner, %s %s", *facts)
        self.info = info
        self.loading = self._open_before = None
        self._preferences.model = self._to_remember
        if info.endpoint:
            self._preferences.servers[info.endpoint] = list(info.neighbours)
            self._preferences.model = ModelOptions(model=info.id, endpoint=info.endpoint)
        self.ref = self._preferences.model.ref if self._preferences.model else None
        self._remember_options()
        self.loaded.emit()
        self.changed.emit()

    def _on_load_failed(self, options: ModelOptions, message: str) -> None:
        self.load_failed.emit(options)
        self.cancel_load()
        self._notices.report_mistake(message)
