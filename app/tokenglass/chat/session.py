"""What a user does: send, regenerate, branch, switch, rename, delete."""

from dataclasses import replace

from tokenglass.chat.autosave import Autosave
from tokenglass.chat.pending import PendingReply
from tokenglass.core.errors import PromptError
from tokenglass.core.events import Event, Failed, Finished
from tokenglass.core.requests import MAX_MESSAGE_CHARACTERS, Prompt, Request, Turn
from tokenglass.core.settings import Decoding
from tokenglass.core.textfiles import well_formed
from tokenglass.core.trace import Trace
from tokenglass.store.database import ChatStore
from tokenglass.store.records import Chat, ChatSummary, Making, Message

TITLE_LENGTH = 60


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

    def trace_of(self, message: Message) -> Trace | None:
        if message.making and not message.trace:
            message.trace = self._store.load_trace(message.id)
        return message.trace

    def take_up(
        self, reply: Message, taken: int | None, token_id: int | None, decoding: Decoding
    ) -> PendingReply:
        """A new version from the very same prompt: its first `taken` tokens, then `token_id`."""
        trace, stats = self.trace_of(reply), reply.making and reply.making.stats
        assert trace and stats, "offered only for replies that have a trace"
        branch = self.regenerate(reply, decoding)
        branch.making.taken_tokens, branch.trace.tokens = taken, trace.tokens[: taken or 0]
        request = branch.request
        request.prompt = Prompt(trace.prompt_ids, stats.left_out_turns, stats.left_out_tokens)
        request.begun = [note.chosen.token_id for note in branch.trace.tokens]
        request.next_token = token_id
        return branch

    def rerun(self, reply: Message) -> None:
        """The same reply again: without the cache if it had one, and with it if not."""
        making, trace = reply.making, self.trace_of(reply)
        assert making and making.stats and trace, "as for take_up"
        first, taken = making.settings[0][1], making.taken_tokens
        decoding = replace(first, seed=making.stats.seed, cache=not first.cache)
        if making.status == "cancelled":
            decoding = replace(decoding, max_tokens=making.stats.decode_steps + 1)
        chosen = None if taken is None else trace.tokens[taken].chosen.token_id
        self.take_up(reply, taken, chosen, decoding).making.rerun_of = reply.id

    def keep_beam(self, reply: Message, place: int) -> None:
        """Make a version of one of a reply's finished beams."""
        making, trace = reply.making, self.trace_of(reply)
        assert making and making.stats and trace, "as for take_up"
        ending = trace.endings[place]
        for version in self.chat.versions(reply):
            if (version.content, version.reasoning) == (ending.text, ending.reasoning):
                self.show_version(version)
                return
        notes = [note for node in trace.path_to(ending.node) if (note := trace.beams[node].note)]
        stats = replace(making.stats, reply_tokens=len(notes) - (ending.reason == "stop"))
        kept = Message(
            role="assistant",
            content=ending.text,
            reasoning=ending.reasoning,
            parent_id=reply.parent_id,
            making=replace(making, status=ending.reason, stats=stats, beam=place + 1),
            trace=replace(trace, tokens=trace.tokens[: making.taken_tokens or 0] + notes),
        )
        self._changed(self.chat, self.chat.add(kept))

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
        reply.record(event)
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
        making, trace = Making(settings=[(0, decoding)]), Trace(vocabulary="")
        message = Message(role="assistant", parent_id=question_id, making=making, trace=trace)
        chat.add(message)
        self._changed(chat, message)
        request = Request(tuple(turns), decoding, chat_id=chat.id, traced=True)
        reply = PendingReply(chat, message, making, trace, request, question, leaf_before)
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
