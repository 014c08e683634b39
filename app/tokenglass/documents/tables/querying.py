"""Has a model write a query for a question, runs it, and puts it and its result into words."""

import re
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from threading import Event as CancelFlag
from weakref import WeakKeyDictionary

from tokenglass.core.messages import Document, Message
from tokenglass.core.sources import Passage, Query
from tokenglass.core.worker_process import NoAnswer, Worker
from tokenglass.documents.tables.asking import grammar_for, prompt_for
from tokenglass.documents.tables.database import Database
from tokenglass.documents.tables.finding import Table
from tokenglass.documents.tables.mentions import Embed, Mentions, mentions_in
from tokenglass.documents.tables.running import QueryError, run_query
from tokenglass.documents.tables.wording import in_words

MOST_TOKENS = 160
LONGEST_QUESTION = 600  # characters
PATIENCE_S = 10
FEW_NUMBERS = 6
LONGEST_CELL = 200
LONGEST_RESULT = 2000  # characters
SELECT = re.compile(r"\bSELECT\b(?:'[^']*'|[^;`])*", re.IGNORECASE)

Write = Callable[[Sequence[Message], int, str], str]  # with a limit in tokens, and a grammar

_DATABASES: WeakKeyDictionary[Document, dict[int, Database]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Querier:
    write: Write
    is_capable: bool  # the model is large enough to try any SQL, before it is held to a grammar
    embed: Embed | None
    cancel: CancelFlag

    def ask(
        self,
        document: Document,
        table: Table,
        place: Passage,
        question: str,
        earlier: Sequence[tuple[str, str]],
    ) -> Query:
        """`earlier` has the question that was last asked of this table, with its query."""
        loaded = _DATABASES.setdefault(document, {})
        database = loaded.get(place.start) or loaded.setdefault(place.start, Database(table))
        if not database.rows:
            return Query(place, error="the table has no rows")
        question = question[-LONGEST_QUESTION:]
        earlier = [(asked[-LONGEST_QUESTION:], sql) for asked, sql in earlier]
        named = mentions_in(question, database, self.embed)
        before = mentions_in(earlier[-1][0], database, self.embed) if earlier else Mentions()
        prompt = prompt_for(database, question, named, earlier)
        for grammar in ([""] if self.is_capable else []) + [grammar_for(database, named, before)]:
            query = self._run(self.write(prompt, MOST_TOKENS, grammar), database, place)
            if not query.error:
                break
        return query

    def _run(self, written: str, database: Database, place: Passage) -> Query:
        if not (found := SELECT.search(written)):
            return Query(place, rows=database.rows, error="the model wrote no query")
        sql = found[0].strip()
        query = Query(place, sql, in_words(sql, database.fields), database.rows)
        try:
            with closing(Worker()) as worker:
                run = partial(
                    worker.call, PATIENCE_S, run_query, database.image, cancel=self.cancel
                )
                result = run(sql)
                if result[2] > FEW_NUMBERS and (summed := _summed(sql, database)):
                    query = replace(query, sql=summed, words=in_words(summed, database.fields))
                    result = run(summed)
        except (NoAnswer, QueryError) as error:
            return replace(query, error=str(error) or "it took too long")
        used = {"", *(each.heading for each in database.fields if each.name in sql)}
        notes = [note for heading, note in database.notes.items() if heading in used]
        return replace(query, result=_result(*result, database), notes=" ".join(notes))


def _summed(sql: str, database: Database) -> str:
    """Turn a query for a list of numbers into one for their total. No model should add them."""
    found = re.fullmatch(r"SELECT (\w+)( FROM (?:(?! ORDER BY | GROUP BY | LIMIT ).)*)", sql)
    if found and any(each.name == found[1] and each.kind == "number" for each in database.fields):
        return f"SELECT SUM({found[1]}){found[2]}"
    return ""


def _result(
    names: list[str], rows: list[tuple[object, ...]], count: int, database: Database
) -> str:
    """Write a row a line, each value after its name."""
    if not any(value is not None for row in rows for value in row):
        return ""
    labels = [in_words(name, database.fields) for name in names]
    units = [_unit(name, database) for name in names]
    lines: list[str] = []
    for row in rows:
        cells = zip(labels, row, units, strict=True)
        line = "; ".join(f"{label}: {_shown(value, unit)}" for label, value, unit in cells)
        if lines and sum(map(len, lines)) + len(line) > LONGEST_RESULT:
            break
        lines.append(line[:LONGEST_RESULT])
    if len(lines) < count:
        lines.append(f"These are the first {len(lines)} of {count:,} rows.")
    return "\n".join(lines)


def _unit(expression: str, database: Database) -> str:
    inner = re.sub(r"^(SUM|AVG|MIN|MAX)\((.*)\)$", r"\2", expression, flags=re.IGNORECASE)
    return next((each.unit for each in database.fields if each.name == inner), "")


def _shown(value: object, unit: str) -> str:
    if not isinstance(value, int | float):
        return "empty" if value is None else " ".join(str(value)[:LONGEST_CELL].split())
    if 0 < abs(value) < 1:
        digits = f"{value:.4g}"
    else:  # a year has no comma
        digits = f"{value:{',' * (abs(value) >= 10_000)}.2f}".removesuffix(".00")
    return (
        f"{unit}{digits}" if unit in ("$", "£", "¥") and value >= 0 else f"{digits} {unit}".strip()
    )
