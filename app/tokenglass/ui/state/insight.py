"""What went on inside the model at the chosen token. It is worked out only when a view asks."""

from functools import partial

from PySide6.QtCore import QObject, Signal

from tokenglass.backends.jobs import Job
from tokenglass.core.events import on_progress
from tokenglass.core.insight import TokenInsight
from tokenglass.core.messages import pictures_in
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.inspection import Inspection
from tokenglass.ui.state.worker import Worker, as_local

NO_TOKEN = "Turn on Show tokens, and click a token of a reply."


class InsightState(QObject):
    changed = Signal()

    def __init__(
        self, inspection: Inspection, chats: Chats, worker: Worker, parent: QObject
    ) -> None:
        super().__init__(parent)
        self._inspection = inspection
        self._session = chats.session
        self._worker = worker
        self._subject: object = None
        self._job: Job[TokenInsight] | None = None
        self._result: TokenInsight | str = ""
        inspection.changed.connect(self.changed)

    @property
    def chosen_piece(self) -> bytes:
        chosen = self._inspection.chosen
        return chosen.trace.tokens[chosen.place].chosen.piece if chosen else b""

    def get(self) -> TokenInsight | str:
        """Return it, or say why not yet. `changed` is emitted when there is news."""
        inspection = self._inspection
        if not (chosen := inspection.chosen):
            return NO_TOKEN
        model = inspection.model_for(chosen.message)
        subject = chosen.message.id, chosen.place, model
        if subject == self._subject:
            return self._result
        if obstacle := inspection.why_not_inspectable(chosen.message):
            return obstacle
        self._subject = subject
        self._result = "Waiting for the model…"
        if self._job:
            self._job.cancel()
        trace = chosen.trace
        token_ids = [*trace.prompt_ids, *trace.reply_ids()[: len(trace.prefix) + chosen.place + 1]]
        pictures = pictures_in(self._session.chat.path_to(chosen.message.id))
        show = partial(self._show, subject)
        assert model
        self._job = self._worker.host.submit(
            model,
            lambda backend, job: as_local(backend).inspect_token(token_ids, job, pictures),
            on_progress(self._worker.relayed(lambda progress: show(f"{progress.step}…"))),
        )
        self._worker.follow(self._job, show, show)
        return self._result

    def _show(self, subject: object, result: TokenInsight | str) -> None:
        if subject is self._subject:
            self._result = result
            self.changed.emit()
