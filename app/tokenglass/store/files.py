"""The `files` table, which holds each document's text and each picture once, by its SHA-256."""

import hashlib
import sqlite3
from collections.abc import Iterable
from functools import cache

from tokenglass.core.messages import Attachment
from tokenglass.store.parts import ReadFile

IS_UNUSED = "hash NOT IN (SELECT hash FROM used_files)"


def file_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def add_files(db: sqlite3.Connection, attachments: Iterable[Attachment]) -> None:
    """Store those that are new. Call it in the transaction that writes what refers to them."""
    for attachment in attachments:
        name = attachment.digest.hex()
        if not db.execute("SELECT 1 FROM files WHERE hash = ?", [name]).fetchone():
            data = attachment.data
            db.execute("INSERT INTO files VALUES (?, ?, ?)", [name, len(data), data])


def file_reader(db: sqlite3.Connection) -> ReadFile:
    """Return a function that reads each file only once."""

    @cache
    def read(name: str) -> bytes | None:
        row = db.execute("SELECT CAST(data AS BLOB) FROM files WHERE hash = ?", [name]).fetchone()
        return row[0] if row else None

    return read


def unused_files(db: sqlite3.Connection) -> list[str]:
    """List the hashes of those that no message, draft or assistant refers to."""
    return [row[0] for row in db.execute(f"SELECT hash FROM files WHERE {IS_UNUSED}")]


def files_are_whole(db: sqlite3.Connection) -> bool:
    rows = db.execute("SELECT hash, CAST(data AS BLOB) FROM files")
    return all(file_hash(data or b"") == name for name, data in rows)
