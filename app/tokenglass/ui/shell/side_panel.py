"""The right-hand panel: sampling settings above, the inspector below. Either folds away."""

from functools import partial

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QFrame, QSplitter

from tokenglass.store.preferences import Preferences
from tokenglass.ui.chat.decoding_panel import DecodingPanel
from tokenglass.ui.inspector.tabs import Inspector
from tokenglass.ui.widgets.controls import FoldButton
from tokenglass.ui.widgets.layouts import column

LEAST_WIDTH = 296
LOW = 560  # in a lower window, only one of the two is unfolded at a time
INSPECTOR_SHARE = 0.45  # at least, until the user drags the line between them


class SidePanel(QFrame):
    def __init__(
        self, decoding: DecodingPanel, inspector: Inspector, preferences: Preferences
    ) -> None:
        super().__init__()
        self.setObjectName("panel")
        self.setMinimumWidth(LEAST_WIDTH)
        self._preferences = preferences
        self._was_folded_for_room = False
        self.decoding = decoding
        self.inspector = inspector
        self._splitter = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False)
        self._splitter.setObjectName("halves")
        self._splitter.setHandleWidth(5)
        self._splitter.addWidget(self.decoding)
        self._splitter.addWidget(self.inspector)
        self._layout = column(self._splitter, None, spacing=0)
        self.setLayout(self._layout)
        for button in (
            self.decoding.heading,
            self.decoding.more,
            self.decoding.beam,
            self.inspector.fold,
        ):
            button.toggled.connect(lambda: QTimer.singleShot(0, self, self._share))
        for button in (decoding.heading, inspector.fold):
            button.toggled.connect(partial(self._make_room, button))
        inspector.widen.toggled.connect(self._give_inspector_all)
        self._share()

    def set_blank(self, is_blank: bool) -> None:
        """A chat with no messages has nothing to inspect, and its system prompt takes that room."""
        if is_blank != self.inspector.isHidden():
            self.inspector.setHidden(is_blank)
            self.decoding.show_system_prompt(is_blank)
            self._share()

    def _give_inspector_all(self, is_wide: bool) -> None:
        self.inspector.fold.setChecked(True)
        self.decoding.heading.setChecked(not is_wide and self.height() >= LOW)

    def _make_room(self, pressed: FoldButton, is_unfolded: bool) -> None:
        if is_unfolded and self.height() < LOW:
            for button in {self.decoding.heading, self.inspector.fold} - {pressed}:
                button.setChecked(False)

    def resizeEvent(self, event: QResizeEvent) -> None:
        is_low = self.height() < LOW
        if is_low and self.decoding.heading.isChecked() and self.inspector.fold.isChecked():
            self.inspector.fold.setChecked(False)
            self._was_folded_for_room = True
        elif not is_low and self._was_folded_for_room:
            self._was_folded_for_room = False
            self.inspector.fold.setChecked(True)
        self._share()

    def _share(self) -> None:
        decoding = self.decoding.heading.isChecked()
        inspector = self.inspector.fold.isChecked()
        self._preferences.show_decoding = decoding
        self._preferences.show_inspector = inspector or self._was_folded_for_room
        inspector = inspector and not self.inspector.isHidden()
        self._layout.setStretch(0, 1000 * (decoding or inspector))
        wanted = self.decoding.fit_beside(inspector)
        top = (
            min(wanted, int(self.height() * (1 - INSPECTOR_SHARE))) if inspector else self.height()
        )
        self._splitter.setSizes([top, self.height() - top])
