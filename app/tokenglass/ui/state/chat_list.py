"""The list of chats: opening, searching, naming, filing, deleting, and the bin."""

from collections.abc import Sequence

from PySide6.QtCore import QObject, QTimer, Signal

from tokenglass.chat.duplicating import duplicate
from tokenglass.core.cache_files import delete_cache_files
from tokenglass.core.errors import StoreError
from tokenglass.store.preferences import Preferences
from tokenglass.store.records import Chat, ChatMessage, ChatSummary
from tokenglass.store.search import Hit
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.saved_caches import SavedCaches

UNDO_MS = 30_000


class ChatList(QObject):
    changed = Signal()
    deleted = Signal(list)  # with the documents of what was deleted

    def __init__(
        self,
        chats: Chats,
        caches: SavedCaches,
        preferences: Preferences,
        notices: Notices,
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._chats = chats
        self._session = chats.session
        self._trash = chats.trash
        self._caches = caches
        self._preferences = preferences
        self._notices = notices
        self._last_chance = QTimer(self, singleShot=True, interval=UNDO_MS)
        self._last_chance.timeout.connect(self.purge)
        chats.list_changed.connect(self.changed)

    @property
    def current(self) -> Chat:
        return self._session.chat

    @property
    def just_deleted(self) -> str:
        """Name what can be brought back; empty if nothing can."""
        return self._trash.label

    @property
    def went_to_bin(self) -> bool:
        return self._trash.went_to_bin

    @property
    def busy_ids(self) -> set[str]:
        return {chat.id for chat in self._session.busy_chats()}

    @property
    def asking_ids(self) -> list[str]:
        """The chats in which a tool call waits for approval."""
        calling = self._session.calling.items()
        return [key for key, reply in calling if reply.open_call and reply.open_call.must_ask]

    @property
    def closed_folders(self) -> list[str]:
        return self._preferences.closed_folders

    def summaries(self) -> list[ChatSummary]:
        return self._session.summaries()

    def in_bin(self) -> list[ChatSummary]:
        return self._session.in_bin()

    def folders(self) -> list[str]:
        return sorted({each.folder for each in self.summaries()} - {""}, key=str.casefold)

    def search(self, query: str) -> list[Hit]:
        try:
            return self._session.search(query)
        except StoreError as error:
            self._notices.report_mistake(str(error))
            return []

    def open(self, chat_id: str | None) -> None:
        """Show a chat, or with None a new one."""
        self._notices.report_mistake("")
        with self._chats.changing() as session:
            session.open(chat_id)

    def open_temporary(self) -> None:
        self._notices.report_mistake("")
        with self._chats.changing() as session:
            session.open_temporary()

    def rename(self, chat_id: str, title: str) -> None:
        with self._chats.changing() as session:
            session.rename(chat_id, title, by_user=True)

    def pin(self, chat_ids: Sequence[str], pinned: bool) -> None:
        with self._chats.changing() as session:
            for chat_id in chat_ids:
                session.pin(chat_id, pinned)

    def duplicate(self, chat_id: str) -> None:
        with self._chats.changing() as session:
            duplicate(session, chat_id)

    def move(self, chat_ids: Sequence[str], folder: str) -> None:
        with self._chats.changing() as session:
            session.move(chat_ids, folder)

    def ids_in(self, folder: str) -> list[str]:
        return self._session.ids_in(folder)

    def toggle_folder(self, folder: str) -> None:
        closed = (set(self.closed_folders) ^ {folder}) & set(self.folders())
        self._preferences.closed_folders = sorted(closed)
        self.changed.emit()

    def delete(self, chat_ids: Sequence[str]) -> None:
        if not any(map(self._session.is_listed, chat_ids)):
            return
        with self._chats.changing():
            self._trash.delete_chats(chat_ids)
        self._forget(chat_ids)

    def delete_message(self, message: ChatMessage, with_later: bool) -> None:
        chat = self.current
        if not self._session.pending_in(chat):
            delete_cache_files(chat.id)  # first, since nothing would do it after a kill
            with self._chats.changing():
                self._trash.delete_message(message, with_later)
            self._forget([chat.id])

    def restore(self, chat_id: str) -> None:
        with self._chats.changing() as session:
            if session.is_in_bin(chat_id):
                session.restore(chat_id)

    def delete_for_good(self, chat_ids: Sequence[str]) -> None:
        """Delete chats that are in the bin. Their text is then erased in the background."""
        with self._chats.changing() as session:
            session.delete_for_good(chat_ids)

    def undo_delete(self) -> None:
        with self._chats.changing():
            self._trash.undo()

    def purge(self) -> None:
        """End the chance to undo."""
        with self._chats.changing():
            self._trash.purge()

    def _forget(self, chat_ids: Sequence[str]) -> None:
        """Drop what the KV caches and the search index have of a deletion."""
        self._last_chance.start()
        for chat_id in chat_ids:
            self._caches.forget(chat_id)
        self.deleted.emit(self._trash.documents)
