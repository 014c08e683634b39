"""The local API, as the window offers it: on loopback, from the models that are loaded."""

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from tokenglass.backends.host import ModelHost
from tokenglass.core.heavy_imports import importing
from tokenglass.store.preferences import Preferences
from tokenglass.ui.state.model import ModelState
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.tasks import Tasks

if TYPE_CHECKING:
    from tokenglass.server.listener import Listener


class ApiState(QObject):
    """Starting and stopping take a moment, so they happen on a thread, one at a time."""

    changed = Signal()

    def __init__(
        self,
        host: ModelHost,
        model: ModelState,
        preferences: Preferences,
        tasks: Tasks,
        notices: Notices,
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._host = host
        self._model = model
        self._preferences = preferences
        self._tasks = tasks
        self._notices = notices
        self._listener: Listener | None = None
        self._port: int | None = None  # as last asked for
        self.is_changing = False
        self.problem = ""
        model.changed.connect(self.changed)
        self._follow()

    @property
    def is_on(self) -> bool:
        return self._preferences.serve_api

    @property
    def port(self) -> int:
        return self._preferences.api_port

    @property
    def has_model(self) -> bool:
        return any(not model.info.is_server for model in self._model.all_loaded)

    @property
    def url(self) -> str:
        return self._listener.url if self._listener else ""

    def choose(self, on: bool, port: int) -> None:
        self._preferences.serve_api = on
        self._preferences.api_port = port
        self._notices.withdrawn.emit(self.problem)
        self.problem = ""
        self._follow()

    def close(self) -> None:
        if self._listener:
            self._listener.stop()

    def _follow(self) -> None:
        wanted = self._preferences.api_port if self._preferences.serve_api else None
        if wanted != self._port and not self.is_changing:
            work = partial(self._replace, self._listener, wanted)
            self._listener = None
            self._port = wanted
            self.is_changing = True
            self._tasks.start(work, self._settle, self._give_up)
        self.changed.emit()

    def _replace(self, old: "Listener | None", port: int | None, *_: object) -> "Listener | None":
        if old:
            old.stop()
        if port is None:
            return None
        with importing():
            from tokenglass.server.access import Access
            from tokenglass.server.listener import Listener
            from tokenglass.server.origins import allowed_origins
        listener = Listener(self._host, Access(origins=allowed_origins()), port)
        listener.start()
        return listener

    def _settle(self, listener: "Listener | None") -> None:
        self._listener = listener
        self.is_changing = False
        self._follow()

    def _give_up(self, reason: str) -> None:
        if self._preferences.api_port == self._port:
            self._preferences.serve_api = False
            self.problem = f"The local API is off. {reason}"
            self._notices.problem.emit(self.problem)
        self._port = None
        self._settle(None)
