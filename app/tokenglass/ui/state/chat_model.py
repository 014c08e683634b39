"""The model of the chat on show. It is loaded when a reply needs it, so that browsing is quick."""

from PySide6.QtCore import QObject, Signal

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
        """The model that will answer, if it is loaded."""
        return None if self.unloaded or self.must_choose else self._model.info

    @property
    def must_choose(self) -> bool:
        """Whether its model is gone, and the loaded one would send it to a server."""
        return bool(self.missing and not self._model.may_stand_in_for(self.missing))

    @property
    def has_model(self) -> bool:
        is_there = self._model.info or self._model.loading or self.unloaded
        return bool(is_there) and not self.must_choose

    def load_if_needed(self) -> None:
        if self.unloaded and not (self._model.loading or self._session.pending):
            self._model.load_for_chat(self.unloaded)

    def _follow(self) -> None:
        ref = self._session.chat.setup.model
        self.unloaded = self.missing = None
        if ref and not self._model.is_loaded(ref):
            if self._model.is_available(ref):
                self.unloaded = ref
            else:
                self.missing = ref
        self.changed.emit()

    def _begin_choice(self, ref: ModelRef) -> None:
        self._undo_choice()
        chat = self._session.chat
        if chat.setup.model or chat.messages:  # a blank chat takes whichever model is loaded
            self._choosing = chat.id, chat.setup.model
            self._session.set_up(chat, model=ref)
        if reply := self._session.pending_in(chat):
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
