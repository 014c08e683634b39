"""Automatic backups of the database, the settings and the list of MCP servers.

A backup of the database has its tables, without the traces, the search index and the draft of a
new chat. A backup of a JSON file is a plain copy, but for MCP servers' secrets.
"""

import json
import os
import sqlite3
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from tokenglass.core.errors import TokenglassError
from tokenglass.core.mcp_json import plain_json, without_secrets
from tokenglass.core.private_files import create_private, write_private
from tokenglass.core.textfiles import decode_text
from tokenglass.store.deletions import Deletions
from tokenglass.store.home import (
    BACKUPS,
    DATABASE,
    MCP_SERVERS,
    SETTINGS,
    SETTINGS_VERSION,
    set_aside,
)
from tokenglass.store.schema import create_backup_tables, is_newer

DATE = "%Y%m%d-%H%M%S"  # in UTC
NEWEST_KEPT = 3  # besides the last one of each day
KEPT_DAYS = 7
ABANDONED_AFTER_S = 600
JSON_FILES = {SETTINGS: "Your settings were", MCP_SERVERS: "Your list of MCP servers was"}
# Each table whose rows can be lost, with the column that names what a row is deleted with.
OWNERS = {"chats": "id", "assistants": "id", "messages": "chat_id"}


class Backup(NamedTuple):
    made: datetime
    file: Path

    @property
    def label(self) -> str:
        return self.made.astimezone().strftime("%d %b %Y, %H:%M").lstrip("0")


def name_pattern(original: str = DATABASE) -> str:
    return original.replace(".", f"-{DATE}.")


def list_backups(home: Path, original: str = DATABASE) -> list[Backup]:
    """List the backups of a file in the home folder, the newest first."""
    found = []
    for file in (home / BACKUPS).glob(original.replace(".", "-*.")):
        with suppress(ValueError):
            made = datetime.strptime(file.name, name_pattern(original))
            found.append(Backup(made.replace(tzinfo=UTC), file))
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


def new_partial(home: Path) -> Path:
    """Create the empty file in which this process builds a backup."""
    (home / BACKUPS).mkdir(0o700, exist_ok=True)
    partial = home / BACKUPS / f"{os.getpid()}.partial"
    partial.unlink(missing_ok=True)
    create_private(partial)
    return partial


def make_backup(db: sqlite3.Connection, home: Path) -> None:
    """Write a backup, whole or not at all. Others can go on writing to the database."""
    began = time.time()
    partial = new_partial(home)
    try:
        _copy(db, partial)
        with suppress(FileNotFoundError):  # another process erased it, for what it may hold
            os.utime(partial, (began, began))  # what is saved meanwhile counts as a later change
            partial.replace(_backup_name(home, DATABASE, began))
    finally:
        partial.unlink(missing_ok=True)


def holds_lost_rows(home: Path, present: set[str]) -> bool:
    """Tell whether a backup has a chat or an assistant that is neither present nor deleted."""
    known = present | Deletions(home).ids()
    tables = ("chats", "assistants")
    return any(_ids(backup, table, known) for backup in list_backups(home) for table in tables)


def rotate_backups(home: Path) -> None:
    """Delete the database's backups that are no longer kept. The newest always is."""
    now = datetime.now(UTC)
    days = set()
    kept: list[Backup] = []
    for place, backup in enumerate(list_backups(home)):
        day = backup.made.astimezone().date()
        is_recent = (now - backup.made).days < KEPT_DAYS
        is_wanted = is_recent and (place < NEWEST_KEPT or day not in days)
        days.add(day)
        if not place or is_wanted or is_newer(backup.file) or _is_last_copy(backup, kept, home):
            kept.append(backup)
        else:
            backup.file.unlink(missing_ok=True)
    for partial in (home / BACKUPS).glob("*.partial"):
        with suppress(FileNotFoundError):
            if time.time() - partial.stat().st_mtime > ABANDONED_AFTER_S:
                partial.unlink()


def back_up_json_files(home: Path, interval_s: float) -> None:
    """Copy those that have changed. A copy is kept until its successor is `KEPT_DAYS` old."""
    now = datetime.now(UTC)
    for name in JSON_FILES:
        backups = list_backups(home, name)
        text = _json_text(home / name)
        if name == MCP_SERVERS:
            text = without_secrets(text)
        is_due = not backups or (
            not 0 <= (now - backups[0].made).total_seconds() < interval_s
            and text != _json_text(backups[0].file)
        )
        if text and is_due and (name != SETTINGS or _are_todays_settings(text)):
            (home / BACKUPS).mkdir(0o700, exist_ok=True)
            write_private(_backup_name(home, name, now.timestamp()), text)
        for successor, backup in pairwise(backups):
            if (now - successor.made).days >= KEPT_DAYS:
                backup.file.unlink(missing_ok=True)


def restore_json_file(file: Path) -> list[str]:
    """Put back the newest backup of a file that is missing or damaged. Return any notice."""
    try:
        if _json_text(file):
            return []
        for backup in list_backups(file.parent, file.name):
            if text := _json_text(backup.file):
                kept = f" The damaged file is kept as {set_aside(file)}." if file.exists() else ""
                write_private(file, text)
                state = "damaged" if kept else "missing"
                restored = f"the backup of {backup.label} is restored"
                return [f"{JSON_FILES[file.name]} {state}, so {restored}.{kept}"]
    except (OSError, TokenglassError):  # reading the file itself tells the user why
        pass
    return []


def _json_text(file: Path) -> str:
    """Return the text of a JSON file or of its backup; none if it is missing or damaged."""
    try:
        text = decode_text(file.read_bytes(), file.name, may_guess=True)
        if file.name.startswith(Path(SETTINGS).stem):
            return text if isinstance(json.loads(text)["version"], int) else ""
        is_emptied = text.isspace()  # it has no servers
        return text if is_emptied or isinstance(json.loads(plain_json(text)), dict) else ""
    except (FileNotFoundError, ValueError, LookupError, TypeError, RecursionError, TokenglassError):
        return ""


def _are_todays_settings(text: str) -> bool:
    """Older settings hold a draft, which erasing would miss in a copy."""
    return bool(json.loads(text).get("version") == SETTINGS_VERSION)


def _backup_name(home: Path, original: str, moment: float) -> Path:
    return home / BACKUPS / datetime.fromtimestamp(moment, UTC).strftime(name_pattern(original))


def _is_last_copy(backup: Backup, newer: list[Backup], home: Path) -> bool:
    """Tell whether it has something that no newer one has, and that nobody deleted."""
    deleted = Deletions(home).ids()
    for table in OWNERS:
        lost = _ids(backup, table, deleted)
        for other in reversed(newer):
            lost = lost and lost - _ids(other, table, set())
        if lost:
            return True
    return False


def _ids(backup: Backup, table: str, left_out: set[str]) -> set[str]:
    """Return a table's ids, but for rows that are or belong to `left_out`; none if damaged."""
    address = f"{backup.file.absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as db:
        rows = db.execute(f"SELECT id, {OWNERS[table] if left_out else 'id'} FROM {table}")
        return {row[0] for row in rows if left_out.isdisjoint(row)}
    return set()


def _copy(db: sqlite3.Connection, file: Path) -> None:
    with closing(sqlite3.connect(file)) as empty:
        create_backup_tables(empty)
    db.execute("ATTACH ? AS backup", [os.fsencode(file)])
    try:
        db.execute("PRAGMA backup.journal_mode = MEMORY")
        with db:
            db.execute("BEGIN DEFERRED")  # so that it locks only the backup
            for table in OWNERS:
                db.execute(f"INSERT INTO backup.{table} SELECT * FROM main.{table}")
            db.execute(
                "INSERT INTO backup.files SELECT * FROM main.files"
                " WHERE hash IN (SELECT hash FROM backup.used_files)"
            )
    finally:
        db.execute("DETACH backup")
