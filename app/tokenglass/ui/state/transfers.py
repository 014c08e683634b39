"""Imports and exports, one at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from threading import Event as CancelFlag
from typing import Any

from PySide6.QtCore import QObject, Signal

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import Cancelled
from tokenglass.core.events import LoadProgress
from tokenglass.core.units import count_of
from tokenglass.store.database import DAMAGED, ChatStore
from tokenglass.store.export_file import write_whole
from tokenglass.store.exporting import exported, format_for, stored_chats
from tokenglass.store.importing import Imported, import_chats
from tokenglass.store.records import Chat, ChatSummary
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.tasks import Tasks
from tokenglass.ui.state.upkeep import Upkeep

TEMPORARY = "A temporary chat is never written to disk. Press Keep it first."
Render = Callable[[Iterable[Chat]], Iterable[str | bytes]]


def _until_cancelled(pieces: Iterable[str | bytes], cancel: CancelFlag) -> Iterator[str | bytes]:
    for piece in pieces:
        if cancel.is_set():
            raise Cancelled
        yield piece


class Transfers(QObject):
    progressed = Signal(object)  # None once it has ended
    skipped_some = Signal(object)  # the result of an import

    def __init__(
        self, chats: Chats, upkeep: Upkeep, tasks: Tasks, notices: Notices, parent: QObject
    ) -> None:
        super().__init__(parent)
        self._chats = chats
        self._upkeep = upkeep
        self._tasks = tasks
        self._notices = notices
        self._running: CancelFlag | None = None

    def chats_to_export(self, chat_ids: Collection[str] | None) -> list[ChatSummary]:
        """List these chats, or with None all. If there is none, the user is told."""
        wanted = None if chat_ids is None else set(chat_ids)
        listed = self._chats.session.summaries()
        found = [each for each in listed if wanted is None or each.id in wanted]
        saved = [each for each in found if not each.temporary]
        if not saved:
            self._notices.report_mistake(TEMPORARY if found else "There is no chat to export yet.")
        return saved

    def import_files(self, paths: list[Path]) -> None:
        self._start(partial(import_chats, paths), self._imported, self._end_and_reload)

    def export(self, chat_ids: list[str], file: Path, render: Render | None = None) -> None:
        """Write JSON or Markdown, or else what `render` makes of the chats."""

        def write(store: ChatStore, report: ProgressCallback, cancel: CancelFlag) -> None:
            pieces: Iterable[str | bytes]
            if render:
                chats = stored_chats(store, chat_ids, report, cancel)
                pieces = render(chats)
            else:
                pieces = exported(store, chat_ids, format_for(file), report, cancel)
            write_whole(file, _until_cancelled(pieces, cancel), self._chats.home)

        summary = f"Exported {count_of(len(chat_ids), 'chat')} to {file}."
        self._start(write, lambda _: self._end(summary, went_well=True), self._export_failed)

    def cancel(self) -> None:
        if self._running:
            self._running.set()

    def _start(
        self,
        work: Callable[[ChatStore, ProgressCallback, CancelFlag], Any],
        done: Callable[[Any], None],
        failed: Callable[[str], None],
    ) -> None:
        if self._running:
            self._notices.report_mistake("An import or export is under way. Wait for it to end.")
            return

        def with_store(report: ProgressCallback, cancel: CancelFlag) -> Any:
            with closing(ChatStore.beside_window(self._chats.home, is_open=True)) as store:
                return work(store, report, cancel)

        self._upkeep.stop()
        self._upkeep.is_paused = True
        self._chats.save()
        self.progressed.emit(LoadProgress("Reading"))
        self._running = self._tasks.start(with_store, done, failed, self.progressed.emit)

    def _imported(self, result: Imported) -> None:
        self._end_and_reload(result.summary, went_well=not result.skipped)
        if result.skipped:
            self.skipped_some.emit(result)

    def _export_failed(self, message: str) -> None:
        if message == DAMAGED:
            self._end_and_reload(message)
        else:
            self._end(message)

    def _end(self, message: str, went_well: bool = False) -> None:
        self._running = None
        self._upkeep.is_paused = False
        self.progressed.emit(None)
        if went_well:
            self._notices.report_news(message)
        else:
            self._notices.report_mistake(message)

    def _end_and_reload(self, message: str, went_well: bool = False) -> None:
        """End, and reload the chats: even an import that fails may have added some."""
        self._end(message, went_well)
        with self._chats.changing() as session:
            if message == DAMAGED:
                self._notices.report_mistake("The database was damaged. Try again.")
                self._chats.store.recover()
            session.reload()
        self._chats.reloaded.emit()
