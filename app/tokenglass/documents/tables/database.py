"""A table as SQLite holds it, and as the model that queries it is told of it.

A file's values go in as parameters. Its headings give the columns only letters and digits.
"""

import re
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import dataclass

from tokenglass.documents.tables.finding import Table
from tokenglass.documents.tables.values import Kind, typed

NAME = "data"
LONGEST_NAME = 30
LONGEST_LABEL = 60  # a longer value is free text, which no question spells out
TYPES = {"number": "NUMERIC", "date": "TEXT", "text": "TEXT COLLATE NOCASE"}


@dataclass(frozen=True, eq=False)
class Field:
    name: str  # in SQL
    heading: str
    kind: Kind
    unit: str
    labels: tuple[str, ...]  # a text column's values, the commonest first
    extremes: tuple[object, ...]  # the least and greatest of another's
    has_gaps: bool
    words: frozenset[str]  # of a text column, in lower case


class Database:
    def __init__(self, table: Table) -> None:
        found = typed(table)
        self.notes = found.notes
        self.rows = len(found.columns[0].values) if found.columns else 0
        self.fields: list[Field] = []
        with closing(sqlite3.connect(":memory:")) as database:
            for column in found.columns:
                name = _name(column.heading, {each.name for each in self.fields}, database)
                values = [each for each in column.values if each is not None]
                is_text = column.kind == "text"
                counts = Counter(map(str, values if is_text else ())).most_common()
                labels = tuple(each for each, _ in counts if len(each) <= LONGEST_LABEL)
                extremes = (min(values), max(values)) if values and not is_text else ()
                words = frozenset(re.findall(r"\w+", " ".join(each for each, _ in counts).lower()))
                facts = labels, extremes, len(values) < self.rows, words
                self.fields.append(Field(name, column.heading, column.kind, column.unit, *facts))
            declared = ", ".join(f"{each.name} {TYPES[each.kind]}" for each in self.fields)
            database.execute(f"CREATE TABLE {NAME} ({declared or 'empty'})")
            database.executemany(
                f"INSERT INTO {NAME} VALUES ({', '.join('?' * len(self.fields)) or '?'})",
                zip(*(each.values for each in found.columns), strict=True),
            )
            self.image = database.serialize()


def _name(heading: str, taken: set[str], database: sqlite3.Connection) -> str:
    words = re.findall(r"[^\W_]+", heading.lower().replace("#", "no").replace("%", "percent"))
    name = "_".join(words)[:LONGEST_NAME].strip("_") or "value"
    name = name if name[0].isalpha() else f"in_{name}"
    try:
        is_free = database.execute(f'SELECT {name} FROM (SELECT 7 AS "{name}")').fetchone() == (7,)
    except sqlite3.Error:  # it is a keyword
        is_free = False
    name = name if is_free and name != NAME else f"{name}_"
    numbered = (name if n == 1 else f"{name}_{n}" for n in range(1, len(taken) + 2))
    return next(each for each in numbered if each not in taken)
