"""The bin: deleted chats, until they are restored or deleted for good."""

from collections.abc import Callable
from datetime import datetime
from functools import partial

from PySide6.QtGui import QShowEvent

from tokenglass.core.units import count_of
from tokenglass.store.records import ChatSummary
from tokenglass.ui.library.cards import Card, CardList
from tokenglass.ui.state.chat_list import ChatList
from tokenglass.ui.widgets.controls import Button, Label, Page, centred_text, confirm
from tokenglass.ui.widgets.layouts import row

ABOUT = (
    "Chats that you delete stay here until you restore them or delete them for good. "
    "Deleting for good erases a chat and its files from Tokenglass, backups included."
)
CANT_BE_UNDONE = "This erases the backups' copies too, and can't be undone."
AT_A_TIME = 30


class BinPage(Page):
    def __init__(self, chats: ChatList) -> None:
        self._chats = chats
        self._most = AT_A_TIME
        self._shown: list[ChatSummary] | None = None
        self.empty = Button("Empty the bin…", "trash")
        self.nothing = centred_text("The bin is empty.", "plain")
        self.nothing.setMinimumHeight(160)
        self.list = CardList("In the bin")
        self.more = Button()
        super().__init__(
            "Bin",
            Label(ABOUT, "small", wrap=True),
            row(self.empty, None),
            self.nothing,
            self.list,
            row(self.more, None),
        )
        self.empty.clicked.connect(self._empty)
        self.more.clicked.connect(self._list_more)
        chats.changed.connect(self._refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        binned = self._chats.in_bin()
        if (shown := binned[: self._most]) != self._shown:
            self._shown = shown
            self.list.show_cards({each.id: self._card(each) for each in shown})
        self.empty.setVisible(bool(binned))
        self.nothing.setVisible(not binned)
        self.more.set_face(f"Show more ({len(binned) - len(shown):,} left)")
        self.more.setVisible(len(binned) > len(shown))

    def _list_more(self) -> None:
        self._most += AT_A_TIME
        self._refresh()

    def _card(self, chat: ChatSummary) -> Card:
        date = datetime.fromtimestamp(chat.updated).strftime("%d %b %Y").lstrip("0")
        about = f"Last message on {date}" + (f" · in {chat.folder}" if chat.folder else "")
        actions: dict[str, Callable[[], object]] = {
            "Delete for good…": partial(self._delete, chat),
            "Restore": partial(self._chats.restore, chat.id),
        }
        return Card(chat.title, about, actions)

    def _delete(self, chat: ChatSummary) -> None:
        question = f"Delete “{chat.title[:200]}” for good? {CANT_BE_UNDONE}"
        if confirm(self, question, "Delete for good"):
            self._chats.delete_for_good([chat.id])

    def _empty(self) -> None:
        ids = [each.id for each in self._chats.in_bin()]
        question = f"Delete {count_of(len(ids), 'chat')} for good? {CANT_BE_UNDONE}"
        if confirm(self, question, "Empty the bin"):
            self._chats.delete_for_good(ids)
