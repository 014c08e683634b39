"""The turns that no longer fit the context, and the summary that can stand in for them."""

from dataclasses import dataclass
from functools import partial
from threading import Event as CancelFlag

from PySide6.QtCore import QObject, Signal

from tokenglass.backends.host import ModelHost
from tokenglass.chat import history
from tokenglass.core.backend import Channel, ProgressCallback
from tokenglass.core.events import LoadProgress, on_progress
from tokenglass.core.textfiles import well_formed
from tokenglass.ui.state.chat_model import ChatModel
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.model import ModelState
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.tasks import Tasks

WAITING = LoadProgress("Waiting for the model")


@dataclass(eq=False)
class _Summarising:
    chat_id: str
    last_id: str  # of the messages to summarise
    progress: LoadProgress = WAITING
    cancel: CancelFlag | None = None


class History(QObject):
    changed = Signal()

    def __init__(
        self,
        host: ModelHost,
        chats: Chats,
        model: ModelState,
        chat_model: ChatModel,
        tasks: Tasks,
        notices: Notices,
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._chats = chats
        self._session = chats.session
        self._chat_model = chat_model
        self._host = host
        self._model = model
        self._tasks = tasks
        self._notices = notices
        self._job: _Summarising | None = None
        self.summary = history.HistorySummary("", 0, "")
        self.first_seen = 0  # the place of the first message that is read word for word
        chats.edited.connect(self._follow)
        self._follow()

    @property
    def left_out(self) -> int:
        """Count the messages that the model doesn't get in any form."""
        return self.first_seen - self.summary.messages

    @property
    def progress(self) -> LoadProgress | None:
        job = self._job
        return job.progress if job and job.chat_id == self._session.chat.id else None

    def summarise(self) -> None:
        self.stop()
        if not (model := self._chat_model.ref):
            self._notices.report_mistake("Choose a model first.")
        elif self.left_out:
            chat = self._session.chat
            messages = chat.branch()[self.summary.messages : self.first_seen]
            transcript = history.as_transcript(self.summary, messages)
            options = self._model.options_to_use(model)

            def write(report: ProgressCallback, cancel: CancelFlag) -> str:
                channel = Channel(on_progress(report), cancel)
                return history.summarise(transcript, self._host, options, channel)

            job = self._job = _Summarising(chat.id, messages[-1].id)
            ends = partial(self._take, job), partial(self._give_up, job)
            job.cancel = self._tasks.start(write, *ends, partial(self._note, job))
            self.changed.emit()

    def stop(self) -> None:
        if self._job and self._job.cancel:
            self._job.cancel.set()
            self._job = None
            self.changed.emit()

    def edit(self, text: str) -> None:
        """Replace the summary on show. With no text, it is removed."""
        self._store(self._session.chat.id, self.summary.last_id, text)

    def _store(self, chat_id: str, last_id: str, text: str) -> None:
        with self._chats.changing() as session:
            if (chat := session.find(chat_id)) and last_id in chat.messages:
                summaries = chat.setup.history_summaries | {last_id: well_formed(text).strip()}
                kept = {key: each for key, each in summaries.items() if each}
                session.set_up(chat, history_summaries=kept)

    def _note(self, job: _Summarising, progress: LoadProgress) -> None:
        job.progress = progress
        self.changed.emit()

    def _take(self, job: _Summarising, summary: str) -> None:
        if not summary.strip():
            self._give_up(job, "The model wrote an empty summary. Try another model.")
        elif job is self._job:
            self.stop()
            self._store(job.chat_id, job.last_id, summary)

    def _give_up(self, job: _Summarising, problem: str) -> None:
        if job is self._job:
            self.stop()
            self._notices.report_mistake(problem)

    def _follow(self) -> None:
        chat = self._session.chat
        branch = chat.branch()
        self.summary = history.summary_in(chat, branch)
        self.first_seen = history.first_seen(branch, self.summary)
        self.changed.emit()
