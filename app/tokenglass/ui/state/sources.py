"""Finds replies' sources as idle work, and opens them."""

from functools import partial
from typing import NamedTuple

from PySide6.QtCore import QObject, Signal

from tokenglass.backends.jobs import Job
from tokenglass.chat.pending import PendingReply
from tokenglass.core.events import LoadProgress, on_progress
from tokenglass.core.messages import Document, pictures_in
from tokenglass.core.settings import ModelRef
from tokenglass.core.sources import Passage, SourcedSentence, Written
from tokenglass.store.records import Chat, ChatMessage
from tokenglass.text.sentences import Extent
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.inspection import Inspection
from tokenglass.ui.state.replies import Replies
from tokenglass.ui.state.viewer import Opened, Viewer
from tokenglass.ui.state.worker import Worker, as_local

TURNS_LOOKED_BACK = 4
WAITING = LoadProgress("Sources will follow")


class _Search(NamedTuple):
    chat: Chat
    job: Job[tuple[SourcedSentence, ...]]


class Sources(QObject):
    changed = Signal(str)  # with a reply's id

    def __init__(
        self,
        chats: Chats,
        replies: Replies,
        inspection: Inspection,
        viewer: Viewer,
        worker: Worker,
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._session = chats.session
        self._inspection = inspection
        self._viewer = viewer
        self._worker = worker
        self._searches: dict[str, _Search] = {}  # by reply id, like the next two
        self.progress: dict[str, LoadProgress] = {}
        self.problems: dict[str, str] = {}
        chats.edited.connect(self._cancel_deleted)
        replies.finished.connect(self._follow)

    def documents_for(self, reply: ChatMessage) -> list[Document]:
        return self._session.chat.documents_for(reply)

    def not_in_files(self, reply: ChatMessage) -> list[Extent]:
        """Find the numbers and names of a finished reply that the model was not given."""
        from tokenglass.documents.unfounded import not_in_files

        chat = self._session.chat
        path = chat.path_to(reply.id)
        given = [each.generation.given for each in path if each.generation]
        instructions = f"{self._session.projects.instructions_for(chat)}\n{chat.system_prompt}"
        return not_in_files(reply.text, path, given, instructions)

    def find(self, reply: ChatMessage) -> None:
        model = self._inspection.model_for(reply)
        if (problem := self._inspection.why_not_inspectable(reply)) or not model:
            self._end(reply.id, problem)
        else:
            self._add(self._session.chat, reply, model.ref)

    def show(self, reply: ChatMessage, passage: Passage) -> None:
        """Open a document beside the chat, with this passage marked unless it is all of it."""
        given = reply.generation.given if reply.generation else None
        documents = self.documents_for(reply)
        is_part = passage.end - passage.start < len(documents[passage.document].text)
        tinted = given.passages if given and given.how == "passages" else ()
        self._viewer.show(Opened(documents, passage, is_part, tinted))

    def show_notes(self, notes: str) -> None:
        self._viewer.open([Document("The model's notes", notes)])

    def _follow(self, pending: PendingReply) -> None:
        given, model = pending.generation.given, pending.generation.model_ref
        has_texts = passages_in_prompt(pending.chat, pending.message) and pending.message.text
        if given and model and has_texts and not given.obstacle(pending.is_remote):
            self._add(pending.chat, pending.message, model)

    def _add(self, chat: Chat, reply: ChatMessage, model: ModelRef) -> None:
        trace = self._inspection.trace_of(reply)
        given = reply.generation.given if reply.generation else None
        if reply.id in self._searches or not (trace and given):
            return
        documents = chat.documents_for(reply)
        passages = [each for each in passages_in_prompt(chat, reply) if each.is_in(documents)]
        question = chat.question_of(reply)
        asked = question.text if question else ""
        pictures = pictures_in(chat.path_to(reply.id))
        written = Written(
            trace.prompt_ids, trace.reply_ids(), reply.text, documents, passages, asked, pictures
        )
        job = self._worker.host.when_idle(
            model,
            lambda backend, job: as_local(backend).find_sources(written, job, chat.cache_id),
            on_progress(self._worker.relayed(partial(self._show_progress, reply.id))),
        )
        self._searches[reply.id] = _Search(chat, job)
        end = partial(self._end, reply.id)
        self._worker.follow(job, partial(self._take, chat.id, reply.id), end, end)
        self.problems.pop(reply.id, None)
        self._show_progress(reply.id, WAITING)

    def _show_progress(self, reply_id: str, progress: LoadProgress) -> None:
        self.progress[reply_id] = progress
        self.changed.emit(reply_id)

    def _take(self, chat_id: str, reply_id: str, found: tuple[SourcedSentence, ...]) -> None:
        self._session.set_sources(chat_id, reply_id, found)
        self._end(reply_id)

    def _end(self, reply_id: str, problem: str = "") -> None:
        self._searches.pop(reply_id, None)
        self.progress.pop(reply_id, None)
        if problem:
            self.problems[reply_id] = problem
        self.changed.emit(reply_id)

    def _cancel_deleted(self) -> None:
        for reply_id, (chat, job) in self._searches.items():
            if not self._session.is_listed(chat.id) or reply_id not in chat.messages:
                job.cancel()


def passages_in_prompt(chat: Chat, reply: ChatMessage) -> list[Passage]:
    """List a reply's passages, and those that the few turns before it left in the prompt."""
    replies = (each.generation for each in chat.path_to(reply.id))
    given = [each.given for each in replies if each and each.given][-TURNS_LOOKED_BACK:]
    if given and (given[-1].how == "whole" or given[-1].query):
        del given[:-1]
    return [passage for each in given if each.how != "notes" for passage in each.passages]
