"""The search index: each document's passages, their words, and their vectors.

It lives in the cache folder. A document is known by the hashes of its text and its name, so one
that hasn't changed is never indexed again, whichever chat has it.
"""

import hashlib
import json
import re
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenglass.core.errors import TokenglassError
from tokenglass.core.messages import Document
from tokenglass.core.paths import cache_folder
from tokenglass.core.private_files import create_private
from tokenglass.core.sources import Passage
from tokenglass.documents.passages import for_search, split
from tokenglass.documents.tables.finding import long_tables_in, table_at
from tokenglass.text.sentences import Extent

VERSION = 2  # raise it when the splitting, the words or the embedding model change
KEPT_UNUSED_S = 30 * 24 * 3600
WAIT_FOR_OTHERS_S = 60
MOST_TERMS = 64
EMBEDDED_ROWS = 30_000  # characters of a table. Its later rows are found by their words.
IN_MEMORY = "file:/documents?vfs=memdb"  # shared by this process's connections
SCHEMA = """
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS documents (id INTEGER PRIMARY KEY, digest TEXT UNIQUE, used REAL);
CREATE TABLE IF NOT EXISTS passages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, document INTEGER, start INTEGER, end INTEGER,
    has_meaning INTEGER
);
CREATE INDEX IF NOT EXISTS by_document ON passages (document);
CREATE TABLE IF NOT EXISTS vectors (passage INTEGER PRIMARY KEY, vector BLOB);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(text, tokenize = 'porter unicode61');
"""
WORD = re.compile(r"[^\s!-/:-@\[-`{-~\x00\u2010-\u206f\u3000-\u3003\uff01-\uff0f\uff1a-\uff1f]+")
# Scripts that put no spaces between words: Thai, Japanese and Chinese; and Korean, for its endings.
UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]{2,}")


class Entry(NamedTuple):
    id: int
    passage: Passage  # an empty one stands for the table that begins there
    has_meaning: bool  # it gets a vector
    vector: bytes | None


class DamagedIndex(Exception):
    """It has been deleted, so another try begins afresh."""


class UnwritableIndex(TokenglassError):
    """Its disk is full or read-only."""


def index_file() -> Path:
    return cache_folder() / f"documents-{VERSION}.db"


class Index:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def entries(self, document: Document, number: int) -> list[Entry]:
        """List a document's passages, and index its words if it is new."""
        digest = _digest(document)
        if not (found := self._find(digest)):
            passages = [*_searched(document)]
            with self._writing() as database:
                if not self._find(digest):  # another thread or process may have been quicker
                    _insert(database, digest, passages)
            found = self._find(digest)
        assert found
        if time.time() - found[1] > 24 * 3600:
            with self._writing() as database:
                database.execute(
                    "UPDATE documents SET used = ? WHERE id = ?", (time.time(), found[0])
                )
        rows = self._database.execute(
            "SELECT id, start, end, has_meaning, vector FROM passages "
            "LEFT JOIN vectors ON passage = id WHERE document = ? ORDER BY id",
            found[:1],
        )
        return [Entry(row, Passage(number, start, end), *rest) for row, start, end, *rest in rows]

    def having_words(self, query: str) -> list[NDArray[np.int64]]:
        """Return, for each word of the query, the ids of the entries that have it."""
        words = [*dict.fromkeys(WORD.findall(_spaced(query).lower()))]
        if len(words) > MOST_TERMS:  # a long message tends to ask at one of its ends
            words = words[: MOST_TERMS // 2] + words[-MOST_TERMS // 2 :]
        listing = "SELECT json_group_array(rowid) FROM words(?)"
        found = (self._database.execute(listing, (f'"{word}"',)).fetchone() for word in words)
        return [np.array(json.loads(ids), np.int64) for (ids,) in found]

    def stamp(self) -> tuple[object, ...]:
        """Return a value that changes whenever a document is added or forgotten."""
        return tuple(
            self._database.execute("SELECT count(*), total(used) FROM documents").fetchone()
        )

    def add_vectors(self, vectors: Iterable[tuple[int, bytes]]) -> None:
        with self._writing() as database:  # unless the document has been forgotten meanwhile
            database.executemany(
                "INSERT OR REPLACE INTO vectors SELECT id, ? FROM passages WHERE id = ?",
                ((vector, entry) for entry, vector in vectors),
            )

    def forget(self, hashes: Sequence[str]) -> None:
        """Erase the documents whose texts have these hashes, and those that were long unused."""
        gone = self._database.execute(
            "SELECT id FROM documents WHERE used < ?"
            " OR substr(digest, 1, 64) IN (SELECT value FROM json_each(?))",
            (time.time() - KEPT_UNUSED_S, json.dumps(hashes)),
        ).fetchall()
        if not gone:
            return
        its_passages = "(SELECT id FROM passages WHERE document = ?)"
        with self._writing() as database:
            database.executemany(f"DELETE FROM words WHERE rowid IN {its_passages}", gone)
            database.executemany(f"DELETE FROM vectors WHERE passage IN {its_passages}", gone)
            database.executemany("DELETE FROM passages WHERE document = ?", gone)
            database.executemany("DELETE FROM documents WHERE id = ?", gone)
            database.execute("INSERT INTO words (words) VALUES ('optimize')")  # drops the words
        self._database.execute("VACUUM")  # secure_delete misses what moving a row leaves behind

    def _find(self, digest: str) -> tuple[int, float] | None:
        query = "SELECT id, used FROM documents WHERE digest = ?"
        found: tuple[int, float] | None = self._database.execute(query, (digest,)).fetchone()
        return found

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield self._database


@contextmanager
def open_index(in_memory: bool = False) -> Iterator[Index]:
    """Open it for one piece of work, on one thread. Temporary chats have one in memory."""
    if in_memory:
        _lasting_connection()
        with closing(_connect_in_memory()) as database:
            yield Index(database)
        return
    file = index_file()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        create_private(file)
        _delete_earlier_versions()
        with closing(sqlite3.connect(file, WAIT_FOR_OTHERS_S, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = OFF")  # it can be made again
            database.executescript(SCHEMA)
            yield Index(database)
    except (OSError, sqlite3.Error) as error:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            with suppress(OSError):
                file.unlink()
                raise DamagedIndex from error
        raise UnwritableIndex(f"The search index, {file}, can't be written: {error}.") from error


def _connect_in_memory() -> sqlite3.Connection:
    database = sqlite3.connect(IN_MEMORY, WAIT_FOR_OTHERS_S, isolation_level=None, uri=True)
    database.executescript(f"PRAGMA temp_store = MEMORY; {SCHEMA}")
    return database


@cache
def _lasting_connection() -> sqlite3.Connection:
    """SQLite frees a database in memory when its last connection closes."""
    return _connect_in_memory()


def forget_files(hashes: Sequence[str]) -> None:
    """Erase the documents whose texts have these SHA-256 hashes."""
    _delete_earlier_versions()
    if hashes and index_file().exists():
        try:
            with suppress(DamagedIndex), open_index() as index:
                index.forget(hashes)
        except UnwritableIndex:  # erasing a part takes room, and the whole can be made again
            with suppress(OSError):
                index_file().unlink()
                Path(f"{index_file()}-journal").unlink()


def _delete_earlier_versions() -> None:
    for version in range(1, VERSION):
        for file in cache_folder().glob(f"documents-{version}.db*"):
            with suppress(OSError):
                file.unlink()


def _searched(document: Document) -> Iterator[tuple[Extent, bool, str]]:
    """Yield each entry's extent, whether it gets a vector, and its words."""
    tables = [(table.extent[0],) * 2 for table in long_tables_in(document)]
    for start, end in sorted([*split(document), *tables]):
        table = table_at(document, start)
        if table and start - table.extent[0] > EMBEDDED_ROWS:
            yield (start, end), False, _spaced(document.text[start:end])
        else:
            yield (start, end), True, _spaced(for_search(document, (start, end)))


def _insert(
    database: sqlite3.Connection, digest: str, passages: Iterable[tuple[Extent, bool, str]]
) -> None:
    added = database.execute("INSERT INTO documents VALUES (NULL, ?, ?)", (digest, time.time()))
    for extent, has_meaning, text in passages:
        values = added.lastrowid, *extent, has_meaning
        row = database.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?)", values)
        database.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (row.lastrowid, text))


def _digest(document: Document) -> str:
    layout = hashlib.sha256(f"{document.name}\0{document.pages}".encode())
    return f"{document.digest.hex()}:{layout.hexdigest()}"


def _spaced(text: str) -> str:
    """Write unspaced scripts as overlapping pairs of characters, which stand in for words."""

    def pairs(run: re.Match[str]) -> str:
        return f" {' '.join(run[0][at : at + 2] for at in range(len(run[0]) - 1))} "

    return UNSPACED.sub(pairs, text)
