"""Small drawings."""

from collections.abc import Sequence

from PySide6.QtCore import QPointF, QRect, QRectF, Qt
from PySide6.QtGui import QFont, QPainter, QPainterPath, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from tokenglass.ui.widgets.controls import ElidedLabel
from tokenglass.ui.widgets.layouts import row
from tokenglass.ui.widgets.theme import colour

THINNEST_PART = 2.0  # pixels: 40 tokens of 8,192 must still be seen


def draw_line(
    painter: QPainter,
    line: QRect,
    text: str,
    size: int,
    tint: str,
    side: Qt.AlignmentFlag = Qt.AlignmentFlag.AlignLeft,
) -> int:
    """Draw a line of text, elided to fit. Return the width that it took."""
    font = QFont(painter.font())
    font.setPixelSize(size)
    painter.setFont(font)
    painter.setPen(colour(tint))
    fitted = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, line.width())
    painter.drawText(line, side | Qt.AlignmentFlag.AlignVCenter, fitted)
    return painter.fontMetrics().horizontalAdvance(fitted)


class Sparkline(QWidget):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.values: Sequence[float] = ()
        self.setAccessibleName(name)
        self.setFixedHeight(22)

    def show_values(self, values: Sequence[float]) -> None:
        self.values = values
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if len(self.values) < 2:
            return
        step = (self.width() - 2) / (len(self.values) - 1)
        height = self.height() - 2
        top = max(self.values)
        points = [
            QPointF(1 + index * step, 1 + height * (1 - value / top))
            for index, value in enumerate(self.values)
        ]
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QPen(colour("decode"), 1.5))
            painter.drawPolyline(points)


class StackedBar(QWidget):
    """Parts of a whole, by theme colour."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.shares: dict[str, float] = {}
        self.setAccessibleName(name)
        self.setFixedHeight(8)

    def show_parts(self, whole: float, **parts: float) -> None:
        self.shares = {tint: part / whole for tint, part in parts.items() if part > 0}
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        outline = QPainterPath()
        outline.addRoundedRect(QRectF(self.rect()), 3, 3)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.fillPath(outline, colour("border"))
            painter.setClipPath(outline)
            left = 0.0
            for tint, share in self.shares.items():
                width = max(share * self.width(), THINNEST_PART)
                painter.fillRect(QRectF(left, 0, width, self.height()), colour(tint))
                left += width


class Dot(QWidget):
    """A legend's key."""

    def __init__(self, tint: str) -> None:
        super().__init__()
        self._tint = tint
        self.setFixedSize(8, 8)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(colour(self._tint))
            painter.drawEllipse(self.rect())


class Key(QWidget):
    """A line of a legend, hidden while it has no text."""

    def __init__(self, tint: str) -> None:
        super().__init__()
        self.label = ElidedLabel(look="small")
        layout = row(Dot(tint), self.label, spacing=5)
        layout.setStretch(1, 1)
        self.setLayout(layout)

    def show_text(self, text: str) -> None:
        self.label.setText(text)
        self.setVisible(bool(text))
