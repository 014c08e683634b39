"""What a chat shows before its first message."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QLabel

from tokenglass.ui.state.assistants import Assistants
from tokenglass.ui.state.conversation import Conversation
from tokenglass.ui.widgets.controls import Button, MenuButton, ScrollPane, centred_text, say
from tokenglass.ui.widgets.layouts import column, row
from tokenglass.ui.widgets.menus import pop_up
from tokenglass.ui.widgets.theme import app_icon

STARTERS = ("What is gravity?", "Write a Python function that reverses a string.")
PROMPT_SHOWN = 200  # characters
LINKS_SHOWN = 3


class EmptyChat(ScrollPane):
    """A scrolling page, since the tallest page sets the least height of them all."""

    def __init__(self, conversation: Conversation, assistants: Assistants) -> None:
        self._conversation = conversation
        self._assistants = assistants
        logo = QLabel(alignment=Qt.AlignmentFlag.AlignCenter)
        logo.setPixmap(app_icon().pixmap(64))
        self.title = centred_text("", "title")
        self._about = centred_text("", "muted")
        self._about.setMinimumWidth(1)
        self.assistant = MenuButton("quiet")
        self.files = centred_text("", "small")
        self.files.setMinimumWidth(1)
        self._starters = [Button(starter, look="pill") for starter in STARTERS]
        buttons = (row(None, button, None) for button in (*self._starters, self.assistant))
        parts = None, logo, self.title, self._about, self.files, *buttons, None
        super().__init__(column(*parts, spacing=10, margins=(24, 8, 24, 8)), "New chat")
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.assistant.hide()
        for button, starter in zip(self._starters, STARTERS, strict=True):
            button.clicked.connect(lambda _=False, text=starter: conversation.send(text))
        self.assistant.clicked.connect(self._list_assistants)
        conversation.changed.connect(self._refresh)
        assistants.changed.connect(self._refresh)
        self._refresh()

    def showEvent(self, event: QShowEvent) -> None:
        # Later, so that reading their files doesn't hold up the first paint.
        QTimer.singleShot(0, self, lambda: self.assistant.setVisible(bool(self._assistants.all)))

    def _list_assistants(self) -> None:
        start = self._assistants.start
        choices = {each.name: partial(start, each) for each in self._assistants.all}
        pop_up(self.assistant, {"No project": partial(start, None), **choices})

    def _refresh(self) -> None:
        chat = self._conversation.chat
        name = chat.setup.assistant
        prompt = " ".join(chat.system_prompt[: PROMPT_SHOWN + 1].split())
        if len(chat.system_prompt) > PROMPT_SHOWN:
            prompt += "…"
        self.title.setText(name or ("Temporary chat" if chat.temporary else "Ask anything"))
        self._about.setText(
            prompt if name else "The figures below show what the model does as it answers."
        )
        links = self._assistants.named(name).setup.links if name else ()
        names = ", ".join(Path(link).name or link for link in links[:LINKS_SHOWN])
        more = f" and {len(links) - LINKS_SHOWN} more" if links[LINKS_SHOWN:] else ""
        say(self.files, f"Answers from {names}{more}" if links else "")
        choice = "Change the project" if name else "Choose a project"
        self.assistant.show_choice(choice, choice)
        if name:
            self.assistant.show()
        for button in self._starters:
            button.setVisible(not name)
