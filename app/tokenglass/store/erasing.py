"""Erases the text of what was deleted for good: from the caches, the backups and the database.

Each step can be repeated, and a deletion is marked as erased only after the last. So whatever a
kill or a cancel interrupts is taken up by the next run.
"""

import json
import mmap
import os
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from threading import Event as CancelFlag

from tokenglass.core.cache_files import delete_cache_files
from tokenglass.core.errors import Cancelled, StoreError
from tokenglass.documents.index import forget_files
from tokenglass.store.backups import OWNERS, list_backups, new_partial
from tokenglass.store.database import STEPS_BETWEEN_LOOKS, ChatStore
from tokenglass.store.files import IS_UNUSED, unused_files
from tokenglass.store.home import BACKUPS, damaged_copies, with_companions
from tokenglass.store.salvage import read_salvage
from tokenglass.store.schema import VERSION, create_backup_tables, is_damage, is_newer, version_of

FILES = "files"  # stands in the list of deletions for files, whose hashes would tell what they were
MOST_LOOKED_FOR = 100  # ids, in a damaged copy. With more, it is taken to have one.
DELETED = "(SELECT value FROM json_each(:deleted))"
# These can quote a deleted message or hold a removed file, so a copy takes the database's values.
REFRESHED = {"chats": "title, draft, draft_attachments, setup", "assistants": "attachments"}


def erase_deleted(
    store: ChatStore, cancel: CancelFlag, before_locking: Callable[[], object] = bool
) -> None:
    """Leave no deleted text in any file. After `before_locking`, no one else can write a while."""
    deletions = store.deletions
    if not (store.transact(unused_files) or deletions.unerased()[0]):
        return

    def take_stock(db: sqlite3.Connection) -> tuple[list[str], list[str], int, str]:
        db.execute("BEGIN IMMEDIATE")  # a deletion is listed just before its rows go
        given = {"deleted": json.dumps([*deletions.ids()])}
        for table in OWNERS:
            back = db.execute(f"SELECT id FROM {table} WHERE id IN {DELETED}", given)
            deletions.restore([row[0] for row in back])
        if (files := unused_files(db)) and not deletions.unerased()[0]:
            deletions.add(FILES)
        return files, *deletions.unerased(), json.dumps([*deletions.ids()])

    def rewrite(db: sqlite3.Connection) -> bool:
        db.execute(f"DELETE FROM files WHERE hash IN {DELETED} AND {IS_UNUSED}", unused)
        db.execute("INSERT INTO message_text (message_text) VALUES ('optimize')")
        db.commit()
        db.execute("VACUUM")  # secure_delete misses the copies that moving a row leaves behind
        return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    files, ids, count, deleted = store.transact(take_stock)
    unused = {"deleted": json.dumps(files)}
    delete_cache_files(*ids)
    forget_files(files)
    failure = _erase_from_copies(store.file, deleted, {*ids, *files} - {FILES}, cancel)
    before_locking()
    is_rewritten = store.transact_until(cancel, rewrite)
    if failure:
        raise StoreError(failure)
    if is_rewritten:
        store.transact(lambda _: deletions.mark_erased(count))


def _erase_from_copies(database: Path, deleted: str, recent: set[str], cancel: CancelFlag) -> str:
    """Return why any copy failed. The others are done all the same."""
    home = database.parent
    for partial in (home / BACKUPS).glob("*.partial"):
        with suppress(OSError):
            partial.unlink()
    damaged = damaged_copies(database)
    failure = ""
    for file in [*(backup.file for backup in list_backups(home)), *damaged]:
        try:
            if file in damaged:
                if _mentions(file, recent):
                    _replace_copy(file, database, deleted, cancel, is_sound=False)
            elif not is_newer(file):
                _erase_from_backup(file, database, deleted, cancel)
        except FileNotFoundError:  # another process has rotated the backups
            pass
        except (OSError, sqlite3.Error) as error:
            failure = (
                f"Deleted text is still in {file}: {error}. "
                "Check that the disk has room and that the folder can be written."
            )
        if cancel.is_set():
            raise Cancelled
    return failure


def _erase_from_backup(file: Path, database: Path, deleted: str, cancel: CancelFlag) -> None:
    if version_of(file) == VERSION:
        try:
            if _is_stale(file, database, deleted):
                _replace_copy(file, database, deleted, cancel, is_sound=True)
            return
        except sqlite3.DatabaseError as error:
            if not is_damage(error):
                raise
    _replace_copy(file, database, deleted, cancel, is_sound=False)


def _mentions(damaged: Path, names: set[str]) -> bool:
    """Tell whether its bytes have any of these ids. If not, it is left exactly as it was found."""
    for file in with_companions(damaged):
        if file.exists() and file.stat().st_size:
            with (
                file.open("rb") as stream,
                mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
            ):
                if len(names) > MOST_LOOKED_FOR or any(data.find(n.encode()) >= 0 for n in names):
                    return True
    return False


def _is_stale(file: Path, database: Path, deleted: str) -> bool:
    tests = [f"{table} WHERE id IN {DELETED}" for table in OWNERS]
    tests += [f"{table} WHERE {_differs(table)}" for table in REFRESHED]
    with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)) as copy:
        copy.execute("ATTACH ? AS live", [os.fsencode(database.absolute())])
        given = {"deleted": deleted}
        return any(copy.execute(f"SELECT 1 FROM {test}", given).fetchone() for test in tests)


def _replace_copy(
    file: Path, database: Path, deleted: str, cancel: CancelFlag, is_sound: bool
) -> None:
    """Replace a copy, in one step, by one without what was deleted.

    One that is damaged, or from an earlier release, is first rebuilt from the rows on its pages.
    """
    made = file.stat()
    partial = new_partial(database.parent)
    try:
        if is_sound:
            shutil.copyfile(file, partial)
        with closing(sqlite3.connect(partial)) as copy:
            copy.set_progress_handler(cancel.is_set, STEPS_BETWEEN_LOOKS)
            copy.execute("PRAGMA journal_mode = OFF")
            if not is_sound:
                create_backup_tables(copy)
                read_salvage(file, cancel).insert_into(copy, (*OWNERS, "files"))
                copy.commit()
            copy.execute("ATTACH ? AS live", [os.fsencode(database)])
            _remove_rows(copy, deleted)
            copy.execute("VACUUM")
        os.utime(partial, ns=(made.st_atime_ns, made.st_mtime_ns))
        for companion in with_companions(file)[1:]:
            companion.unlink(missing_ok=True)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def _remove_rows(copy: sqlite3.Connection, deleted: str) -> None:
    thinned = f"chat_id IN (SELECT chat_id FROM main.messages WHERE id IN {DELETED})"
    relinked = "parent_id, making"
    statements = [
        f"UPDATE messages SET ({relinked}) = {_live('messages', relinked)}"
        f" WHERE {thinned} AND EXISTS {_live('messages', '1')}",
        f"UPDATE chats SET leaf_id = NULL WHERE leaf_id IN {DELETED}",
        *(
            f"DELETE FROM {table} WHERE id IN {DELETED} OR {owner} IN {DELETED}"
            for table, owner in OWNERS.items()
        ),
        *(
            f"UPDATE {table} SET ({columns}) = {_live(table, columns)} WHERE {_differs(table)}"
            for table, columns in REFRESHED.items()
        ),
        f"DELETE FROM files WHERE {IS_UNUSED}",
        "INSERT INTO files SELECT * FROM live.files WHERE hash IN"
        " (SELECT hash FROM main.used_files EXCEPT SELECT hash FROM main.files)",
    ]
    with copy:
        for statement in statements:
            copy.execute(statement, {"deleted": deleted})


def _live(table: str, columns: str) -> str:
    """Write the SQL for a row's values in the database."""
    return f"(SELECT {columns} FROM live.{table} AS now WHERE now.id = {table}.id)"


def _differs(table: str) -> str:
    return f"({REFRESHED[table]}) != {_live(table, REFRESHED[table])}"
