"""The inspector's state, and what its views can ask for."""

from typing import NamedTuple

from PySide6.QtCore import QObject, Signal

from tokenglass.backends.pool import Model
from tokenglass.chat import branching
from tokenglass.core.errors import StoreError
from tokenglass.core.events import ModelInfo
from tokenglass.core.settings import Decoding, ModelRef
from tokenglass.core.trace import Candidate, Trace
from tokenglass.store.preferences import Preferences
from tokenglass.store.records import Chat, ChatMessage, GenerationInfo
from tokenglass.ui.state.chat_model import ChatModel
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.decoding import DecodingState
from tokenglass.ui.state.model import ModelState
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.replies import Replies

BUSY = "Wait for the reply to end, or stop it."


class Chosen(NamedTuple):
    message: ChatMessage
    trace: Trace
    place: int


class Inspection(QObject):
    changed = Signal()
    tokens_toggled = Signal()
    token_chosen = Signal()
    frame = Signal()
    decoding_changed = Signal()

    def __init__(
        self,
        chats: Chats,
        replies: Replies,
        model: ModelState,
        chat_model: ChatModel,
        decoding: DecodingState,
        preferences: Preferences,
        notices: Notices,
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._chats = chats
        self._replies = replies
        self._model = model
        self._chat_model = chat_model
        self._decoding = decoding
        self._preferences = preferences
        self._notices = notices
        self.chosen: Chosen | None = None
        self._growth: dict[int, int] = {}  # cache bytes by tokens, as last seen being written
        self._grown: GenerationInfo | None = None
        replies.frame.connect(self._watch_growth)
        replies.frame.connect(self.frame)
        decoding.model_changed.connect(self._follow)  # also when the chat changes
        decoding.changed.connect(self.decoding_changed)

    @property
    def chat(self) -> Chat:
        return self._chats.session.chat

    @property
    def model(self) -> ModelInfo | None:
        model = self.model_for(self.reply)
        return model.info if model else None

    @property
    def decoding(self) -> Decoding:
        return self._decoding.value

    @property
    def is_writing(self) -> bool:
        return self._replies.pending is not None

    @property
    def shows_tokens(self) -> bool:
        return self._preferences.show_tokens

    @property
    def last_reply(self) -> ChatMessage | None:
        leaf = self.chat.messages.get(self.chat.leaf_id or "")
        return leaf if leaf and leaf.generation else None

    @property
    def reply(self) -> ChatMessage | None:
        """The one with the chosen token, or else the last."""
        return self.chosen.message if self.chosen else self.last_reply

    def model_for(self, reply: ChatMessage | None) -> Model | None:
        """Return the model that wrote a reply if it is loaded, or else the chat's if that is."""
        writer = reply.generation.model_ref if reply and reply.generation else None
        return self._model.find(writer) or self._chat_model.loaded

    def trace_of(self, message: ChatMessage | None) -> Trace | None:
        try:
            return self._chats.session.trace_of(message) if message else None
        except StoreError as error:
            self._notices.report_mistake(str(error))
            return None

    def growth_of(self, generation: GenerationInfo) -> dict[int, int]:
        return self._growth if generation is self._grown else {}

    def why_not_again(self, reply: ChatMessage | None, as_text: bool = False) -> str:
        """Say why the model can't take up this reply's tokens or text now; empty if it can."""
        return BUSY if self.is_writing else self._why_not_readable(reply, as_text)

    def _why_not_readable(self, reply: ChatMessage | None, as_text: bool = False) -> str:
        model = self.model_for(reply)
        trace = self.trace_of(reply)
        if not (reply and reply.generation and reply.generation.stats and trace and trace.tokens):
            return "This needs a reply with a record of its tokens."
        if not (trace.vocabulary or (as_text and not reply.reasoning)):
            return (
                "A server can't take up reasoning."
                if as_text
                else "This needs a local model's reply."
            )
        if not (model and trace.vocabulary in (model.info.vocabulary, "")):
            return f"Load {reply.generation.model} first: these are its tokens."
        return ""

    def why_not_inspectable(self, reply: ChatMessage) -> str:
        """Say why the loaded model can't show how it wrote this reply; empty if it can."""
        if reply.generation and reply.generation.status == "writing":
            return BUSY
        if obstacle := self._why_not_readable(reply):
            return obstacle
        model = self.model_for(reply)
        if model and reply.generation and reply.generation.model != model.info.name:
            return f"Load {reply.generation.model} first: it wrote this reply."
        return ""

    def toggle_tokens(self) -> None:
        self._preferences.show_tokens = not self.shows_tokens
        self.chosen = None
        self.tokens_toggled.emit()
        self.changed.emit()

    def choose(self, message: ChatMessage, place: int) -> None:
        if trace := self.trace_of(message):
            self.chosen = Chosen(message, trace, place)
            self.token_chosen.emit()
            self.changed.emit()

    def prompt_trace(self) -> Trace | None:
        """Return the trace that holds the reply's prompt, or tell the user why there is none."""
        trace = self.trace_of(self.reply)
        if trace and trace.prompt_ids:
            return trace
        if trace and not trace.vocabulary:
            self._notices.report_mistake("A server doesn't tell how it lays out the prompt.")
        else:
            self._notices.report_mistake("This reply has no record of its prompt.")
        return None

    def continue_with(self, candidate: Candidate) -> None:
        chosen = self.chosen
        if chosen and self._allows(chosen.message, as_text=True):
            with self._chats.changing() as session:
                taken = chosen.message, chosen.place, candidate
                branch = branching.branch_at_token(session, *taken, self.decoding)
                branch.wanted = self._wanted_for(chosen.message)

    def rerun(self, reply: ChatMessage) -> None:
        if self._allows(reply):
            with self._chats.changing() as session:
                branching.rerun(session, reply).wanted = self._wanted_for(reply)

    def keep_beam(self, place: int) -> None:
        if (reply := self.reply) and not self.is_writing:
            with self._chats.changing() as session:
                branching.keep_beam(session, reply, place)

    def _wanted_for(self, reply: ChatMessage) -> ModelRef | None:
        """Tokens mean something only to the loaded model. Text goes to the chat's own."""
        trace = self.trace_of(reply)
        model = self.model_for(reply)
        return model.ref if model and trace and trace.vocabulary else self.chat.setup.model

    def _allows(self, reply: ChatMessage | None, as_text: bool = False) -> bool:
        self._notices.report_mistake(reason := self.why_not_again(reply, as_text))
        return not reason

    def _follow(self) -> None:
        if self.chosen and not any(self.chosen.message is each for each in self.chat.branch()):
            self.chosen = None
        self.changed.emit()

    def _watch_growth(self) -> None:
        if (running := self._replies.pending) and (stats := running.generation.stats):
            if running.generation is not self._grown:
                self._grown = running.generation
                self._growth = {}
            self._growth[stats.kv_tokens] = stats.kv_bytes
