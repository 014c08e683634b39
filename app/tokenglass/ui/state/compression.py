"""The KV cache's format, and a measurement of each format on the chat."""

from functools import partial
from threading import Event as CancelFlag

from PySide6.QtCore import QObject, Signal

from tokenglass.core.events import Compression, LoadProgress, ModelInfo, on_progress
from tokenglass.ui.state.chat_model import ChatModel
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.inspection import Inspection
from tokenglass.ui.state.model import ModelState
from tokenglass.ui.state.worker import Worker, as_local

Measurement = LoadProgress | list[Compression] | str  # under way, done, or why it failed


class CompressionState(QObject):
    changed = Signal()

    def __init__(
        self,
        inspection: Inspection,
        model: ModelState,
        chat_model: ChatModel,
        chats: Chats,
        worker: Worker,
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._inspection = inspection
        self._model = model
        self._chat_model = chat_model
        self._session = chats.session
        self._worker = worker
        self.measurement: Measurement | None = None
        self._measured: tuple[str, ModelInfo | None] | None = None  # a chat's id, and the model
        self._measuring = CancelFlag()
        inspection.changed.connect(self._follow)

    @property
    def kv(self) -> str:
        return self._model.options_for(ref).kv if (ref := self._chat_model.ref) else "auto"

    @property
    def can_choose(self) -> bool:
        return self._chat_model.info is not None and not self._chat_model.info.is_server

    @property
    def obstacle(self) -> str:
        """Why nothing can be measured now; empty if it can."""
        return self._inspection.why_not_again(self._inspection.last_reply)

    def use_kv(self, kv: str) -> None:
        if self.can_choose and (model := self._chat_model.loaded):
            self._model.use_kv(model, kv)

    def measure(self) -> None:
        trace = self._inspection.trace_of(self._inspection.last_reply)
        model = self._inspection.model_for(self._inspection.last_reply)
        if self.obstacle or not (trace and model):
            return
        cancel = self._measuring = CancelFlag()
        self.measurement = LoadProgress("Waiting")
        self._measured = self._session.chat.id, self._chat_model.info
        token_ids = [*trace.prompt_ids, *trace.reply_ids()]
        show = partial(self._on_measured, cancel)
        results = self._worker.host.when_idle(
            model.ref,
            lambda backend, job: as_local(backend).measure_compression(token_ids, job),
            on_progress(self._worker.relayed(show)),
            cancel,
        )
        self._worker.follow(results, show, show)
        self.changed.emit()

    def stop_measuring(self) -> None:
        self._measuring.set()
        self.measurement = None
        self.changed.emit()

    def _follow(self) -> None:
        if self._measured != (self._session.chat.id, self._chat_model.info):
            self.stop_measuring()
        else:
            self.changed.emit()

    def _on_measured(self, cancel: CancelFlag, news: Measurement) -> None:
        if not cancel.is_set():
            self.measurement = news
            self.changed.emit()
