"""Where tools are set up: web search, MCP servers, and which calls need no approval."""

from functools import partial

from PySide6.QtCore import QSignalBlocker
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFrame, QLineEdit, QPlainTextEdit

from tokenglass.core.errors import TokenglassError
from tokenglass.core.units import count_of
from tokenglass.tools.config import without_server
from tokenglass.tools.source import ToolSource
from tokenglass.tools.toolbox import Entry, entries_of
from tokenglass.ui.chat.tool_chooser import STATES
from tokenglass.ui.shell.server_dialog import ServerDialog
from tokenglass.ui.state.tools import ToolsState
from tokenglass.ui.widgets.controls import (
    Button,
    ElidedLabel,
    FoldButton,
    Label,
    Page,
    Switch,
    confirm,
    say,
)
from tokenglass.ui.widgets.layouts import column, discard, framed, row

ABOUT = (
    "Tools let a model calculate, search and change things. Each is off until you choose it for a "
    "chat, with Tools beside the message box. Python and a project's files are built in."
)
ABOUT_SEARCH = (
    "DuckDuckGo gets the searches, unless you give a SearXNG service of your own. The pages that "
    "are read come straight from their sites."
)
ABOUT_SERVERS = (
    "A server's tool gets what the model puts in the call, which may come from your chat. You see "
    "each call, and it runs only once you allow it."
)


class ToolsPage(Page):
    def __init__(self, state: ToolsState) -> None:
        self._state = state
        self.on = Switch("Run servers and web search")
        self.search = Switch("Search the web")
        self.address = QLineEdit(
            state.preferences.search_address, placeholderText="Optional: a SearXNG address"
        )
        self.address.setAccessibleName("The search service's address")
        self.search_problem = Label(look="error", wrap=True)
        self.add = Button("Add a server…", "plus")
        self.as_json = FoldButton("Edit as JSON", "quiet", False)
        self.servers = QPlainTextEdit(tabChangesFocus=True)
        self.servers.setObjectName("report")
        self.servers.setAccessibleName("MCP servers, as JSON")
        self.servers.setFixedHeight(180)
        self.save = Button("Save and start")
        editor = framed(column(self.servers, row(self.save, None)))
        self.problem = Label(look="error", wrap=True)
        self.about_secrets = Label(look="small", wrap=True)
        self.cards: list[QFrame] = []
        self.switches: dict[str, Switch] = {}  # by a tool's choice key
        self.removers: dict[str, Button] = {}  # by server
        self._listed: object = None
        self._shown_text = ""
        self._list = column()
        super().__init__(
            "Tools",
            Label(ABOUT, "small", wrap=True),
            self.on.with_label(),
            Label("Web search", "section"),
            Label(ABOUT_SEARCH, "small", wrap=True),
            row(self.search, Label(self.search.accessibleName(), "plain"), self.address),
            self.search_problem,
            Label("MCP servers", "section"),
            Label(ABOUT_SERVERS, "small", wrap=True),
            row(self.add, None, self.as_json),
            editor,
            self.problem,
            self.about_secrets,
            self._list,
        )
        for widget in (self.search_problem, self.problem, editor):
            widget.hide()
        self.on.clicked.connect(state.set_on)
        self.search.clicked.connect(self._choose_search)
        self.address.editingFinished.connect(self._choose_search)
        self.add.clicked.connect(lambda: ServerDialog(state, self.window()).open())
        self.as_json.toggled.connect(editor.setVisible)
        self.save.clicked.connect(lambda: self._save(self.servers.toPlainText()))
        state.changed.connect(self._refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _choose_search(self) -> None:
        problem = ""
        try:
            self._state.set_search(self.search.isChecked(), self.address.text())
        except TokenglassError as error:
            problem = str(error)
        say(self.search_problem, problem)
        self._refresh()

    def _save(self, text: str) -> None:
        problem = ""
        try:
            self._state.save_servers(text)
        except TokenglassError as error:
            problem = str(error)
        say(self.problem, problem)

    def _remove(self, name: str) -> None:
        if confirm(self, f"Remove the server “{name}”, and any key of it?", "Remove"):
            self._save(without_server(self._state.servers_text, name))

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        state = self._state
        self.on.setChecked(state.preferences.use_tools)
        self.search.setChecked(state.preferences.search_web)
        say(self.about_secrets, state.about_secrets)
        if state.servers_text != self._shown_text:
            self._shown_text = state.servers_text
            self.servers.setPlainText(state.servers_text)
        sources = state.set_up_sources
        entries = [entry for each in sources for entry in entries_of([each]).values()]
        if (listed := ([(e, e.state, e.problem) for e in sources], entries)) != self._listed:
            self._listed = listed
            self._list_sources(sources, entries)
        for entry in entries:
            with QSignalBlocker(switch := self.switches[entry.choice_key]):
                switch.setChecked(state.is_allowed(entry))

    def _list_sources(self, sources: list[ToolSource], entries: list[Entry]) -> None:
        discard(*self.cards)
        self.switches, self.removers = {}, {}
        self.cards = [
            self._card(source, [entry for entry in entries if entry.source is source])
            for source in sources
        ]
        for card in self.cards:
            self._list.addWidget(card)

    def _card(self, source: ToolSource, entries: list[Entry]) -> QFrame:
        state = STATES.get(source.state) or f"Ready, with {count_of(len(entries), 'tool')}"
        caption = Label("Run without asking" if entries else "", "hint")
        top = row(ElidedLabel(source.name, "heading"), Label(state, "small"), None, caption)
        for listed in (each.config.name for each in self._state.toolbox.servers if each is source):
            remove = Button(symbol="trash", look="quiet", name=f"Remove {source.name}")
            remove.clicked.connect(partial(self._remove, listed))
            top.insertWidget(2, remove)
            self.removers[source.name] = remove
        lines = column(top, spacing=6, margins=(14, 12, 14, 12))
        if source.problem:
            lines.addWidget(
                Label(source.problem, "error" if source.state == "failed" else "small", wrap=True)
            )
        for entry in entries:
            switch = self.switches[entry.choice_key] = Switch(
                f"Run {entry.own_name} without asking"
            )
            switch.toggled.connect(partial(self._state.set_allowed, entry))
            about = ElidedLabel(" ".join(entry.tool.description.split())[:200], "small")
            line = row(Label(entry.tool.name, "plain"), about, switch)
            line.setStretchFactor(about, 1)
            lines.addLayout(line)
        return framed(lines, "card")
