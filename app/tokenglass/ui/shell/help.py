"""Help, the list of shortcuts, and About."""

import platform
from collections.abc import Iterable

from PySide6 import __version__ as qt_version
from PySide6.QtGui import QKeySequence, QShowEvent
from PySide6.QtWidgets import QWidget

from tokenglass import __version__
from tokenglass.core.assets import asset
from tokenglass.ui.markdown.view import MarkdownView
from tokenglass.ui.widgets.controls import Page, message_box
from tokenglass.ui.widgets.theme import app_icon

OTHER_KEYS = [
    ("Send", "Return"),
    ("Add a line", "Shift+Return"),
    ("In the chat list: rename", "F2"),
    ("In the chat list: pin or unpin", "Ctrl+P"),
    ("In the chat list: delete", "Del"),
    ("Among tokens: the next one", "Right"),
]


def keys_in_words(keys: str) -> str:
    """Write the first of some shortcuts as this system does."""
    native = QKeySequence.SequenceFormat.NativeText
    return QKeySequence.listFromString(keys)[0].toString(native) if keys else ""


def shortcut_lines(commands: Iterable[tuple[str, str]]) -> str:
    listed = (*commands, *OTHER_KEYS)
    return "\n".join(
        f"{keys_in_words(keys):<16}{name.rstrip('…')}" for name, keys in listed if keys
    )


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
