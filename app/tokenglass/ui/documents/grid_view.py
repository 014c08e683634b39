"""Shows a sheet or a CSV file as a grid, with a source's rows marked."""

import re
from functools import lru_cache

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt, QTimer
from PySide6.QtWidgets import QTableView

from tokenglass.ui.documents.grid_rows import GridRows
from tokenglass.ui.documents.text_page import MARKED
from tokenglass.ui.widgets.controls import plain_tooltip
from tokenglass.ui.widgets.theme import tinted

Role = Qt.ItemDataRole
Index = QModelIndex | QPersistentModelIndex
FIGURE = re.compile(r"\W{0,3}\d[\d\W]*")
LONGEST_SHOWN = 1000  # characters of a cell
WIDEST_COLUMN = 220
ROWS_MEASURED, COLUMNS_MEASURED = 12, 60


class GridModel(QAbstractTableModel):
    def __init__(self, rows: GridRows, marked: range) -> None:
        super().__init__()
        self.rows = rows
        self.marked = marked
        self.cells = lru_cache(256)(rows.cells)

    def rowCount(self, parent: Index | None = None) -> int:
        return len(self.rows.starts)

    def columnCount(self, parent: Index | None = None) -> int:
        return self.rows.columns

    def cell(self, row: int, column: int) -> str:
        return "".join(self.cells(row)[column : column + 1])[:LONGEST_SHOWN]

    def data(self, index: Index, role: int = Role.DisplayRole) -> object:
        if role == Role.BackgroundRole:
            return tinted(*MARKED) if index.row() in self.marked else None
        if role not in (Role.DisplayRole, Role.ToolTipRole, Role.TextAlignmentRole):
            return None
        cell = self.cell(index.row(), index.column())
        if role == Role.TextAlignmentRole:
            flags = Qt.AlignmentFlag
            side = flags.AlignRight if FIGURE.fullmatch(cell) else flags.AlignLeft
            return side | flags.AlignVCenter
        return plain_tooltip(cell) if role == Role.ToolTipRole else cell

    def headerData(
        self, section: int, side: Qt.Orientation, role: int = Role.DisplayRole
    ) -> object:
        is_named = side == Qt.Orientation.Horizontal and role == Role.DisplayRole
        header = self.rows.header
        return self.cell(header, section) if is_named and header is not None else None


class GridView(QTableView):
    """Its rows have no numbers: empty ones are not kept, so they would differ from the file's."""

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("The document's cells")
        self.setTabKeyNavigation(False)
        self.setWordWrap(False)
        self.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(24)
        self.horizontalHeader().setHighlightSections(False)
        self.horizontalHeader().setTextElideMode(Qt.TextElideMode.ElideRight)
        self.grid: GridModel | None = None

    def show_rows(self, rows: GridRows, marked: range) -> None:
        grid = GridModel(rows, marked)
        self._take(grid)
        self.horizontalHeader().setVisible(rows.header is not None)
        if rows.header == 0 and 0 not in marked and len(rows.starts) > 1:
            self.hideRow(0)  # it stays in view as the columns' headings
        measured = [*range(len(rows.starts))[:ROWS_MEASURED], *marked[:ROWS_MEASURED]]
        width_of = self.fontMetrics().horizontalAdvance
        for column in range(min(rows.columns, COLUMNS_MEASURED)):
            widest = max((width_of(grid.cell(row, column)) for row in measured), default=0)
            self.setColumnWidth(column, min(widest + 24, WIDEST_COLUMN))
        QTimer.singleShot(0, self, self._reveal)  # once the pane has its size

    def clear(self) -> None:
        self._take(None)

    def _take(self, grid: GridModel | None) -> None:
        old_selection = self.selectionModel()
        self.setModel(grid)
        self.grid = grid  # Qt doesn't keep a model alive
        if old_selection and old_selection is not self.selectionModel():
            old_selection.deleteLater()

    def _reveal(self) -> None:
        if self.grid and self.grid.marked:
            self.scrollTo(self.grid.index(self.grid.marked[0], 0), self.ScrollHint.PositionAtCenter)
