"""Has the model write new chats' titles, as idle work."""

from functools import partial

from PySide6.QtCore import QObject

from tokenglass.chat.pending import PendingReply
from tokenglass.chat.titles import write_title
from tokenglass.store.preferences import Preferences
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.replies import Replies
from tokenglass.ui.state.worker import Worker


class Titles(QObject):
    def __init__(
        self,
        chats: Chats,
        replies: Replies,
        worker: Worker,
        preferences: Preferences,
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._chats = chats
        self._worker = worker
        self._preferences = preferences
        self._asked: set[str] = set()  # the ids of chats that wait for their titles
        replies.finished.connect(self._follow)

    def _follow(self, reply: PendingReply) -> None:
        chat, model = reply.chat, reply.generation.model_ref
        is_wanted = self._preferences.model_titles and chat.setup.needs_title
        # A server is never asked, since it may charge.
        if not (is_wanted and model) or reply.is_remote or chat.id in self._asked:
            return
        question = next((each.text for each in chat.branch() if each.role == "user"), "")
        if question.strip():
            self._asked.add(chat.id)
            job = self._worker.host.when_idle(model, partial(write_title, question))
            take = partial(self._take, chat.id, question)
            self._worker.follow(
                job, take, lambda _: take(""), partial(self._asked.discard, chat.id)
            )

    def _take(self, chat_id: str, question: str, title: str) -> None:
        self._asked.discard(chat_id)
        with self._chats.changing() as session:
            chat = session.find(chat_id) if session.is_listed(chat_id) else None
            is_still_there = chat and any(m.text == question for m in chat.messages.values())
            if chat and is_still_there and chat.setup.needs_title:
                session.rename(chat_id, title or chat.title)
