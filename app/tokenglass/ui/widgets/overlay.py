"""Floats notices over the top of a page, so that their coming and going moves nothing."""

from PySide6.QtCore import QEvent, QObject
from PySide6.QtWidgets import QLayout, QWidget

from tokenglass.ui.widgets.layouts import column

WIDTH = 600
MARGIN = 8


class Overlay(QWidget):
    def __init__(self, under: QWidget, *notices: QWidget) -> None:
        super().__init__(under)
        self._under = under
        self._layout = column(*notices, spacing=6)
        self._layout.setSizeConstraint(QLayout.SizeConstraint.SetNoConstraint)
        self.setLayout(self._layout)
        for widget in (under, *notices):
            widget.installEventFilter(self)

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.LayoutRequest:
            self._place()
        return super().event(event)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        is_resized = watched is self._under and event.type() == QEvent.Type.Resize
        if is_resized or event.type() == QEvent.Type.ShowToParent:
            self._place()
        return False

    def _place(self) -> None:
        room, layout = self._under.size(), self._layout
        width = min(WIDTH, room.width() - 2 * MARGIN)
        wraps = layout.hasHeightForWidth()
        height = layout.totalHeightForWidth(width) if wraps else layout.sizeHint().height()
        self.setGeometry((room.width() - width) // 2, MARGIN, width, min(height, room.height()))
