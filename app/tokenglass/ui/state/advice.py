"""Which of the catalogue's models to offer: by this machine, and by what has failed."""

import os
from threading import Event as CancelFlag

from PySide6.QtCore import QObject, Signal

from tokenglass.backends.host import ModelHost
from tokenglass.core.settings import ModelOptions
from tokenglass.models.catalogue import CatalogueEntry, starters
from tokenglass.models.hub_cache import HUB_NAME, HubName
from tokenglass.models.machine import Machine, machine_at_a_glance, measured_machine
from tokenglass.models.recommendation import best_tested, recommended, substitute
from tokenglass.ui.state.downloads import Downloads
from tokenglass.ui.state.model import ModelState
from tokenglass.ui.state.tasks import Tasks


class Advice(QObject):
    changed = Signal()
    measured = Signal()

    def __init__(
        self,
        model: ModelState,
        downloads: Downloads,
        host: ModelHost,
        tasks: Tasks,
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._model = model
        self._host = host
        self._tasks = tasks
        self._measuring: CancelFlag | None = None  # kept once it has ended well
        self.machine = machine_at_a_glance()
        self.is_settled = False  # the machine has been measured, or can't be for now
        self.failed: list[str] = []  # models from Hugging Face, the latest last
        model.load_began.connect(self._stop_measuring)
        model.load_failed.connect(self._on_load_failed)
        model.loaded.connect(self._forget_failures)
        downloads.failed.connect(self._note_failure)
        downloads.finished.connect(self._forget_failures)

    @property
    def recommended(self) -> CatalogueEntry:
        return recommended(self.machine)

    @property
    def substitute(self) -> CatalogueEntry | None:
        """The tested model to offer after a failure."""
        return substitute(self.machine, self.failed) if self.failed else None

    @property
    def offers(self) -> list[CatalogueEntry]:
        """Up to three models for the welcome page, the one to press first."""
        tested = self.substitute or best_tested(self.machine)
        first = [tested, self.recommended] if self.substitute else [self.recommended, tested]
        return list(dict.fromkeys([*first, starters()[-1]]))

    def measure(self) -> None:
        """Measure the machine once, on a thread, unless a load or a reply would disturb that."""
        if not (self._measuring or self._model.loading or self._host.is_busy):
            self._measuring = self._tasks.start(
                lambda _, cancel: measured_machine(cancel), self._on_measured, self._on_stopped
            )
        elif not self._measuring:
            self._settle()

    def _settle(self) -> None:
        if not self.is_settled:
            self.is_settled = True
            self.changed.emit()

    def _stop_measuring(self) -> None:
        if self._measuring:
            self._measuring.set()

    def _on_measured(self, machine: Machine) -> None:
        self.machine, self.is_settled = machine, True
        self.measured.emit()
        self.changed.emit()

    def _on_stopped(self, problem: str) -> None:
        if not problem:
            self._measuring = None
        self._settle()

    def _on_load_failed(self, options: ModelOptions) -> None:
        name = options.model
        is_here = os.path.exists(name)  # noqa: PTH110  (pathlib's raises on too long a name)
        if not (options.endpoint or is_here) and "/" in name and HUB_NAME.fullmatch(name):
            self._note_failure(HubName.parse(name))

    def _note_failure(self, name: HubName) -> None:
        self.failed = [*(each for each in self.failed if each != str(name)), str(name)]
        self.changed.emit()

    def _forget_failures(self) -> None:
        if self.failed:
            self.failed = []
            self.changed.emit()
