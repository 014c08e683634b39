"""Help, the list of shortcuts, and About."""

import platform
from collections.abc import Iterable, Mapping

from PySide6 import __version__ as qt_version
from PySide6.QtGui import QKeySequence, QShowEvent
from PySide6.QtWidgets import QDialog, QWidget

from tokenglass import __version__
from tokenglass.core.assets import asset
from tokenglass.ui.markdown.view import MarkdownView
from tokenglass.ui.widgets.controls import Label, Page, ScrollPane, message_box
from tokenglass.ui.widgets.dialogs import resize_within_screen
from tokenglass.ui.widgets.layouts import column, row
from tokenglass.ui.widgets.theme import app_icon

OTHER_KEYS = {
    "Writing": [("Send", "Return"), ("Add a line", "Shift+Return")],
    "In the chat list": [("Rename", "F2"), ("Pin or unpin", "Ctrl+P"), ("Delete", "Del")],
    "Among a reply's tokens": [("The next one", "Right"), ("The one before", "Left")],
}


def keys_in_words(keys: str) -> str:
    """Write the first of some shortcuts as this system does."""
    native = QKeySequence.SequenceFormat.NativeText
    return QKeySequence.listFromString(keys)[0].toString(native) if keys else ""


class ShortcutsDialog(QDialog):
    def __init__(self, groups: Mapping[str, Iterable[tuple[str, str]]], parent: QWidget) -> None:
        """Each group has its commands' names and keys."""
        super().__init__(parent)
        self.setWindowTitle("Shortcuts")
        resize_within_screen(self, 520, 620)
        lines = column(spacing=5, margins=(20, 8, 20, 18))
        for title, commands in {**OTHER_KEYS, **groups}.items():
            lines.addSpacing(10)
            lines.addWidget(Label(title, "section"))
            for name, keys in (command for command in commands if command[1]):
                key = Label(keys_in_words(keys), "badge")
                lines.addLayout(row(Label(name.rstrip("…"), "plain"), None, key))
        self.setLayout(column(ScrollPane(lines, "Shortcuts")))
        self.finished.connect(self.deleteLater)


class HelpPage(Page):
    def __init__(self) -> None:
        self.text = MarkdownView("Help")
        super().__init__("Help", self.text)

    def showEvent(self, event: QShowEvent) -> None:
        keyboard = (
            f"\n## Keyboard\n\n{keys_in_words('Ctrl+Shift+P')} opens the command palette, which "
            f"finds any command, chat, model or project. "
            f"{keys_in_words('Ctrl+/')} lists the shortcuts."
        )
        self.text.show_text(asset("help.md").read_text("utf-8") + keyboard)


def show_about(parent: QWidget) -> None:
    box = message_box(
        f"Tokenglass {__version__}\n\n"
        "Chat with language models on your own machine, and see what they do.\n"
        "It sends no telemetry. It is free software, under the MIT licence.\n\n"
        f"Python {platform.python_version()} · Qt for Python {qt_version} (LGPL)",
        parent,
    )
    box.setWindowTitle("About Tokenglass")
    box.setIconPixmap(app_icon().pixmap(64))
    box.finished.connect(box.deleteLater)
    box.open()
