"""The database's chores: checking, backing up and limiting traces.

They can take seconds, so the window does them on a connection and a thread of their own.
"""

import sqlite3
from threading import Event as CancelFlag

from tokenglass.core.errors import Cancelled
from tokenglass.store import backups
from tokenglass.store.database import ChatStore
from tokenglass.store.files import files_are_whole
from tokenglass.store.schema import Damaged

# SQLite doesn't notice that a long row's last page was overwritten, but this last column shows it.
GARBLED_MESSAGE = "SELECT 1 FROM messages WHERE attachments NOT LIKE '[%]'"
TRACES_BY_AGE = """
    SELECT message_id, length(data) FROM traces JOIN messages ON id = message_id
    ORDER BY created DESC
"""


def check(store: ChatStore, cancel: CancelFlag) -> None:
    """Read the whole database, so that damage anywhere in it is found."""

    def look(db: sqlite3.Connection) -> None:
        if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise Damaged("it fails its check")
        _check_rows(db)

    store.transact_until(cancel, look)


def back_up(store: ChatStore, cancel: CancelFlag, interval_s: float = 0) -> None:
    """Back up what has changed, if its last backup is older than `interval_s`."""
    home = store.file.parent

    def copy(db: sqlite3.Connection) -> None:
        has_rows = db.execute("SELECT 1 FROM chats UNION ALL SELECT 1 FROM assistants").fetchone()
        if (has_rows or backups.list_backups(home)) and backups.backup_is_due(
            store.file, interval_s
        ):
            _check_rows(db)
            backups.make_backup(db, home)
        backups.rotate_backups(home)
        backups.back_up_json_files(home, interval_s)

    store.transact_until(cancel, copy)


def trace_bytes(store: ChatStore) -> int:
    query = "SELECT total(length(data)) FROM traces"
    return int(store.transact(lambda db: db.execute(query).fetchone()[0]))


def drop_old_traces(store: ChatStore, room: int, cancel: CancelFlag) -> None:
    """Delete the oldest traces until the rest fit `room`."""
    for message_id, size in store.transact(lambda db: db.execute(TRACES_BY_AGE).fetchall()):
        room -= size
        if cancel.is_set():
            raise Cancelled
        if room < 0:
            store.delete_trace(message_id)


def _check_rows(db: sqlite3.Connection) -> None:
    if db.execute(GARBLED_MESSAGE).fetchone():
        raise Damaged("a message is garbled")
    if not files_are_whole(db):
        raise Damaged("an attached file is garbled")
