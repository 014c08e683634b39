"""Runs a model's query on a copy of a table, in a child process that can be ended."""

import sqlite3
from contextlib import closing

from tokenglass.core.errors import TokenglassError

MOST_MEMORY = 512 * 2**20
LONGEST_VALUE = 100_000
MOST_ROWS = 40  # of a result that are kept
ALLOWED = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)


class QueryError(TokenglassError):
    pass


def run_query(image: bytes, sql: str) -> tuple[list[str], list[tuple[object, ...]], int]:
    """Return the names of the result's columns, its first rows, and how many it has."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(image)
        database.executescript(
            f"PRAGMA hard_heap_limit = {MOST_MEMORY}; PRAGMA temp_store = MEMORY"
        )
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, LONGEST_VALUE)
        database.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY * (action not in ALLOWED))
        try:
            cursor = database.execute(sql)
            rows = cursor.fetchmany(MOST_ROWS)
            count = len(rows) + sum(1 for _ in cursor)
        except MemoryError as error:
            raise QueryError("it takes too much memory") from error
        except (sqlite3.Error, ValueError) as error:
            raise QueryError(str(error)) from error
        return [each[0] for each in cursor.description or ()], rows, count
