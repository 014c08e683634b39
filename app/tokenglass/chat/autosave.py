"""Holds changes until the store has taken them, so that a full disk loses nothing."""

from collections.abc import Callable

from tokenglass.store.database import ChatStore
from tokenglass.store.records import Chat, ChatMessage

Write = Callable[[ChatStore], None]


class Autosave:
    def __init__(self, store: ChatStore) -> None:
        self._store = store
        self._changed: dict[str, tuple[Chat, set[str]]] = {}
        self._deleted: set[str] = set()
        self._writes: list[Write] = []
        self._leaves_garbage = False  # that is to be erased once the changes are saved

    @property
    def has_deletions(self) -> bool:
        """Whether anything waits to be deleted, or to go to the bin."""
        binned = (chat.deleted for chat, _ in self._changed.values())
        return bool(self._deleted) or any(binned) or self._leaves_garbage

    def note(self, chat: Chat, *messages: ChatMessage) -> None:
        self._deleted.discard(chat.id)
        _, message_ids = self._changed.setdefault(chat.id, (chat, set()))
        message_ids.update(message.id for message in messages)

    def note_deleted(self, chat_id: str) -> None:
        self._changed.pop(chat_id, None)
        self._deleted.add(chat_id)

    def note_write(self, write: Write, deletes: bool = False) -> None:
        """Do another change to the store, once the changed chats are saved."""
        self._writes.append(write)
        self._leaves_garbage |= deletes

    def note_removed_file(self) -> None:
        """Have the next flush count as a deletion, since nothing may refer to that file now."""
        self._leaves_garbage = True

    def unsaved(self, chat_id: str) -> Chat | None:
        return self._changed[chat_id][0] if chat_id in self._changed else None

    def flush(self, new_chat: Chat) -> bool:
        """Save, and tell whether anything was deleted. After a StoreError, the rest is kept.

        The changes go in one transaction, so that a kill can't part a send from its cleared
        draft, or a deleted message from the relinking of its replies.
        """
        store = self._store

        def write_all(_: object) -> None:
            for chat, message_ids in self._changed.values():
                store.save(chat, message_ids)
            store.save_new_chat(new_chat)
            for write in self._writes:
                write(store)

        has_deleted = self.has_deletions
        if self._deleted:  # first and alone, since it may make room for the rest
            store.delete(*self._deleted)
            self._deleted.clear()
        store.transact(write_all)
        self._changed.clear()
        self._writes.clear()
        self._leaves_garbage = False
        return has_deleted
