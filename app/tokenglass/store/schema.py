"""The database's tables, and how to reach them from any earlier version."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from types import NoneType
from typing import NamedTuple

from tokenglass.core.errors import StoreError
from tokenglass.core.private_files import create_private, make_private
from tokenglass.store.files import add_files
from tokenglass.store.home import with_companions
from tokenglass.store.parts import NO_PARTS, upgrade_column
from tokenglass.store.tool_choices import choose_tools_for_chats

APPLICATION_ID = 0x544B474C  # "TKGL"
MAX_VERSION = 1000  # a higher number is damage
DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

# Entry n takes version n to n + 1. A released entry never changes.
# Recovery reads the rows of every version, so columns are only ever added, at a table's end.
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
    """
    ALTER TABLE chats ADD folder TEXT NOT NULL DEFAULT '';
    ALTER TABLE chats ADD setup TEXT NOT NULL DEFAULT '{}';
    """,
    """
    CREATE TABLE files (hash TEXT PRIMARY KEY, size INTEGER NOT NULL, data BLOB NOT NULL);
    CREATE TABLE assistants (
        id TEXT PRIMARY KEY,
        name TEXT NOT NULL,
        system_prompt TEXT NOT NULL,
        setup TEXT NOT NULL DEFAULT '{}',
        attachments TEXT NOT NULL DEFAULT '[]'
    );
    -- Its one row is the chat that has no message yet.
    CREATE TABLE new_chat (
        id INTEGER PRIMARY KEY,
        system_prompt TEXT NOT NULL,
        draft TEXT NOT NULL,
        setup TEXT NOT NULL DEFAULT '{}',
        draft_attachments TEXT NOT NULL DEFAULT '[]'
    );
    -- 1,024 was the default limit, which is now none.
    UPDATE chats SET setup = json_remove(setup, '$.decoding.max_tokens')
    WHERE CASE WHEN json_valid(setup) THEN json_extract(setup, '$.decoding.max_tokens') END = 1024;
    CREATE INDEX messages_with_parts ON messages (role) WHERE attachments != '[]';
    CREATE VIEW used_files AS SELECT part.value AS hash FROM (
        SELECT attachments AS parts FROM messages INDEXED BY messages_with_parts
            WHERE attachments != '[]'
        UNION ALL SELECT draft_attachments FROM chats WHERE draft_attachments != '[]'
        UNION ALL SELECT draft_attachments FROM new_chat
        UNION ALL SELECT attachments FROM assistants
    ), json_tree(CASE WHEN json_valid(parts) THEN parts END) AS part
    WHERE part.key = 'file' AND part.type = 'text';
    DROP TRIGGER message_changed;
    CREATE TRIGGER message_changed AFTER UPDATE ON messages
    WHEN old.content != new.content OR old.number != new.number BEGIN
        INSERT INTO message_text (message_text, rowid, content)
        VALUES ('delete', old.number, old.content || '  ');
        INSERT INTO message_text (rowid, content) VALUES (new.number, new.content || '  ');
    END;
    """,
]
VERSION = len(MIGRATIONS)
FIRST_WITH_FILES = 4
# The column of each table that lists parts, as parts.py writes them.
PART_COLUMNS = {
    "chats": "draft_attachments",
    "messages": "attachments",
    "assistants": "attachments",
    "new_chat": "draft_attachments",
}
IN_BACKUPS = (*PART_COLUMNS, "files", "messages_with_parts", "used_files")
# SQLite stores a whole REAL as an integer.
STORED_TYPES = {"TEXT": (str,), "BLOB": (bytes,), "REAL": (float, int), "INTEGER": (int,)}


class Column(NamedTuple):
    name: str
    types: tuple[type, ...]  # that its value can have on a page
    default: object
    is_rowid: bool
    ends_a_version: bool  # it was its table's last, after some migration


class Damaged(sqlite3.DatabaseError):
    """Damage that SQLite doesn't report as such."""


def is_damage(error: Exception) -> bool:
    return isinstance(error, Damaged) or _code(error) in DAMAGE_CODES


@contextmanager
def indexing_at_the_end(db: sqlite3.Connection) -> Iterator[None]:
    """Wrap the adding of many messages: indexing them one by one takes several times as long."""
    (trigger,) = db.execute("SELECT sql FROM sqlite_master WHERE name = 'message_added'").fetchone()
    db.execute("DROP TRIGGER message_added")
    yield
    db.execute("INSERT INTO message_text (message_text) VALUES ('rebuild')")
    db.execute(trigger)


def version_of(file: Path) -> int:
    """Read the version in a copy's header. Backups of release 0.2 have 0."""
    with file.open("rb") as stream:
        header = stream.read(100)
    return int.from_bytes(header[60:64]) if header.startswith(b"SQLite format 3") else 0


def is_newer(file: Path) -> bool:
    with suppress(FileNotFoundError):
        return VERSION < version_of(file) <= MAX_VERSION
    return False


def refuse_newer(file: Path) -> None:
    if is_newer(file):
        raise _newer_error(file)


def create_backup_tables(empty: sqlite3.Connection) -> None:
    statements = (sql for (_, name), sql in _expected_objects().items() if name in IN_BACKUPS)
    empty.executescript(
        f"PRAGMA journal_mode = OFF; BEGIN; {';'.join(statements)};"
        f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}; COMMIT;"
    )


@cache
def table_shapes() -> dict[str, list[Column]]:
    """Describe the columns of each table that has rows on table pages, SQLite's own included."""
    tables = (
        "SELECT 'sqlite_master' UNION SELECT name FROM sqlite_master WHERE type = 'table'"
        " AND rootpage AND sql NOT LIKE '%WITHOUT ROWID'"
    )
    shapes: dict[str, list[Column]] = {}
    with closing(sqlite3.connect(":memory:")) as db:
        for script in MIGRATIONS:
            db.executescript(script)
            for (table,) in db.execute(tables).fetchall():
                columns = shapes.setdefault(table, [])
                described = db.execute("SELECT * FROM pragma_table_info(?)", [table]).fetchall()
                columns += [_column(db, *each[1:]) for each in described[len(columns) :]]
                columns[-1] = columns[-1]._replace(ends_a_version=True)
    return shapes


def _column(
    db: sqlite3.Connection, name: str, kind: str, is_required: int, default: str | None, is_key: int
) -> Column:
    if is_key and kind == "INTEGER":  # its value is the row's id, so it isn't stored again
        return Column(name, (NoneType,), None, is_rowid=True, ends_a_version=False)
    types: tuple[type, ...] = STORED_TYPES.get(kind.upper(), (int,))
    value = types[0]() if is_required or is_key else None
    if default:
        (value,) = db.execute(f"SELECT {default}").fetchone()
    types += () if is_required or is_key else (NoneType,)
    return Column(name, types, value, is_rowid=False, ends_a_version=False)


def _newer_error(file: Path) -> StoreError:
    return StoreError(f"{file} was saved by a newer Tokenglass. Update the app to open it.")


def connect(file: Path, patience_s: float = 0.2) -> sqlite3.Connection:
    create_private(file)  # SQLite gives new companions the database's mode
    for companion in with_companions(file):
        make_private(companion)
    try:
        return _connect_somehow(file, patience_s)
    except UnicodeDecodeError as error:  # SQLite's complaint quotes a garbled schema
        raise Damaged("its schema is garbled") from error
    except sqlite3.DatabaseError as error:
        if _code(error) == sqlite3.SQLITE_ERROR:  # such as a missing table or an unknown format
            raise Damaged(str(error)) from error
        raise


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _connect_somehow(file: Path, patience_s: float) -> sqlite3.Connection:
    try:
        return _connect(file, "NORMAL", patience_s)
    except sqlite3.OperationalError:
        # On a full disk SQLite can't make its shared index. A sole reader needs none.
        return _connect(file, "EXCLUSIVE", patience_s)


def _tolerant_text(stored: bytes) -> str:
    return stored.decode(errors="replace")


def _connect(file: Path, locking: str, patience_s: float) -> sqlite3.Connection:
    with ExitStack() as on_failure:
        # A transaction that reads first, as the search index's triggers do, can't wait for a lock.
        connection = sqlite3.connect(file, timeout=patience_s, isolation_level="IMMEDIATE")
        on_failure.callback(connection.close)
        connection.row_factory = sqlite3.Row
        connection.text_factory = _tolerant_text
        connection.execute(f"PRAGMA locking_mode = {locking}")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if not 0 <= version <= MAX_VERSION:
            raise Damaged("its version is garbled")
        if version > VERSION:
            raise _newer_error(file)
        # A commit survives a killed process without waiting for the disk; deleted rows are wiped.
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;"
        )
        if version < VERSION:
            _migrate(connection)
        _probe(connection)
        on_failure.pop_all()
    return connection


def _migrate(db: sqlite3.Connection) -> None:
    """Reach today's version in one transaction, so that a kill leaves the old one whole."""
    has_moved_files = False
    with db:
        db.execute("BEGIN IMMEDIATE")
        (version,) = db.execute("PRAGMA user_version").fetchone()  # another process may be ahead
        for reached, script in enumerate(MIGRATIONS[version:], start=version + 1):
            for statement in _statements(script):
                db.execute(statement)
            if reached == FIRST_WITH_FILES:
                has_moved_files = _move_inline_files(db)
                choose_tools_for_chats(db)
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {reached}")
    if has_moved_files:
        with suppress(sqlite3.OperationalError):  # it only gives back the room that they took
            db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")


def _statements(script: str) -> Iterator[str]:
    """Split a script, since `executescript` would end the transaction."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""


def _move_inline_files(db: sqlite3.Connection) -> bool:
    """Move documents and pictures from rows to the `files` table. Tell whether there were any."""
    for table, column in PART_COLUMNS.items():
        found = db.execute(f"SELECT rowid FROM {table} WHERE {column} != '{NO_PARTS}'").fetchall()
        for (rowid,) in found:
            (old,) = db.execute(f"SELECT {column} FROM {table} WHERE rowid = ?", [rowid]).fetchone()
            with suppress(ValueError):  # the check for damage finds it, and a backup may have it
                new, attachments = upgrade_column(old)
                add_files(db, attachments)
                db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", [new, rowid])
    return bool(db.execute("SELECT 1 FROM files").fetchone())


def _probe(connection: sqlite3.Connection) -> None:
    """Check the schema and the top of each table, so that damage there is found at the start."""
    objects = _objects_of(connection)
    # A garbled `used_files` would have files erased that are in use.
    view = "view", "used_files"
    is_whole = _expected_objects().keys() <= objects.keys()
    if not is_whole or objects[view] != _expected_objects()[view]:
        raise Damaged("its schema is garbled")
    for table, columns in table_shapes().items():
        names = ", ".join(column.name for column in columns)
        connection.execute(f"SELECT {names} FROM {table} LIMIT 0")
        connection.execute(f"SELECT max(rowid) FROM {table} NOT INDEXED").fetchone()


@cache
def _expected_objects() -> dict[tuple[str, str], str]:
    with closing(sqlite3.connect(":memory:")) as empty:
        empty.executescript("".join(MIGRATIONS))
        return _objects_of(empty)


def _objects_of(connection: sqlite3.Connection) -> dict[tuple[str, str], str]:
    """Return the SQL of each table, view, index and trigger, by its type and name."""
    rows = connection.execute("SELECT type, name, sql FROM sqlite_master")
    return {(kind, name): sql for kind, name, sql in rows}
