"""Chats, drafts and assistants in SQLite."""

import shutil
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import dropwhile
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event as CancelFlag
from typing import TypeVar

from tokenglass.core.errors import Cancelled, StoreError
from tokenglass.core.trace import Trace
from tokenglass.store.backups import holds_lost_rows, list_backups
from tokenglass.store.deletions import Deletions
from tokenglass.store.files import add_files, file_reader
from tokenglass.store.home import BACKUPS, DATABASE, DELETIONS, window_is_open
from tokenglass.store.pages import PAGE_BYTES
from tokenglass.store.parts import files_in
from tokenglass.store.records import Assistant, Chat, ChatMessage, ChatSummary
from tokenglass.store.recovery import finish_recovery, recover
from tokenglass.store.rows import (
    assistant_as_row,
    assistant_from_row,
    chat_as_row,
    chat_from_rows,
    message_as_row,
)
from tokenglass.store.schema import Damaged, connect, is_damage
from tokenglass.store.search import Hit, search
from tokenglass.store.traces import pack_trace, unpack_trace

Result = TypeVar("Result")

STEPS_BETWEEN_LOOKS = 1000  # of SQLite's, at a flag that cancels its work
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
MERGE_CHAT = f"""{ADD_CHAT} deleted = deleted AND :deleted,
    updated = max(updated, :updated), leaf_id = CASE
    WHEN leaf_id IS NOT NULL AND EXISTS (SELECT 1 FROM messages WHERE id = :leaf_id) THEN leaf_id
    ELSE :leaf_id END
"""
HAS_CHAT = "SELECT 1 FROM chats WHERE id = ?"
HAS_MESSAGE = "SELECT 1 FROM messages WHERE id = ?"
IS_DELETED = "SELECT 1 FROM chats WHERE id = ? AND deleted"
SAVE_MESSAGE = """
    INSERT INTO messages VALUES (NULL, :id, :chat_id, :parent_id, :role, :content, :reasoning,
        :making, :created, :attachments)
    ON CONFLICT (id) DO UPDATE SET content = :content, reasoning = :reasoning, making = :making,
        attachments = :attachments, parent_id = :parent_id
"""
MOVE_TO_END = "UPDATE messages SET number = (SELECT max(number) + 1 FROM messages) WHERE id = ?"
ADD_TRACE = "INSERT OR IGNORE INTO traces SELECT id, ?2 FROM messages WHERE id = ?1"
SAVE_NEW_CHAT = (
    "REPLACE INTO new_chat VALUES (1, :system_prompt, :draft, :setup, :draft_attachments)"
)
INTO_ASSISTANTS = "INTO assistants VALUES (:id, :name, :system_prompt, :setup, :attachments)"


class ChatStore:
    def __init__(self, file: Path, patience_s: float = 0.5, may_recover: bool = True) -> None:
        self.file = file
        self._patience_s = patience_s
        self._may_recover = may_recover
        self.notices: list[str] = []  # for the user, once
        self.saves_traces = True  # of new replies
        self.deletions = Deletions(file.parent)
        self._connection: sqlite3.Connection | None = None
        self._is_transacting = False
        self._new_chat = _draft_of(Chat())  # as it is stored
        # After a recovery, the chats written since: any other may be more whole in memory.
        self._whole: set[str] | None = None

    @classmethod
    def beside_window(cls, home: Path, is_open: bool = False) -> "ChatStore":
        """Open the database beside a window: wait for its writes, and never replace its file."""
        is_open = is_open or window_is_open(home)
        return cls(home / DATABASE, patience_s=30, may_recover=not is_open)

    def summaries(self, in_bin: bool = False) -> list[ChatSummary]:
        test = "deleted" if in_bin else "NOT deleted"
        query = f"SELECT id, title, updated, pinned, folder FROM chats WHERE {test}"
        return self.transact(lambda db: [ChatSummary(*row) for row in db.execute(query)])

    def load(self, chat_id: str) -> Chat | None:
        def read(db: sqlite3.Connection) -> Chat | None:
            row = db.execute("SELECT * FROM chats WHERE id = ?", [chat_id]).fetchone()
            rows = db.execute("SELECT * FROM messages WHERE chat_id = ? ORDER BY number", [chat_id])
            return chat_from_rows(row, rows, file_reader(db)) if row else None

        return self.transact(read)

    def load_new_chat(self) -> Chat | None:
        """Read the draft and the setup of the chat that has no message yet."""

        def read(db: sqlite3.Connection) -> Chat | None:
            query = "SELECT system_prompt, draft, setup, draft_attachments FROM new_chat"
            row = db.execute(query).fetchone()
            return chat_from_rows(row, (), file_reader(db)) if row else None

        chat = self.transact(read)
        self._new_chat = _draft_of(chat or Chat())
        return chat

    def save_new_chat(self, chat: Chat) -> None:
        """Write it, if it has changed."""

        def write(db: sqlite3.Connection) -> None:
            if _draft_of(chat) != self._new_chat:
                db.execute(SAVE_NEW_CHAT, chat_as_row(chat))
                add_files(db, chat.draft_attachments)
                self._new_chat = _draft_of(chat)

        self.transact(write)

    def load_trace(self, message_id: str) -> Trace | None:
        query = "SELECT data FROM traces WHERE message_id = ?"
        row = self.transact(lambda db: db.execute(query, [message_id]).fetchone())
        return unpack_trace(row[0]) if row else None

    def save(self, chat: Chat, changed_ids: Iterable[str]) -> None:
        """Write the chat and the named messages; one that it no longer has is removed."""
        changed = set(changed_ids)

        def write(db: sqlite3.Connection) -> None:
            db.execute(SAVE_CHAT, chat_as_row(chat))
            add_files(db, chat.draft_attachments)
            self.deletions.restore([chat.id])  # a chat whose first send was refused keeps its id
            in_doubt = self._whole is not None and chat.id not in self._whole
            for message in chat.messages.values():
                if in_doubt or message.id in changed:
                    _save_message(db, chat, message, self.saves_traces)
            for message_id in changed - chat.messages.keys():
                db.execute("DELETE FROM messages WHERE id = ?", [message_id])
            if self._whole is not None:
                self._whole.add(chat.id)

        self.transact(write)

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
                    is_known = db.execute(HAS_CHAT, [chat.id]).fetchone()
                    db.execute(MERGE_CHAT, chat_as_row(chat))
                    add_files(db, () if is_known else chat.draft_attachments)
                    self.deletions.restore([chat.id, *chat.messages])
                for message in new:
                    _save_message(db, chat, message, with_trace=True)

        self.transact(write)

    def search(self, words: list[str]) -> list[Hit]:
        return self.transact(lambda db: search(db, words))

    def delete(self, *chat_ids: str) -> None:
        """Remove chats' rows. Pieces of their text stay in the file until `erase_deleted` runs."""

        def write(db: sqlite3.Connection) -> None:
            db.executemany("DELETE FROM chats WHERE id = ?", zip(chat_ids))
            self.deletions.add(*chat_ids)

        self.transact(write)

    def delete_messages(
        self, message_ids: Collection[str], quoting_ids: Collection[str]
    ) -> dict[str, bytes]:
        """Remove messages' rows, and the traces of the replies whose prompts quote them.

        Return the traces that went, for `restore_messages`.
        """

        def write(db: sqlite3.Connection) -> dict[str, bytes]:
            traces: dict[str, bytes] = {}
            for each in (*message_ids, *quoting_ids):
                traces |= dict(db.execute("SELECT * FROM traces WHERE message_id = ?", [each]))
            db.executemany("DELETE FROM messages WHERE id = ?", zip(message_ids))
            db.executemany("DELETE FROM traces WHERE message_id = ?", zip(quoting_ids))
            self.deletions.add(*message_ids)
            return traces

        return self.transact(write)

    def restore_messages(
        self, chat: Chat, message_ids: Collection[str], traces: Mapping[str, bytes]
    ) -> None:
        """Undo `delete_messages`, for a chat that has those messages again."""

        def write(db: sqlite3.Connection) -> None:
            if not db.execute(HAS_CHAT, [chat.id]).fetchone():  # it was deleted for good since
                return
            self.save(chat, message_ids)
            query = "SELECT id FROM messages WHERE chat_id = ? ORDER BY number"
            stored = [row[0] for row in db.execute(query, [chat.id])]
            # They are read by their numbers, and a parent must come before its children.
            in_order = dict.fromkeys([*chat.messages, *stored])
            later = dropwhile(lambda each: each not in message_ids, in_order)
            db.executemany(MOVE_TO_END, zip(later))
            db.executemany(ADD_TRACE, traces.items())
            self.deletions.restore(message_ids)

        self.transact(write)

    def assistants(self) -> list[Assistant]:
        def read(db: sqlite3.Connection) -> list[Assistant]:
            read_file = file_reader(db)
            rows = db.execute("SELECT * FROM assistants")
            return [assistant_from_row(row, read_file) for row in rows]

        return self.transact(read)

    def assistant_ids(self) -> set[str]:
        return self.transact(_assistant_ids)

    def save_assistant(self, assistant: Assistant) -> None:
        def write(db: sqlite3.Connection) -> None:
            db.execute(f"REPLACE {INTO_ASSISTANTS}", assistant_as_row(assistant))
            add_files(db, assistant.attachments)
            self.deletions.restore([assistant.id])

        self.transact(write)

    def add_assistants(self, assistants: Collection[Assistant]) -> int:
        """Add those that are not here yet, and count them."""

        def write(db: sqlite3.Connection) -> int:
            query = f"INSERT OR IGNORE {INTO_ASSISTANTS}"
            new = [
                each for each in assistants if db.execute(query, assistant_as_row(each)).rowcount
            ]
            add_files(db, (file for each in new for file in each.attachments))
            self.deletions.restore(each.id for each in new)
            return len(new)

        return self.transact(write)

    def delete_assistant(self, assistant_id: str) -> None:
        def write(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM assistants WHERE id = ?", [assistant_id])
            self.deletions.add(assistant_id)

        self.transact(write)

    def set_folder(self, chat_ids: Collection[str], folder: str) -> None:
        query = "UPDATE chats SET folder = ? WHERE id = ?"
        self.transact(lambda db: db.executemany(query, ((folder, each) for each in chat_ids)))

    def replace_system_prompt(self, folder: str, old: str, new: str) -> None:
        query = "UPDATE chats SET system_prompt = ? WHERE folder = ? AND system_prompt = ?"
        self.transact(lambda db: db.execute(query, [new, folder, old]))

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

    def sync(self) -> None:
        """Wait until what is saved would outlive a power cut, before another copy is deleted."""
        self.transact(lambda db: db.execute("PRAGMA wal_checkpoint(FULL)").fetchone())

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def transact(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        """Do work in a transaction, or in the one under way. After damage, recover and retry."""
        if self._is_transacting:
            return work(self._open())
        with self._explained():
            try:
                return self._attempt(work)
            except sqlite3.DatabaseError as error:
                if not is_damage(error):
                    raise
            self.recover()
            return self._attempt(work)

    def transact_until(
        self, cancel: CancelFlag, work: Callable[[sqlite3.Connection], Result]
    ) -> Result:
        """Do long work as `transact` does, but raise Cancelled soon after the flag is set."""

        def interruptibly(db: sqlite3.Connection) -> Result:
            db.set_progress_handler(cancel.is_set, STEPS_BETWEEN_LOOKS)
            try:
                return work(db)
            finally:
                db.set_progress_handler(None, 0)

        try:
            return self.transact(interruptibly)
        except StoreError:
            if cancel.is_set():
                raise Cancelled from None
            raise

    def _attempt(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        saved = self._new_chat, None if self._whole is None else set(self._whole)
        self._is_transacting = True
        try:
            with self._open() as db:
                return work(db)
        except BaseException:
            self._new_chat, self._whole = saved  # what it wrote has been rolled back
            raise
        finally:
            self._is_transacting = False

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
            if is_empty and holds_lost_rows(self.file.parent, _assistant_ids(db)):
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
        self._new_chat = ()


@contextmanager
def open_for_reading(home: Path) -> Iterator[ChatStore]:
    """Open a home's database. If the home can't be written, open a temporary copy.

    SQLite writes beside a database even to read it, and an old one must be migrated.
    """
    with closing(ChatStore.beside_window(home)) as store:
        try:
            store.outside_version()
        except StoreError as error:
            if not (error.__cause__ and store.file.exists()):  # it is no fault of the disk's
                raise
        else:
            yield store
            return
    with TemporaryDirectory(prefix="tokenglass-") as folder:
        try:
            for name in (DATABASE, f"{DATABASE}-wal", DELETIONS):
                with suppress(FileNotFoundError):
                    shutil.copyfile(home / name, Path(folder, name))
        except OSError as error:
            raise StoreError(f"The chats in {home} can't be read: {error}.") from error
        with suppress(OSError):  # only a recovery needs them
            Path(folder, BACKUPS).symlink_to((home / BACKUPS).absolute())
        with closing(ChatStore(Path(folder, DATABASE))) as copy:
            yield copy


def _draft_of(chat: Chat) -> tuple[object, ...]:
    return chat.system_prompt, chat.draft, chat.setup, *chat.draft_attachments


def _assistant_ids(db: sqlite3.Connection) -> set[str]:
    return {row[0] for row in db.execute("SELECT id FROM assistants")}


def _is_cut(file: Path) -> bool:
    """SQLite takes a missing or empty file for a new one, and pads a last page that is cut."""
    log = Path(f"{file}-wal")
    if not file.exists():
        return holds_lost_rows(file.parent, set())
    if not (size := file.stat().st_size):
        return bool(list_backups(file.parent))
    return size % PAGE_BYTES > 0 and not log.exists()  # a log would hold the rest of the page


def _save_message(
    db: sqlite3.Connection, chat: Chat, message: ChatMessage, with_trace: bool
) -> None:
    db.execute(SAVE_MESSAGE, message_as_row(chat, message))
    add_files(db, files_in(message.parts))
    is_finished = message.generation and message.generation.status != "writing"
    if with_trace and message.trace and is_finished:
        db.execute("REPLACE INTO traces VALUES (?, ?)", [message.id, pack_trace(message.trace)])
