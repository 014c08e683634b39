"""The lists of the Models, Projects and Bin pages."""

from collections.abc import Callable, Mapping, Sequence

from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QFrame, QProgressBar, QWidget

from tokenglass.ui.widgets.controls import Button, ElidedLabel, Label, set_plain_tooltip
from tokenglass.ui.widgets.layouts import column, discard, row, stack_if

ROOM_FOR_BUTTONS = 560  # beside the text


class Card(QFrame):
    def __init__(
        self,
        title: str,
        about: str,
        actions: Mapping[str, Callable[[], object]],
        *more: QWidget,
        badges: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.setObjectName("card")
        self.about = Label(about, "small", wrap=True)
        self.bar = QProgressBar(textVisible=False)
        self.about.setMinimumWidth(1)
        self.bar.setAccessibleName("Progress")
        self.buttons = {text: Button(text, name=f"{text} {title}") for text in actions}
        for text, act in actions.items():
            self.buttons[text].clicked.connect(lambda _=False, act=act: act())
        set_plain_tooltip(name := ElidedLabel(title, "heading"), title)
        heading = row(name, *(Label(badge, "badge") for badge in badges), None, spacing=6)
        self._layout = row(
            column(heading, self.about, self.bar, *more, spacing=2),
            row(None, *self.buttons.values(), spacing=6),
            spacing=6,
            margins=(14, 9, 12, 9),
        )
        self._layout.setStretch(0, 1)
        self.setLayout(self._layout)
        self.setMinimumWidth(1)
        self.bar.hide()

    def resizeEvent(self, event: QResizeEvent) -> None:
        stack_if(self.width() < ROOM_FOR_BUTTONS, self._layout)


class CardList(QWidget):
    """A heading and its cards, hidden while it has none."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self.cards: dict[str, Card] = {}
        self._list = column(Label(title, "section"), spacing=6, margins=(0, 6, 0, 0))
        self.setLayout(self._list)

    def show_cards(self, cards: dict[str, Card]) -> None:
        discard(*self.cards.values())
        self.cards = cards
        for card in cards.values():
            self._list.addWidget(card)
        self.setVisible(bool(cards))
