"""Remembers that a card failed, or that the app died while it waited for the card."""

import atexit
import json
import mmap
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from threading import current_thread, main_thread

from tokenglass.core.cache_files import read_checked, write_checked
from tokenglass.core.errors import GpuFailure
from tokenglass.runners.gpu.cards import Card

TO_RETRY = "To try it again, choose the runner gpu"
CRASHED = "Tokenglass crashed or was killed while using it"
_removers: list[Callable[[], None]] = []


@cache
def busy_mark(card: Card) -> Callable[[bool], None]:
    """Return what sets a byte in a mapped file. That costs nothing, and outlives a crash."""
    file = card.file(f"{_process(os.getpid())}.busy")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"\0")
        with file.open("r+b") as stream:
            mark = mmap.mmap(stream.fileno(), 1)
    except OSError:
        return lambda is_busy: None

    def remove() -> None:
        mark[0] = False
        with suppress(OSError):  # Windows keeps a mapped file, for the next start to remove
            file.unlink()

    _removers.append(remove)
    unmark_when_told_to_end()
    return lambda is_busy: mark.__setitem__(0, is_busy)


def unmark_when_told_to_end() -> None:
    """Keep a `timeout` or a closed terminal from counting against the card.

    Only the main thread can do this, so it must if another thread will open the card.
    """

    def end(number: int, _: object) -> None:
        remove_busy_marks()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    for name in ("SIGTERM", "SIGHUP") if current_thread() is main_thread() else ():
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, end)


@atexit.register
def remove_busy_marks() -> None:
    """Say that this process ends by its own will."""
    for remove in _removers:
        remove()


def note_failure(card: Card, cause: str, is_told: bool = False) -> None:
    write_checked(card.file("failure"), json.dumps([cause, is_told]).encode())


def last_failure(card: Card) -> tuple[str, bool] | None:
    """Return its cause, and whether a load has avoided the card since."""
    pattern = card.file("*.busy")
    for file in pattern.parent.glob(pattern.name):
        owner = file.suffixes[0][1:]
        if owner != _process(int(owner.partition("-")[0])):
            with suppress(OSError):
                if any(file.read_bytes()):
                    note_failure(card, CRASHED)
                file.unlink()
    saved = read_checked(card.file("failure"))
    return tuple(json.loads(saved)) if saved else None


def refuse_after_failure(card: Card, is_named: bool) -> None:
    """The next load avoids the card in any case. After that, naming it tries it again."""
    if not (failure := last_failure(card)):
        return
    cause, is_told = failure
    if is_told and is_named:
        card.file("failure").unlink(missing_ok=True)
        return
    note_failure(card, cause, is_told=True)
    raise GpuFailure(failure_advice(cause))


def failure_advice(cause: str) -> str:
    return f"it failed earlier: {cause}. {TO_RETRY}"


def _process(pid: int) -> str:
    """Tell a running process from any other that had its number."""
    import psutil

    try:
        process = psutil.Process(pid)
        is_running = process.status() != psutil.STATUS_ZOMBIE
        return f"{pid}-{process.create_time():.0f}" if is_running else ""
    except psutil.Error:
        return ""
