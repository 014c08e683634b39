"""The chat on show, and what can be done with its messages."""

from dataclasses import replace

from PySide6.QtCore import QObject, Signal

from tokenglass.backends.pool import Model
from tokenglass.chat import branching
from tokenglass.chat.pending import PendingReply
from tokenglass.chat.trash import can_delete_alone
from tokenglass.core.errors import TokenglassError
from tokenglass.core.events import ModelInfo
from tokenglass.core.messages import Attachment, Picture, ToolCall, ToolResult, check_size
from tokenglass.core.pictures import refuse_unseen
from tokenglass.core.settings import Decoding, ModelRef
from tokenglass.store.records import Chat, ChatMessage
from tokenglass.ui.state.chat_list import ChatList
from tokenglass.ui.state.chat_model import ChatModel
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.decoding import DecodingState
from tokenglass.ui.state.model import ModelState
from tokenglass.ui.state.replies import Replies


class Conversation(QObject):
    changed = Signal()  # the chat, its branch, a reply's status, or the model
    frame = Signal()
    pictures_unseen = Signal(str)  # with a message that waits for the text of its pictures
    regenerate_with_wanted = Signal(object)  # with a reply
    comparison_wanted = Signal(object, object)  # with two versions of a reply

    def __init__(
        self,
        chats: Chats,
        chat_list: ChatList,
        replies: Replies,
        model: ModelState,
        chat_model: ChatModel,
        decoding: DecodingState,
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._chats = chats
        self._chat_list = chat_list
        self._replies = replies
        self._model = model
        self._decoding = decoding
        self._chat_model = chat_model
        chat_model.changed.connect(self.changed)  # it follows the chat and the model
        replies.frame.connect(self.frame)
        replies.refused.connect(self._send_again_if_unseen)

    @property
    def chat(self) -> Chat:
        return self._chats.session.chat

    @property
    def pending(self) -> PendingReply | None:
        return self._replies.pending

    @property
    def model(self) -> ModelInfo | None:
        return self._chat_model.info

    @property
    def loaded_model(self) -> Model | None:
        return self._chat_model.loaded

    @property
    def has_model(self) -> bool:
        return self._chat_model.has_model

    @property
    def is_model_loading(self) -> bool:
        return self._model.loading is not None

    def waiting_for(self, reply: ChatMessage) -> str:
        """Say why a reply has no text yet."""
        running = self.pending
        if not running or running.message is not reply:
            return ""
        is_loading = self._model.loading and running.wanted == self._model.current
        if not running.generation.model and (is_loading or not running.reading):
            return "Waiting for the model…"
        if running.reading:
            return str(running.reading)
        if running.is_calling:
            return "Writing a tool call…"
        if running.is_remote:
            return "Waiting for the server…"
        return "Reading the prompt…"

    def send(self, text: str, as_read: list[Attachment] | None = None) -> None:
        """Send it with the draft's files, or with `as_read`: those with their pictures as text."""
        chat, drafted = self.chat, self.chat.draft_attachments
        if not ((text.strip() or drafted) and self._replies.can_answer()):
            return
        files = drafted if as_read is None else as_read
        pictures = [each for each in files if isinstance(each, Picture)]
        why_blind = self.model.why_blind if self.model else ""
        if pictures and why_blind and as_read is None:
            self.pictures_unseen.emit(text)
            return
        with self._chats.changing() as session:
            refuse_unseen(pictures, why_blind and f"{why_blind} OCR finds no text in it.")
            check_size(files)
            chat.draft_attachments = files
            try:
                session.send(text, self._decoding.value)
            except TokenglassError:
                chat.draft_attachments = drafted
                raise

    def _send_again_if_unseen(self, refused: PendingReply) -> None:
        """Only a loaded model tells that it can't see, so `send` may have let pictures through."""
        chat, question = self.chat, refused.question
        if not (question and question.pictures and self.model and self.model.why_blind):
            return
        is_next = refused.chat is chat and question.parent_id == chat.leaf_id  # unlike an edit
        is_untouched = [chat.draft, *chat.draft_attachments] == [
            question.text,
            *question.attachments,
        ]
        if is_next and is_untouched:
            self.send(question.text)

    def edit(self, message: ChatMessage, text: str, attachments: list[Attachment]) -> None:
        allowed = self._replies.can_answer() if message.role == "user" else not self.pending
        if allowed and (text.strip() or attachments):
            with self._chats.changing() as session:
                session.edit(message, text, attachments, self._decoding.value)

    def regenerate(self, reply: ChatMessage | None = None) -> None:
        if (branch := self.chat.branch()) and self._replies.can_answer():
            with self._chats.changing() as session:
                session.regenerate(reply or branch[-1], self._decoding.value)

    def regenerate_with(
        self, reply: ChatMessage, model: ModelRef | None, decoding: Decoding
    ) -> None:
        """Start a version with another model or settings. The chat keeps its own."""
        if self.pending or not (model or self._replies.can_answer()):
            return
        with self._chats.changing() as session:
            trial = session.regenerate(reply, decoding)
            trial.is_trial = True
            trial.wanted = model or trial.wanted
        self.comparison_wanted.emit(reply, trial.message)

    def follow_up(self, reply: ChatMessage, text: str) -> ChatMessage | None:
        """Ask a question after a reply, of the model and with the settings that wrote it."""
        if self.pending:
            return None
        generation, trial = reply.generation, None
        settings = generation.settings[-1][1] if generation and generation.settings else None
        with self._chats.changing() as session:
            trial = session.follow_up(reply, text, settings or self._decoding.value)
            trial.is_trial = True
            if generation and generation.model_ref:
                trial.wanted = generation.model_ref
        return trial.message if trial else None

    def replies_like(self, reply: ChatMessage) -> list[ChatMessage]:
        return [each for each in self.chat.versions(reply) if each.role == "assistant"]

    def compare(self, reply: ChatMessage) -> None:
        """Ask for this version and the one before it, side by side."""
        versions = self.replies_like(reply)
        if len(versions) > 1:
            later = max(versions.index(reply), 1)
            self.comparison_wanted.emit(*versions[later - 1 : later + 1])

    def last(self, role: str) -> ChatMessage | None:
        return next((each for each in reversed(self.chat.branch()) if each.role == role), None)

    def can_delete_alone(self, message: ChatMessage) -> bool:
        return can_delete_alone(self.chat, message)

    def delete(self, message: ChatMessage, with_later: bool) -> None:
        self._chat_list.delete_message(message, with_later)

    def adopt(self, reply: ChatMessage) -> None:
        """Show this version, and make its model and settings the chat's."""
        if self.pending:
            return
        generation = reply.generation
        if generation and generation.settings:
            self._decoding.set(replace(generation.settings[-1][1], cache=True))
        with self._chats.changing() as session:
            session.show_version(reply)
            if generation and generation.model_ref:
                session.set_up(session.chat, model=generation.model_ref)

    def continue_reply(self, reply: ChatMessage) -> None:
        """Continue a reply, with the model that wrote it if that is still there."""
        if not self._replies.can_answer():
            return
        wanted = reply.generation.model_ref if reply.generation else None
        if not (wanted and self._model.is_available(wanted)):
            wanted = self._chat_model.ref
        model = self._model.find(wanted)
        with self._chats.changing() as session:
            vocabulary = model.info.vocabulary if model else ""
            continued = branching.continue_reply(session, reply, self._decoding.value, vocabulary)
            continued.wanted = wanted

    @property
    def leaves_out_pictures(self) -> bool:
        return self.chat.id in self._chats.session.without_pictures

    def leave_out_pictures(self) -> None:
        """Let a model that can't see go on with this chat."""
        with self._chats.changing() as session:
            session.without_pictures.add(self.chat.id)

    def keep(self) -> None:
        """Make a temporary chat an ordinary one."""
        with self._chats.changing() as session:
            session.keep(session.chat)

    def stop(self) -> None:
        self._replies.stop()

    def answer_now(self) -> None:
        self._replies.answer_now()

    def decide(self, call: ToolCall, may_run: bool, for_good: bool = False) -> None:
        self._replies.decide(call, may_run, for_good)

    def undo_change(self, message: ChatMessage, result: ToolResult) -> None:
        """Raise TokenglassError if the file can't be put back."""
        with self._chats.changing() as session:
            session.undo_change(message, result)

    def show_version(self, message: ChatMessage) -> None:
        with self._chats.changing() as session:
            session.show_version(message)
