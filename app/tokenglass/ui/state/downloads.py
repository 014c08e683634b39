"""Downloads that run while the user chats."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from threading import Event as CancelFlag

from PySide6.QtCore import QObject, Signal

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.events import LoadProgress
from tokenglass.core.settings import ModelRef
from tokenglass.core.units import format_bytes
from tokenglass.models.hub_cache import HubName
from tokenglass.models.unfinished import begun_bytes, discard_download
from tokenglass.ui.state.notices import Notices, Offer
from tokenglass.ui.state.tasks import Tasks


@dataclass
class Download:
    status: str = "Starting…"
    share: float = 0
    flag: CancelFlag | None = None  # while it runs
    discards: bool = False


class Downloads(QObject):
    progressed = Signal()
    changed = Signal()  # one has begun, stopped or ended
    finished = Signal()
    failed = Signal(object)  # with its name

    def __init__(
        self, tasks: Tasks, notices: Notices, load: Callable[[ModelRef], None], parent: QObject
    ) -> None:
        super().__init__(parent)
        self._load = load
        self._tasks = tasks
        self._notices = notices
        self.all: dict[HubName, Download] = {}

    def take_in(self, unfinished: list[HubName]) -> None:
        """List the downloads left by an earlier run, or by a load that was cancelled."""
        self.all = {
            name: each
            for name, each in self.all.items()
            if each.flag or each.share or name in unfinished or not name.cached()
        }
        for name in unfinished:
            self.all.setdefault(name, Download(_paused(name)))

    def start(self, name: HubName) -> None:
        def fetch(report: ProgressCallback, cancel: CancelFlag) -> None:
            from tokenglass.models.download import download_model

            download_model(name, report, cancel)

        download = self.all.setdefault(name, Download())
        if not download.flag:
            outcomes = (
                partial(call, name) for call in (self._on_done, self._on_stop, self._on_progress)
            )
            download.flag = self._tasks.start(fetch, *outcomes)
            self.changed.emit()

    def pause(self, name: HubName) -> None:
        if flag := self.all[name].flag:
            flag.set()

    def cancel(self, name: HubName) -> None:
        self.all[name].discards = True
        self.pause(name)
        if not self.all[name].flag:
            self._on_stop(name, "")

    def _on_progress(self, name: HubName, progress: LoadProgress) -> None:
        download = self.all[name]
        download.status = str(progress)
        download.share = progress.done / progress.total if progress.total else download.share
        self.progressed.emit()

    def _on_done(self, name: HubName, _: None) -> None:
        del self.all[name]
        ref = ModelRef(str(name))
        self._notices.report_news(
            f"{ref.name} is ready.", Offer("Use it", partial(self._load, ref))
        )
        self.finished.emit()
        self.changed.emit()

    def _on_stop(self, name: HubName, problem: str) -> None:
        download = self.all[name]
        download.flag = None
        download.status = problem or _paused(name)
        if download.discards:
            discard_download(name)
            del self.all[name]
        elif problem:
            self._notices.report_mistake(problem)
            self.failed.emit(name)
        self.changed.emit()


def _paused(name: HubName) -> str:
    return f"Paused, with {format_bytes(begun_bytes(name))} so far"
