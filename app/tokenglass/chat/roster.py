"""All the chats: which one is on show, and finding, naming, filing, binning and saving them."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

from tokenglass.chat.autosave import Autosave
from tokenglass.core.textfiles import well_formed
from tokenglass.store.database import ChatStore
from tokenglass.store.records import Chat, ChatMessage, ChatSummary, short_name
from tokenglass.store.search import Hit, words_of

MOST_TITLE_HITS = 20


class Roster:
    def __init__(self, store: ChatStore) -> None:
        self._store = store
        self.autosave = Autosave(store)
        self._summaries = {summary.id: summary for summary in store.summaries()}
        self._bin = {summary.id: summary for summary in store.summaries(in_bin=True)}
        self._erased: set[str] = set()  # so that late work on a chat can't bring it back
        stored = store.load_new_chat()
        self.has_stored_new_chat = stored is not None
        self.chat = stored or Chat()
        self.new_chat = self.chat  # keeps its draft while other chats are on show
        self.usual_system_prompt = ""
        self.temporary: dict[str, Chat] = {}  # by id
        self.held: Chat | None = None  # it stays in memory while a deletion in it can be undone

    def summaries(self) -> list[ChatSummary]:
        return sorted(self._summaries.values(), key=lambda each: (not each.pinned, -each.updated))

    def in_bin(self) -> list[ChatSummary]:
        return sorted(self._bin.values(), key=lambda each: -each.updated)

    def reload(self) -> bool:
        """Take in what an import has added, and tell whether there was anything."""
        self.save()
        before = self._summaries, self._bin
        self._summaries = {summary.id: summary for summary in self._store.summaries()}
        self._summaries |= {key: each for key, each in before[0].items() if each.temporary}
        self._bin = {summary.id: summary for summary in self._store.summaries(in_bin=True)}
        self._erased -= {*self._summaries, *self._bin}
        chat = self.chat
        stored = self._store.load(chat.id)
        if not stored or stored.messages.keys() <= chat.messages.keys():
            return (self._summaries, self._bin) != before
        chat.messages = stored.messages | chat.messages
        chat.updated = max(chat.updated, stored.updated)
        if chat.leaf_id in chat.messages and not any(chat is each for each in self.busy_chats()):
            chat.show(chat.messages[chat.leaf_id])
        self.changed(chat)
        return True

    def is_listed(self, chat_id: str) -> bool:
        return chat_id in self._summaries

    def is_in_bin(self, chat_id: str) -> bool:
        return chat_id in self._bin

    def busy_chats(self) -> Iterable[Chat]:
        """List the chats that are being answered. Only a Session has any."""
        return ()

    def find(self, chat_id: str) -> Chat | None:
        """Find a chat in memory, or else in the store, whose copy may be behind."""
        if chat_id in self._erased:
            return None
        if found := self._in_memory(chat_id):
            return found
        stored = self._store.load(chat_id)
        if stored and (summary := self._summaries.get(chat_id)):
            stored.folder = summary.folder
        return stored

    def present_copy(self, chat: Chat) -> Chat:
        """Return the live object for a chat: one that was left and opened again has a new one."""
        return self.find(chat.id) or chat

    def search(self, query: str) -> list[Hit]:
        if not (words := words_of(well_formed(query))):
            return []
        folded = [word.casefold() for word in words]
        named = (
            chat
            for chat in self.summaries()
            if all(map(chat.title.casefold().__contains__, folded))
        )
        hits = [Hit(chat.id, "", chat.title, "") for chat in islice(named, MOST_TITLE_HITS)]
        return hits + [hit for hit in self._store.search(words) if self.is_listed(hit.chat_id)]

    def open(self, chat_id: str | None) -> None:
        found = self.find(chat_id) if chat_id else None
        self.chat = found if found and not found.deleted else self.new_chat

    def open_temporary(self) -> None:
        unused = (chat for chat in self.temporary.values() if not (chat.messages or chat.deleted))
        blank = Chat(temporary=True, system_prompt=self.usual_system_prompt)
        self.chat = next(unused, blank)
        self.temporary[self.chat.id] = self.chat

    def keep(self, chat: Chat) -> None:
        """Make a temporary chat an ordinary one."""
        if chat.temporary and chat.messages:
            del self.temporary[chat.id]
            chat.temporary = False
            self.changed(chat, *chat.messages.values())

    def set_up(self, chat: Chat, **changes: Any) -> None:
        """Change some of a chat's setup."""
        chat.setup = chat.setup.changed(**changes)
        self.changed(chat)

    def rename(self, chat_id: str, title: str, by_user: bool = False) -> None:
        if title.strip() and (chat := self.find(chat_id)):
            chat.title = " ".join(well_formed(title).split())
            self.set_up(chat, needs_title=False, named_by_user=by_user)

    def pin(self, chat_id: str, pinned: bool) -> None:
        if chat := self.find(chat_id):
            chat.pinned = pinned
            self.changed(chat)

    def move(self, chat_ids: Iterable[str], folder: str) -> None:
        """Put chats in a folder, or with no name in none. It reads no chat, as they may be many."""
        folder = short_name(folder)
        listed = [each for each in chat_ids if each in self._summaries]
        moved = [each for each in listed if not self._summaries[each].temporary]
        for chat_id in moved:
            self._summaries[chat_id] = replace(self._summaries[chat_id], folder=folder)
            if chat := self._in_memory(chat_id):
                chat.folder = folder
        if moved:
            self.autosave.note_write(lambda store: store.set_folder(moved, folder))

    def ids_in(self, folder: str) -> list[str]:
        return [each.id for each in self._summaries.values() if each.folder == folder]

    def replace_system_prompt(self, folder: str, old: str, new: str) -> None:
        """Change it in those of a folder's chats that have the old one. It reads no chat."""
        for chat in filter(None, map(self._in_memory, self.ids_in(folder))):
            if chat.system_prompt == old:
                chat.system_prompt = new
        self.autosave.note_write(lambda store: store.replace_system_prompt(folder, old, new))

    def restore(self, chat_id: str) -> Chat | None:
        """Take a chat out of the bin."""
        if chat := self.find(chat_id):
            chat.deleted = False
            self.changed(chat)
        return chat

    def delete_for_good(self, chat_ids: Iterable[str]) -> None:
        """Delete chats that are in the bin."""
        for chat_id in chat_ids:
            if self._bin.pop(chat_id, None):
                self._erased.add(chat_id)
                self.autosave.note_deleted(chat_id)

    def changed(self, chat: Chat, *messages: ChatMessage) -> None:
        """Take note of a change to a chat, and to these of its messages."""
        if chat is self.new_chat or chat.id in self._erased:
            return
        summary = ChatSummary(
            chat.id, chat.title, chat.updated, chat.pinned, chat.folder, chat.temporary
        )
        self._summaries[chat.id] = summary
        self._bin.pop(chat.id, None)
        if chat.deleted or (chat.temporary and not chat.messages):
            del self._summaries[chat.id]
        if chat.deleted and not chat.temporary:
            self._bin[chat.id] = summary
        if not chat.temporary:
            self.autosave.note(chat, *messages)

    def save(self) -> bool:
        """Save what has changed, and tell whether anything was deleted."""
        return self.autosave.flush(self.new_chat)

    def _in_memory(self, chat_id: str) -> Chat | None:
        live = (self.chat, self.new_chat, self.held, *self.busy_chats())
        found = next((chat for chat in live if chat and chat.id == chat_id), None)
        return found or self.temporary.get(chat_id) or self.autosave.unsaved(chat_id)
