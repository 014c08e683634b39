"""The models on this machine, and those that can be downloaded."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from tokenglass.backends.host import ModelHost
from tokenglass.core.heavy_imports import importing
from tokenglass.core.settings import ModelOptions, ModelRef
from tokenglass.core.units import format_bytes
from tokenglass.models.addresses import download_for, hub_name
from tokenglass.models.catalogue import CatalogueEntry, catalogue
from tokenglass.models.discovery import models_on_disk
from tokenglass.models.hub_cache import HubName
from tokenglass.models.unfinished import unfinished_downloads
from tokenglass.ui.state.advice import Advice
from tokenglass.ui.state.downloads import Downloads
from tokenglass.ui.state.model import ModelState
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.tasks import Tasks

if TYPE_CHECKING:
    from tokenglass.models.facts import ModelFacts
    from tokenglass.models.preview import Preview


class Library(QObject):
    changed = Signal()
    facts_changed = Signal()

    def __init__(
        self, model: ModelState, host: ModelHost, tasks: Tasks, notices: Notices, parent: QObject
    ) -> None:
        super().__init__(parent)
        self._model = model
        self._tasks = tasks
        self._notices = notices
        self.removing: set[str] = set()
        self.is_looking_up = False  # a model that the user has asked to get
        self.downloads = Downloads(tasks, notices, self.load, self)
        self.advice = Advice(model, self.downloads, host, tasks, self)
        self.facts: dict[str, ModelFacts] = {}  # by name
        self.advice.measured.connect(self.read_facts)
        model.changed.connect(self.changed)

    def find_downloads(self) -> None:
        """Take in the unfinished ones on disk, but for the one that a load is working on."""
        options = self._model.options
        opening = options.model if options and self._model.loading else ""
        self.downloads.take_in([name for name in unfinished_downloads() if str(name) != opening])

    def options_for(self, ref: ModelRef) -> ModelOptions:
        return self._model.options_for(ref)

    def is_loaded(self, ref: ModelRef) -> bool:
        return self._model.find(ref) is not None

    def load(self, ref: ModelRef) -> None:
        self._model.choose(ref)

    def get(self, entry: CatalogueEntry) -> None:
        """Load a model of the catalogue, and download it first if need be."""

        def load(name: HubName | str) -> None:
            self.is_looking_up = False
            if isinstance(name, HubName):
                self.load(ModelRef(str(name)))
                if entry.gguf and not (name.file or name.cached()):
                    self._notices.report_news(
                        f"The small file of {entry.name} can't be had, so its original is being "
                        f"downloaded: {format_bytes(entry.download_bytes)}."
                    )
            self.changed.emit()

        self.is_looking_up = True
        self.changed.emit()
        self._tasks.start(lambda *_: download_for(entry), load, load)

    def unload(self, ref: ModelRef) -> None:
        self._model.unload(ref)

    def choices(self) -> list[ModelRef]:
        """List the models on disk, any other loaded ones, and those of the servers."""
        model = self._model
        refs = [ModelRef(each.model) for each in models_on_disk()]
        for url, names in model.server_models.items():
            refs += [ModelRef(name, url) for name in names]
        others = [each.ref for each in model.all_loaded if not any(map(each.is_named, refs))]
        return others + refs

    def read_facts(self) -> None:
        """Fill `facts` on a thread, and emit `facts_changed`."""
        machine = self.advice.machine
        found = [(each, self.options_for(ModelRef(each.model))) for each in models_on_disk()]

        def read(*_: object) -> "dict[str, ModelFacts]":
            with importing():
                from tokenglass.models.facts import facts_of
            return {each.model: facts_of(each, options, machine) for each, options in found}

        def show(facts: "dict[str, ModelFacts]") -> None:
            if machine == self.advice.machine and facts != self.facts:
                self.facts = facts
                self.facts_changed.emit()

        self._tasks.start(read, show, self._notices.report_mistake)
        self.advice.measure()

    def remove(self, model: str) -> None:
        """Delete a model on a thread, since finding its prepared weights can take seconds."""

        def delete(*_: object) -> None:
            from tokenglass.models.removal import remove_model

            remove_model(model)

        def end(problem: str | None) -> None:
            self.removing.discard(model)
            if problem:
                self._notices.report_mistake(problem)
            self.changed.emit()

        self._model.forget(model)  # or the next start would download it again
        self.removing.add(model)
        self._tasks.start(delete, end, end)
        self.changed.emit()

    def search(
        self,
        query: str,
        done: Callable[[list[tuple[str, int]]], None],
        failed: Callable[[str], None],
    ) -> None:
        def find(*_: object) -> list[tuple[str, int]]:
            from tokenglass.models.hub import search_hub

            return search_hub(query)

        self._tasks.start(find, done, failed)

    def preview(self, name: str, show: "Callable[[Preview | str], None]") -> None:
        """Look a model up before its download. A failure is shown as its message."""

        def look_up(*_: object) -> "Preview":
            from tokenglass.models.preview import preview

            entry = next((each for each in catalogue() if each.gguf == name), None)
            return preview(download_for(entry) if entry else hub_name(name), may_choose=True)

        self._tasks.start(look_up, show, show)
