"""Chats in SQLite."""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from tokenglass.core.errors import StoreError
from tokenglass.core.trace import Trace
from tokenglass.store.backups import holds_lost_chats, list_backups
from tokenglass.store.deletions import Deletions
from tokenglass.store.home import DATABASE, window_is_open
from tokenglass.store.pages import PAGE_BYTES
from tokenglass.store.records import Chat, ChatMessage, ChatSummary
from tokenglass.store.recovery import finish_recovery, recover
from tokenglass.store.rows import chat_as_row, chat_from_rows, message_as_row
from tokenglass.store.schema import Damaged, connect, is_damage
from tokenglass.store.search import Hit, search
from tokenglass.store.traces import pack_trace, unpack_trace

Result = TypeVar("Result")

DAMAGED = "The chat database is damaged. Close the window and try again, to recover it."
ADD_CHAT = """
    INSERT INTO chats VALUES (:id, :title, :system_prompt, :draft, :leaf_id, :created, :updated,
        :draft_attachments, :pinned, :deleted, :folder, :setup)
    ON CONFLICT (id) DO UPDATE SET
"""
SAVE_CHAT = f"""{ADD_CHAT} title = :title, system_prompt = :system_prompt, draft = :draft,
    leaf_id = :leaf_id, updated = :updated, draft_attachments = :draft_attachments,
    pinned = :pinned, deleted = :deleted, folder = :folder, setup = :setup
"""
# The branch on show changes only if the newcomer's own is new.
MERGE_CHAT = f"""{ADD_CHAT} deleted = 0, updated = max(updated, :updated), leaf_id = CASE
    WHEN leaf_id IS NOT NULL AND EXISTS (SELECT 1 FROM messages WHERE id = :leaf_id) THEN leaf_id
    ELSE :leaf_id END
"""
HAS_MESSAGE = "SELECT 1 FROM messages WHERE id = ?"
IS_DELETED = "SELECT 1 FROM chats WHERE id = ? AND deleted"
SAVE_MESSAGE = """
    INSERT INTO messages VALUES (NULL, :id, :chat_id, :parent_id, :role, :content, :reasoning,
        :making, :created, :attachments)
    ON CONFLICT (id) DO UPDATE SET content = :content, reasoning = :reasoning, making = :making,
        attachments = :attachments, parent_id = :parent_id
"""


class ChatStore:
    def __init__(self, file: Path, patience_s: float = 0.5, may_recover: bool = True) -> None:
        self.file = file
        self._patience_s = patience_s
        self._may_recover = may_recover
        self.notices: list[str] = []  # for the user, once
        self.saves_traces = True  # of new replies
        self._connection: sqlite3.Connection | None = None
        # After a recovery, the chats written since: any other may be more whole in memory.
        self._whole: set[str] | None = None

    @classmethod
    def beside_window(cls, home: Path, is_open: bool = False) -> "ChatStore":
        """Open the database beside a window: wait for its writes, and never replace its file."""
        is_open = is_open or window_is_open(home)
        return cls(home / DATABASE, patience_s=30, may_recover=not is_open)

    def summaries(self) -> list[ChatSummary]:
        query = "SELECT id, title, updated, pinned, folder FROM chats WHERE NOT deleted"
        return self.transact(lambda db: [ChatSummary(*row) for row in db.execute(query)])

    def load(self, chat_id: str) -> Chat | None:
        def read(db: sqlite3.Connection) -> Chat | None:
            row = db.execute("SELECT * FROM chats WHERE id = ?", [chat_id]).fetchone()
            rows = db.execute("SELECT * FROM messages WHERE chat_id = ? ORDER BY number", [chat_id])
            return chat_from_rows(row, rows) if row else None

        return self.transact(read)

    def load_trace(self, message_id: str) -> Trace | None:
        query = "SELECT data FROM traces WHERE message_id = ?"
        row = self.transact(lambda db: db.execute(query, [message_id]).fetchone())
        return unpack_trace(row[0]) if row else None

    def save(self, chat: Chat, changed_ids: Iterable[str]) -> None:
        """Write the chat and the named messages; one that it no longer has is removed."""
        changed = set(changed_ids)

        def write(db: sqlite3.Connection) -> None:
            db.execute(SAVE_CHAT, chat_as_row(chat))
            in_doubt = self._whole is not None and chat.id not in self._whole
            for message in chat.messages.values():
                if in_doubt or message.id in changed:
                    _save_message(db, chat, message, self.saves_traces)
            for message_id in changed - chat.messages.keys():
                db.execute("DELETE FROM messages WHERE id = ?", [message_id])

        self.transact(write)
        if self._whole is not None:
            self._whole.add(chat.id)

    def merge(self, chats: list[Chat]) -> None:
        """Add the messages that are not here yet."""

        def write(db: sqlite3.Connection) -> None:
            db.execute("BEGIN IMMEDIATE")
            for chat in chats:
                messages = chat.messages.values()
                new = [
                    each for each in messages if not db.execute(HAS_MESSAGE, [each.id]).fetchone()
                ]
                if new or db.execute(IS_DELETED, [chat.id]).fetchone():
                    db.execute(MERGE_CHAT, chat_as_row(chat))
                for message in new:
                    _save_message(db, chat, message, with_trace=True)

        self.transact(write)

    def search(self, words: list[str]) -> list[Hit]:
        return self.transact(lambda db: search(db, words))

    def deleted_ids(self) -> list[str]:
        query = "SELECT id FROM chats WHERE deleted"
        return self.transact(lambda db: [row[0] for row in db.execute(query)])

    def delete(self, chat_id: str) -> None:
        """Remove a chat's rows. Pieces of its text stay in the file until `erase_deleted` runs."""

        def write(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM chats WHERE id = ?", [chat_id])
            Deletions(self.file.parent).add(chat_id)

        self.transact(write)

    def delete_messages(self, message_ids: Collection[str], quoting_ids: Iterable[str]) -> None:
        """As `delete`, for messages. The replies whose prompts quote them lose their traces."""

        def write(db: sqlite3.Connection) -> None:
            db.executemany("DELETE FROM messages WHERE id = ?", zip(message_ids))
            db.executemany("DELETE FROM traces WHERE message_id = ?", zip(quoting_ids))
            Deletions(self.file.parent).add(*message_ids)

        self.transact(write)

    def set_folder(self, chat_ids: Collection[str], folder: str) -> None:
        query = "UPDATE chats SET folder = ? WHERE id = ?"
        self.transact(lambda db: db.executemany(query, ((folder, each) for each in chat_ids)))

    def copy_traces(self, copies: Mapping[str, str]) -> None:
        """Give messages the traces of others. The keys are the ids of the originals."""
        query = (
            "INSERT OR IGNORE INTO traces SELECT id, data FROM traces, messages"
            " WHERE message_id = ? AND id = ?"
        )
        if self.saves_traces:
            self.transact(lambda db: db.executemany(query, copies.items()))

    def delete_trace(self, message_id: str) -> None:
        query = "DELETE FROM traces WHERE message_id = ?"
        self.transact(lambda db: db.execute(query, [message_id]))

    def outside_version(self) -> int:
        """Return a number that changes whenever another connection writes."""
        return int(self.transact(lambda db: db.execute("PRAGMA data_version").fetchone()[0]))

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def transact(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        """Do work in a transaction. If it meets damage, recover and do it again."""
        with self._explained():
            try:
                with self._open() as db:
                    return work(db)
            except sqlite3.DatabaseError as error:
                if not is_damage(error):
                    raise
            self.recover()
            with self._open() as db:
                return work(db)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(
                f"Chats can't be read or saved in {self.file}: {error}. "
                "Check that the disk has room and that the folder can be written."
            ) from error

    def _open(self) -> sqlite3.Connection:
        if not self._connection:
            self.file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            finish_recovery(self.file)
            if _is_cut(self.file):
                raise Damaged("it is cut short")
            db = connect(self.file, self._patience_s)
            self._connection = db  # so that a recovery closes it
            is_empty = self._whole is None and not db.execute("SELECT 1 FROM chats").fetchone()
            if is_empty and holds_lost_chats(self.file.parent):
                self.close()
                raise Damaged("it has been emptied")
        return self._connection

    def recover(self) -> None:
        if not self._may_recover:
            raise StoreError(DAMAGED)
        self.close()
        with self._explained():
            self.notices.append(str(recover(self.file)))
        self._whole = set()


def _is_cut(file: Path) -> bool:
    """SQLite takes a missing or empty file for a new one, and pads a last page that is cut."""
    log = Path(f"{file}-wal")
    if not file.exists():
        return holds_lost_chats(file.parent)
    if not (size := file.stat().st_size):
        return bool(list_backups(file.parent))
    return size % PAGE_BYTES > 0 and not log.exists()  # a log would hold the rest of the page


def _save_message(
    db: sqlite3.Connection, chat: Chat, message: ChatMessage, with_trace: bool
) -> None:
    db.execute(SAVE_MESSAGE, message_as_row(chat, message))
    is_finished = message.generation and message.generation.status != "writing"
    if with_trace and message.trace and is_finished:
        db.execute("REPLACE INTO traces VALUES (?, ?)", [message.id, pack_trace(message.trace)])
