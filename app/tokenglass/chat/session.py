"""What a user does in a chat: send, edit and regenerate."""

from dataclasses import replace

from tokenglass.chat.history import history_for
from tokenglass.chat.pending import PendingReply
from tokenglass.chat.projects import Projects
from tokenglass.chat.roster import Roster
from tokenglass.chat.tool_calls import STOPPED, UNDONE, awaits_results
from tokenglass.chat.turn import Began, Called, Calling, Continued, TurnEvent
from tokenglass.core.errors import PromptError
from tokenglass.core.events import Event, Failed, Finished
from tokenglass.core.messages import (
    MAX_MESSAGE_CHARACTERS,
    Attachment,
    ToolResult,
    check_size,
    make_parts,
)
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding
from tokenglass.core.sources import SourcedSentence
from tokenglass.core.textfiles import well_formed
from tokenglass.core.trace import Trace
from tokenglass.store.database import ChatStore
from tokenglass.store.records import Chat, ChatMessage, GenerationInfo, title_from
from tokenglass.tools.file_changes import undo


class Session(Roster):
    def __init__(self, store: ChatStore) -> None:
        super().__init__(store)
        self.projects = Projects(store)
        self.pending: dict[str, PendingReply] = {}  # by request id, oldest first
        self.calling: dict[str, PendingReply] = {}  # by chat id: its tool calls are being run
        self.without_pictures: set[str] = set()  # the chats that a blind model may answer

    def under_way(self) -> list[PendingReply]:
        return [*self.pending.values(), *self.calling.values()]

    def busy_chats(self) -> list[Chat]:
        return [reply.chat for reply in self.under_way()]

    def pending_in(self, chat: Chat) -> PendingReply | None:
        return next((reply for reply in self.under_way() if reply.chat is chat), None)

    def send(self, text: str, decoding: Decoding) -> PendingReply:
        chat = self.chat
        question = _question(text, chat.draft_attachments, chat.leaf_id)
        if chat is self.new_chat:
            self.new_chat = Chat(system_prompt=self.usual_system_prompt)
        if not (chat.messages or chat.temporary) and (project := self.projects.of(chat)):
            chat.folder = project.name
        if not chat.title:
            chat.title = title_from(question)
            chat.setup = chat.setup.changed(needs_title=True)
        if question.text == chat.draft:
            chat.draft = ""
        chat.draft_attachments = []
        return self._ask(question, decoding)

    def follow_up(self, reply: ChatMessage, text: str, decoding: Decoding) -> PendingReply:
        """Ask a question after this reply, whether or not it is the version on show."""
        return self._ask(_question(text, [], reply.id), decoding)

    def draft_request(self, decoding: Decoding) -> Request:
        """Return the request that sending the draft would make. The chat stays as it is."""
        chat = self.chat
        parts = make_parts(chat.draft, others=chat.draft_attachments)
        question = ChatMessage(role="user", parts=parts, parent_id=chat.leaf_id)
        with_it = replace(chat, messages=chat.messages | {question.id: question})
        request, _ = self._request(with_it, question.id, decoding)
        return replace(request, schema=chat.setup.answer_schema())

    def edit(
        self, message: ChatMessage, text: str, attachments: list[Attachment], decoding: Decoding
    ) -> None:
        """Add an edited version of a message. A question gets a new reply."""
        if message.role == "user":
            self._ask(_question(text, attachments, message.parent_id), decoding)
            return
        parts = make_parts(well_formed(text), message.reasoning, message.other_parts)
        self.add(ChatMessage(role="assistant", parts=parts, parent_id=message.parent_id))

    def regenerate(
        self, reply: ChatMessage, decoding: Decoding, chat: Chat | None = None
    ) -> PendingReply:
        """Start a new reply to the nearest question, or round of tool results.

        An imported chat may not alternate roles.
        """
        chat = chat or self.chat
        above = reversed(chat.path_to(reply.id))
        asked = (m.id for m in above if m.role == "user" or (m.tool_calls and m.id != reply.id))
        return self._reply_to(chat, next(asked, None), decoding, None, chat.leaf_id)

    def trace_of(self, message: ChatMessage) -> Trace | None:
        if message.generation and not message.trace:
            message.trace = self._store.load_trace(message.id)
        return message.trace

    def add(self, message: ChatMessage) -> None:
        self.changed(self.chat, self.chat.add(message))

    def set_sources(
        self, chat_id: str, reply_id: str, sources: tuple[SourcedSentence, ...]
    ) -> None:
        chat = self.find(chat_id)
        reply = chat.messages.get(reply_id) if chat and not chat.deleted else None
        if chat and reply and reply.generation:
            reply.generation.sources = sources
            self.changed(chat, reply)

    def undo_change(self, message: ChatMessage, result: ToolResult) -> None:
        """Put back what a call of the chat on show changed in a file. Raise ToolError."""
        assert result.change
        undo(result.change)
        undone = replace(result, text=f"{result.text}\n{UNDONE}", change=None)
        message.parts = tuple(undone if part is result else part for part in message.parts)
        self.changed(self.chat, message)

    def show_version(self, message: ChatMessage) -> None:
        self.chat.show(message)
        self.changed(self.chat)

    def set_draft(self, text: str) -> None:
        self.chat.draft = well_formed(text)
        self.changed(self.chat)

    def attach(self, chat: Chat, attachments: list[Attachment]) -> None:
        """Replace the files of a chat's draft."""
        chat.draft_attachments = attachments
        self.changed(chat)

    def set_system_prompt(self, text: str) -> None:
        self.chat.system_prompt = well_formed(text)
        self.changed(self.chat)

    def drop_reply(self, chat: Chat) -> None:
        """End any reply or tool call that is under way in a chat."""
        if reply := self.pending_in(chat):
            self.apply(Finished(reply.request.id, "cancelled", None))
        reply = self.calling.pop(chat.id, None)
        if reply and (running := reply.open_call) and not running.must_ask:
            self._add_result(reply, ToolResult(running.call.id, STOPPED, "failed"))

    def apply(self, event: TurnEvent) -> PendingReply | None:
        """Record an event in its reply, unless that reply has been dropped."""
        reply = next((r for r in self.under_way() if r.request.id == event.request_id), None)
        if reply is None:
            return None
        if isinstance(event, Began):
            reply.begin(event)
        elif isinstance(event, Calling):
            reply.open_call = event
        elif isinstance(event, Called):
            self._add_result(reply, event.result)
        elif isinstance(event, Continued):
            self._follow_calls(reply)
        elif event.request_id in self.pending:
            self._record(reply, event)
        return reply

    def _add_result(self, reply: PendingReply, result: ToolResult) -> None:
        reply.open_call = None
        reply.message.parts += (result,)
        self.changed(reply.chat, reply.message)

    def _follow_calls(self, reply: PendingReply) -> None:
        """Begin the message of the reply that reads this one's tool results."""
        del self.calling[reply.chat.id]
        last, request = reply.message.id, reply.request
        following = self._reply_to(reply.chat, last, request.decoding, None, last, request.id)
        following.set_schema(reply.generation.schema)
        following.wanted = reply.wanted
        following.is_trial = reply.is_trial
        following.follows_calls = True

    def _record(self, reply: PendingReply, event: Event) -> None:
        reply.record(event)
        self.changed(reply.chat, reply.message)
        if isinstance(event, Finished | Failed):
            del self.pending[event.request_id]
        if awaits_results(reply.message, reply.request.offer, event):
            self.calling[reply.chat.id] = reply
        if isinstance(event, Failed) and event.refused:
            self._take_back(reply)

    def _ask(self, question: ChatMessage, decoding: Decoding) -> PendingReply:
        leaf_before = self.chat.leaf_id
        self.add(question)
        return self._reply_to(self.chat, question.id, decoding, question, leaf_before)

    def _reply_to(
        self,
        chat: Chat,
        question_id: str | None,
        decoding: Decoding,
        question: ChatMessage | None,
        leaf_before: str | None,
        request_id: str = "",
    ) -> PendingReply:
        request, summarised = self._request(chat, question_id, decoding)
        request = replace(request, id=request_id or request.id)
        generation = GenerationInfo(settings=[(0, decoding)], summarised=summarised)
        trace = Trace(vocabulary="")
        message = ChatMessage(
            role="assistant", parent_id=question_id, generation=generation, trace=trace
        )
        chat.add(message)
        self.changed(chat, message)
        reply = PendingReply(chat, message, generation, trace, request, question, leaf_before)
        reply.set_schema(chat.setup.answer_schema())
        reply.wanted = chat.setup.model
        self.pending[reply.request.id] = reply
        return reply

    def _request(
        self, chat: Chat, question_id: str | None, decoding: Decoding
    ) -> tuple[Request, int]:
        """Return the request for a reply, and how many messages a summary stands in for."""
        instructions = self.projects.instructions_for(chat)
        messages, summarised, given = history_for(chat, question_id, instructions)
        request = Request(
            messages,
            decoding,
            chat_id=chat.cache_id,
            temporary=chat.temporary,
            traced=True,
            given=given,
            may_leave_out_pictures=chat.id in self.without_pictures,
            read_all=chat.setup.read_all,
        )
        return request, summarised

    def _take_back(self, reply: PendingReply) -> None:
        """Undo a send or a regenerate. A question returns to the draft, ahead of later typing."""
        chat = reply.chat
        for message in filter(None, [reply.question, reply.message]):
            del chat.messages[message.id]
            self.changed(chat, message)
        chat.leaf_id = reply.leaf_before
        if reply.question:
            chat.draft = "\n\n".join(filter(None, [reply.question.text, chat.draft]))
            chat.draft_attachments[:0] = reply.question.attachments
        spare = self.new_chat
        is_used = (
            spare.draft
            or spare.draft_attachments
            or spare.system_prompt != self.usual_system_prompt
        )
        if not chat.messages and chat.temporary:
            chat.title = ""
        elif not chat.messages and chat is self.chat and not is_used:
            chat.title = chat.folder = ""
            chat.setup = chat.setup.changed(
                model=chat.setup.model if chat.setup.assistant else None
            )
            self.new_chat = chat
            del self._summaries[chat.id]
            self.autosave.note_deleted(chat.id)


def _question(text: str, attachments: list[Attachment], parent_id: str | None) -> ChatMessage:
    parts = make_parts(well_formed(text), others=attachments)
    question = ChatMessage(role="user", parts=parts, parent_id=parent_id)
    check_size(attachments)
    if (length := len(question.text)) > MAX_MESSAGE_CHARACTERS:
        raise PromptError(
            f"This message has {length:,} characters, and the limit is "
            f"{MAX_MESSAGE_CHARACTERS:,}. Shorten it."
        )
    return question
