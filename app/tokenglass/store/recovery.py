"""Replaces a damaged database by all that can be read from it and from the backups."""

from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from tokenglass.core.private_files import create_private
from tokenglass.core.units import count_of
from tokenglass.store.backups import Backup, list_backups
from tokenglass.store.deletions import Deletions
from tokenglass.store.home import set_aside, with_companions
from tokenglass.store.salvage import (
    UNTITLED,
    Columns,
    Salvage,
    close_gaps,
    read_salvage,
    read_traces,
)
from tokenglass.store.schema import connect, indexing_at_the_end, refuse_newer

MAX_NAMED_CHATS = 3
ADD_TRACE = "INSERT OR IGNORE INTO traces SELECT id, :data FROM messages WHERE id = :message_id"
LOST_FILES = (
    "SELECT count(DISTINCT hash) FROM used_files WHERE hash NOT IN (SELECT hash FROM files)"
)


@dataclass
class Recovered:
    from_file: int = 0  # messages
    from_backups: int = 0
    lost: int = 0  # those that another row names
    cut_short: int = 0
    untitled: int = 0  # chats
    lost_files: int = 0
    harmed_titles: list[str] = field(default_factory=list)
    newest_backup: Backup | None = None
    kept_as: Path | None = None

    def __str__(self) -> str:
        messages = count_of(self.from_file, "message")
        restored = f", and {self.from_backups:,} more from backups" if self.from_backups else ""
        sentences = [f"The chat database was damaged. Recovered from it: {messages}{restored}."]
        if self.from_backups and not self.from_file:
            restored = count_of(self.from_backups, "message")
            sentences = [f"The chat database was missing, empty or damaged. Restored: {restored}."]
        if self.harmed_titles:
            sentences.append(self._losses())
        if self.untitled:
            sentences.append(
                f"The titles and system prompts of {count_of(self.untitled, 'chat')} are lost: "
                f"look for “{UNTITLED}”."
            )
        if self.lost_files:
            sentences.append(f"Not recovered: {count_of(self.lost_files, 'attached file')}.")
        if self.newest_backup:
            since = f"after the last backup, of {self.newest_backup.label},"
            sentences.append(
                f"A chat begun {since} is missing if all of it was in the damaged part."
                if self.from_file
                else f"Anything written {since} is missing."
            )
        else:
            sentences.append("There was no backup, so what was in the damaged part is missing.")
        return " ".join([*sentences, f"The damaged file is kept as {self.kept_as}."])

    def _losses(self) -> str:
        losses = [f"at least {count_of(self.lost, 'message')}"] if self.lost else []
        if self.cut_short:
            losses.append(f"the end of {count_of(self.cut_short, 'message')}")
        titles = ", ".join(f"“{title[:60]}”" for title in self.harmed_titles[:MAX_NAMED_CHATS])
        if (others := len(self.harmed_titles) - MAX_NAMED_CHATS) > 0:
            titles += f" and {count_of(others, 'other chat')}"
        return f"Not recovered: {' and '.join(losses)}, in {titles}."


def recover(file: Path) -> Recovered:
    """Build a new database, and then swap it in. A failure leaves the damaged one in place."""
    backups = list_backups(file.parent)
    for backup in backups:
        refuse_newer(backup.file)
    create_private(file)  # it may be missing, though its write-ahead log is there
    found = read_salvage(file)
    in_file = set(found.messages)
    _fill_from(backups, found, Deletions(file.parent).ids())
    result = Recovered(newest_backup=backups[0] if backups else None)
    for chat, messages in found.by_chat():
        lost = close_gaps(chat, messages)
        ids = {message["id"] for message in messages}
        result.from_file += len(ids & in_file)
        result.from_backups += len(ids - in_file)
        result.lost += lost
        result.cut_short += len(ids & found.cut_short)
        if lost or ids & found.cut_short:
            result.harmed_titles.append(chat["title"])
    result.untitled = len(found.untitled)
    result.lost_files = _rebuild(file, found)
    result.kept_as = finish_recovery(file)
    return result


def finish_recovery(file: Path) -> Path | None:
    """Swap in a rebuilt database, if there is one, and return the damaged one's new name."""
    if not _complete_name(file).exists():
        return None
    kept_as = set_aside(file) if file.exists() else None
    _complete_name(file).rename(file)
    return kept_as


def _complete_name(file: Path) -> Path:
    return file.with_stem(f"{file.stem}-recovered")


def _fill_from(backups: list[Backup], found: Salvage, deleted: set[str]) -> None:
    """Add the rows that are lost or cut short, except those that were deleted since."""
    # A chat that is in the file was restored after its deletion.
    deleted = deleted - found.chats.keys() - {each["chat_id"] for each in found.messages.values()}

    def fill(rows: dict[str, Columns], row: Columns, copy: Salvage) -> None:
        if row["id"] not in rows or row["id"] in found.cut_short:
            rows[row["id"]] = row
            found.cut_short.discard(row["id"])
            if row["id"] in copy.cut_short:
                found.cut_short.add(row["id"])

    newest: dict[str, Columns] = {}
    for message in sorted(found.messages.values(), key=lambda each: each["number"]):
        newest[message["chat_id"]] = message
    for backup in backups:
        copy = read_salvage(backup.file)
        for chat in copy.chats.values():
            last = newest.get(chat["id"])
            if last and last["id"] not in copy.messages:  # the chat went on after the backup
                chat |= {"leaf_id": last["id"], "updated": last["created"]}
            if chat["id"] not in deleted:
                fill(found.chats, chat, copy)
        for message in copy.messages.values():
            if deleted.isdisjoint((message["chat_id"], message["id"])):
                fill(found.messages, message, copy)
        for assistant in copy.rows["assistants"].values():
            if assistant["id"] not in deleted:
                fill(found.rows["assistants"], assistant, copy)
        found.rows["files"] = copy.rows["files"] | found.rows["files"]


def _rebuild(file: Path, found: Salvage) -> int:
    """Write the new database beside the old. Return how many of its files are lost."""
    rebuilt = file.with_stem(f"{file.stem}-rebuilt")
    for each in with_companions(rebuilt):
        each.unlink(missing_ok=True)
    with closing(connect(rebuilt)) as fresh:
        with fresh, indexing_at_the_end(fresh):
            found.insert_into(fresh)
            fresh.executemany(ADD_TRACE, read_traces(file))
        lost_files: int = fresh.execute(LOST_FILES).fetchone()[0]
        fresh.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # closing would hide a full disk
    rebuilt.replace(_complete_name(file))
    return lost_files
