"""A list that narrows as the user types: for commands, and for models."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from PySide6.QtCore import QEvent, QModelIndex, QObject, QPersistentModelIndex, QRect, QSize, Qt
from PySide6.QtGui import QKeyEvent, QPainter
from PySide6.QtWidgets import (
    QFrame,
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QWidget,
)

from tokenglass.ui.widgets.charts import draw_line
from tokenglass.ui.widgets.layouts import column
from tokenglass.ui.widgets.theme import colour

Index = QModelIndex | QPersistentModelIndex
LINE = 18
MOST_SHOWN = 60
WIDTH = 560
MOST_HEIGHT = 520
MARGIN = 8
STEPS = {Qt.Key.Key_Up: -1, Qt.Key.Key_Down: 1, Qt.Key.Key_PageUp: -6, Qt.Key.Key_PageDown: 6}


class Entry(NamedTuple):
    title: str
    run: Callable[[], object]
    aside: str = ""  # at the right of the title, such as a shortcut
    details: tuple[str, ...] = ()  # lines under it


class _Rows(QStyledItemDelegate):
    def __init__(self, picker: "Picker") -> None:
        super().__init__(picker)
        self._picker = picker

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        return QSize(0, LINE * (1 + len(self._picker.shown[index.row()].details)) + 12)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        entry = self._picker.shown[index.row()]
        area: QRect = option.rect
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(area, colour("raised"))
        line = QRect(area.x() + 10, area.y() + 6, area.width() - 20, LINE)
        taken = draw_line(painter, line, entry.aside, 12, "accent", Qt.AlignmentFlag.AlignRight)
        draw_line(painter, line.adjusted(0, 0, -taken - 10, 0), entry.title, 13, "text")
        for detail in entry.details:
            line.translate(0, LINE)
            draw_line(painter, line, detail, 12, "muted")


class Picker(QFrame):
    def __init__(self, name: str, hint: str, window: QWidget) -> None:
        super().__init__(window, Qt.WindowType.Popup)
        self.setObjectName("picker")
        self.setAccessibleName(name)
        self._window = window
        self._entries: Sequence[Entry] = ()
        self._room = MOST_HEIGHT
        self.shown: list[Entry] = []
        self.query = QLineEdit(placeholderText=hint)
        self.query.setAccessibleName(hint)
        self.rows = QListWidget()
        self.rows.setAccessibleName(name)
        self.rows.setItemDelegate(_Rows(self))
        self.rows.setMouseTracking(True)
        self.rows.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.rows.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setLayout(column(self.query, self.rows, margins=(MARGIN,) * 4))
        self.query.installEventFilter(self)
        self.query.textChanged.connect(self._narrow)
        self.query.returnPressed.connect(self._run)
        self.rows.itemEntered.connect(self.rows.setCurrentItem)
        self.rows.itemClicked.connect(self._run)

    def show_entries(self, entries: Sequence[Entry]) -> None:
        """Replace them, and stay on the same row."""
        place = self.rows.currentRow() if self.isVisible() else 0
        self._entries = entries
        self._narrow()
        self.rows.setCurrentRow(min(max(place, 0), len(self.shown) - 1))

    def pop_up(self, top: int) -> None:
        window = self._window
        self.query.clear()
        self.setFixedWidth(min(WIDTH, window.width() - 2 * MARGIN))
        self._room = window.height() - top - MARGIN
        corner = window.mapToGlobal(window.rect().topLeft())
        self.move(corner.x() + (window.width() - self.width()) // 2, corner.y() + top)
        self.show()
        self._narrow()
        self.query.setFocus()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() != QEvent.Type.KeyPress or not isinstance(event, QKeyEvent):
            return False
        if (step := STEPS.get(Qt.Key(event.key()))) and self.shown:
            self.rows.setCurrentRow(min(max(self.rows.currentRow() + step, 0), len(self.shown) - 1))
            return True
        return False

    def _narrow(self) -> None:
        words = self.query.text().casefold().split()
        matching = (
            entry
            for entry in self._entries
            if all(map(f"{entry.title} {entry.aside}".casefold().__contains__, words))
        )
        self.rows.clear()
        self.shown = list(islice(matching, MOST_SHOWN)) or [Entry("No results", bool)]
        for entry in self.shown:
            QListWidgetItem(", ".join([entry.title, entry.aside, *entry.details]), self.rows)
        self.rows.setCurrentRow(0)
        rows = sum(map(self.rows.sizeHintForRow, range(len(self.shown))))
        wanted = rows + self.query.sizeHint().height() + 3 * MARGIN + 4
        self.setFixedHeight(min(wanted, self._room, MOST_HEIGHT))

    def _run(self) -> None:
        entry = self.shown[self.rows.currentRow()]
        self.hide()
        entry.run()
