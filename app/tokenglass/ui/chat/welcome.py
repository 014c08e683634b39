"""What the window shows before there is a model."""

from collections.abc import Callable
from itertools import zip_longest
from pathlib import PurePosixPath

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QFrame

from tokenglass.core.settings import ModelRef
from tokenglass.core.units import format_bytes
from tokenglass.models.catalogue import CatalogueEntry
from tokenglass.models.hub_cache import HubName
from tokenglass.models.machine import Machine
from tokenglass.models.recommendation import forecast
from tokenglass.ui.state.advice import Advice
from tokenglass.ui.state.model import ModelState
from tokenglass.ui.widgets.controls import Button, Label, ScrollPane, centred_text, restyle_as
from tokenglass.ui.widgets.layouts import centred, column, framed, row

MOST_OFFERS = 3
SETTLE_MS = 300  # the window is drawn before the machine is measured


class OfferCard(QFrame):
    def __init__(self, model: ModelState) -> None:
        super().__init__()
        self.setObjectName("card")
        self._hub_id = ""
        self.title = Label(look="heading", wrap=True)
        self.about = Label(look="small", wrap=True)
        self.button = Button()
        self.button.clicked.connect(lambda: model.choose(ModelRef(self._hub_id)))
        text = column(self.title, self.about, spacing=2)
        layout = row(text, self.button, margins=(16, 10, 16, 10))
        layout.setStretch(0, 1)
        self.setLayout(layout)

    def show_entry(self, entry: CatalogueEntry, machine: Machine, praise: str) -> None:
        self._hub_id = entry.hub_id
        here = HubName(entry.hub_id).cached() is not None
        verb, symbol = ("Load", "play") if here else ("Download", "download-simple")
        self.button.set_face(verb, symbol, f"{verb} {entry.name}")
        self.title.setText(f"{entry.name} · {praise}" if praise else entry.name)
        disk = format_bytes(entry.download_bytes) + (" on disk" if here else " download")
        self.about.setText(
            f"{entry.summary} {entry.testing}\n{entry.facts}\n{disk}. {forecast(entry, machine)}"
        )


class WelcomePage(ScrollPane):
    def __init__(self, model: ModelState, advice: Advice, open_other: Callable[[], None]) -> None:
        self._advice = advice
        self.cards = [OfferCard(model) for _ in range(MOST_OFFERS)]
        restyle_as(self.cards[0].button, "primary")
        self.lead = centred_text("", "muted")
        self.lead.setMinimumWidth(1)  # a long name must not widen the page
        self.basis = centred_text("", "hint")
        other = Button("More models…", "cube", "quiet")
        other.clicked.connect(lambda: open_other())
        content = column(
            None,
            centred_text("Welcome to Tokenglass", "title"),
            self.lead,
            column(*self.cards, spacing=8, margins=(0, 6, 0, 0)),
            self.basis,
            row(None, other, None),
            None,
            spacing=8,
        )
        super().__init__(centred(framed(content), (24, 12, 24, 8), 640), "Welcome")
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._settled = QTimer(self, singleShot=True, interval=SETTLE_MS)
        self._settled.timeout.connect(advice.measure)
        advice.changed.connect(self._refresh)

    def showEvent(self, event: object) -> None:
        self._refresh()
        self._settled.start()

    def hideEvent(self, event: object) -> None:
        self._settled.stop()

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        advice = self._advice
        substitute = advice.substitute
        if substitute:
            praise = {substitute: "Try this"}
            self.lead.setText(_after_failure(HubName.parse(advice.failed[-1])))
        else:
            praise = {advice.recommended: "Recommended here"}
            self.lead.setText("Choose a model. It runs here, and your chats stay here.")
        for card, entry in zip_longest(self.cards, advice.offers):
            card.setVisible(entry is not None)
            if entry:
                card.show_entry(entry, advice.machine, praise.get(entry, ""))
        self.basis.setText(_basis(advice.machine))


def _after_failure(failed: HubName) -> str:
    verb = "loaded" if failed.cached() else "downloaded"
    name = PurePosixPath(str(failed)).name
    return f"{name} couldn't be {verb}. Here is a tested model to try instead."


def _basis(machine: Machine) -> str:
    if machine.gpu_memory:
        memory = format_bytes(machine.gpu_memory)
        return f"Chosen for this machine's {machine.gpu_name}, with {memory}."
    memory = f"Chosen for this machine's {format_bytes(machine.memory)} of memory"
    if machine.bandwidth:
        return f"{memory}, measured to read at {machine.bandwidth / 1e9:.0f} GB/s."
    return f"{memory}."
