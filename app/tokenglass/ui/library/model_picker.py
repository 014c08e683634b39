"""The list that the model's name in the header opens."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QWidget

from tokenglass.core.endpoints import host_of
from tokenglass.core.settings import ModelRef
from tokenglass.ui.state.library import Library
from tokenglass.ui.widgets.picker import Entry, Picker

TOP = 46


class ModelPicker(Picker):
    def __init__(
        self, library: Library, commands: dict[str, Callable[[], object]], window: QWidget
    ) -> None:
        super().__init__("Models", "Search your models", window)
        self._library = library
        self._commands = commands
        self._choices: list[ModelRef] = []
        library.facts_changed.connect(self._list)

    def open(self) -> None:
        self._choices = self._library.choices()
        self._library.read_facts()
        self._list()
        self.pop_up(TOP)

    def _list(self) -> None:
        library = self._library
        loaded = (ref for ref in self._choices if library.is_loaded(ref))
        commands = self._commands | {f"Unload {r.name}": partial(library.unload, r) for r in loaded}
        others = [Entry(title, run) for title, run in commands.items()]
        self.show_entries([*map(self._entry, self._choices), *others])

    def _entry(self, ref: ModelRef) -> Entry:
        library = self._library
        badges: tuple[str, ...] = ("loaded",) if library.is_loaded(ref) else ()
        details: tuple[str, ...] = ()
        if ref.endpoint:
            badges += ("remote",)
            details = (f"Chats go to {host_of(ref.endpoint)}",)
        elif facts := library.facts.get(ref.model):
            badges += facts.abilities
            details = facts.about, facts.outlook
        return Entry(ref.name, partial(library.load, ref), " · ".join(badges), details)
