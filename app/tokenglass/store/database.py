"""Chats in SQLite."""

import json
import sqlite3
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from tokenglass.core.errors import StoreError, TokenglassError
from tokenglass.core.events import Stats
from tokenglass.core.settings import Decoding
from tokenglass.core.trace import Trace
from tokenglass.core.units import count_of
from tokenglass.store.records import Chat, ChatSummary, Making, Message
from tokenglass.store.recovery import is_damage, recover
from tokenglass.store.schema import connect
from tokenglass.store.traces import pack_trace, unpack_trace

Result = TypeVar("Result")

SAVE_CHAT = """
    INSERT INTO chats VALUES (:id, :title, :system_prompt, :draft, :leaf_id, :created, :updated)
    ON CONFLICT (id) DO UPDATE SET title = :title, system_prompt = :system_prompt, draft = :draft,
        leaf_id = :leaf_id, updated = :updated
"""
SAVE_MESSAGE = """
    INSERT INTO messages (id, chat_id, parent_id, role, content, reasoning, making, created)
    VALUES (:id, :chat_id, :parent_id, :role, :content, :reasoning, :making, :created)
    ON CONFLICT (id) DO UPDATE SET content = :content, reasoning = :reasoning, making = :making
"""


class ChatStore:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.notices: list[str] = []  # for the user, once
        self._connection: sqlite3.Connection | None = None
        # After a recovery, the chats written since: any other may be more whole in memory.
        self._whole: set[str] | None = None

    def summaries(self) -> list[ChatSummary]:
        query = "SELECT id, title, updated FROM chats"
        return self._transact(lambda db: [ChatSummary(*row) for row in db.execute(query)])

    def load(self, chat_id: str) -> Chat | None:
        def read(db: sqlite3.Connection) -> Chat | None:
            row = db.execute("SELECT * FROM chats WHERE id = ?", [chat_id]).fetchone()
            rows = db.execute("SELECT * FROM messages WHERE chat_id = ? ORDER BY number", [chat_id])
            messages = {message.id: message for message in map(_message, rows)}
            return Chat(**row, messages=messages) if row else None

        return self._transact(read)

    def load_trace(self, message_id: str) -> Trace | None:
        query = "SELECT data FROM traces WHERE message_id = ?"
        row = self._transact(lambda db: db.execute(query, [message_id]).fetchone())
        return unpack_trace(row[0]) if row else None

    def save(self, chat: Chat, changed_ids: Iterable[str]) -> None:
        """Write the chat and the named messages; one that it no longer has is removed."""
        changed = set(changed_ids)

        def write(db: sqlite3.Connection) -> None:
            db.execute(SAVE_CHAT, vars(chat))
            in_doubt = self._whole is not None and chat.id not in self._whole
            for message in chat.messages.values():
                if in_doubt or message.id in changed:
                    _save_message(db, chat, message)
            for message_id in changed - chat.messages.keys():
                db.execute("DELETE FROM messages WHERE id = ?", [message_id])

        self._transact(write)
        if self._whole is not None:
            self._whole.add(chat.id)

    def delete(self, chat_id: str) -> None:
        self._transact(lambda db: db.execute("DELETE FROM chats WHERE id = ?", [chat_id]))

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _transact(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        try:
            try:
                with self._open() as db:
                    return work(db)
            except sqlite3.DatabaseError as error:
                if not is_damage(error):
                    raise
            self._recover()
            with self._open() as db:
                return work(db)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(
                f"Chats can't be read or saved in {self.file}: {error}. "
                "Check that the disk has room and that the folder can be written."
            ) from error

    def _open(self) -> sqlite3.Connection:
        if not self._connection:
            self.file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._connection = connect(self.file)
        return self._connection

    def _recover(self) -> None:
        self.close()
        damaged, saved = recover(self.file)
        self._whole = set()
        self.notices.append(
            f"The chat database was damaged, and {count_of(saved, 'message')} could be recovered. "
            f"The damaged file is kept as {damaged}."
        )


def _save_message(db: sqlite3.Connection, chat: Chat, message: Message) -> None:
    making = message.making and json.dumps(asdict(message.making))
    db.execute(SAVE_MESSAGE, vars(message) | {"chat_id": chat.id, "making": making})
    if message.trace and message.making and message.making.status != "writing":
        db.execute("REPLACE INTO traces VALUES (?, ?)", [message.id, pack_trace(message.trace)])


def _message(row: sqlite3.Row) -> Message:
    plain = ("id", "parent_id", "role", "content", "reasoning", "created")
    return Message(**{name: row[name] for name in plain}, making=_making(row["making"]))


def _making(stored: str | None) -> Making | None:
    try:
        values: dict[str, Any] = json.loads(stored or "")
        if stats := values["stats"]:
            values["stats"] = Stats(**stats | {"kv_layer_bytes": tuple(stats["kv_layer_bytes"])})
        values["settings"] = [(at, Decoding.from_mapping(used)) for at, used in values["settings"]]
        making = Making(**values)
    except (ValueError, TypeError, LookupError, TokenglassError):
        return None  # a question has none, and a reply's text matters more than its figures
    if making.status == "writing":
        making.status = "interrupted"
    return making
