"""Indexes the long documents of the chat on show, in the background."""

from functools import partial
from threading import Event as CancelFlag
from threading import Lock

from PySide6.QtCore import QObject, Signal

from tokenglass.backends.host import ModelHost
from tokenglass.core.backend import ProgressCallback
from tokenglass.core.events import LoadProgress
from tokenglass.core.messages import Document, documents_in, only_documents
from tokenglass.core.settings import DEFAULT_CONTEXT
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.model import ModelState
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.tasks import Tasks

CHARACTERS_PER_TOKEN = 4
SHORT = 2000  # tokens; shorter documents fit, or are quick to index when a question comes


class Indexing(QObject):
    progressed = Signal(object)  # with None at the end

    def __init__(
        self,
        host: ModelHost,
        chats: Chats,
        model: ModelState,
        tasks: Tasks,
        notices: Notices,
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._host = host
        self._session = chats.session
        self._model = model
        self._tasks = tasks
        self._notices = notices
        self._documents: list[Document] = []  # that were last taken up
        self._drafted: tuple[str, list[Document]] = "", []  # a chat's id, and its draft's files
        self._in_turn = Lock()  # or a deleted chat's documents could be indexed after being erased
        self._running: CancelFlag | None = None
        chats.chat_changed.connect(self.follow)
        model.loaded.connect(self.follow)

    def cancel(self) -> None:
        """Stop indexing. What is done is kept; the rest is done when the chat is next opened."""
        if self._running:
            self._running.set()
        self._running = None
        self.progressed.emit(None)

    def follow(self) -> None:
        chat = self._session.chat
        documents = [*documents_in(chat.branch()), *only_documents(chat.draft_attachments)]
        project = self._session.projects.of(chat)
        documents += only_documents(project.attachments) if project else []
        chat_id, drafted = self._drafted
        self._drafted = chat.id, only_documents(chat.draft_attachments)
        if chat_id == chat.id and drafted:  # those that it no longer has were removed unsent
            self.forget([*set(drafted).difference(documents)])
        info = self._model.info
        context = (info and info.context) or DEFAULT_CONTEXT
        if sum(len(each.text) for each in documents) < CHARACTERS_PER_TOKEN * min(context, SHORT):
            documents = []
        if documents != self._documents:
            self.cancel()
            self._documents = documents
            if documents:
                self._start(documents, chat.temporary)

    def forget(self, documents: list[Document]) -> None:
        if documents:
            self._tasks.start(partial(self._erase, documents), bool, self._notices.report_mistake)

    def _start(self, documents: list[Document], is_temporary: bool) -> None:
        def index(report: ProgressCallback, cancel: CancelFlag) -> str:
            with self._in_turn:
                host = self._host
                library = host.temporary_library if is_temporary else host.library
                return library.index(documents, report, cancel, host.wait_until_idle)

        def show(progress: LoadProgress) -> None:
            if running is self._running:
                self.progressed.emit(progress)

        def end(problem: str) -> None:
            if running is self._running:
                self.cancel()
                if problem:
                    self._notices.problem.emit(problem)

        running = self._running = self._tasks.start(index, end, end, show)

    def _erase(self, documents: list[Document], *_: object) -> None:
        from tokenglass.documents.index import forget_files

        with self._in_turn:
            forget_files([each.digest.hex() for each in documents])
