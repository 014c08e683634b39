"""What the window shows before there is a model."""

from collections.abc import Callable
from itertools import zip_longest
from pathlib import PurePosixPath

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QFrame

from tokenglass.core.units import format_bytes
from tokenglass.models.addresses import downloaded
from tokenglass.models.catalogue import CatalogueEntry
from tokenglass.models.hub_cache import HubName
from tokenglass.models.machine import Machine
from tokenglass.models.recommendation import forecast
from tokenglass.ui.state.library import Library
from tokenglass.ui.widgets.controls import Button, Label, ScrollPane, centred_text, restyle_as, say
from tokenglass.ui.widgets.layouts import centred, column, framed, row

MOST_OFFERS = 3
SETTLE_MS = 100  # the window is drawn before the machine is measured


class OfferCard(QFrame):
    def __init__(self, library: Library) -> None:
        super().__init__()
        self.setObjectName("card")
        self.entry: CatalogueEntry | None = None
        self.title = Label(look="heading")
        self.praise = Label(look="badge")
        self.about = Label(look="small", wrap=True)
        self.button = Button()
        self.button.clicked.connect(lambda: self.entry and library.get(self.entry))
        text = column(row(self.title, self.praise, None), self.about, spacing=3)
        layout = row(text, self.button, margins=(16, 12, 16, 12))
        layout.setStretch(0, 1)
        self.setLayout(layout)
        self.setMinimumWidth(1)

    def show_entry(self, entry: CatalogueEntry, machine: Machine, praise: str) -> None:
        self.entry = entry
        is_here = downloaded(entry) is not None
        verb, symbol = ("Use", "play") if is_here else ("Download", "download-simple")
        self.button.set_face(verb, symbol, f"{verb} {entry.name}")
        self.title.setText(entry.name)
        say(self.praise, praise)
        size = "On this computer" if is_here else f"{format_bytes(entry.offered_bytes)} download"
        self.about.setText(f"{entry.summary}\n{size}{forecast(entry, machine).in_brief}")


class WelcomePage(ScrollPane):
    def __init__(self, library: Library, open_other: Callable[[], None]) -> None:
        self._library = library
        self.cards = [OfferCard(library) for _ in range(MOST_OFFERS)]
        restyle_as(self.cards[0].button, "primary")
        self.lead = centred_text("", "muted")
        self.lead.setMinimumWidth(1)  # a long name must not widen the page
        self.basis = centred_text("", "hint")
        other = Button("More models…", "cube", "quiet")
        other.clicked.connect(lambda: open_other())
        self._offers = framed(column(*self.cards, self.basis, row(None, other, None)))
        heading = centred_text("Welcome to Tokenglass", "title"), self.lead
        content = column(*heading, self._offers, None, spacing=12)
        super().__init__(centred(framed(content), (24, 72, 24, 8), 600), "Welcome")
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._settled = QTimer(self, singleShot=True, interval=SETTLE_MS)
        self._settled.timeout.connect(library.advice.measure)
        library.advice.changed.connect(self._refresh)
        library.changed.connect(self._refresh)

    def showEvent(self, event: object) -> None:
        self._refresh()
        self._settled.start()

    def hideEvent(self, event: object) -> None:
        self._settled.stop()

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        advice = self._library.advice
        self._offers.setVisible(advice.is_settled)  # so that nothing changes under the pointer
        if not advice.is_settled:
            self.lead.setText("Looking at what this computer can run…")
            return
        if substitute := advice.substitute:
            praise = {substitute: "Try this"}
            self.lead.setText(_after_failure(HubName.parse(advice.failed[-1])))
        else:
            praise = {advice.recommended: "Recommended"}
            self.lead.setText("Choose a model. It runs on this computer, and your chats stay here.")
        for card, entry in zip_longest(self.cards, advice.offers):
            card.setVisible(entry is not None)
            card.button.setEnabled(not self._library.is_looking_up)
            if entry:
                card.show_entry(entry, advice.machine, praise.get(entry, ""))
        self.basis.setText(_basis(advice.machine))


def _after_failure(failed: HubName) -> str:
    verb = "loaded" if failed.cached() else "downloaded"
    return f"{PurePosixPath(str(failed)).name} couldn't be {verb}. Here is another to try."


def _basis(machine: Machine) -> str:
    if machine.gpu_memory:
        return f"Chosen for your {machine.gpu_name}, with {format_bytes(machine.gpu_memory)}."
    return f"Chosen for your {format_bytes(machine.memory)} of memory."
