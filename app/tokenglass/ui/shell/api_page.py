"""The local API: its switch, the settings that other apps need, and their latest calls."""

from PySide6.QtCore import QSignalBlocker
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QSpinBox

from tokenglass.core.settings import OLLAMA_PORT
from tokenglass.ui.shell.call_list import CallList
from tokenglass.ui.state.api import ApiState
from tokenglass.ui.widgets.controls import (
    Choice,
    CopyButton,
    Label,
    Page,
    Switch,
    ignore_passing_wheel,
)
from tokenglass.ui.widgets.layouts import column, framed, row

ABOUT = (
    "Other apps on this computer can use any of your models, as they would use OpenAI, Anthropic "
    "or Ollama. A model is loaded when an app asks for it."
)


class ApiPage(Page):
    def __init__(self, api: ApiState) -> None:
        self._api = api
        self.on = Switch("Let other apps use my models")
        self.as_ollama = Switch(f"Also answer on Ollama's port, {OLLAMA_PORT}")
        self.port = QSpinBox(minimum=1, maximum=65_535, value=api.port)
        self.port.setAccessibleName("Port")
        self.port.setKeyboardTracking(False)
        self.port.setButtonSymbols(QSpinBox.ButtonSymbols.NoButtons)
        ignore_passing_wheel(self.port)
        self.address = Label(look="plain")
        self.app = Choice("App", api.recipes())
        self.app.setMinimumWidth(170)
        self._place = Label(look="small")
        self.recipe = Label(look="code", wrap=True)
        self.recipe.setMinimumWidth(1)
        self.calls = CallList(api.log)
        self._while_on = framed(
            column(
                self.as_ollama.with_label(),
                row(self.address, CopyButton("Copy the address", lambda: api.url), None),
                Label("Connect an app", "section"),
                row(self.app, self._place, None, CopyButton("Copy the settings", self.recipe.text)),
                self.recipe,
                self.calls,
                spacing=10,
            )
        )
        super().__init__(
            "Local API",
            Label(ABOUT, "small", wrap=True),
            row(self.on.with_label(), Label("Port", "plain"), self.port),
            self._while_on,
        )
        for changed in (self.on.toggled, self.as_ollama.toggled, self.port.valueChanged):
            changed.connect(self._choose)
        self.app.currentIndexChanged.connect(self._refresh)
        api.changed.connect(self._refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _choose(self) -> None:
        self._api.choose(self.on.isChecked(), self.port.value(), self.as_ollama.isChecked())

    def _refresh(self) -> None:
        api = self._api
        with QSignalBlocker(self.on), QSignalBlocker(self.as_ollama):
            self.on.setChecked(api.is_on)
            self.as_ollama.setChecked(api.uses_ollama_port)
        self._while_on.setVisible(api.is_on)
        if api.url and self.isVisible():
            recipe = api.recipes()[self.app.currentText()]
            self.address.setText(f"The address is {api.url}")
            self._place.setText(recipe.place)
            self.recipe.setText(recipe.text)
