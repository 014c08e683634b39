"""The pictures of a draft, and of a sent message."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from PySide6.QtCore import QBuffer, QByteArray, QSize, Qt
from PySide6.QtGui import QIcon, QImage, QImageReader, QPixmap
from PySide6.QtWidgets import QDialog, QGridLayout, QLabel, QWidget

from tokenglass.core.messages import Picture
from tokenglass.ui.state.picture_costs import PictureCosts
from tokenglass.ui.widgets.controls import Button, Label, say
from tokenglass.ui.widgets.layouts import column, discard, row

SMALL = QSize(92, 64)
LARGE = QSize(184, 128)
IN_A_ROW = 4


@lru_cache(64)
def _decoded(picture: Picture, width: int, height: int) -> QImage:
    buffer = QBuffer()
    buffer.setData(QByteArray(picture.data))
    reader = QImageReader(buffer, picture.kind.encode())
    reader.setAutoDetectImageFormat(False)
    size = reader.size().scaled(width, height, Qt.AspectRatioMode.KeepAspectRatio)
    reader.setScaledSize(size.boundedTo(reader.size()).expandedTo(QSize(1, 1)))
    return reader.read()


def _pixmap(picture: Picture, room: QSize, widget: QWidget) -> QPixmap:
    ratio = widget.devicePixelRatioF()
    pixmap = QPixmap.fromImage(
        _decoded(picture, round(room.width() * ratio), round(room.height() * ratio))
    )
    pixmap.setDevicePixelRatio(ratio)
    return pixmap


class Thumbnail(QWidget):
    def __init__(self, picture: Picture, size: QSize) -> None:
        super().__init__()
        self.picture = picture
        pixmap = _pixmap(picture, size, self)
        self.open = Button("Damaged" * pixmap.isNull(), look="picture", name=f"Show {picture.name}")
        self.open.setIcon(QIcon(pixmap))
        self.open.setIconSize(pixmap.deviceIndependentSize().toSize())
        self.cost = Label(look="hint")
        self.remove = Button(symbol="x", look="quiet", name=f"Remove {picture.name}")
        self.setLayout(
            column(
                None, row(self.open, None), row(self.cost, self.remove, None, spacing=0), spacing=0
            )
        )
        self.open.clicked.connect(self._show_large)

    def _show_large(self) -> None:
        dialog = QDialog(self.window())
        dialog.setWindowTitle(self.picture.name)
        large = QLabel()
        large.setAccessibleName(self.picture.name)
        large.setPixmap(_pixmap(self.picture, self.screen().availableSize() * 0.8, self))
        dialog.setLayout(column(large))
        dialog.finished.connect(dialog.deleteLater)
        dialog.show()


class Thumbnails(QWidget):
    def __init__(self, costs: PictureCosts, remove: Callable[[list[Picture]], None] | None) -> None:
        """With `remove`, they are a draft's."""
        super().__init__()
        self._costs = costs
        self._remove = remove
        self.shown: list[Thumbnail] = []
        self._grid = QGridLayout()
        self.problem = Label(look="small", wrap=True)
        placed = row(self._grid, None) if remove else row(None, self._grid)
        self.setLayout(column(placed, self.problem, spacing=2))
        costs.changed.connect(self._show_costs)

    def show_pictures(self, pictures: Sequence[Picture]) -> None:
        self.setVisible(bool(pictures))
        if list(pictures) == [each.picture for each in self.shown]:
            return
        discard(*self.shown)
        is_small = self._remove or len(pictures) > 2
        self.shown = [Thumbnail(picture, SMALL if is_small else LARGE) for picture in pictures]
        for number, each in enumerate(self.shown):
            self._grid.addWidget(each, *divmod(number, IN_A_ROW))
            each.remove.setVisible(bool(self._remove))
            each.remove.clicked.connect(partial(self._take_out, each.picture))
        self._show_costs()

    def _take_out(self, picture: Picture, *_: object) -> None:
        if self._remove:
            self._remove([picture])

    def _show_costs(self) -> None:
        for each in self.shown:
            each.cost.setText(self._costs.cost(each.picture, may_count=bool(self._remove)))
        why_blind = self._costs.problem if self._remove else ""
        say(self.problem, why_blind and f"{why_blind} Only their text will be read, by OCR.")
