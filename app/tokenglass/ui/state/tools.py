"""The tools that are set up, which of them a chat has, and which may run unasked."""

from collections.abc import Sequence
from threading import Event, Lock
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from tokenglass.backends.jobs import WAKE_EVERY_S
from tokenglass.core.backend import Channel
from tokenglass.core.errors import Cancelled, TokenglassError
from tokenglass.core.events import LoadProgress
from tokenglass.core.heavy_imports import importing
from tokenglass.core.messages import ToolCall, ToolResult
from tokenglass.core.private_files import write_private
from tokenglass.store.home import MCP_SERVERS
from tokenglass.store.preferences import Preferences
from tokenglass.store.records import Chat
from tokenglass.store.setups import Setup
from tokenglass.tools.config import ServerConfig, parse_servers, read_config_text, search_address
from tokenglass.tools.project_files import ProjectFiles
from tokenglass.tools.python_sandbox import Python
from tokenglass.tools.secrets import forget_unused, move_to_keyring
from tokenglass.tools.source import ToolSource
from tokenglass.tools.toolbox import Entry, Toolbox, entries_of
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.relay import Relay
from tokenglass.ui.state.tasks import Tasks

if TYPE_CHECKING:
    from tokenglass.documents.linked import LinkedFiles

ANY_FILES = ProjectFiles((), tuple)  # lists the file tools where none of them will be called
NO_KEYRING = (
    "There is no keyring here, so secrets stay in mcp.json, which only you can read. "
    "Backups leave them out."
)


class ToolsState(QObject):
    changed = Signal()

    def __init__(
        self,
        preferences: Preferences,
        chats: Chats,
        tasks: Tasks,
        notices: Notices,
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self.preferences = preferences
        self.file = chats.home / MCP_SERVERS
        self._session = chats.session
        self._tasks = tasks
        self._notices = notices
        self._relay = Relay(self)
        self._in_turn = Lock()
        self._changes = 0  # that are under way
        self._is_closed = False
        self._told: set[str] = set()
        self._python = Python()
        self._search: list[ToolSource] = []
        self.toolbox = Toolbox(lambda: self._relay.send(self._hear, None))
        self.about_secrets = ""
        self.servers_text = ""
        self._servers: list[ServerConfig] = []
        try:
            self.servers_text = read_config_text(self.file) if self.file.exists() else ""
            self._servers = self._parsed(self.servers_text)
        except TokenglassError as error:
            self._relay.send(notices.problem.emit, str(error))
        if self._servers or preferences.search_web:
            self._follow_settings()

    @property
    def set_up_sources(self) -> list[ToolSource]:
        """Web search and the MCP servers."""
        return [*self._search, *self.toolbox.servers]

    @property
    def shown_chat_files(self) -> ProjectFiles | None:
        project = self._session.projects.of(self._session.chat)
        return ANY_FILES if project and project.setup.links else None

    def sources(self, files: ProjectFiles | None = None) -> list[ToolSource]:
        """List all that a chat could choose. Any thread may call this."""
        return [self._python, *([files] if files else []), *self.set_up_sources]

    def entries(self, setup: Setup, files: ProjectFiles | None = None) -> dict[str, Entry]:
        chosen = (each for each in self.sources(files) if each.name in setup.tool_sources)
        return entries_of(chosen, setup.tools_off)

    def is_starting(self, names: Sequence[str]) -> bool:
        """Tell whether any of these sources has yet to list its tools."""
        if self._changes:
            return bool({*names} - {Python.name, ProjectFiles.name})
        return any(each.state == "starting" and each.name in names for each in self.set_up_sources)

    def is_allowed(self, entry: Entry) -> bool:
        return entry.approval_key in self.preferences.allowed_tools

    def set_allowed(self, entry: Entry, is_allowed: bool) -> None:
        others = [key for key in self.preferences.allowed_tools if key != entry.approval_key]
        self.preferences.allowed_tools = [*others, entry.approval_key] if is_allowed else others
        self.changed.emit()

    def set_on(self, is_on: bool) -> None:
        self.preferences.use_tools = is_on
        self._follow_settings()

    def set_search(self, is_on: bool, address: str) -> None:
        """Turn web search on or off. No address means DuckDuckGo; a wrong one raises."""
        preferences, address = self.preferences, address.strip()
        if is_on and address:
            search_address(address)
        if (is_on, address) != (preferences.search_web, preferences.search_address):
            preferences.search_web, preferences.search_address = is_on, address
            self.set_on(preferences.use_tools or is_on)

    def save_servers(self, text: str, secret: str = "") -> None:
        """Raise TokenglassError, and change nothing, if it can't be read or saved.

        Its secrets then move to the keyring: those that look it, and `secret`.
        """
        before = self.servers_text
        self._write(text)

        def stow(*_: object) -> tuple[str, bool]:
            forget_unused(before, text)
            return move_to_keyring(text, secret)

        def start(outcome: tuple[str, bool]) -> None:
            stowed, has_keyring = outcome
            self.about_secrets = "" if has_keyring else NO_KEYRING
            try:
                if self.servers_text == text != stowed:
                    self._write(stowed)
            finally:
                self.set_on(True)
                self._changes -= 1

        self._changes += 1
        self._tasks.start(stow, start, self._settle)

    def close(self) -> None:
        self._relay.close()
        with self._in_turn:
            if not self._is_closed:
                self._is_closed = True
                self.toolbox.close()

    def _write(self, text: str) -> None:
        servers = self._parsed(text)
        write_private(self.file, text)
        self.servers_text, self._servers = text, servers

    def _parsed(self, text: str) -> list[ServerConfig]:
        return parse_servers(text, MCP_SERVERS) if text.strip() else []

    def _follow_settings(self) -> None:
        self._changes += 1
        self._told.clear()
        self._tasks.start(self._start_sources, self._settle, self._settle)
        self.changed.emit()

    def _start_sources(self, *_: object) -> str:
        with self._in_turn, importing():
            is_on = self.preferences.use_tools and not self._is_closed
            self._search = []
            if not self._is_closed:
                self.toolbox.use_servers(self._servers if is_on else [])
            if is_on and self.preferences.search_web:
                from tokenglass.tools.web_search import WebSearch

                self._search = [WebSearch(self.preferences.search_address)]
        return ""

    def _settle(self, problem: str) -> None:
        self._changes -= 1
        if problem:
            self._notices.problem.emit(problem)
        self._hear(None)

    def _hear(self, _: None) -> None:
        """A server that never started has no card to tell of it, so the banner does."""
        for source in () if self._changes else self.set_up_sources:
            if source.state == "failed" and not source.tools and source.problem not in self._told:
                self._told.add(source.problem)
                self._notices.report_mistake(source.problem)
        self.changed.emit()


class ChatTools:
    """The tools of one chat, as its turn uses them from another thread."""

    def __init__(self, tools: ToolsState, chat: Chat, linked: "LinkedFiles | None") -> None:
        self._tools = tools
        self._chat = chat
        self._linked = linked
        self.is_allowed = tools.is_allowed

    def entries(self, channel: Channel) -> dict[str, Entry]:
        chosen = self._chat.setup.tool_sources
        if self._tools.is_starting(chosen):
            channel.report(LoadProgress("Starting the tools"))
        while self._tools.is_starting(chosen):
            if channel.cancelled.wait(WAKE_EVERY_S):
                raise Cancelled
        files = None
        if (linked := self._linked) and linked.links:
            files = ProjectFiles(
                linked.links, lambda: linked.refresh(channel.report, channel.cancelled).documents
            )
        return self._tools.entries(self._chat.setup, files)

    def run(self, entry: Entry, call: ToolCall, cancel: Event) -> ToolResult:
        return self._tools.toolbox.run(entry, call, cancel)
