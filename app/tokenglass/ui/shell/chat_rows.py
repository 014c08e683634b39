"""The rows of the chat list: chats under headings and folders."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import date
from itertools import groupby, islice
from typing import Literal, NamedTuple

from PySide6.QtCore import (
    QItemSelectionModel,
    QModelIndex,
    QPersistentModelIndex,
    QSignalBlocker,
    Qt,
    Signal,
)
from PySide6.QtGui import QDragMoveEvent, QDropEvent, QFont, QIcon, QPainter
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QStyleOptionViewItem

from tokenglass.store.records import ChatSummary
from tokenglass.ui.widgets.controls import plain_tooltip
from tokenglass.ui.widgets.direction import OwnDirection
from tokenglass.ui.widgets.theme import icon

AGES = ((0, "Today"), (1, "Yesterday"), (7, "Previous 7 days"), (30, "Previous 30 days"))
Flag = Qt.ItemFlag
INDENT = Qt.ItemDataRole.UserRole
IN_A_FOLDER = 14  # pixels


class Row(NamedTuple):
    kind: Literal["heading", "folder", "chat"]
    text: str
    chat_id: str = ""
    folder: str = ""  # that it is, or is listed in
    is_open: bool = False  # of a folder


def rows_of(chats: Sequence[ChatSummary], closed: Collection[str], most: int) -> list[Row]:
    return list(islice(_all_rows(chats, closed), most))


def _all_rows(chats: Sequence[ChatSummary], closed: Collection[str]) -> Iterator[Row]:
    first: dict[str, list[ChatSummary]] = {"Temporary": [], "Pinned": []}
    folders = defaultdict[str, list[ChatSummary]](list)
    loose = []
    for chat in chats:
        if chat.temporary or chat.pinned:
            first["Temporary" if chat.temporary else "Pinned"].append(chat)
        if chat.folder:
            folders[chat.folder].append(chat)
        elif not (chat.temporary or chat.pinned):
            loose.append(chat)
    for heading, own in first.items():
        if own:
            yield Row("heading", heading)
            yield from (Row("chat", chat.title, chat.id) for chat in own)
    for name in sorted(folders, key=str.casefold):
        is_open = name not in closed
        own = folders[name]
        yield Row("folder", name if is_open else f"{name} ({len(own):,})", "", name, is_open)
        if is_open:
            yield from (Row("chat", chat.title, chat.id, name) for chat in own if not chat.pinned)
    for age, run in groupby(loose, _age):
        yield Row("heading", age)
        yield from (Row("chat", chat.title, chat.id) for chat in run)


def _age(chat: ChatSummary) -> str:
    days = (date.today() - date.fromtimestamp(chat.updated)).days
    return next((name for most, name in AGES if days <= most), "Older")


class _Indenting(OwnDirection):
    def paint(
        self,
        painter: QPainter,
        option: QStyleOptionViewItem,
        index: QModelIndex | QPersistentModelIndex,
    ) -> None:
        option.rect.setLeft(option.rect.left() + (index.data(INDENT) or 0))
        super().paint(painter, option, index)


class ChatRows(QListWidget):
    typed = Signal(str)
    dropped = Signal(str)  # the selected chats, on this folder or on none

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[Row] = []
        self.by_id: dict[str, QListWidgetItem] = {}
        self._busy: set[str] = set()
        self.setAccessibleName("Chats")
        self.setUniformItemSizes(True)
        self.setItemDelegate(_Indenting(self))
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setEditTriggers(QListWidget.EditTrigger.DoubleClicked)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.setSelectionMode(QListWidget.SelectionMode.ExtendedSelection)
        self.setDragDropMode(QListWidget.DragDropMode.DragDrop)
        self.setDropIndicatorShown(False)

    @property
    def selected_ids(self) -> list[str]:
        return [self.rows[index.row()].chat_id for index in self.selectedIndexes()]

    def row_of(self, item: QListWidgetItem | None) -> Row | None:
        return self.rows[self.row(item)] if item else None

    def show_rows(self, rows: list[Row]) -> None:
        """Items are kept as far as the rows are the same, so that the list doesn't jump."""
        pairs = enumerate(zip(self.rows, rows, strict=False))
        differing = (
            at for at, (old, new) in pairs if old != new or self.item(at).text() != new.text
        )
        kept = next(differing, min(len(rows), len(self.rows)))
        if kept == len(rows) == len(self.rows):
            return
        position = self.verticalScrollBar().value()
        with QSignalBlocker(self):
            self.model().removeRows(kept, self.count() - kept)
            self.rows = rows
            for row in rows[kept:]:
                self.addItem(self._item(row))
        self.by_id = {row.chat_id: self.item(at) for at, row in enumerate(rows) if row.chat_id}
        self.doItemsLayout()
        self.verticalScrollBar().setValue(position)

    def select(self, chat_ids: Sequence[str]) -> None:
        """Select them without a signal."""
        items = [self.by_id[each] for each in chat_ids if each in self.by_id]
        if set(chat_ids) & self.by_id.keys() == set(self.selected_ids):
            return
        with QSignalBlocker(self):
            self.clearSelection()
            for item in items:
                item.setSelected(True)
            if items:
                self.setCurrentItem(items[0], QItemSelectionModel.SelectionFlag.NoUpdate)

    def mark_busy(self, chat_ids: set[str], asking: Collection[str]) -> None:
        with QSignalBlocker(self):
            for chat_id in (self._busy | chat_ids) & self.by_id.keys():
                mark, about = QIcon(), ""
                if chat_id in asking:
                    mark, about = icon("hand-palm", "accent"), "Waits for your approval"
                elif chat_id in chat_ids:
                    mark, about = icon("circle-dashed-bold", "decode"), "Being answered"
                item = self.by_id[chat_id]
                item.setIcon(mark)
                item.setData(Qt.ItemDataRole.AccessibleDescriptionRole, about)
        self._busy = chat_ids

    def startDrag(self, actions: Qt.DropAction) -> None:
        super().startDrag(Qt.DropAction.CopyAction)  # after a move, Qt would remove the items

    def dragMoveEvent(self, event: QDragMoveEvent) -> None:
        super().dragMoveEvent(event)  # which scrolls at the edges
        event.setAccepted(event.source() is self)

    def keyboardSearch(self, text: str) -> None:
        """Qt would open the next chat whose title begins with it."""
        self.typed.emit(text)

    def dropEvent(self, event: QDropEvent) -> None:
        self.stopAutoScroll()
        self.setState(QListWidget.State.NoState)
        if event.source() is self:
            target = self.row_of(self.itemAt(event.position().toPoint()))
            self.dropped.emit(target.folder if target else "")

    def _item(self, row: Row) -> QListWidgetItem:
        item = QListWidgetItem(row.text)
        if row.kind == "chat":
            item.setFlags(item.flags() | Flag.ItemIsEditable)
            item.setToolTip(plain_tooltip(row.text))
            item.setData(INDENT, IN_A_FOLDER if row.folder else 0)
            return item
        font = QFont(self.font().family(), weight=QFont.Weight.DemiBold)
        font.setPixelSize(12)
        item.setFont(font)
        item.setFlags(Flag.ItemIsEnabled if row.kind == "folder" else Flag.NoItemFlags)
        if row.kind == "folder":
            item.setIcon(icon("folder-open" if row.is_open else "folder"))
        return item
