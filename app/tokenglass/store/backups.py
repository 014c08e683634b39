"""Automatic backups: copies of the chats and messages, without the traces and the search index."""

import os
import sqlite3
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from tokenglass.core.private_files import create_private
from tokenglass.store.deletions import Deletions
from tokenglass.store.home import BACKUPS

NAME = "chats-%Y%m%d-%H%M%S.db"  # in UTC
NEWEST_KEPT = 3  # besides the last one of each day
KEPT_DAYS = 7
ABANDONED_AFTER_S = 600
COPIES = {
    "chats": "SELECT * FROM main.chats WHERE NOT deleted",
    "messages": "SELECT * FROM main.messages WHERE +chat_id IN (SELECT id FROM backup.chats)",
}


class Backup(NamedTuple):
    made: datetime
    file: Path

    @property
    def label(self) -> str:
        return self.made.astimezone().strftime("%d %b %Y, %H:%M").lstrip("0")


def list_backups(home: Path) -> list[Backup]:
    """List the backups, the newest first."""
    found = []
    for file in (home / BACKUPS).glob("*.db"):
        with suppress(ValueError):
            found.append(Backup(datetime.strptime(file.name, NAME).replace(tzinfo=UTC), file))
    return sorted(found, reverse=True)


def backup_is_due(database: Path, interval_s: float) -> bool:
    """Tell whether the chats have changed since the last backup, and that is old enough."""
    backups = list_backups(database.parent)
    if not backups:
        return True
    made = backups[0].file.stat().st_mtime
    if made > time.time():  # the clock was set back
        return True
    files = (database, Path(f"{database}-wal"))
    written = [file.stat() for file in files if file.exists()]
    has_changed = any(status.st_size and status.st_mtime >= made for status in written)
    return has_changed and time.time() - made >= interval_s


def make_backup(db: sqlite3.Connection, home: Path) -> None:
    """Write a backup, whole or not at all. Others can go on writing to the database."""
    began = time.time()
    folder = home / BACKUPS
    folder.mkdir(0o700, exist_ok=True)
    partial = folder / f"{os.getpid()}.partial"
    partial.unlink(missing_ok=True)
    create_private(partial)
    try:
        _copy(db, partial)
        os.utime(partial, (began, began))  # what is saved meanwhile counts as a later change
        partial.replace(folder / datetime.fromtimestamp(began, UTC).strftime(NAME))
    finally:
        partial.unlink(missing_ok=True)


def holds_lost_chats(home: Path) -> bool:
    """Tell whether a backup has a chat that nobody deleted. It is for an empty database."""
    deleted = set(Deletions(home).ids())
    return any(_ids(backup, "chats") - deleted for backup in list_backups(home))


def rotate_backups(home: Path) -> None:
    """Delete the backups that are no longer kept. The newest always is."""
    now = datetime.now(UTC)
    backups = list_backups(home)
    days = set()
    kept: list[Backup] = []
    for place, backup in enumerate(backups):
        day = backup.made.astimezone().date()
        is_wanted = (place < NEWEST_KEPT or day not in days) and (
            now - backup.made
        ).days < KEPT_DAYS
        days.add(day)
        is_recent = (now - backups[place - 1].made).days < KEPT_DAYS
        if not place or is_wanted or _is_last_copy(backup, kept, is_recent):
            kept.append(backup)
    for backup in set(backups) - set(kept):
        backup.file.unlink(missing_ok=True)
    for partial in (home / BACKUPS).glob("*.partial"):
        with suppress(FileNotFoundError):
            if time.time() - partial.stat().st_mtime > ABANDONED_AFTER_S:
                partial.unlink()


def _is_last_copy(backup: Backup, newer: list[Backup], is_recent: bool) -> bool:
    """Tell whether it must be kept for what no newer one has.

    That is any chat or message while its loss `is_recent`, and for good a chat that nobody deleted.
    """
    for table in COPIES if is_recent else ("chats",):
        lost = _ids(backup, table)
        if not is_recent:
            lost -= set(Deletions(backup.file.parents[1]).ids())
        for other in reversed(newer):
            lost = lost and lost - _ids(other, table)
        if lost:
            return True
    return False


def _ids(backup: Backup, table: str) -> set[str]:
    """Return the ids of its chats or messages; none if it is damaged."""
    address = f"{backup.file.absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as db:
        return {row[0] for row in db.execute(f"SELECT id FROM {table}")}
    return set()


def _copy(db: sqlite3.Connection, file: Path) -> None:
    with closing(sqlite3.connect(file)) as empty:
        empty.execute("PRAGMA journal_mode = OFF")
        for table in COPIES:
            query = "SELECT sql FROM sqlite_master WHERE name = ?"
            empty.execute(db.execute(query, [table]).fetchone()[0])
    db.execute("ATTACH ? AS backup", [os.fsencode(file)])
    try:
        db.execute("PRAGMA backup.journal_mode = MEMORY")
        with db:
            for table, query in COPIES.items():
                db.execute(f"INSERT INTO backup.{table} {query}")
    finally:
        db.execute("DETACH backup")
