"""Shows the picture of a page, with a sentence marked on it."""

from collections.abc import Sequence
from statistics import median

from PySide6.QtCore import QEvent, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QImage, QPainter, QPainterPath, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QScrollArea, QWidget

from tokenglass.documents.page_marks import Box

ZOOMS = (1.0, 1.5, 2.0, 3.0, 4.0)  # times the width that fits
LEGIBLE = 11  # pixels from the top of a line of text to its bottom
SETTLE_MS = 150  # after a resize, before the page is drawn anew
MARKER = QColor("#ffd75e")  # the page is its own colour in either theme


class Paper(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.image = QImage()
        self.boxes: Sequence[Box] = ()

    def marks(self) -> QPainterPath:
        path = QPainterPath()
        path.setFillRule(Qt.FillRule.WindingFill)  # so that overlapping boxes are tinted once
        width, height = self.width(), self.height()
        for left, top, right, bottom in self.boxes:
            path.addRect(
                left * width, top * height, (right - left) * width, (bottom - top) * height
            )
        return path

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.image.isNull():
            return
        target = QRectF(self.rect())
        ratio = self.devicePixelRatioF()
        if abs(self.image.width() - self.width() * ratio) <= 2:  # rescaling would blur it
            target.setSize(self.image.size().toSizeF() / ratio)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.drawImage(target, self.image)
            painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_Multiply)
            painter.fillPath(self.marks(), MARKER)


class PageView(QScrollArea):
    outgrown = Signal()  # its picture no longer has the width that it is shown at

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("The page as it looks")
        # A bar that came and went would change the page's width, and with it the need for the bar.
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.paper = Paper()
        self.setWidget(self.paper)
        self.zoom = 0  # a place in ZOOMS
        self._is_zoom_chosen = False  # by the user; until then it suits each source
        self._settled = QTimer(self, singleShot=True, interval=SETTLE_MS)
        self._settled.timeout.connect(self.outgrown)

    @property
    def wanted_width(self) -> int:
        return max(round(self._width * self.devicePixelRatioF()), 1)

    @property
    def _width(self) -> int:
        return int(self.viewport().width() * ZOOMS[self.zoom])

    def clear(self) -> None:
        self.paper.boxes = ()
        self.zoom = self.zoom if self._is_zoom_chosen else 0
        self.show_image(QImage())

    def show_image(self, image: QImage) -> None:
        self.paper.image = image
        self._fit()

    def mark(self, boxes: Sequence[Box]) -> None:
        if boxes != self.paper.boxes:
            self.paper.boxes = boxes
            self._zoom_to(self.zoom if self._is_zoom_chosen or not boxes else self._legible_zoom())

    def zoom_by(self, steps: int) -> None:
        self._is_zoom_chosen = True
        self._zoom_to(min(max(self.zoom + steps, 0), len(ZOOMS) - 1))

    def _zoom_to(self, zoom: int) -> None:
        self.zoom = zoom
        self._fit()
        self._reveal()
        self.outgrown.emit()

    def _legible_zoom(self) -> int:
        """Enlarge small print, but only as far as the marked lines stay whole."""
        boxes = self.paper.boxes
        line = (
            median(box.bottom - box.top for box in boxes) * self.paper.height() / ZOOMS[self.zoom]
        )
        across = max(box.right for box in boxes) - min(box.left for box in boxes)
        fitting = [place for place, zoom in enumerate(ZOOMS) if across * zoom < 0.96] or [0]
        return next((place for place in fitting if line * ZOOMS[place] >= LEGIBLE), fitting[-1])

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if self._width != self.paper.width():
            self._fit()
            self._settled.start()

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.DevicePixelRatioChange:
            self._settled.start()
        return super().event(event)

    def _fit(self) -> None:
        image = self.paper.image
        self.paper.resize(self._width, self._width * image.height() // max(image.width(), 1))
        self.paper.update()

    def _reveal(self) -> None:
        """Centre the marks, or if they don't fit, show where they begin."""
        if self.paper.boxes:
            marked, room = self.paper.marks().boundingRect().toRect(), self.viewport().size()
            beside = max((room.width() - marked.width()) // 2, 8)
            above = max((room.height() - marked.height()) // 2, 8)
            self.horizontalScrollBar().setValue(marked.left() - beside)
            self.verticalScrollBar().setValue(marked.top() - above)
