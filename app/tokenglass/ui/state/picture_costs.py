"""How many tokens each picture takes with the chat's model."""

from functools import partial

from PySide6.QtCore import QObject, Signal

from tokenglass.core.events import ModelInfo
from tokenglass.core.messages import Picture
from tokenglass.core.units import count_of
from tokenglass.ui.state.chat_model import ChatModel
from tokenglass.ui.state.tasks import Tasks
from tokenglass.ui.state.worker import as_local


class PictureCosts(QObject):
    changed = Signal()

    def __init__(self, model: ChatModel, tasks: Tasks, parent: QObject) -> None:
        super().__init__(parent)
        self._model = model
        self._tasks = tasks
        self._costs: dict[bytes, str] = {}  # by digest
        self._counted_for: ModelInfo | None = None
        model.changed.connect(self._follow)

    @property
    def problem(self) -> str:
        """Why the model can't take pictures; empty if it can, or nothing is known."""
        info = self._model.info
        return info.why_blind if info else ""

    def cost(self, picture: Picture, may_count: bool) -> str:
        """Word a picture's cost, empty if unknown. `changed` is emitted once it is counted."""
        backend = self._model.loaded and self._model.loaded.backend
        if not backend or backend.info.estimates_tokens or self.problem:
            return ""
        costs = self._costs
        if may_count and picture.digest not in costs:
            costs[picture.digest] = "Counting…"
            self._tasks.start(
                lambda *_: as_local(backend).count_picture(picture),
                partial(self._take, costs, picture),
                partial(self._give_up, costs, picture),
            )
        return costs.get(picture.digest, "")

    def _take(self, costs: dict[bytes, str], picture: Picture, tokens: int) -> None:
        costs[picture.digest] = count_of(tokens, "token")
        self.changed.emit()

    def _give_up(self, costs: dict[bytes, str], picture: Picture, _problem: str) -> None:
        costs[picture.digest] = "Can't be read"  # sending it tells why
        self.changed.emit()

    def _follow(self) -> None:
        if self._model.info is not self._counted_for:
            self._counted_for = self._model.info
            self._costs = {}
        self.changed.emit()
