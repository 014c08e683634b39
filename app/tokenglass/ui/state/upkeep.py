"""Does the database's chores in the background, while no reply is being written."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from threading import Event as CancelFlag
from typing import Any

from PySide6.QtCore import QObject, QTimer, Signal

from tokenglass.core.errors import StoreError
from tokenglass.core.units import format_bytes
from tokenglass.store import upkeep
from tokenglass.store.backups import Backup, list_backups
from tokenglass.store.database import DAMAGED, ChatStore
from tokenglass.store.erasing import erase_deleted
from tokenglass.store.preferences import Preferences
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.tasks import Tasks

LOOK_EVERY_MS = 1000
BACKUP_INTERVAL_S = 3600
BACKUP_LOOK_S = 60
SHARE_LEFT_BY_DROPPING = 0.9  # of the limit, so that not every reply causes more dropping
CHECK = "Checking the chats"
ERASE = "Erasing what was deleted"
TRACES = "Measuring the token details"
BACK_UP = "Backing up the chats"

Chore = Callable[[ChatStore, CancelFlag], Any]


class Upkeep(QObject):
    changed = Signal()  # the backups, or the size of the traces

    def __init__(
        self,
        chats: Chats,
        preferences: Preferences,
        tasks: Tasks,
        notices: Notices,
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._chats = chats
        self._preferences = preferences
        self._tasks = tasks
        self._notices = notices
        self.trace_bytes: int | None = None
        self.is_paused = False  # during an import or an export
        self._chores: dict[str, Chore] = {
            CHECK: upkeep.check,
            # While it rewrites the database, a save would wait for it and stall the window.
            ERASE: partial(erase_deleted, before_locking=chats.hold_saving),
            TRACES: self._limit_traces,
            BACK_UP: partial(upkeep.back_up, interval_s=BACKUP_INTERVAL_S),
        }
        self._due = set(self._chores)
        self._running: CancelFlag | None = None
        self._has_recovered = False
        self._problem = ""  # the only one that is reported: chores fail for the same cause
        self._last_backup_look = time.monotonic()
        chats.edited.connect(self._yield_to_user)
        chats.purged.connect(lambda: self._due.update((ERASE, TRACES)))
        chats.list_changed.connect(lambda: self._due.add(TRACES))
        chats.save_failed.connect(lambda: notices.withdrawn.emit(self._problem))
        self._timer = QTimer(self, interval=LOOK_EVERY_MS)
        self._timer.timeout.connect(self.look)
        self._timer.start()

    @property
    def trace_limit_gib(self) -> float:
        return self._preferences.trace_limit_gib

    @property
    def drops_old_traces(self) -> bool:
        return self._preferences.drop_old_traces

    def backups(self) -> list[Backup]:
        return list_backups(self._chats.home)

    def limit_traces(self, gib: float, drop_old: bool) -> None:
        self._preferences.trace_limit_gib = gib
        self._preferences.drop_old_traces = drop_old
        self._due.add(TRACES)
        self.look()

    def look(self) -> None:
        """Start the next chore that is due."""
        if time.monotonic() - self._last_backup_look > BACKUP_LOOK_S:
            self._last_backup_look = time.monotonic()
            self._due.add(BACK_UP)
        if self._running or self.is_paused or self._chats.session.pending or not self._due:
            return
        name = next(name for name in self._chores if name in self._due)
        self._due.remove(name)
        self._running = self._tasks.start(
            lambda _, cancel: self._do(self._chores[name], cancel),
            partial(self._done, name),
            partial(self._failed, name),
        )

    def stop(self) -> None:
        """Stop any chore and wait for it, so that the last changes can be saved."""
        if self._running:
            self._tasks.stop(self._running)
        self._chats.resume_saving()

    def close(self) -> None:
        self._timer.stop()

    def finish(self) -> None:
        """Erase and back up once more, after the window has closed."""
        for chore in (erase_deleted, upkeep.back_up):
            try:
                self._do(chore, CancelFlag())
            except StoreError:  # the next start tries again, and tells the user
                logging.getLogger(__name__).exception("A chore failed")

    def _do(self, chore: Chore, cancel: CancelFlag) -> Any:
        with closing(ChatStore.beside_window(self._chats.home, is_open=True)) as store:
            return chore(store, cancel)

    def _limit_traces(self, store: ChatStore, cancel: CancelFlag) -> int:
        limit = self.trace_limit_gib * 2**30
        if self.drops_old_traces and upkeep.trace_bytes(store) > limit:
            upkeep.drop_old_traces(store, int(SHARE_LEFT_BY_DROPPING * limit), cancel)
        return upkeep.trace_bytes(store)

    def _yield_to_user(self) -> None:
        if self._running and self._chats.session.pending:
            self._running.set()
        if self._chats.is_held and self._chats.session.autosave.has_deletions:
            self.stop()  # so that it is saved at once, and no kill brings it back

    def _done(self, name: str, result: Any) -> None:
        self._running = None
        self._chats.resume_saving()
        if name == TRACES:
            self._measured(result)
        self.changed.emit()
        self.look()

    def _measured(self, size: int) -> None:
        self.trace_bytes = size
        limit = self.trace_limit_gib * 2**30
        has_room = size < limit
        if limit and not has_room and self._chats.store.saves_traces:
            self._notices.problem.emit(
                f"Replies' token details have reached their limit of {format_bytes(limit)}, so "
                "new ones are kept only until you leave their chat. Text is saved as always. "
                "In Settings you can raise the limit, or let the oldest be removed."
            )
        self._chats.store.saves_traces = has_room

    def _failed(self, name: str, message: str) -> None:
        self._running = None
        self._chats.resume_saving()
        if not message:  # it yielded
            self._due.add(name)
        elif message == DAMAGED and not self._has_recovered:
            self._has_recovered = True
            self._due.add(name)
            self._chats.recover()
        elif not (self._problem or self._chats.save_error):
            self._problem = f"{name} failed. {message}"
            self._notices.problem.emit(self._problem)
