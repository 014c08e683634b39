"""The servers that the user has added, and their keys."""

from collections.abc import Callable
from threading import Event as CancelFlag

from PySide6.QtCore import QObject, Signal

from tokenglass.core.keys import Keys
from tokenglass.core.settings import ModelRef
from tokenglass.ui.state.model import ModelState
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.tasks import Tasks

NO_KEYRING = (
    "This system has no keyring that works, so the server's key is kept only until you quit. "
    "To have it next time, start Tokenglass with --endpoint, and set TOKENGLASS_ENDPOINT_KEY."
)


class Servers(QObject):
    changed = Signal()

    def __init__(
        self, model: ModelState, keys: Keys, tasks: Tasks, notices: Notices, parent: QObject
    ) -> None:
        super().__init__(parent)
        self._model = model
        self._keys = keys
        self._tasks = tasks
        self._notices = notices
        self.models = model.server_models

    def look_up(
        self, url: str, key: str, done: Callable[[list[str]], None], failed: Callable[[str], None]
    ) -> CancelFlag:
        """Ask a server for its models. With no key, the one that is kept is used."""

        def list_models(_: object, cancel: CancelFlag) -> list[str]:
            from tokenglass.backends.remote.connection import Connection

            return [*Connection(url, lambda: key or self._keys.get(url)).models(cancel)]

        return self._tasks.start(list_models, done, failed)

    def add(self, url: str, key: str, models: list[str]) -> None:
        tell = self._notices.report_mistake
        self.models[url] = models
        tell("")
        if key:
            self._keys.held[url] = key
            self._tasks.start(
                lambda *_: self._keys.keep(url), lambda kept: kept or tell(NO_KEYRING), tell
            )
        self.changed.emit()

    def open(self, url: str, model: str) -> None:
        self._model.choose(ModelRef(model, url))

    def forget(self, url: str) -> None:
        """Remove a server and its key. No more chats go there."""
        del self.models[url]
        self._tasks.start(lambda *_: self._keys.forget(url), bool, bool)
        self._model.leave_server(url)
        self.changed.emit()
