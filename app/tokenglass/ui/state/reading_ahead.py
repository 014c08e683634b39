"""Has the model read the next prompt while the user types it, so that Send has little left."""

from dataclasses import replace
from functools import partial

from PySide6.QtCore import QObject, QTimer, Signal

from tokenglass.backends.host import ModelHost
from tokenglass.chat.turn import Turn, TurnEvent
from tokenglass.core.events import PrefillProgress, Stats
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.conversation import Conversation
from tokenglass.ui.state.decoding import DecodingState
from tokenglass.ui.state.draft import Draft
from tokenglass.ui.state.relay import Relay
from tokenglass.ui.state.tasks import Tasks
from tokenglass.ui.state.tools import ChatTools, ToolsState

LOOK_EVERY_MS = 400


class ReadingAhead(QObject):
    """Prefills the draft, if a local model is loaded. It leaves faults for Send to report."""

    changed = Signal()

    def __init__(
        self,
        host: ModelHost,
        chats: Chats,
        conversation: Conversation,
        draft: Draft,
        decoding: DecodingState,
        tools: ToolsState,
        tasks: Tasks,
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._host = host
        self._session = chats.session
        self._conversation = conversation
        self._decoding = decoding
        self._tools = tools
        self._tasks = tasks
        self._relay = Relay(self)
        self._turn: Turn | None = None
        self._setting: object = None  # all that the last reading depended on, but the typed text
        self._text: str | None = None
        self.stats: Stats | None = None  # of what has been read for the draft on show
        self._next_look = QTimer(self, singleShot=True, interval=LOOK_EVERY_MS)
        self._next_look.timeout.connect(self._start)
        for signal in (draft.changed, draft.typed, decoding.adjusted):
            signal.connect(self._follow)

    def stop(self) -> None:
        self._next_look.stop()
        if self._turn:
            self._turn.cancel()
        self._turn = self._setting = self._text = None
        if self.stats:
            self.stats = None
            self.changed.emit()

    def _present_setting(self) -> object:
        """Return None if there is nothing to read."""
        chat, model = self._conversation.chat, self._conversation.loaded_model
        decoding = self._decoding.value
        is_possible = model and not model.info.is_server and decoding.cache
        if not is_possible or self._conversation.pending:
            return None
        if not (chat.draft.strip() or chat.draft_attachments):
            return None
        template_options = decoding.thinking, decoding.reasoning_effort
        files = [*map(id, chat.draft_attachments)]
        return model, chat.id, chat.leaf_id, chat.system_prompt, chat.setup, template_options, files

    def _follow(self) -> None:
        """Typing lets a reading go on, since most of it will still serve."""
        if (setting := self._present_setting()) != self._setting:
            self.stop()
            self._setting = setting
        is_new = setting and self._text != self._conversation.chat.draft
        if is_new and not (self._turn or self._next_look.isActive()):
            self._next_look.start()

    def _start(self) -> None:
        chat, model = self._conversation.chat, self._conversation.loaded_model
        if not model or self._present_setting() != self._setting:
            self._follow()
            return

        def on_event(event: TurnEvent) -> None:
            if self._turn is turn and isinstance(event, PrefillProgress):
                self.stats = event.stats
                self.changed.emit()

        def on_end(_: object) -> None:
            if self._turn is turn:
                self._turn = None
                self.changed.emit()
                self._follow()

        self._text = chat.draft
        request = replace(self._session.draft_request(self._decoding.value), traced=False)
        linked = self._session.projects.files_of(chat)
        tools = ChatTools(self._tools, chat, linked)
        listener = partial(self._relay.send, on_event)
        turn = self._turn = Turn(self._host, model.options, request, tools, listener, True, linked)
        self._tasks.start(lambda *_: turn.read_ahead(model), on_end, on_end)
