"""The local API, as the window offers it: on loopback, with no key."""

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from tokenglass.backends.host import ModelHost
from tokenglass.core.errors import TokenglassError
from tokenglass.core.heavy_imports import importing
from tokenglass.core.settings import DEFAULT_CONTEXT, OLLAMA_PORT, ModelRef
from tokenglass.server.calls import CallLog
from tokenglass.server.recipes import Recipe, recipes
from tokenglass.store.preferences import Preferences
from tokenglass.ui.state.model import ModelState
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.tasks import Tasks

if TYPE_CHECKING:
    from tokenglass.server.listener import Listener

Outcome = tuple["Listener | None", str]  # with any problem that didn't stop it


class ApiState(QObject):
    """Starts and stops the listener on a thread, one change at a time."""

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
        self._ports: tuple[int, ...] = ()  # as last asked for
        self.log = CallLog()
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
    def uses_ollama_port(self) -> bool:
        return self._preferences.serve_on_ollama_port

    @property
    def url(self) -> str:
        return self._listener.url if self._listener else ""

    def recipes(self) -> dict[str, Recipe]:
        """Give each app's settings, for the model in use."""
        local = [each.info for each in self._host.loaded if not each.info.is_server]
        name, context = (local[0].id, local[0].context) if local else ("MODEL", DEFAULT_CONTEXT)
        return recipes(self.url.removesuffix("/v1"), name, context)

    def choose(self, on: bool, port: int, on_ollama_port: bool = False) -> None:
        self._preferences.serve_api = on
        self._preferences.api_port = port
        self._preferences.serve_on_ollama_port = on_ollama_port
        self._notices.withdrawn.emit(self.problem)
        self.problem = ""
        self._follow()

    def close(self) -> None:
        if self._listener:
            self._listener.stop()

    def _follow(self) -> None:
        also = [OLLAMA_PORT] * (self.uses_ollama_port and self.port != OLLAMA_PORT)
        wanted = (self.port, *also) if self.is_on else ()
        if wanted != self._ports and not self.is_changing:
            work = partial(self._replace, self._listener, wanted)
            self._listener = None
            self._ports = wanted
            self.is_changing = True
            self._tasks.start(work, self._settle, self._give_up)
        self.changed.emit()

    def _replace(self, old: "Listener | None", ports: tuple[int, ...], *_: object) -> Outcome:
        if old:
            old.stop()
        if not ports:
            return None, ""
        with importing():
            from tokenglass.server.access import Access
            from tokenglass.server.listener import Listener
            from tokenglass.server.origins import allowed_origins
            from tokenglass.server.served import ServedModels
        model, problem = self._model, ""
        models = ServedModels(
            self._host, lambda: model.usual_options, lambda name: model.remembered(ModelRef(name))
        )
        listener = Listener(models, Access(origins=allowed_origins()), ports[0], log=self.log)
        try:
            for port in ports[1:]:
                listener.also_take(port)
        except TokenglassError:
            problem = "Ollama's port is in use. Quit Ollama, and then turn that switch on again."
        listener.start()
        return listener, problem

    def _settle(self, outcome: Outcome) -> None:
        self._listener, problem = outcome
        self.is_changing = False
        if problem:
            self._preferences.serve_on_ollama_port = False
            self._ports = self._ports[:1]
            self._report(problem)
        self._follow()

    def _give_up(self, reason: str) -> None:
        if self._ports[:1] == (self.port,):
            self._preferences.serve_api = False
            self._report(f"The local API is off. {reason}")
        self._ports = ()
        self._settle((None, ""))

    def _report(self, problem: str) -> None:
        self.problem = problem
        self._notices.problem.emit(problem)
