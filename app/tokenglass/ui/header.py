"""Above the chat: which model is at work and where, its loading, and problems."""

from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QProgressBar

from tokenglass.core.units import format_bytes
from tokenglass.ui.controller import Controller
from tokenglass.ui.widgets import Button, ElidedLabel, Label, MenuButton, column, row

NAME_WIDTH = 220
PROGRESS_STEPS = 1000


class Header(QFrame):
    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self.setObjectName("header")
        self.setFixedHeight(50)
        self._controller = controller
        self.toggle_sidebar = Button(symbol="layout", look="quiet", name="Chat list")
        self.model = MenuButton("model")
        self.device, self.weights = Label(look="pill"), Label(look="pill")
        self.toggle_panel = Button(symbol="sliders-horizontal", look="quiet", name="Decoding panel")
        for pill in (self.device, self.weights):
            pill.setFixedHeight(24)
        parts = self.toggle_sidebar, self.model, self.device, self.weights, None, self.toggle_panel
        self.setLayout(row(*parts, spacing=6, margins=(10, 0, 10, 0)))
        self.setMinimumWidth(300)
        controller.model_changed.connect(self._refresh)
        self._refresh()

    def resizeEvent(self, event: object) -> None:
        self._refresh()

    def _refresh(self) -> None:
        model, options = self._controller.model, self._controller.options
        opening = Path(options.model).name if options and self._controller.loading else ""
        name = model.name if model else opening or "Choose a model"
        short = self.fontMetrics().elidedText(name, Qt.TextElideMode.ElideMiddle, NAME_WIDTH)
        self.model.show_choice(short, f"Model: {name}")
        if model:
            self.device.setText(model.device_label)
            self.weights.setText(f"{model.weights} · {format_bytes(model.weight_bytes)}")
        self.device.setVisible(model is not None)
        wanted = sum(part.sizeHint().width() for part in (self.model, self.device, self.weights))
        self.weights.setVisible(model is not None and wanted + 105 <= self.width())


class LoadingBar(QFrame):
    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self.setObjectName("loading")
        self._controller = controller
        self.step = ElidedLabel(look="small")
        self.bar = QProgressBar(textVisible=False)
        self.bar.setAccessibleName("Loading progress")
        self.cancel = Button("Cancel", look="quiet", name="Cancel loading")
        progress = column(self.step, self.bar, spacing=5)
        layout = row(progress, self.cancel, spacing=16, margins=(24, 8, 16, 10))
        layout.setStretch(0, 1)
        self.setLayout(layout)
        self.cancel.clicked.connect(controller.cancel_load)
        controller.frame.connect(self._refresh)
        controller.model_changed.connect(self._refresh)
        self.hide()

    def _refresh(self) -> None:
        progress = self._controller.loading
        self.setVisible(progress is not None)
        if progress:
            self.step.setText(f"{progress.step}… {progress.amount}")
            self.bar.setMaximum(PROGRESS_STEPS if progress.total else 0)
            self.bar.setValue(PROGRESS_STEPS * progress.done // max(progress.total, 1))


class Banner(QFrame):
    """Messages that stay until they are dismissed or no longer true."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("banner")
        self.messages: list[str] = []
        self._text = Label(wrap=True)
        self._text.setMinimumWidth(1)
        self._text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        dismiss = Button(symbol="x", look="quiet", name="Dismiss")
        dismiss.clicked.connect(lambda: self._show([]))
        layout = row(self._text, dismiss, margins=(24, 10, 12, 10))
        layout.setStretch(0, 1)
        self.setLayout(layout)
        self.hide()

    def add(self, message: str) -> None:
        self._show([*(other for other in self.messages[-2:] if other != message), message])

    def remove(self, message: str) -> None:
        self._show([other for other in self.messages if other != message])

    def _show(self, messages: list[str]) -> None:
        self.messages = messages
        self._text.setText("\n\n".join(messages))
        self.setVisible(bool(messages))
