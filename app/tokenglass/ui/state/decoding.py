"""The sampling settings, system prompt and schema of the chat on show."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from PySide6.QtCore import QObject, Signal

from tokenglass.chat.presets import Preset, presets
from tokenglass.core.events import ModelInfo
from tokenglass.core.settings import Decoding
from tokenglass.core.textfiles import well_formed
from tokenglass.store.preferences import Preferences
from tokenglass.store.records import Chat
from tokenglass.store.setups import Setup, parse_schema
from tokenglass.ui.state.chat_model import ChatModel
from tokenglass.ui.state.chats import Chats


class DecodingState(QObject):
    changed = Signal()
    adjusted = Signal()  # by the user, and not by another chat coming on show
    setup_changed = Signal()  # the schema, or the use of tools
    model_changed = Signal()
    chat_changed = Signal()

    def __init__(
        self,
        given: Mapping[str, Any],
        preferences: Preferences,
        model: ChatModel,
        chats: Chats,
        parent: QObject,
    ) -> None:
        """`given` holds the command line's options. They apply to every chat, and aren't saved."""
        super().__init__(parent)
        self._given = {k: v for k, v in given.items() if k in vars(Decoding()) and v is not None}
        self._overruled: set[tuple[str, str]] = set()  # a chat, and one of those that it changed
        self._preferences = preferences
        self._model = model
        self._session = chats.session
        self.saved_presets = preferences.presets
        self.saved_system_prompts = preferences.system_prompts
        self.value = self.of(self._session.chat)
        model.changed.connect(self.model_changed)
        chats.edited.connect(self._follow)
        chats.chat_changed.connect(self.chat_changed)

    @property
    def model(self) -> ModelInfo | None:
        return self._model.info

    @property
    def of_new_chats(self) -> Decoding:
        return self._preferences.decoding

    @property
    def setup(self) -> Setup:
        return self._session.chat.setup

    @property
    def presets(self) -> dict[str, Preset]:
        return presets(self.model, self.saved_presets)

    @property
    def system_prompt(self) -> str:
        return self._session.chat.system_prompt

    def of(self, chat: Chat) -> Decoding:
        given = {k: v for k, v in self._given.items() if (chat.id, k) not in self._overruled}
        return replace(self._stored(chat), **given)

    def set(self, decoding: Decoding) -> None:
        """Change the chat's settings. Those of a blank chat are also those of later ones."""
        chat = self._session.chat
        changes = dict(vars(decoding).items() - vars(self.value).items())
        stored = replace(self._stored(chat), **changes)
        if chat is self._session.new_chat and not chat.setup.decoding:
            self._preferences.decoding = stored
            self._given = {k: v for k, v in self._given.items() if k not in changes}
        else:
            self._session.set_up(chat, decoding=stored)
            self._overruled.update((chat.id, name) for name in changes)
        self._follow()
        self.adjusted.emit()

    def set_system_prompt(self, text: str) -> None:
        self._session.set_system_prompt(text)

    @property
    def schema_text(self) -> str:
        """The chat's schema, or else the last that was written."""
        own = self.setup.json_schema
        return self._preferences.json_schema if own is None else own

    @property
    def uses_schema(self) -> bool:
        return self.setup.json_schema is not None

    def set_schema(self, text: str, is_used: bool) -> None:
        """Raise TokenglassError if it is to be used, and is no schema. Empty means any object."""
        text = well_formed(text)
        if is_used:
            parse_schema(text)
        self._session.set_up(self._session.chat, json_schema=text if is_used else None)
        if not self._session.chat.temporary:
            self._preferences.json_schema = text
        self.setup_changed.emit()

    def choose_tools(self, choice: Mapping[str, tuple[str, ...]]) -> None:
        self._session.set_up(self._session.chat, **choice)
        self.setup_changed.emit()

    def _stored(self, chat: Chat) -> Decoding:
        return chat.setup.decoding or self._preferences.decoding

    def _follow(self) -> None:
        chat = self._session.chat
        if not chat.setup.decoding and self._session.pending_in(chat):  # from now on its own
            self._session.set_up(chat, decoding=self._preferences.decoding)
        if (value := self.of(chat)) != self.value:
            self.value = value
            self.changed.emit()
