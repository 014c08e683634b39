"""The settings that are not about one reply: the window's looks, and the usual system prompt."""

from collections.abc import Callable

from PySide6.QtCore import QObject, Signal

from tokenglass.core.textfiles import well_formed
from tokenglass.store.preferences import ZOOMS, Preferences, ThemeName
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.tasks import Tasks


class SettingsState(QObject):
    restyled = Signal(bool)  # whether the size of the text changed

    def __init__(
        self, preferences: Preferences, chats: Chats, tasks: Tasks, parent: QObject
    ) -> None:
        super().__init__(parent)
        self._preferences = preferences
        self._chats = chats
        self._tasks = tasks
        self.home = chats.home

    @property
    def theme(self) -> ThemeName:
        return self._preferences.theme

    @property
    def zoom(self) -> int:
        return self._preferences.zoom

    @property
    def usual_system_prompt(self) -> str:
        return self._chats.session.usual_system_prompt

    @property
    def model_titles(self) -> bool:
        return self._preferences.model_titles

    def set_model_titles(self, is_on: bool) -> None:
        self._preferences.model_titles = is_on

    def restyle(self, theme: ThemeName, zoom: int) -> None:
        is_resized = zoom != self.zoom
        self._preferences.theme = theme
        self._preferences.zoom = zoom
        self.restyled.emit(is_resized)

    def set_theme(self, theme: ThemeName) -> None:
        self.restyle(theme, self.zoom)

    def step_zoom(self, step: int) -> None:
        """Go to the next larger or smaller size. 0 goes back to the usual one."""
        place = min(max(ZOOMS.index(self.zoom) + step, 0), len(ZOOMS) - 1)
        self.restyle(self.theme, ZOOMS[place] if step else 100)

    def set_usual_system_prompt(self, text: str) -> None:
        """Set the system prompt for new chats, and for the empty one unless it has its own."""
        session = self._chats.session
        before = session.usual_system_prompt
        session.usual_system_prompt = well_formed(text)
        if session.new_chat.system_prompt == before and not session.new_chat.setup.assistant:
            session.new_chat.system_prompt = session.usual_system_prompt
            if session.chat is session.new_chat:
                self._chats.chat_changed.emit()

    def save_hub_token(self, token: str, say: Callable[[str], None]) -> None:
        def sign_in(*_: object) -> str:
            from tokenglass.models.hub import save_token

            return save_token(token)

        self._tasks.start(sign_in, lambda name: say(f"Saved. You are {name}."), say)
