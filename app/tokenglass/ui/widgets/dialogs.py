"""What the dialogs share."""

from PySide6.QtCore import QSize, Qt
from PySide6.QtWidgets import QDialog, QInputDialog, QWidget

from tokenglass.store.records import short_name
from tokenglass.ui.widgets.controls import Button, Label, ScrollPane, say
from tokenglass.ui.widgets.layouts import Part, column, row

FRAME = QSize(16, 48)  # room for the title bar and borders


def resize_within_screen(window: QWidget, width: int, height: int) -> None:
    window.resize(QSize(width, height).boundedTo(window.screen().availableSize() - FRAME))


def ask_name(parent: QWidget | None, title: str, name: str = "") -> str:
    """Return an empty name if the user cancels."""
    typed, accepted = QInputDialog.getText(parent, title, "Name", text=name)
    return short_name(typed) if accepted else ""


class FormDialog(QDialog):
    """A heading, parts that scroll on a small screen, and two buttons."""

    def __init__(self, title: str, about: str, action: str, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.problem = Label(look="error", wrap=True)
        self.confirm = Button(action, look="primary")
        self.confirm.setDefault(True)
        cancel = Button("Cancel")
        self._parts = column(Label(about, "small", wrap=True), spacing=10, margins=(0, 0, 4, 0))
        pane = ScrollPane(column(self._parts, None), title)
        pane.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.buttons = row(None, cancel, self.confirm)
        heading = Label(title, "heading")
        self.setLayout(column(heading, pane, self.problem, self.buttons, margins=(20, 18, 16, 18)))
        self.problem.hide()
        cancel.clicked.connect(self.reject)
        self.finished.connect(self.deleteLater)

    def lay_out(self, *parts: Part, size: tuple[int, int]) -> None:
        self._parts.addLayout(column(*parts, spacing=10))
        resize_within_screen(self, *size)

    def show_problem(self, problem: str) -> None:
        say(self.problem, problem)
