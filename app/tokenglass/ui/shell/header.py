"""Above the chat: which model is at work, and where."""

from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame

from tokenglass.core.units import format_bytes
from tokenglass.ui.state.api import ApiState
from tokenglass.ui.state.chat_model import ChatModel
from tokenglass.ui.state.model import ModelState
from tokenglass.ui.widgets.controls import Button, Label, MenuButton
from tokenglass.ui.widgets.layouts import row

NAME_WIDTH = 220
NAME_TRIMMINGS = 44  # its button's padding and arrow
NARROW = 580


class Header(QFrame):
    def __init__(self, state: ModelState, chat_model: ChatModel, api: ApiState) -> None:
        super().__init__()
        self.setObjectName("header")
        self.setFixedHeight(50)
        self._state = state
        self._chat_model = chat_model
        self._api = api
        self.api = Button("API", look="pill", name="The local API is on. See its calls")
        self.toggle_sidebar = Button(symbol="layout", look="quiet", name="Chat list")
        self.model = MenuButton("model")
        self.device = Label(look="pill")
        self.weights = Label(look="pill")
        self.toggle_panel = Button(
            symbol="sliders-horizontal", look="quiet", name="Sampling and inspector"
        )
        self.show_tokens = Button("Show tokens", look="pill")
        self.show_tokens.setCheckable(True)
        for pill in (self.device, self.weights):
            pill.setFixedHeight(24)
        parts = self.toggle_sidebar, self.model, self.device, self.weights, None, self.api
        self.setLayout(
            row(*parts, self.show_tokens, self.toggle_panel, spacing=6, margins=(10, 0, 10, 0))
        )
        self.setMinimumWidth(300)
        chat_model.changed.connect(self._refresh)
        api.changed.connect(self._refresh)
        self._refresh()

    def resizeEvent(self, event: object) -> None:
        self._refresh()

    def _refresh(self) -> None:
        model = self._chat_model.info
        unloaded = None if self._state.loading else self._chat_model.unloaded
        options = self._state.options
        opening = Path(options.model).name if options and self._state.loading else ""
        shown = model or unloaded
        name = shown.name if shown else opening or "Choose a model"
        is_remote = bool(shown and shown.endpoint)
        self.show_tokens.set_face(
            "Tokens" if self.width() < NARROW else "Show tokens", name="Show tokens"
        )
        self.api.setVisible(bool(self._api.url))
        if model:
            size = f"{model.weights} · {format_bytes(model.weight_bytes)}"
            self.device.setText("Remote" if is_remote else model.device_label)
            self.weights.setText(model.device_label if is_remote else size)
        elif unloaded:
            self.device.setText("Remote" if is_remote else "Not loaded")
            self.weights.setText(
                "Loading…" if self._chat_model.is_loading else "Loads when you send"
            )
        room = self.width() - 105 - self.show_tokens.sizeHint().width()
        if self._api.url:
            room -= self.api.sizeHint().width() + 6
        # The name gives way to the mark that chats leave this machine; the other pills to the name.
        widest = min(NAME_WIDTH, room - NAME_TRIMMINGS - self.device.sizeHint().width() * is_remote)
        short = self.model.fontMetrics().elidedText(name, Qt.TextElideMode.ElideRight, widest)
        self.model.show_choice(short, f"Model: {name}")
        room -= self.model.sizeHint().width()
        for pill in (self.device, self.weights):
            room -= pill.sizeHint().width() + 3
            pill.setVisible(bool(shown) and (room >= 0 or (is_remote and pill is self.device)))
