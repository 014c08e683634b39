"""Finds the rows of each table in a file that may be damaged, and may be of any version.

A row on a page doesn't say which table it is from, so it is told by its shape: the number and the
types of its values. The shapes come from the schema's migrations.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from threading import Event as CancelFlag
from types import NoneType
from typing import Any

from tokenglass.core.errors import Cancelled
from tokenglass.store.files import file_hash
from tokenglass.store.pages import Row, read_rows
from tokenglass.store.parts import NO_PARTS, upgrade_column
from tokenglass.store.schema import PART_COLUMNS, Column, table_shapes

Columns = dict[str, Any]
UNTITLED = "Recovered chat"
TABLES = ("chats", "messages", "assistants", "new_chat", "files")  # all but traces and the index
LAST_DATE = 2**32
MAX_ROWID = 2**62


@dataclass
class Salvage:
    """Each table's rows, by their ids."""

    rows: dict[str, dict[Any, Columns]] = field(default_factory=lambda: defaultdict(dict))
    cut_short: set[str] = field(default_factory=set)  # the rows whose ends are lost
    untitled: set[str] = field(default_factory=set)  # the chats of which only messages are left

    @property
    def chats(self) -> dict[str, Columns]:
        return self.rows["chats"]

    @property
    def messages(self) -> dict[str, Columns]:
        return self.rows["messages"]

    def add_file(self, data: bytes) -> None:
        name = file_hash(data)  # so nothing refers to one that is garbled
        self.rows["files"][name] = {"hash": name, "size": len(data), "data": data}

    def read_file(self, name: str) -> bytes | None:
        return self.rows["files"].get(name, {}).get("data")

    def by_chat(self) -> Iterator[tuple[Columns, list[Columns]]]:
        """Yield each chat with its messages, oldest first. A lost chat row gets a stand-in."""
        groups = defaultdict[str, list[Columns]](list, {chat_id: [] for chat_id in self.chats})
        for message in sorted(self.messages.values(), key=lambda each: each["number"]):
            groups[message["chat_id"]].append(message)
        for chat_id, messages in groups.items():
            if chat_id not in self.chats:
                self.chats[chat_id] = _stand_ins("chats") | {"id": chat_id}
                self.untitled.add(chat_id)
            chat = self.chats[chat_id]
            dates = [each["created"] for each in messages if each["created"]] or [0.0]
            chat["created"] = chat["created"] or min(dates)
            chat["updated"] = chat["updated"] or max(dates)
            yield chat, messages

    def insert_into(self, db: sqlite3.Connection, tables: Iterable[str] = TABLES) -> None:
        number = 0
        # A backup may have used a number for another message.
        for message in sorted(self.messages.values(), key=lambda each: each["number"]):
            number = message["number"] = max(message["number"], number + 1)
        for table in tables:
            values = ", ".join(f":{name}" for name in _stand_ins(table))
            rows = sorted(self.rows[table].values(), key=lambda each: each.get("number", 0))
            db.executemany(f"INSERT INTO {table} VALUES ({values})", rows)


def read_salvage(file: Path, cancel: CancelFlag | None = None) -> Salvage:
    found = Salvage()
    for row in read_rows(file):
        if cancel and cancel.is_set():
            raise Cancelled
        if (table := table_of(row)) not in TABLES:
            continue
        columns = _columns(row, table)
        if table == "files":
            if row.is_whole:
                found.add_file(columns["data"])
        elif table != "messages" or columns["role"] in ("user", "assistant"):
            found.rows[table][columns["id"]] = columns
            if not (_upgrade_parts(columns, PART_COLUMNS[table], found) and row.is_whole):
                found.cut_short.add(columns["id"])
    return found


def read_traces(file: Path) -> Iterator[Columns]:
    """Yield each whole trace. They can be too large to hold all at once."""
    for row in read_rows(file):
        if row.is_whole and table_of(row) == "traces":
            yield _columns(row, "traces")


def close_gaps(chat: Columns, messages: list[Columns]) -> int:
    """Link the messages around lost ones, so that all can be seen. Return how many were missed."""
    earlier: dict[str, None] = {}
    missed = set()
    for message in messages:
        if message["parent_id"] and message["parent_id"] not in earlier:
            missed.add(message["parent_id"])
            message["parent_id"] = next(reversed(earlier), None)
        message["created"] = message["created"] or chat["updated"]
        earlier[message["id"]] = None
    if chat["leaf_id"] not in earlier:
        missed.add(chat["leaf_id"])
        chat["leaf_id"] = next(reversed(earlier), None)
    return len(missed - {None, *earlier})


def table_of(row: Row) -> str:
    """Name the table that a row fits best; none if it fits none."""
    return _table_with(tuple(map(type, row.values)))


@cache
def _table_with(types: tuple[type, ...]) -> str:
    fits = []
    for table, columns in table_shapes().items():
        # A row that was written before a migration lacks the columns that it added.
        if any(each.ends_a_version for each in columns[len(types) - 1 : len(types)]):
            pairs = list(zip(types, columns, strict=False))
            wrong = [kind for kind, column in pairs if kind not in column.types]
            if all(kind in column.types for kind, column in pairs[:2]):  # they have its id
                # Past a break in a row, values are None, so that counts for less.
                fits.append((len(wrong) - wrong.count(NoneType), len(wrong), table))
    return min(fits)[-1] if fits else ""


@cache
def _stand_ins(table: str) -> Columns:
    """Return the value that each column takes where its own is lost."""
    stand_ins = {column.name: column.default for column in table_shapes()[table]}
    return stand_ins | ({"title": UNTITLED} if table == "chats" else {})


def _columns(row: Row, table: str) -> Columns:
    columns = dict(_stand_ins(table))
    for column, value in zip(table_shapes()[table], row.values, strict=False):
        if column.is_rowid:
            columns[column.name] = min(row.rowid, MAX_ROWID)
        elif _is_usable(value, column):
            columns[column.name] = value
    return columns


def _is_usable(value: object, column: Column) -> bool:
    is_in_range = not isinstance(value, int | float) or 0 <= value < LAST_DATE
    return type(value) in column.types and is_in_range


def _upgrade_parts(columns: Columns, name: str, found: Salvage) -> bool:
    """Move any inline files among the found ones. Tell whether the parts could be read."""
    if columns[name] == NO_PARTS:
        return True
    try:
        columns[name], attachments = upgrade_column(columns[name])
    except ValueError:
        columns[name] = NO_PARTS
        return False
    for attachment in attachments:
        found.add_file(attachment.data)
    return True
