"""Adds the chats of a file to the store."""

from dataclasses import dataclass, field
from pathlib import Path
from threading import Event as CancelFlag
from time import monotonic

from tokenglass.core.backend import ProgressCallback
from tokenglass.core.errors import TokenglassError
from tokenglass.core.events import LoadProgress
from tokenglass.core.units import count_of
from tokenglass.store.database import ChatStore
from tokenglass.store.formats.reading import KNOWN, read_chats
from tokenglass.store.home import is_same_file
from tokenglass.store.records import Assistant, Chat

BATCH_S = 0.004  # of reading. Writing takes longer, and the window can't save meanwhile.
MAX_LISTED = 1000


@dataclass
class Imported:
    chats: int = 0  # new, or with new messages
    known: int = 0
    assistants: int = 0  # from a backup
    skipped: list[str] = field(default_factory=list)  # why, for the first of them
    skipped_count: int = 0
    stopped: bool = False

    @property
    def summary(self) -> str:
        return (
            ("Stopped. " if self.stopped else "")
            + f"Imported {count_of(self.chats, 'chat')}"
            + (f" and {count_of(self.assistants, 'project')}" if self.assistants else "")
            + (f", {self.known:,} already here" if self.known else "")
            + (f", {self.skipped_count:,} skipped" if self.skipped else "")
            + "."
        )


class Merger:
    """Writes chats in batches, and counts them. Several files can hold branches of one chat."""

    def __init__(self, store: ChatStore) -> None:
        self.gained: set[str] = set()
        self.known = 0
        self._store = store
        self._batch: list[Chat] = []
        self._message_ids: dict[str, set[str]] = {}  # so that each stored chat is read only once
        self._in_bin: set[str] = set()

    def add(self, chat: Chat) -> None:
        stored = self._stored(chat.id)
        leaves_bin = chat.id in self._in_bin and not chat.deleted
        if leaves_bin or not chat.messages.keys() <= stored:
            self.gained.add(chat.id)
        else:
            self.known += 1
        stored.update(chat.messages)
        if leaves_bin:
            self._in_bin.remove(chat.id)
        self._batch.append(chat)

    def write(self) -> None:
        if self._batch:
            self._store.merge(self._batch)
            self._batch = []

    def _stored(self, chat_id: str) -> set[str]:
        if chat_id not in self._message_ids:
            chat = self._store.load(chat_id) or Chat()
            self._message_ids[chat_id] = set(chat.messages)
            if chat.deleted:
                self._in_bin.add(chat_id)
        return self._message_ids[chat_id]


def import_chats(
    paths: list[Path], store: ChatStore, report: ProgressCallback, cancel: CancelFlag
) -> Imported:
    """Import files. Each chat arrives whole or not at all."""
    if any(is_same_file(path, store.file) for path in paths):
        raise TokenglassError("That is the chat database itself, so its chats are here already.")
    result = Imported()
    merger = Merger(store)
    began = monotonic()
    for what, share in read_chats(paths):
        if isinstance(what, str):
            result.skipped_count += 1
            if result.skipped_count <= MAX_LISTED:
                result.skipped.append(what)
        elif isinstance(what, Assistant):
            result.assistants += store.add_assistants([what])
        else:
            merger.add(what)
        if monotonic() - began > BATCH_S:
            merger.write()
            report(LoadProgress("Importing", int(1000 * share), 1000))
            began = monotonic()
        if cancel.is_set():
            result.stopped = True
            break
    merger.write()
    result.chats = len(merger.gained)
    result.known = merger.known
    if result.skipped_count > MAX_LISTED:
        result.skipped.append(f"Only the first {MAX_LISTED:,} are listed.")
    if not (result.chats or result.known or result.assistants or result.stopped):
        why = result.skipped[0] if result.skipped else f"Tokenglass imports chats from {KNOWN}."
        raise TokenglassError(f"No chats were found in {paths[0].name or paths[0]}. {why}")
    return result
