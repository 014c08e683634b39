"""The model of the chat on show. It is loaded when a reply needs it, so that browsing is quick."""

from dataclasses import replace

from PySide6.QtCore import QObject, Signal

from tokenglass.backends.pool import Model
from tokenglass.core.events import ModelInfo
from tokenglass.core.settings import ModelRef
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.model import ModelState


class ChatModel(QObject):
    changed = Signal()

    def __init__(self, model: ModelState, chats: Chats, parent: QObject) -> None:
        super().__init__(parent)
        self._model = model
        self._session = chats.session
        self.unloaded: ModelRef | None = None  # the chat's model, if sending will load it
        self.missing: ModelRef | None = None  # the chat's model, if it is gone
        # The chat for which the user's choice is loading, and the model that it had.
        self._choosing: tuple[str, ModelRef | None] | None = None
        model.chosen.connect(self._begin_choice)
        model.loaded.connect(self._settle_choice)
        model.load_stopped.connect(self._undo_choice)
        model.changed.connect(self._follow)
        chats.chat_changed.connect(self._follow)
        self._follow()

    @property
    def info(self) -> ModelInfo | None:
        return self.loaded.info if self.loaded else None

    @property
    def ref(self) -> ModelRef | None:
        """The model that will answer: the chat's own, or else the current one."""
        own = self._session.chat.setup.model
        if own and not self.missing:
            return own
        return None if self.must_choose else self._model.current

    @property
    def loaded(self) -> Model | None:
        return self._model.find(self.ref)

    @property
    def is_loading(self) -> bool:
        """Whether a reply is waiting for the chat's own model to load."""
        reply = self._session.pending_in(self._session.chat)
        is_waiting = reply and not reply.generation.model and reply.wanted == self.unloaded
        return bool(self.unloaded and is_waiting)

    @property
    def must_choose(self) -> bool:
        """Whether its model is gone, and the loaded one would send it to a server."""
        return bool(self.missing and not self._model.may_stand_in_for(self.missing))

    @property
    def has_model(self) -> bool:
        return self.ref is not None

    @property
    def larger_context(self) -> int:
        """The context that `raise_context` would give; 0 if there can be no larger one."""
        info = self.info
        larger = min(2 * info.context, info.longest_context) if info else 0
        return larger if info and larger > info.context else 0

    def raise_context(self) -> None:
        """Load the model again with twice the context, and remember that."""
        if (ref := self.ref) and (context := self.larger_context):
            self._model.load(replace(self._model.options_for(ref), context=context))

    def unload(self) -> None:
        self._model.unload(self.ref)

    def _follow(self) -> None:
        ref = self._session.chat.setup.model
        ref = ref or (None if self._model.loading else self._model.current)
        self.unloaded = self.missing = None
        if ref and not self._model.find(ref):
            if self._model.is_available(ref):
                self.unloaded = ref
            else:
                self.missing = ref
        self.changed.emit()

    def _begin_choice(self, ref: ModelRef) -> None:
        chat = self._session.chat
        if self._choosing and self._choosing[0] == chat.id:
            self._undo_choice()
        self._choosing = None  # another chat keeps its choice, which loads when a reply needs it
        if chat.setup.model or chat.messages:  # a blank chat takes whichever model is loaded
            self._choosing = chat.id, chat.setup.model
            self._session.set_up(chat, model=ref)
        if (reply := self._session.pending_in(chat)) and not reply.generation.model:
            reply.wanted = ref

    def _settle_choice(self) -> None:
        self._end_choice(self._model.ref)

    def _undo_choice(self) -> None:
        if self._choosing:
            self._end_choice(self._choosing[1])

    def _end_choice(self, ref: ModelRef | None) -> None:
        if self._choosing and (chat := self._session.find(self._choosing[0])):
            self._session.set_up(chat, model=ref)
        self._choosing = None
