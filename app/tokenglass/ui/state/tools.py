"""The tools that are set up: MCP servers and web search, and which may run unasked."""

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
from tokenglass.tools.source import ToolSource
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.relay import Relay
from tokenglass.ui.state.tasks import Tasks

if TYPE_CHECKING:
    from tokenglass.tools.toolbox import Entry, Toolbox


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
        self._tasks = tasks
        self._notices = notices
        self._relay = Relay(self)
        self._in_turn = Lock()
        self._changes = 0  # that are under way
        self._is_closed = False
        self._told: set[str] = set()
        self.toolbox: Toolbox | None = None
        self.have_started = Event()  # for other threads: `are_starting` is false
        self.have_started.set()
        self.servers_text = ""
        self._servers: list[ServerConfig] = []
        try:
            self.servers_text = read_config_text(self.file) if self.file.exists() else ""
            self._servers = self._parsed(self.servers_text)
        except TokenglassError as error:
            self._relay.send(notices.problem.emit, str(error))
        if self.are_on:
            self.restart()

    @property
    def are_set_up(self) -> bool:
        return bool(self._search_address or any(not each.disabled for each in self._servers))

    @property
    def are_on(self) -> bool:
        return self.preferences.use_tools and self.are_set_up

    @property
    def are_starting(self) -> bool:
        toolbox = self.toolbox
        return self.are_on and bool(self._changes or (toolbox and toolbox.is_starting))

    @property
    def sources(self) -> list[ToolSource]:
        toolbox = self.toolbox
        return toolbox.sources if toolbox and self.are_on else []

    @property
    def source_names(self) -> list[str]:
        return [source.name for source in self.sources]

    def entries(self, setup: Setup | None = None) -> "dict[str, Entry]":
        """List all the tools, or those that a chat with this setup may use."""
        toolbox = self.toolbox
        if not (toolbox and self.are_on) or (setup and not setup.use_tools):
            return {}
        only = setup.tool_sources if setup else None
        entries = toolbox.entries().items()
        return {name: each for name, each in entries if only is None or each.source.name in only}

    def is_allowed(self, entry: "Entry") -> bool:
        return entry.approval_key in self.preferences.allowed_tools

    def set_allowed(self, entry: "Entry", is_allowed: bool) -> None:
        others = [key for key in self.preferences.allowed_tools if key != entry.approval_key]
        self.preferences.allowed_tools = [*others, entry.approval_key] if is_allowed else others
        self.changed.emit()

    def set_on(self, is_on: bool) -> None:
        self.preferences.use_tools = is_on
        self.restart()

    def set_search(self, is_on: bool, address: str) -> None:
        """Raise TokenglassError if it is to be on, and that is no address."""
        if is_on:
            search_address(address)
        before = self._search_address
        self.preferences.search_web = is_on
        self.preferences.search_address = address.strip()
        if self._search_address != before:
            self.set_on(self.preferences.use_tools or is_on)

    def save_servers(self, text: str) -> None:
        """Raise TokenglassError, and change nothing, if it can't be read or saved."""
        servers = self._parsed(text)
        write_private(self.file, text)
        self.servers_text = text
        self._servers = servers
        self.set_on(True)

    def restart(self) -> None:
        self._changes += 1
        self._told.clear()
        self._note_starting()
        self._tasks.start(self._replace_toolbox, self._settle, self._settle)
        self.changed.emit()

    def close(self) -> None:
        self._relay.close()
        self._is_closed = True
        self._replace_toolbox()

    @property
    def _search_address(self) -> str:
        return self.preferences.search_address if self.preferences.search_web else ""

    def _parsed(self, text: str) -> list[ServerConfig]:
        return parse_servers(text, MCP_SERVERS) if text.strip() else []

    def _replace_toolbox(self, *_: object) -> str:
        with self._in_turn:
            old = self.toolbox
            self.toolbox = None
            if old:
                old.close()
            if self.are_on and not self._is_closed:
                with importing():
                    from tokenglass.tools.toolbox import Toolbox

                    self.toolbox = Toolbox(self._servers, self._search_address, self._hear_later)
        return ""

    def _hear_later(self) -> None:
        self._relay.send(self._hear, None)

    def _settle(self, problem: str) -> None:
        self._changes -= 1
        if problem:
            self._notices.problem.emit(problem)
        self._hear(None)

    def _hear(self, _: None) -> None:
        """A server that never started has no card to tell of it, so the banner does."""
        for source in self.sources:
            if source.state == "failed" and not source.tools and source.problem not in self._told:
                self._told.add(source.problem)
                self._notices.report_mistake(source.problem)
        self._note_starting()
        self.changed.emit()

    def _note_starting(self) -> None:
        (self.have_started.clear if self.are_starting else self.have_started.set)()


class ChatTools:
    """The tools of one chat, as its turn uses them from another thread."""

    def __init__(self, tools: ToolsState, chat: Chat) -> None:
        self._tools = tools
        self._chat = chat
        self.is_allowed = tools.is_allowed

    def entries(self, channel: Channel) -> "dict[str, Entry]":
        if self._chat.setup.use_tools and not self._tools.have_started.is_set():
            channel.report(LoadProgress("Starting the tools"))
            while not self._tools.have_started.wait(WAKE_EVERY_S):
                if channel.cancelled.is_set():
                    raise Cancelled
        return self._tools.entries(self._chat.setup)

    def run(self, entry: "Entry", call: ToolCall, limit: int, cancel: Event) -> ToolResult:
        if not (toolbox := self._tools.toolbox):
            return ToolResult(call.id, "The tools were turned off.", "failed")
        return toolbox.run(entry, call, limit, cancel)
