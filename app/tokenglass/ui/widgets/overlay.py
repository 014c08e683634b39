"""Floats notices over a page, so that their coming and going moves nothing."""

from PySide6.QtCore import QEvent, QObject
from PySide6.QtWidgets import QLayout, QScrollArea, QStackedWidget, QWidget

from tokenglass.ui.widgets.layouts import column

WIDTH = 600
MARGIN = 8


class Overlay(QWidget):
    """Sits at the foot of the page, or at the top of a scrolled one, such as a long chat."""

    def __init__(self, under: QWidget, pages: QStackedWidget, *notices: QWidget) -> None:
        super().__init__(under)
        self._pages = pages
        self._is_at_top = False
        self._under = under
        self._layout = column(*notices, spacing=6)
        self._layout.setSizeConstraint(QLayout.SizeConstraint.SetNoConstraint)
        self.setLayout(self._layout)
        for widget in (under, *notices):
            widget.installEventFilter(self)
        pages.currentChanged.connect(self._change_page)

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.LayoutRequest:
            self._place()
        return super().event(event)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        is_resized = watched is self._under and event.type() == QEvent.Type.Resize
        if is_resized or event.type() == QEvent.Type.ShowToParent:
            self._place()
        return False

    def _change_page(self) -> None:
        self._choose_side()
        self._place()

    def _choose_side(self) -> None:
        page = self._pages.currentWidget()
        self._is_at_top = isinstance(page, QScrollArea) and page.verticalScrollBar().value() > 0

    def _place(self) -> None:
        if not self.height():  # while a notice is on show, it stays where it is
            self._choose_side()
        room, layout = self._under.size(), self._layout
        width = min(WIDTH, room.width() - 2 * MARGIN)
        wraps = layout.hasHeightForWidth()
        height = layout.totalHeightForWidth(width) if wraps else layout.sizeHint().height()
        height = min(max(height, 0), room.height())
        top = MARGIN if self._is_at_top else max(room.height() - height - MARGIN, 0)
        self.setGeometry((room.width() - width) // 2, top, width, height)
