"""Lists the projects."""

from collections.abc import Callable
from functools import partial

from PySide6.QtGui import QShowEvent

from tokenglass.core.units import count_of
from tokenglass.store.records import Assistant
from tokenglass.ui.library.cards import Card, CardList
from tokenglass.ui.state.assistants import Assistants
from tokenglass.ui.widgets.controls import Button, Label, Page, confirm
from tokenglass.ui.widgets.layouts import row

ABOUT = (
    "A project is a folder of chats that share instructions and files. Its files are linked, so a "
    "question always gets them as they are now. It can also have its own model, settings and tools."
)
PROMPT_SHOWN = 140  # characters


class AssistantsPage(Page):
    def __init__(self, assistants: Assistants, edit: Callable[[Assistant], None]) -> None:
        self._assistants = assistants
        self._edit = edit
        self.new = Button("New project…", "plus", "primary")
        self.from_chat = Button("New from this chat…", name="New project from the open chat")
        self.list = CardList("Your projects")
        buttons = row(self.new, self.from_chat, None)
        super().__init__("Projects", Label(ABOUT, "small", wrap=True), buttons, self.list)
        self.new.clicked.connect(lambda: edit(Assistant()))
        self.from_chat.clicked.connect(lambda: edit(assistants.from_chat()))
        assistants.changed.connect(self._refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _refresh(self) -> None:
        self.list.show_cards({each.name: self._card(each) for each in self._assistants.all})

    def _card(self, assistant: Assistant) -> Card:
        actions: dict[str, Callable[[], object]] = {
            "Delete": partial(self._delete, assistant),
            "Edit…": partial(self._edit, assistant),
            "Start chat": partial(self._assistants.start, assistant),
        }
        return Card(assistant.name, _about(assistant), actions)

    def _delete(self, assistant: Assistant) -> None:
        question = (
            f"Delete the project {assistant.name} for good, from the backups too? "
            "Its chats stay, and so do your files."
        )
        if confirm(self, question, "Delete"):
            self._assistants.delete(assistant)


def _about(assistant: Assistant) -> str:
    setup = assistant.setup
    prompt = " ".join(assistant.system_prompt.split())
    facts = [setup.model.name if setup.model else "Any model"]
    if decoding := setup.decoding:
        facts.append("greedy" if decoding.is_greedy else f"temperature {decoding.temperature:g}")
    if assistant.attachments:
        facts.append(count_of(len(assistant.attachments), "file"))
    if setup.tool_sources:
        facts.append(f"tools: {', '.join(setup.tool_sources)}")
    if len(prompt) > PROMPT_SHOWN:
        prompt = f"{prompt[:PROMPT_SHOWN]}…"
    return "\n".join(filter(None, [prompt, " · ".join(facts)]))
