"""The chat list, the chat and the right-hand pane, side by side. They resize and hide."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QSplitter, QWidget

from tokenglass.store.preferences import Preferences

LEAST_CHAT = 340
USUAL_CHAT = 440  # the other panes give way to leave it this much
ROOMY_CHAT = 640
DOCUMENT_WIDTH = 400


class Panes(QSplitter):
    """A narrow window has room for one side pane, and shows the one that was asked for last."""

    def __init__(
        self,
        sidebar: QWidget,
        chat: QWidget,
        panel: QWidget,
        document: QWidget,
        preferences: Preferences,
    ) -> None:
        super().__init__(Qt.Orientation.Horizontal, childrenCollapsible=False)
        self.setObjectName("panes")
        self.setHandleWidth(1)
        self._sidebar = sidebar
        self._panel = panel
        self._document = document
        self._preferences = preferences
        self._right: QWidget | None = panel  # that belongs beside what the middle shows
        self._document_width = DOCUMENT_WIDTH
        self._is_roomy = False
        self._prefers_sidebar = True
        self.is_panel_wide = False
        chat.setMinimumWidth(LEAST_CHAT)
        for pane in (sidebar, chat, panel, document):
            self.addWidget(pane)
        self.setStretchFactor(1, 1)
        self.splitterMoved.connect(self._remember_width)

    def set_right(self, pane: QWidget | None, is_roomy: bool) -> None:
        """With `is_roomy`, the middle shows something that needs more room than a chat."""
        if (pane, is_roomy) != (self._right, self._is_roomy):
            self._right = pane
            self._is_roomy = is_roomy
            self._prefers_sidebar = self._prefers_sidebar and pane is not self._document
            self._arrange()

    def show_sidebar(self, is_shown: bool) -> None:
        self._preferences.show_sidebar = self._prefers_sidebar = is_shown
        self._arrange()

    def show_panel(self, is_shown: bool) -> None:
        self._preferences.show_panel = is_shown
        self._prefers_sidebar = not is_shown
        self._arrange()

    def widen_panel(self, is_wide: bool) -> None:
        """Give it half of the window, or its usual width."""
        self.is_panel_wide = is_wide
        self._prefers_sidebar = False
        self._arrange()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._arrange()

    def _arrange(self) -> None:
        preferences = self._preferences
        pane = None if self._right is self._panel and not preferences.show_panel else self._right
        left = self._fitted(self._sidebar, preferences.sidebar_width) * preferences.show_sidebar
        right = 0
        if pane is self._document:
            right = self._fitted(pane, self._document_width)
        elif pane and self.is_panel_wide:
            right = min(self.width() // 2, self.width() - LEAST_CHAT - 1)
        elif pane:
            right = self._fitted(pane, preferences.panel_width)
        is_roomy = self._is_roomy or (self.is_panel_wide and pane is self._panel)
        middle = self.width() - left - right
        if left and (right or is_roomy) and middle < (ROOMY_CHAT if is_roomy else USUAL_CHAT):
            left, right = (left, 0) if self._prefers_sidebar else (0, right)
        self._sidebar.setVisible(left > 0)
        widths = [right if each is pane else 0 for each in (self._panel, self._document)]
        self._panel.setVisible(widths[0] > 0)
        self._document.setVisible(widths[1] > 0)
        handles = (left > 0) + (right > 0)
        self.setSizes([left, self.width() - left - right - handles, *widths])

    def _fitted(self, pane: QWidget, wanted: int) -> int:
        return max(min(wanted, self.width() - USUAL_CHAT), pane.minimumWidth())

    def _remember_width(self, _position: int, handle: int) -> None:
        if handle == 1:
            self._preferences.sidebar_width = self._sidebar.width()
        elif self._document.isVisible():
            self._document_width = self._document.width()
        elif not self.is_panel_wide:
            self._preferences.panel_width = self._panel.width()
