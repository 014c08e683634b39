"""Moves chats to the bin, and deletes messages. The last deletion can be undone until `purge`.

A deleted message leaves the store at once, so that no kill brings it back. Undoing writes it
again from memory.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tokenglass.chat.session import Session
from tokenglass.core.messages import Document, documents_in, only_documents
from tokenglass.core.units import count_of
from tokenglass.store.database import ChatStore
from tokenglass.store.records import Chat, ChatMessage, title_from

UNTITLED = "Chat"


@dataclass(frozen=True)
class _Cut:
    """Messages that were taken out of a chat, and all that it takes to put them back."""

    chat: Chat
    removed: dict[str, ChatMessage]
    later_ids: list[str]  # of the messages that followed them, and stay
    messages_before: dict[str, ChatMessage]
    leaf_before: str | None
    title_before: str
    summaries: dict[str, str]  # those that covered them
    traces: dict[str, bytes] = field(default_factory=dict)  # as the store had them

    def delete(self, store: ChatStore) -> None:
        self.traces.update(store.delete_messages(self.removed, self.later_ids))

    def restore(self, store: ChatStore) -> None:
        store.restore_messages(self.chat, self.removed, self.traces)


def can_delete_alone(chat: Chat, message: ChatMessage) -> bool:
    """Tell whether it can go alone. If it has versions, what follows would become one of them."""
    return len(chat.versions(message)) == 1 or not chat.below(message)


class Trash:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._chats: list[Chat] = []
        self._cut: _Cut | None = None

    @property
    def label(self) -> str:
        """Name what can be brought back; empty if nothing can."""
        if self._cut:
            return count_of(len(self._cut.removed), "message")
        chats = self._unrestored()
        if len(chats) == 1:
            return f"“{chats[0].title}”"
        return count_of(len(chats), "chat") if chats else ""

    @property
    def went_to_bin(self) -> bool:
        """Whether all of the last deletion is in the bin. Messages and temporary chats aren't."""
        return not self._cut and not any(chat.temporary for chat in self._chats)

    @property
    def documents(self) -> list[Document]:
        """The documents of the last deletion."""
        found = documents_in(self._cut.removed.values()) if self._cut else []
        for chat in self._chats:
            found += [
                *documents_in(chat.messages.values()),
                *only_documents(chat.draft_attachments),
            ]
        return [each for each in found if not each.linked]  # their project still has those

    def delete_chats(self, chat_ids: Iterable[str]) -> None:
        self.purge()
        session = self._session
        for chat in filter(None, map(session.find, filter(session.is_listed, chat_ids))):
            session.drop_reply(chat)
            chat.deleted = True
            self._chats.append(chat)
            session.changed(chat)
            if session.chat is chat:
                session.open(None)

    def delete_message(self, message: ChatMessage, with_later: bool) -> None:
        """Delete a message of the chat on show, alone or with all that follows it."""
        self.purge()
        session = self._session
        chat = session.chat
        later = chat.below(message)
        removed = {each.id: each for each in [message, *(later if with_later else ())]}
        if len(removed) == len(chat.messages):
            self.delete_chats([chat.id])
            return
        staying = [] if with_later else [_without(each, message) for each in later]
        summaries = dict(chat.setup.history_summaries)
        covering = {m.id: summaries.pop(m.id) for m in (message, *later) if m.id in summaries}
        chat.setup = chat.setup.changed(history_summaries=summaries)
        later_ids = [each.id for each in staying]
        cut = _Cut(chat, removed, later_ids, chat.messages, chat.leaf_id, chat.title, covering)
        # The title was made from the first question, by us, by a model or by another app.
        opens_chat = not (parent := chat.messages.get(message.parent_id or "")) or (
            not chat.question_of(parent)
        )
        chat.messages = {key: each for key, each in chat.messages.items() if key not in removed}
        chat.messages |= {each.id: each for each in staying}
        if chat.leaf_id in removed:
            chat.leaf_id = message.parent_id
            if versions := chat.versions(message):
                chat.show(versions[-1])
        if opens_chat and not chat.setup.named_by_user:
            question = next((each for each in chat.branch() if each.role == "user"), None)
            chat.title = title_from(question) if question else UNTITLED
            chat.setup = chat.setup.changed(needs_title=False)
        self._cut = cut
        session.held = chat
        session.changed(chat, *staying)
        if not chat.temporary:
            session.autosave.note_write(cut.delete, deletes=True)

    def undo(self) -> None:
        session = self._session
        for chat in reversed(self._unrestored()):
            if restored := session.restore(chat.id):
                session.chat = restored
        if cut := self._cut:
            chat = session.chat = cut.chat
            if chat.messages.keys() <= cut.messages_before.keys():  # nothing was added since
                chat.leaf_id = cut.leaf_before
            added = {k: each for k, each in chat.messages.items() if k not in cut.messages_before}
            chat.messages = cut.messages_before | added
            summaries = cut.summaries | chat.setup.history_summaries
            chat.setup = chat.setup.changed(history_summaries=summaries)
            if not chat.setup.named_by_user:
                chat.title = cut.title_before
            session.changed(chat, *map(chat.messages.__getitem__, cut.later_ids))
            if not chat.temporary:
                session.autosave.note_write(cut.restore)
        self._empty()

    def purge(self) -> None:
        """End the chance to undo. Chats stay in the bin, but for temporary ones."""
        for chat in self._unrestored():
            self._session.temporary.pop(chat.id, None)
        self._empty()

    def _unrestored(self) -> list[Chat]:
        """List the last deletion's chats, but for those that have left the bin since."""
        is_in_bin = self._session.is_in_bin
        return [chat for chat in self._chats if chat.temporary or is_in_bin(chat.id)]

    def _empty(self) -> None:
        self._chats = []
        self._cut = self._session.held = None


def _without(message: ChatMessage, deleted: ChatMessage) -> ChatMessage:
    """Copy a message that followed one that is deleted. Its trace goes, as its prompt quotes it."""
    parent_id = deleted.parent_id if message.parent_id == deleted.id else message.parent_id
    generation = message.generation
    if generation and deleted.documents:  # its passages name documents by their places
        generation = replace(generation, given=None, sources=None)
    return replace(message, parent_id=parent_id, generation=generation, trace=None)
