"""The list of chats, what can be done with them, and the buttons for the other pages."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QPoint, Qt, QTimer, Signal
from PySide6.QtGui import QAction, QResizeEvent
from PySide6.QtWidgets import QFrame, QLineEdit, QListWidgetItem, QMenu

from tokenglass.ui.shell.chat_rows import ChatRows, rows_of
from tokenglass.ui.shell.search_results import SearchResults
from tokenglass.ui.state.assistants import Assistants
from tokenglass.ui.state.chat_list import ChatList
from tokenglass.ui.widgets.controls import Button, Label, forget_pointer, restyle_as
from tokenglass.ui.widgets.dialogs import ask_name
from tokenglass.ui.widgets.layouts import column, framed, row, stack_if
from tokenglass.ui.widgets.menus import add_choice

AT_A_TIME = 150  # rows listed
TYPING_MS = 150
LEAST_WIDTH = 180
ROOM_FOR_WORDS = 600  # in a lower window, the pages' buttons are one row of symbols


class Sidebar(QFrame):
    chat_wanted = Signal()
    export_wanted = Signal(list)  # with the chats' ids
    project_wanted = Signal(object)  # with the project to edit

    def __init__(self, state: ChatList, projects: Assistants, menu: QMenu) -> None:
        super().__init__()
        self.setObjectName("sidebar")
        self.setMinimumWidth(LEAST_WIDTH)
        self._state = state
        self._projects = projects
        self._most = AT_A_TIME
        self._shown_id = ""
        self.new_chat = Button("New chat", "plus", "new")
        self.temporary = Button(symbol="eye-slash", name="New temporary chat, which is never saved")
        self.chats = ChatRows()
        self.rename = self._list_action("Rename", "F2")
        self.delete = self._list_action("Delete", "Del")
        self.pin = self._list_action("Pin", "Ctrl+P")
        self.duplicate = self._list_action("Duplicate", "")
        self.export = self._list_action("Export…", "")
        self.query = QLineEdit(placeholderText="Search chats", clearButtonEnabled=True)
        self.query.setAccessibleName("Search chats")
        self.results = SearchResults()
        self._count = Label(look="small")
        self.selection_actions = Button(
            "Actions", look="pill", name="Actions for the selected chats"
        )
        self._selection = framed(
            row(self._count, None, self.selection_actions, margins=(8, 0, 0, 0))
        )
        self._typing = QTimer(self, singleShot=True, interval=TYPING_MS)
        self.assistants = Button("Projects", "folder", "row", "Projects")
        self.models = Button("Models", "cube", "row", "Models")
        self.tools = Button("Tools", "wrench", "row", "Tools")
        self.bin = Button("Bin", "trash", "row", "Bin")
        self.settings = Button("Settings", "gear", "row", "Settings")
        more = Button("Menu", "list", "row", "Menu")
        more.clicked.connect(lambda: menu.popup(more.mapToGlobal(more.rect().topRight())))
        menu.aboutToHide.connect(partial(forget_pointer, more))
        menu.aboutToHide.connect(more.update)
        self._page_buttons = self.assistants, self.models, self.tools, self.bin, self.settings, more
        self._pages = column(*self._page_buttons, spacing=0)
        top = row(self.new_chat, self.temporary, spacing=6)
        top.setStretch(0, 1)
        lists = self.query, self.chats, self.results
        self.setLayout(column(top, *lists, self._selection, self._pages, margins=(12, 12, 12, 12)))
        self.results.hide()
        self._connect()
        self._refresh()

    @property
    def items(self) -> dict[str, QListWidgetItem]:
        return self.chats.by_id

    @property
    def targets(self) -> list[str]:
        """The selected chats, or else the one on show."""
        return self.chats.selected_ids or [self._state.current.id]

    def step(self, offset: int) -> None:
        """Open the chat that is listed after or before the one on show."""
        ids = list(self.items)
        current = self._state.current.id
        place = ids.index(current) + offset if current in ids else 0
        if ids:
            self._state.open(ids[place % len(ids)])
            self.chat_wanted.emit()

    def move_to_new_folder(self, chat_ids: list[str]) -> None:
        if name := ask_name(self, "New folder"):
            self._state.move(chat_ids, name)

    def actions_menu(self) -> QMenu:
        state = self._state
        targets = self.targets
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        menu.addActions(
            [self.pin, self.rename, self.duplicate] if len(targets) == 1 else [self.pin]
        )
        folders = menu.addMenu("Move to folder")
        names = {*state.folders(), *(each.name for each in self._projects.all)}
        for name in sorted(names, key=str.casefold):
            add_choice(folders, name, partial(state.move, targets, name))
        folders.addSeparator()
        add_choice(folders, "New folder…", partial(self.move_to_new_folder, targets))
        add_choice(folders, "No folder", partial(state.move, targets, ""))
        menu.addActions([self.export, self.delete])
        return menu

    def resizeEvent(self, event: QResizeEvent) -> None:
        has_room = self.height() >= ROOM_FOR_WORDS
        stack_if(has_room, self._pages)
        for button in self._page_buttons:
            button.show_words(has_room)
            restyle_as(button, "row" if has_room else "quiet")

    def _connect(self) -> None:
        state = self._state
        self.rename.triggered.connect(self._edit_title)
        self.delete.triggered.connect(lambda: state.delete(self.targets))
        self.pin.triggered.connect(lambda: state.pin(self.targets, not state.current.pinned))
        self.duplicate.triggered.connect(lambda: state.duplicate(self.targets[0]))
        self.export.triggered.connect(lambda: self.export_wanted.emit(self.targets))
        button = self.selection_actions
        button.clicked.connect(
            lambda: self.actions_menu().popup(button.mapToGlobal(button.rect().bottomLeft()))
        )
        self.query.textChanged.connect(lambda: self._typing.start())
        self.query.returnPressed.connect(self._open_first_hit)
        self._typing.timeout.connect(self._search)
        self.chats.verticalScrollBar().valueChanged.connect(self._list_more)
        self.chats.itemClicked.connect(self._press)
        enter = self._list_action("Open", "Return")
        enter.triggered.connect(lambda: self._press(self.chats.currentItem()))
        self.chats.itemSelectionChanged.connect(self._open_selected)
        self.chats.itemChanged.connect(self._title_edited)
        self.chats.customContextMenuRequested.connect(self._show_actions)
        self.chats.dropped.connect(lambda folder: self._later(state.move, self.targets, folder))
        state.changed.connect(self._refresh)
        state.changed.connect(self._drop_deleted_hits)

    def _later(self, change: Callable[..., None], *arguments: object) -> None:
        """A change rebuilds the list, whose items Qt may still be using."""
        QTimer.singleShot(0, self, partial(change, *arguments))

    def _search(self) -> None:
        self._typing.stop()
        query = self.query.text().strip()
        self.results.show_hits(self._state.search(query), query)
        self.results.setVisible(bool(query))
        self.chats.setVisible(not query)

    def _drop_deleted_hits(self) -> None:
        if hits := self.results.hits:
            listed = {each.id for each in self._state.summaries()}
            if any(hit.chat_id not in listed for hit in hits):
                self._later(self._search)

    def _open_first_hit(self) -> None:
        self._search()
        if self.results.hits:
            self.results.setFocus()
            self.results.setCurrentRow(0)

    def _list_more(self, position: int) -> None:
        is_near_end = position >= self.chats.verticalScrollBar().maximum() - 5
        if is_near_end and self.chats.count() == self._most:
            self._most += AT_A_TIME
            self._later(self._refresh)

    def _list_action(self, text: str, keys: str) -> QAction:
        action = QAction(text, self)
        action.setShortcut(keys)
        action.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)
        self.chats.addAction(action)
        return action

    def _refresh(self) -> None:
        state = self._state
        current = state.current
        selected = self.chats.selected_ids
        if self.chats.state() != ChatRows.State.EditingState:
            self.chats.show_rows(rows_of(state.summaries(), state.closed_folders, self._most))
        keeps_selection = len(selected) > 1 and current.id == self._shown_id
        self.chats.select(selected if keeps_selection else [current.id])
        self._shown_id = current.id
        self.chats.mark_busy(state.busy_ids, state.asking_ids)
        self.pin.setText("Unpin" if current.pinned else "Pin")
        self.bin.setVisible(bool(state.in_bin()))
        self._count_selected()

    def _count_selected(self) -> None:
        count = len(self.chats.selected_ids)
        self._count.setText(f"{count:,} selected")
        self._selection.setVisible(count > 1)

    def _press(self, item: QListWidgetItem | None) -> None:
        pressed = self.chats.row_of(item)
        if pressed and pressed.kind == "folder":
            self._later(self._state.toggle_folder, pressed.folder)
        elif pressed and pressed.kind == "chat":
            self.chat_wanted.emit()

    def _open_selected(self) -> None:
        self._count_selected()
        if len(selected := self.chats.selected_ids) == 1:
            self._state.open(selected[0])
            self.chat_wanted.emit()

    def _edit_title(self) -> None:
        if item := self.items.get(self._state.current.id):
            self.chats.editItem(item)

    def _title_edited(self, item: QListWidgetItem) -> None:
        if edited := self.chats.row_of(item):
            self._later(self._state.rename, edited.chat_id, item.text())

    def _show_actions(self, position: QPoint) -> None:
        item = self.chats.itemAt(position)
        pressed = self.chats.row_of(item)
        if not (item and pressed) or pressed.kind == "heading":
            return
        if pressed.kind == "chat" and not item.isSelected():
            self.chats.setCurrentItem(item)
        menu = self.actions_menu() if pressed.kind == "chat" else self._folder_menu(pressed.folder)
        menu.popup(self.chats.viewport().mapToGlobal(position))

    def _folder_menu(self, folder: str) -> QMenu:
        state = self._state
        ids = state.ids_in(folder)

        def rename() -> None:
            if name := ask_name(self, "Rename the folder", folder):
                self._projects.rename_folder(folder, name)

        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        project = self._projects.named(folder)
        if project in self._projects.all:
            add_choice(menu, "New chat in this project", partial(self._projects.start, project))
        add_choice(menu, "Instructions and files…", partial(self.project_wanted.emit, project))
        add_choice(menu, "Rename…", rename)
        add_choice(menu, "Export…", partial(self.export_wanted.emit, ids))
        add_choice(menu, "Remove the folder, and keep its chats", partial(state.move, ids, ""))
        return menu
