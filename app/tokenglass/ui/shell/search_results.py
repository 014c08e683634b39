"""Lists what a search of all chats found."""

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QRect, QSize, Qt, Signal
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import (
    QListWidget,
    QListWidgetItem,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
)

from tokenglass.store.search import Hit
from tokenglass.ui.widgets.charts import draw_line
from tokenglass.ui.widgets.controls import plain_tooltip
from tokenglass.ui.widgets.theme import colour

Index = QModelIndex | QPersistentModelIndex
LINE = 18


class TwoLines(QStyledItemDelegate):
    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        return QSize(0, 2 * LINE + 10)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        area: QRect = option.rect
        if option.state & (QStyle.StateFlag.State_Selected | QStyle.StateFlag.State_MouseOver):
            painter.fillRect(area, colour("raised"))
        painter.setFont(option.font)
        for number, text in enumerate(index.data().split("\n", 1)):
            line = QRect(area.x() + 8, area.y() + 5 + number * LINE, area.width() - 12, LINE)
            draw_line(painter, line, text, 13 - number, "muted" if number else "text")


class SearchResults(QListWidget):
    chosen = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Search results")
        self.setItemDelegate(TwoLines(self))
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.hits: list[Hit] = []
        self.itemSelectionChanged.connect(self._choose)
        self.itemClicked.connect(self._choose)  # the selected hit may no longer be on show

    def show_hits(self, hits: list[Hit], query: str) -> None:
        self.clear()
        self.hits = hits
        for hit in hits:
            item = QListWidgetItem(f"{hit.title}\n{hit.excerpt or 'In the title'}", self)
            item.setToolTip(plain_tooltip(item.text()))
        if not hits:
            advice = "Try fewer words." if query.split()[1:] else "Try another word."
            QListWidgetItem(f"No results\n{advice}", self).setFlags(Qt.ItemFlag.NoItemFlags)

    def _choose(self) -> None:
        if selected := self.selectedItems():
            self.chosen.emit(self.hits[self.row(selected[0])])
