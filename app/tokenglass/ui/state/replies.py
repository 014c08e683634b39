"""Runs a turn for each reply that the session begins, and records the turn's events."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from PySide6.QtCore import QObject, Signal

from tokenglass.backends.host import ModelHost
from tokenglass.chat.branching import avoid_loop
from tokenglass.chat.pending import PendingReply
from tokenglass.chat.turn import Began, Called, Calling, Continued, Turn, TurnEvent
from tokenglass.core.events import Failed, Finished, Token
from tokenglass.core.messages import ToolCall
from tokenglass.core.settings import ModelOptions, ModelRef
from tokenglass.ui.state.chat_model import ChatModel
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.decoding import DecodingState
from tokenglass.ui.state.model import ModelState
from tokenglass.ui.state.notices import Notices
from tokenglass.ui.state.relay import Relay
from tokenglass.ui.state.tasks import Tasks
from tokenglass.ui.state.throttle import Throttle
from tokenglass.ui.state.tools import ChatTools, ToolsState

NO_MODEL = "Choose a model first. Your message is kept."
MODEL_IS_GONE = "This chat's model is no longer here. Choose another; your message is kept."


class _Started(NamedTuple):
    turn: Turn
    model: ModelRef
    options: ModelOptions


class Replies(QObject):
    frame = Signal()  # a reply has grown; at most once a frame, whatever the token rate
    finished = Signal(object)  # with the PendingReply
    refused = Signal(object)  # likewise; its question is back in the draft

    def __init__(
        self,
        host: ModelHost,
        chats: Chats,
        model: ModelState,
        chat_model: ChatModel,
        decoding: DecodingState,
        tools: ToolsState,
        tasks: Tasks,
        notices: Notices,
        parent: QObject,
    ) -> None:
        super().__init__(parent)
        self._host = host
        self._chats = chats
        self._session = chats.session
        self._model = model
        self._chat_model = chat_model
        self._decoding = decoding
        self._tools = tools
        self._tasks = tasks
        self._notices = notices
        self._frames = Throttle(self.frame, self)
        self._relay = Relay(self)
        self.running: dict[str, _Started] = {}  # by request id
        chats.edited.connect(self._follow_session)
        model.changed.connect(self._follow_session)
        model.closed.connect(self._stop_those_of)
        decoding.adjusted.connect(self._adjust)

    @property
    def pending(self) -> PendingReply | None:
        """The unfinished reply of the chat on show."""
        return self._session.pending_in(self._session.chat)

    def can_answer(self) -> bool:
        """Tell whether the chat on show can get a reply. With no model, the user is told."""
        if self.pending:
            return False
        has_model = self._chat_model.has_model
        why_not = MODEL_IS_GONE if self._chat_model.missing else NO_MODEL
        self._notices.report_mistake("" if has_model else why_not)
        return has_model

    def stop(self) -> None:
        """Stop the reply of the chat on show."""
        if reply := self.pending:
            self._stop(reply)

    def _stop(self, reply: PendingReply) -> None:
        started = self.running.get(reply.request.id)
        if started and reply.generation.stats and reply.generation.status == "writing":
            started.turn.cancel()  # its last event brings the text held back, and the figures
        else:
            with self._chats.changing() as session:
                session.drop_reply(reply.chat)

    def answer_now(self) -> None:
        """Close the reasoning of the reply on show."""
        if (reply := self.pending) and (started := self.running.get(reply.request.id)):
            started.turn.adjust(replace(reply.generation.settings[-1][1], thinking_budget=0))

    def stop_all(self) -> None:
        with self._chats.changing() as session:
            for chat in session.busy_chats():
                session.drop_reply(chat)

    def decide(self, call: ToolCall, may_run: bool, for_good: bool = False) -> None:
        """Answer the question whether a tool call of the chat on show may run."""
        reply = self.pending
        if reply and (asked := reply.open_call) and asked.must_ask and asked.call is call:
            if for_good and asked.entry.asking == "unless allowed":
                self._tools.set_allowed(asked.entry, True)
            with self._chats.changing():
                reply.open_call = None
            self.running[reply.request.id].turn.decide(may_run)

    def _follow_session(self) -> None:
        """Cancel the turns that the session has dropped, and start those of its new replies."""
        under_way = {reply.request.id: reply for reply in self._session.under_way()}
        for request_id, started in list(self.running.items()):
            reply = under_way.get(request_id)
            if not reply or self._is_chosen_anew(reply, started):
                self.running.pop(request_id).turn.cancel()
        for request_id, reply in under_way.items():
            if request_id not in self.running and request_id in self._session.pending:
                self._start(reply)

    def _is_chosen_anew(self, reply: PendingReply, started: _Started) -> bool:
        """Tell whether the user has chosen another model or other options while a reply waited."""
        model = self._model
        is_reloading = model.loading and model.current == started.model
        has_new_options = is_reloading and model.options != started.options
        return reply.wanted != started.model or bool(has_new_options and reply.is_unsent)

    def _start(self, reply: PendingReply) -> None:
        if not (wanted := self._settle_model(reply)):
            self._record(Failed(reply.request.id, NO_MODEL, refused=True))
            return

        def on_event(event: TurnEvent) -> None:
            if self.running.get(reply.request.id) is started:
                self._record(event)

        def on_end(problem: str) -> None:
            if self.running.get(reply.request.id) is started:
                if problem:
                    self._notices.report_mistake(problem)
                with self._chats.changing() as session:
                    del self.running[reply.request.id]
                    if (left := session.pending_in(reply.chat)) and left.request.id == turn_id:
                        session.drop_reply(reply.chat)

        def listener(event: TurnEvent) -> None:
            self._relay.send(on_event, event, may_wait=isinstance(event, Token))

        turn_id = reply.request.id
        options = self._model.options_to_use(wanted)
        linked = self._session.projects.files_of(reply.chat)
        tools = ChatTools(self._tools, reply.chat, linked)
        turn = Turn(self._host, options, reply.request, tools, listener, True, linked)
        started = self.running[turn_id] = _Started(turn, wanted, options)
        self._tasks.start(lambda *_: turn.run(), lambda _: on_end(""), on_end)

    def _settle_model(self, reply: PendingReply) -> ModelRef | None:
        """Give a new reply the model that the header shows, and not one that is chosen later."""
        model = self._model
        own = reply.chat.setup.model
        is_gone = not (own and model.is_available(own))
        may_move = not (own and is_gone) or model.may_stand_in_for(own)
        if not (reply.wanted and model.is_available(reply.wanted)):
            reply.wanted = model.current if may_move else None
        if model.ref and is_gone and may_move:
            self._session.set_up(reply.chat, model=model.ref)
        return reply.wanted

    def _adjust(self) -> None:
        reply = self.pending
        if reply and not reply.has_own_settings and (started := self.running.get(reply.request.id)):
            started.turn.adjust(self._decoding.value)

    def _stop_those_of(self, is_closed: Callable[[ModelRef], bool]) -> None:
        """Stop the turns of a model that the user has closed, or they would load it again."""
        for reply in self._session.under_way():
            if reply.wanted and is_closed(reply.wanted):
                self._stop(reply)

    def _record(self, event: TurnEvent) -> None:
        session = self._session
        if not isinstance(event, Began | Finished | Failed | Calling | Called | Continued):
            session.apply(event)
            self._frames.request()
            return
        waiting = session.pending.get(event.request_id)
        if isinstance(event, Finished) and waiting and waiting.is_unsent:  # its load was cancelled
            event = Failed(event.request_id, "No model was loaded.", refused=True)
        if isinstance(event, Began) and waiting:
            own = waiting.chat.setup.model
            if not (waiting.is_trial or (own and self._model.is_available(own))):
                session.set_up(waiting.chat, model=event.ref)
            session.apply(event)
            self._frames.request()
            return
        with self._chats.changing():
            reply = session.apply(event)
            if reply and isinstance(event, Finished) and not session.pending_in(reply.chat):
                avoid_loop(session, reply)
        if reply and isinstance(event, Finished):
            self.finished.emit(reply)
        if isinstance(event, Failed) and event.refused:
            self._notices.report_mistake(event.message)
            if reply:
                self.refused.emit(reply)
