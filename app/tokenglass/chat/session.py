"""What a user does: send, regenerate, switch, rename, delete."""

from dataclasses import dataclass, field
from threading import Event as CancelFlag

from tokenglass.chat.autosave import Autosave
from tokenglass.core.errors import PromptError
from tokenglass.core.events import Event, Failed, Finished, ModelInfo, Token
from tokenglass.core.requests import MAX_MESSAGE_CHARACTERS, Request, Turn
from tokenglass.core.settings import Decoding
from tokenglass.core.textfiles import well_formed
from tokenglass.store.database import ChatStore
from tokenglass.store.records import Chat, ChatSummary, Making, Message

TITLE_LENGTH = 60


@dataclass
class PendingReply:
    """A reply that is waiting or being written. It knows its chat, whichever is on show."""

    chat: Chat
    message: Message
    making: Making
    request: Request
    question: Message | None  # None for a regenerate
    leaf_before: str | None  # what was on show, to go back to if the model refuses
    cancel: CancelFlag = field(default_factory=CancelFlag)

    def begin(self, model: ModelInfo) -> None:
        making = self.making
        making.model, making.device, making.weights = model.name, model.device_label, model.weights

    def change_decoding(self, decoding: Decoding) -> None:
        self.request.decoding = decoding
        written = self.making.stats.reply_tokens if self.making.stats else 0
        earlier = [entry for entry in self.making.settings if entry[0] < written]
        self.making.settings = [*earlier, (written, decoding)]


class Session:
    def __init__(self, store: ChatStore) -> None:
        self._store = store
        self._autosave = Autosave(store)
        self._summaries = {summary.id: summary for summary in store.summaries()}
        self.chat = Chat()
        self.new_chat = self.chat  # keeps its draft while other chats are on show
        self.pending: dict[str, PendingReply] = {}  # by request id, oldest first

    def summaries(self) -> list[ChatSummary]:
        return sorted(self._summaries.values(), key=lambda summary: -summary.updated)

    def pending_in(self, chat: Chat) -> PendingReply | None:
        return next((reply for reply in self.pending.values() if reply.chat is chat), None)

    def open(self, chat_id: str | None) -> None:
        self.chat = (chat_id and self._find(chat_id)) or self.new_chat

    def send(self, text: str, decoding: Decoding) -> PendingReply:
        if len(text) > MAX_MESSAGE_CHARACTERS:
            raise PromptError(
                f"This message has {len(text):,} characters, and the limit is "
                f"{MAX_MESSAGE_CHARACTERS:,}. Shorten it."
            )
        chat, text = self.chat, well_formed(text)
        if chat is self.new_chat:
            self.new_chat = Chat()
        chat.title = chat.title or _title_from(text)
        if text == chat.draft:
            chat.draft = ""
        leaf_before = chat.leaf_id
        question = chat.add(Message(role="user", content=text, parent_id=chat.leaf_id))
        self._changed(chat, question)
        return self._reply_to(question.id, decoding, question, leaf_before)

    def regenerate(self, reply: Message, decoding: Decoding) -> PendingReply:
        return self._reply_to(reply.parent_id, decoding, None, self.chat.leaf_id)

    def show_version(self, message: Message) -> None:
        self.chat.show(message)
        self._changed(self.chat)

    def set_draft(self, text: str) -> None:
        self.chat.draft = well_formed(text)
        self._changed(self.chat)

    def set_system_prompt(self, text: str) -> None:
        self.chat.system_prompt = well_formed(text)
        self._changed(self.chat)

    def rename(self, chat_id: str, title: str) -> None:
        if title.strip() and (chat := self._find(chat_id)):
            chat.title = " ".join(well_formed(title).split())
            self._changed(chat)

    def delete(self, chat_id: str) -> None:
        for reply in list(self.pending.values()):
            if reply.chat.id == chat_id:
                reply.cancel.set()
                del self.pending[reply.request.id]
        self._summaries.pop(chat_id, None)
        self._autosave.note_deleted(chat_id)
        if self.chat.id == chat_id:
            self.chat = self.new_chat

    def apply(self, event: Event) -> PendingReply | None:
        """Record an event in its reply, unless that reply's chat is gone."""
        reply = self.pending.get(event.request_id)
        if reply is None:
            return None
        if isinstance(event, Failed):
            reply.making.status, reply.making.error = "failed", event.message
        else:
            reply.making.stats = event.stats or reply.making.stats
        if isinstance(event, Token):
            reply.message.content += event.text
            reply.message.reasoning += event.reasoning
        elif isinstance(event, Finished):
            reply.making.status = event.reason
        self._changed(reply.chat, reply.message)
        if isinstance(event, Finished | Failed):
            del self.pending[event.request_id]
        if isinstance(event, Failed) and event.refused:
            self._take_back(reply)
        return reply

    def save(self) -> None:
        self._autosave.flush()

    def _reply_to(
        self,
        question_id: str | None,
        decoding: Decoding,
        question: Message | None,
        leaf_before: str | None,
    ) -> PendingReply:
        chat = self.chat
        turns = [Turn("system", chat.system_prompt)] if chat.system_prompt.strip() else []
        turns += [Turn(message.role, message.content) for message in chat.path_to(question_id)]
        making = Making(settings=[(0, decoding)])
        message = chat.add(Message(role="assistant", parent_id=question_id, making=making))
        self._changed(chat, message)
        reply = PendingReply(
            chat, message, making, Request(tuple(turns), decoding), question, leaf_before
        )
        self.pending[reply.request.id] = reply
        return reply

    def _take_back(self, reply: PendingReply) -> None:
        """Undo a send or a regenerate. A question returns to the draft, ahead of later typing."""
        chat = reply.chat
        for message in filter(None, [reply.question, reply.message]):
            self._autosave.note(chat, message)
            del chat.messages[message.id]
        chat.leaf_id = reply.leaf_before
        if reply.question:
            chat.draft = "\n\n".join(filter(None, [reply.question.content, chat.draft]))
        unused = self.new_chat
        if not chat.messages and chat is self.chat and not (unused.draft or unused.system_prompt):
            chat.title, self.new_chat = "", chat
            self.delete(chat.id)

    def _find(self, chat_id: str) -> Chat | None:
        """The copy in memory comes first: the store's may be behind."""
        live = (self.chat, *(reply.chat for reply in self.pending.values()))
        found = next((chat for chat in live if chat.id == chat_id), None)
        return found or self._autosave.unsaved(chat_id) or self._store.load(chat_id)

    def _changed(self, chat: Chat, *messages: Message) -> None:
        if chat is not self.new_chat:
            self._summaries[chat.id] = ChatSummary(chat.id, chat.title, chat.updated)
            self._autosave.note(chat, *messages)


def _title_from(text: str) -> str:
    title = " ".join(text[: 10 * TITLE_LENGTH].split())
    return title if len(title) <= TITLE_LENGTH else title[: TITLE_LENGTH - 1].rstrip() + "…"
