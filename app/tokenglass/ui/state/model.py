"""The loaded models, the one of them that new chats use, and the options of each."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

from PySide6.QtCore import QObject, Signal

from tokenglass.backends.jobs import Job
from tokenglass.backends.pool import Model
from tokenglass.core.errors import Cancelled
from tokenglass.core.events import Event, LoadProgress, ModelInfo, Progress
from tokenglass.core.failures import explain_failure
from tokenglass.core.settings import ModelOptions, ModelRef
from tokenglass.models.discovery import is_on_disk
from tokenglass.store.preferences import Preferences
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.overall_progress import OverallProgress
from tokenglass.ui.state.throttle import Throttle
from tokenglass.ui.state.worker import Worker, with_local

log = logging.getLogger(__name__)


class _Choice(NamedTuple):
    options: ModelOptions
    remembered: ModelOptions  # without those of the command line, which hold for one run


class ModelState(QObject):
    """The current model is the user's last choice. A chat's own model is loaded beside it."""

    changed = Signal()
    progressed = Signal()
    load_began = Signal()
    chosen = Signal(object)  # with the user's choice, which is about to be loaded
    loaded = Signal()
    load_stopped = Signal()  # it failed, or was cancelled
    load_failed = Signal(object)  # with its options
    closed = Signal(object)  # by the user; with a function that tells whether a ModelRef is meant

    def __init__(
        self, worker: Worker, preferences: Preferences, notices: Notices, parent: QObject
    ) -> None:
        super().__init__(parent)
        self._worker = worker
        self._host = worker.host
        self._preferences = preferences
        self._notices = notices
        self._progress = Throttle(self.progressed, self)
        self._infos: dict[Model, ModelInfo] = {}  # of all that are loaded
        self.model: Model | None = None  # the current one, unless that is still loading
        self.loading: LoadProgress | None = None
        self._overall = OverallProgress()
        self._choice: _Choice | None = None  # that is loaded or loading
        self._before: _Choice | None = None  # to go back to if the load fails
        self._load: Job[Model] | None = None
        self._host.on_change = partial(worker.relayed(self._follow_host), None)
        self._remember_options()

    @property
    def info(self) -> ModelInfo | None:
        return self.model.info if self.model else None

    @property
    def ref(self) -> ModelRef | None:
        return self.model.ref if self.model else None

    @property
    def options(self) -> ModelOptions | None:
        return self.model.options if self.model else self._choice and self._choice.options

    @property
    def current(self) -> ModelRef | None:
        """The current model, also while it loads, or has made room for another program's."""
        return self.ref or (self._choice.options.ref if self._choice else None)

    @property
    def usual_options(self) -> ModelOptions | None:
        """Those of the current model, or else of the last that was used. Any thread may ask."""
        return self.options or self._preferences.model

    @property
    def all_loaded(self) -> list[Model]:
        return list(self._infos)

    @property
    def server_models(self) -> dict[str, list[str]]:
        """By each server's URL, the models that it had when it was last asked."""
        return self._preferences.servers

    def find(self, ref: ModelRef | None) -> Model | None:
        """Return the model if it is loaded, and isn't being loaded anew."""
        if not ref or (self.loading and ref == self.current):
            return None
        return next((model for model in self._infos if model.is_named(ref)), None)

    def is_available(self, ref: ModelRef) -> bool:
        """Tell whether it is on this machine, or on a server that the user has added."""
        last = self._preferences.model  # looking for it on disk would slow the start
        if self.find(ref) or ref in (self.current, last and last.ref):
            return True
        return ref.endpoint in self.server_models if ref.endpoint else is_on_disk(ref.model)

    def may_stand_in_for(self, gone: ModelRef) -> bool:
        """Tell whether the current model may answer a chat whose own is gone.

        A server that has not had the chat gets it only by the user's choice.
        """
        return not self.current or self.current.endpoint in ("", gone.endpoint)

    def options_for(self, ref: ModelRef) -> ModelOptions:
        if model := self.find(ref):
            return replace(model.options, model=model.ref.model)
        if self.options and ref == self.current:
            return self.options
        return self.remembered(ref)

    def options_to_use(self, ref: ModelRef) -> ModelOptions:
        """As `options_for`, for work that will now load the model if it has to."""
        if not self.find(ref):
            self.load_began.emit()
        return self.options_for(ref)

    def choose(self, ref: ModelRef) -> None:
        self.load(self.options_for(ref), self.remembered(ref))

    def load(self, options: ModelOptions, remember: ModelOptions | None = None) -> None:
        """Load the user's choice. If that works, `remember` or else these options are kept."""
        self._notices.report_mistake("")
        self.chosen.emit(options.ref)
        self.begin_load(options, remember)

    def begin_load(self, options: ModelOptions, remember: ModelOptions | None) -> None:
        """As `load`, but the chat on show keeps its own model."""
        present = self.find(options.ref)
        if self.model and self._choice:
            self._before = self._choice._replace(options=self.model.options)
        abandoned = self._load
        self._choice = _Choice(options, remember or options)
        self._load = job = self._host.load(options, self._worker.relayed(self._on_progress))
        if abandoned:  # a reply that waits for that model keeps it loading
            abandoned.cancel()
        if present and present.is_local and present.options == options:
            self._on_loaded(present)
            return
        self.model = None
        self._overall = OverallProgress()
        self.loading = self._overall.follow(LoadProgress("Loading"))
        job.future.add_done_callback(self._worker.relayed(partial(self._on_load_ended, job)))
        self.load_began.emit()
        self.changed.emit()

    def cancel_load(self) -> None:
        """Go back to the model that was current before, if there was one."""
        if not (self.loading and (options := self.options)):
            return
        self._host.unload(lambda model: model.options == options and not model.is_leaving)
        self._infos = {m: info for m, info in self._infos.items() if not m.is_named(options.ref)}
        before = self._before
        self._drop_current()
        if before and (present := self.find(before.options.ref)):
            self._choice = before
            self._on_loaded(present)
        elif before:
            self.begin_load(*before)

    def unload(self, ref: ModelRef | None) -> None:
        """Close a model. Replies that it is writing are stopped."""
        if ref:
            model = self.find(ref)
            self._close(partial(Model.is_named, ref=ref), ref == self.current)
            self.closed.emit(model.is_named if model else ref.__eq__)

    def leave_server(self, url: str) -> None:
        """Close this server's models, and never go back to it."""
        self._before = None
        if self._preferences.model and self._preferences.model.endpoint == url:
            self._preferences.model = None
        is_current = bool(self.options and self.options.endpoint == url)
        self._close(lambda model: model.options.endpoint == url, is_current)
        self.closed.emit(lambda ref: ref.endpoint == url)

    def forget(self, model: str) -> None:
        """Keep the next start, and a cancelled load, from loading this model."""
        if self._before and self._before.options.model == model:
            self._before = None
        self._preferences.model_options.pop(model, None)
        if self._preferences.model and self._preferences.model.model == model:
            self._preferences.model = None

    def use_kv(self, model: Model, kv: str) -> None:
        model.options = replace(model.options, kv=kv)
        remembered = replace(self.remembered(model.ref), kv=kv)
        self._preferences.model_options[remembered.model] = remembered
        if model is self.model:
            self._preferences.model = remembered
            self._choice = _Choice(model.options, remembered)
        switch = self._host.submit(model, with_local(lambda backend: backend.use_kv(kv)))
        self._worker.follow(switch, failed=partial(self._on_kv_refused, model))
        self.changed.emit()

    def _close(self, is_meant: Callable[[Model], bool], is_current: bool) -> None:
        self._worker.follow(self._host.unload(is_meant))
        self._infos = {model: info for model, info in self._infos.items() if not is_meant(model)}
        if is_current or (self.model and is_meant(self.model)):
            self._drop_current()
        else:
            self.changed.emit()

    def _drop_current(self) -> None:
        if self._load:
            self._load.cancel()
        self.model = self.loading = self._choice = self._before = self._load = None
        self.load_stopped.emit()
        self.changed.emit()

    def remembered(self, ref: ModelRef) -> ModelOptions:
        stored = None if ref.endpoint else self._preferences.model_options.get(ref.model)
        return ModelOptions.like(stored, ref.model, ref.endpoint)

    def _remember_options(self) -> None:
        if (last := self._preferences.model) and not last.endpoint:
            self._preferences.model_options[last.model] = last

    def _follow_host(self, _: None) -> None:
        """Take in the models that chats have loaded, those that had to leave, and news of any."""
        before, self._infos = self._infos, {model: model.info for model in self._host.loaded}
        added = [model for model in self._infos if model not in before]
        for model in added:
            info = model.info
            facts = info.name, info.weights, info.runner, info.device_label, info.notes
            log.info("Loaded %s: %s, %s runner, %s %s", *facts)
        if self.model and self.model not in self._infos:
            self.model = None
        # A server becomes the model of new chats only by the user's choice.
        local = next((model for model in added if self._is_users(model)), None)
        if local and not (self.model or self.loading):
            self._choice = _Choice(local.options, self.remembered(local.ref))
            self._on_loaded(local)
        elif self._infos != before:
            self.changed.emit()

    def _is_users(self, model: Model) -> bool:
        """Tell whether it is local, and is not there only because another program asked for it."""
        is_current = self.current and model.is_named(self.current)
        return model.is_local and (model.keep_alive_s is None or bool(is_current))

    def _on_kv_refused(self, model: Model, message: str) -> None:
        self.use_kv(model, "auto")
        self._notices.report_mistake(message)

    def _on_progress(self, event: Event) -> None:
        is_present = self._load and self.loading and event.request_id == self._load.id
        if is_present and isinstance(event, Progress):
            self.loading = self._overall.follow(event.progress)
            self._progress.request()

    def _on_load_ended(self, job: Job[Model], load: Future[Model]) -> None:
        if job is not self._load or not (options := self.options):
            return
        error = cast(Exception | None, load.exception())
        if error is None:
            self._on_loaded(load.result())
            self._follow_host(None)  # it may have had to leave again already
        elif isinstance(error, Cancelled):
            self.cancel_load()
        else:
            log.warning("Loading failed: %s", options.endpoint or error)  # it may quote the key
            self.load_failed.emit(options)
            self.cancel_load()
            self._notices.report_mistake(explain_failure(error, f"loading {options.model}"))

    def _on_loaded(self, model: Model) -> None:
        assert self._choice
        info = model.info
        self.model = model
        self.loading = self._before = self._load = None
        self._preferences.model = self._choice.remembered
        if info.endpoint:
            self._preferences.servers[info.endpoint] = list(info.neighbours)
            self._preferences.model = ModelOptions(model=info.id, endpoint=info.endpoint)
        self._remember_options()
        self.loaded.emit()
        self.changed.emit()
