"""The list of chats."""

from datetime import date

from PySide6.QtCore import QPoint, QSignalBlocker, Qt, QTimer
from PySide6.QtGui import QAction, QFont
from PySide6.QtWidgets import QFrame, QListWidget, QListWidgetItem, QMenu

from tokenglass.store.records import ChatSummary
from tokenglass.ui.controller import Controller
from tokenglass.ui.widgets import Button, column, confirm, plain_tooltip

CHAT_ID = Qt.ItemDataRole.UserRole
AGES = ((0, "Today"), (1, "Yesterday"), (7, "Previous 7 days"), (30, "Previous 30 days"))


class Sidebar(QFrame):
    def __init__(self, controller: Controller, menu: QMenu) -> None:
        super().__init__()
        self.setObjectName("sidebar")
        self.setFixedWidth(224)
        self._controller = controller
        self._listed: list[tuple[str, str, str]] = []
        self.items: dict[str, QListWidgetItem] = {}
        self.new_chat = Button("New chat", "plus", "new")
        self.chats = QListWidget()
        self.chats.setUniformItemSizes(True)
        self.chats.setAccessibleName("Chats")
        self.chats.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.chats.setEditTriggers(QListWidget.EditTrigger.DoubleClicked)
        self.chats.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.rename = self._list_action("Rename", "F2")
        self.delete = self._list_action("Delete", "Del")
        menu_button = Button("Menu", "list", "row")
        menu_button.setMenu(menu)
        self.setLayout(column(self.new_chat, self.chats, menu_button, margins=(12, 12, 12, 12)))

        self.rename.triggered.connect(self._edit_title)
        self.delete.triggered.connect(self._delete)
        self.chats.itemSelectionChanged.connect(self._open_selected)
        self.chats.itemChanged.connect(self._title_edited)
        self.chats.customContextMenuRequested.connect(self._show_actions)
        controller.list_changed.connect(self._refresh)
        self._refresh()

    def _list_action(self, text: str, keys: str) -> QAction:
        action = QAction(text, self)
        action.setShortcut(keys)
        action.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)
        self.chats.addAction(action)
        return action

    def _refresh(self) -> None:
        session = self._controller.session
        listed = [(each.id, each.title, _age(each)) for each in session.summaries()]
        with QSignalBlocker(self.chats):
            if listed != self._listed:
                self._rebuild(listed)
            if item := self.items.get(session.chat.id):
                self.chats.setCurrentItem(item)
            else:
                self.chats.setCurrentRow(-1)

    def _rebuild(self, listed: list[tuple[str, str, str]]) -> None:
        self._listed, self.items, group = listed, {}, ""
        self.chats.clear()
        heading_font = QFont(self.font().family(), weight=QFont.Weight.DemiBold)
        heading_font.setPixelSize(12)
        for chat_id, title, age in listed:
            if age != group:
                group, heading = age, QListWidgetItem(age, self.chats)
                heading.setFlags(Qt.ItemFlag.NoItemFlags)
                heading.setFont(heading_font)
            item = self.items[chat_id] = QListWidgetItem(title, self.chats)
            item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
            item.setData(CHAT_ID, chat_id)
            item.setToolTip(plain_tooltip(title))

    def _open_selected(self) -> None:
        if selected := self.chats.selectedItems():
            self._controller.open_chat(selected[0].data(CHAT_ID))

    def _edit_title(self) -> None:
        if item := self.items.get(self._controller.session.chat.id):
            self.chats.editItem(item)

    def _title_edited(self, item: QListWidgetItem) -> None:
        chat_id, title = item.data(CHAT_ID), item.text()
        self._listed = []  # so that a refused title is put back
        # Later, because renaming rebuilds the list, and Qt is still using the item.
        QTimer.singleShot(0, self, lambda: self._controller.rename_chat(chat_id, title))

    def _delete(self) -> None:
        chat = self._controller.session.chat
        question = f"Delete “{chat.title}”? This can't be undone."
        if chat.id in self.items and confirm(self, question, "Delete"):
            self._controller.delete_chat(chat.id)

    def _show_actions(self, position: QPoint) -> None:
        item = self.chats.itemAt(position)
        if item and item.data(CHAT_ID):
            self.chats.setCurrentItem(item)
            menu = QMenu(self)
            menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            menu.addActions([self.rename, self.delete])
            menu.popup(self.chats.viewport().mapToGlobal(position))


def _age(chat: ChatSummary) -> str:
    days = (date.today() - date.fromtimestamp(chat.updated)).days
    return next((name for most, name in AGES if days <= most), "Older")
