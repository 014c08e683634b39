"""The files in the folder for chats and settings."""

import os
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil

DATABASE = "chats.db"
SETTINGS = "settings.json"
SETTINGS_VERSION = 2
MCP_SERVERS = "mcp.json"
BACKUPS = "backups"
ASSISTANTS = "assistants"  # of release 0.2, until they are moved into the database
DELETIONS = "deleted-chats.txt"
WINDOW_LOCK = "window.lock"
COMPANIONS = ("-wal", "-shm")  # the suffixes of the files that SQLite keeps beside a database
CLOCK_SLACK_S = 60


def with_companions(database: Path) -> list[Path]:
    return [database, *(Path(f"{database}{suffix}") for suffix in COMPANIONS)]


def is_data_file(file: Path, home: Path) -> bool:
    """Tell whether a path leads, in any way, to a file that holds or guards the user's data."""
    own = [
        home / name
        for name in (SETTINGS, MCP_SERVERS, DELETIONS, WINDOW_LOCK, f"{DATABASE}-journal")
    ]
    own += with_companions(home / DATABASE)
    own += (home / BACKUPS).glob("*.db")
    own += (home / BACKUPS).glob("*.json")
    own += (home / ASSISTANTS).glob("*.json")
    return any(is_same_file(file, each) for each in own)


def is_same_file(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:  # one of them doesn't exist yet
        return os.path.realpath(one) == os.path.realpath(other)


def window_is_open(home: Path) -> bool:
    """Tell whether the process that the window's lock names still runs."""
    lock = home / WINDOW_LOCK
    try:
        process = psutil.Process(int(lock.read_bytes().split()[0]))
        is_older = process.create_time() < lock.stat().st_mtime + CLOCK_SLACK_S  # ids are reused
        return is_older and process.status() != psutil.STATUS_ZOMBIE
    except psutil.AccessDenied:
        return True
    except (OSError, ValueError, IndexError, OverflowError, psutil.Error):
        return False


def damaged_name(file: Path) -> Path:
    """Return a free name under which to keep a damaged file."""
    stem = f"{file.stem}-damaged-{time.strftime('%Y%m%d')}"
    names = (file.with_stem(f"{stem}-{number}") for number in count(1))
    return next(name for name in names if not name.exists())


def damaged_copies(file: Path) -> list[Path]:
    return sorted(file.parent.glob(f"{file.stem}-damaged-*{file.suffix}"))


def set_aside(file: Path) -> Path:
    """Move a damaged file, with SQLite's companions, and return its new name."""
    target = damaged_name(file)
    for suffix in COMPANIONS:
        with suppress(FileNotFoundError):
            Path(f"{file}{suffix}").rename(f"{target}{suffix}")
    return file.rename(target)
