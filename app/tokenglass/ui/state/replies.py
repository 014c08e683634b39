"""Hands the session's waiting replies to the model one at a time, and records their events."""

from PySide6.QtCore import QObject, Signal

from tokenglass.chat.pending import PendingReply
from tokenglass.chat.tool_loop import offer_for
from tokenglass.core.events import Event, Failed, Finished
from tokenglass.ui.state.chat_model import ChatModel
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.decoding import DecodingState
from tokenglass.ui.state.model import ModelState
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.throttle import Throttle
from tokenglass.ui.state.tools import ToolsState
from tokenglass.ui.state.worker import Worker

NO_MODEL = "Choose a model first. Your message is kept."


class Replies(QObject):
    frame = Signal()  # a reply has grown; at most 25 times a second, whatever the token rate
    finished = Signal(object)  # with the PendingReply

    def __init__(
        self,
        worker: Worker,
        chats: Chats,
        model: ModelState,
        chat_model: ChatModel,
        decoding: DecodingState,
        tools: ToolsState,
        notices: Notices,
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._worker = worker
        self._chats = chats
        self._session = chats.session
        self._model = model
        self._chat_model = chat_model
        self._decoding = decoding
        self._tools = tools
        self._notices = notices
        self._frames = Throttle(self.frame, self)
        self.running: PendingReply | None = None  # the one that the host has
        chats.edited.connect(self._follow_session)
        model.loaded.connect(self._follow_session)
        tools.changed.connect(self._follow_session)
        model.load_stopped.connect(self._fail_waiting)
        decoding.adjusted.connect(self._adjust)

    @property
    def pending(self) -> PendingReply | None:
        """The unfinished reply of the chat on show."""
        return self._session.pending_in(self._session.chat)

    @property
    def waits_for_tools(self) -> bool:
        return self._tools.are_starting

    def can_answer(self) -> bool:
        """Tell whether the chat on show can get a reply. With no model, the user is told."""
        if self.pending:
            return False
        has_model = self._chat_model.has_model
        self._notices.report_mistake("" if has_model else NO_MODEL)
        return has_model

    def stop(self) -> None:
        """Stop the reply of the chat on show."""
        if reply := self.pending:
            self._worker.host.cancel(reply.request.id)
            if reply is not self.running or not reply.generation.stats:  # the host may be busy
                self._on_event(Finished(reply.request.id, "cancelled", None))

    def stop_all(self) -> None:
        with self._chats.changing() as session:
            for request_id in list(session.pending):
                session.apply(Finished(request_id, "cancelled", None))

    def _follow_session(self) -> None:
        """Cancel a reply that the session has dropped, or start the next."""
        host = self._worker.host
        pending = self._session.pending
        for reply in pending.values():
            self._settle_model(reply)
        if self.running:
            if self.running.request.id not in pending:
                host.cancel(self.running.request.id)
        elif pending and not (self._model.loading or self._tools.are_starting):
            self._start(next(iter(pending.values())))

    def _settle_model(self, reply: PendingReply) -> None:
        """Give a new reply the model that the header shows, and not one that is loaded later."""
        model = self._model
        if reply.has_model:
            return
        reply.has_model = True
        own = reply.chat.setup.model
        is_gone = not (own and model.is_available(own))
        may_move = not (own and is_gone) or model.may_stand_in_for(own)
        if not (reply.wanted and model.is_available(reply.wanted)):
            reply.wanted = model.current if may_move else None
        if model.ref and is_gone and may_move:
            self._session.set_up(reply.chat, model=model.ref)

    def _start(self, reply: PendingReply) -> None:
        """Hand a reply to the host, or first load the model that it wants."""
        model = self._model
        wanted = reply.wanted
        if not (model.info and wanted and model.is_loaded(wanted)):
            if wanted and model.is_available(wanted):
                model.load_for_chat(wanted)
            else:
                self._on_event(Failed(reply.request.id, NO_MODEL, refused=True))
            return
        self.running = reply
        own = reply.chat.setup.model
        if not (reply.is_trial or (own and model.is_available(own))):
            self._session.set_up(reply.chat, model=model.ref)
        offer = offer_for(reply.request.messages, self._tools.entries(reply.chat.setup))
        reply.begin(model.info, model.ref, offer)
        answer = self._worker.host.submit(reply.request, self._worker.relayed(self._on_event))
        self._worker.follow(answer, model.revise)

    def _adjust(self) -> None:
        reply = self.pending
        if not reply or reply.request.id not in self._session.pending:
            return
        if (decoding := reply.allowed_change(self._decoding.value)) is None:
            return
        if reply is self.running:
            self._worker.host.adjust(reply.request.id, decoding)
        else:
            reply.set_decoding(decoding)

    def _fail_waiting(self) -> None:
        with self._chats.changing() as session:
            for reply in list(session.pending.values()):
                if reply is not self.running:
                    session.apply(Failed(reply.request.id, "No model was loaded.", refused=True))

    def _on_event(self, event: Event) -> None:
        if not isinstance(event, Finished | Failed):
            self._session.apply(event)
            self._frames.request()
            return
        if self.running and self.running.request.id == event.request_id:
            self.running = None
        with self._chats.changing() as session:
            ended = session.apply(event)
        if ended and isinstance(event, Finished):
            self.finished.emit(ended)
        if isinstance(event, Failed) and event.refused:
            self._notices.report_mistake(event.message)
