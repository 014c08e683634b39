"""The database's tables, and how to reach them from any earlier version."""

import sqlite3
from contextlib import ExitStack
from pathlib import Path

from tokenglass.core.errors import StoreError

APPLICATION_ID = 0x544B474C  # "TKGL"

# Entry n takes version n to n + 1. A released entry never changes.
MIGRATIONS = [
    """
    CREATE TABLE chats (
        id TEXT PRIMARY KEY,
        title TEXT NOT NULL,
        system_prompt TEXT NOT NULL,
        draft TEXT NOT NULL,
        leaf_id TEXT,
        created REAL NOT NULL,
        updated REAL NOT NULL
    );
    CREATE TABLE messages (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        chat_id TEXT NOT NULL REFERENCES chats ON DELETE CASCADE,
        parent_id TEXT,
        role TEXT NOT NULL,
        content TEXT NOT NULL,
        reasoning TEXT NOT NULL,
        making TEXT,
        created REAL NOT NULL
    );
    CREATE INDEX messages_by_chat ON messages (chat_id);
    """,
    """
    ALTER TABLE chats ADD draft_attachments TEXT NOT NULL DEFAULT '[]';
    ALTER TABLE chats ADD pinned INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE chats ADD deleted INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE messages ADD attachments TEXT NOT NULL DEFAULT '[]';
    -- Padded, so that a run of three characters begins at every character.
    CREATE VIEW padded_text AS SELECT number, content || '  ' AS content FROM messages;
    CREATE VIRTUAL TABLE message_text USING fts5 (
        content, content = padded_text, content_rowid = number, tokenize = trigram, columnsize = 0
    );
    CREATE VIRTUAL TABLE message_runs USING fts5vocab (message_text, instance);
    INSERT INTO message_text (message_text) VALUES ('rebuild');
    CREATE TRIGGER message_added AFTER INSERT ON messages BEGIN
        INSERT INTO message_text (rowid, content) VALUES (new.number, new.content || '  ');
    END;
    CREATE TRIGGER message_removed AFTER DELETE ON messages BEGIN
        INSERT INTO message_text (message_text, rowid, content)
        VALUES ('delete', old.number, old.content || '  ');
    END;
    CREATE TRIGGER message_changed AFTER UPDATE ON messages WHEN old.content != new.content BEGIN
        INSERT INTO message_text (message_text, rowid, content)
        VALUES ('delete', old.number, old.content || '  ');
        INSERT INTO message_text (rowid, content) VALUES (new.number, new.content || '  ');
    END;
    CREATE TABLE traces (
        message_id TEXT NOT NULL UNIQUE REFERENCES messages (id) ON DELETE CASCADE,
        data BLOB NOT NULL
    );
    """,
]


def connect(file: Path, patience_s: float = 0.2) -> sqlite3.Connection:
    try:
        return _connect(file, "NORMAL", patience_s)
    except sqlite3.OperationalError:
        # On a full disk SQLite can't make its shared index. A sole reader needs none.
        return _connect(file, "EXCLUSIVE", patience_s)


def tolerant_text(stored: bytes) -> str:
    return stored.decode(errors="replace")


def _connect(file: Path, locking: str, patience_s: float) -> sqlite3.Connection:
    with ExitStack() as on_failure:
        connection = sqlite3.connect(file, timeout=patience_s)
        on_failure.callback(connection.close)
        connection.row_factory = sqlite3.Row
        connection.text_factory = tolerant_text
        connection.execute(f"PRAGMA locking_mode = {locking}")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise StoreError(f"{file} was saved by a newer Tokenglass. Update the app to open it.")
        # A commit survives a killed process without waiting for the disk; deleted rows are wiped.
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;"
        )
        for reached, script in enumerate(MIGRATIONS[version:], start=version + 1):
            connection.executescript(
                f"BEGIN; {script}; PRAGMA application_id = {APPLICATION_ID};"
                f"PRAGMA user_version = {reached}; COMMIT;"
            )
        on_failure.pop_all()
    return connection
