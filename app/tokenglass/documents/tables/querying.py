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
from tokenglass.documents.tables.database import NAME, Database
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
SELECT = re.compile(r"\b(?:WITH \w+ AS\s*\(|SELECT\b)(?:'[^']*'|[^;`])*", re.IGNORECASE)
STRING = r"(?:'[^']*')++"
EXCLUSION = re.compile(
    rf"{STRING}|\b(?:WHERE|AND|OR) (\w+ (?:!= (?!''){STRING}|NOT IN \((?:{STRING},? ?)+\)))"
)
LAST_ORDER = re.compile(r"(\bORDER BY [^']*?)(\s+LIMIT \d+)?$", re.IGNORECASE)
NO_AMOUNT = re.compile(r"(^|_)(id|no|nr|year|code)_?$|_number$")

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
                result = run(_minding_gaps(sql))
                if result[2] > FEW_NUMBERS and (summed := _summed(sql, database)):
                    query = replace(query, sql=summed, words=in_words(summed, database.fields))
                    result = run(_minding_gaps(summed))
        except (NoAnswer, QueryError) as error:
            return replace(query, error=str(error) or "it took too long")
        if fault := _fault_in(sql, database):
            return replace(query, error=fault)
        used = {"", *(each.heading for each in database.fields if each.name in sql)}
        notes = [note for heading, note in database.notes.items() if heading in used]
        return replace(query, result=_result(*result, database), notes=" ".join(notes))


def _fault_in(sql: str, database: Database) -> str:
    """Find what SQLite would run without complaint, to give a figure that means nothing."""
    if not re.search(rf"\bFROM\s+\W?{NAME}\b", sql, re.IGNORECASE):
        return "it doesn't read the table"
    added = re.findall(r'\b(?:sum|avg|total)\("?(\w+)"?\)', sql.lower())
    wrong = (each for each in database.fields if each.name in added and each.kind != "number")
    return next((f"{each.heading} is not a column of numbers" for each in wrong), "")


def _minding_gaps(sql: str) -> str:
    """Make it do as its words say: an empty cell is not the lowest, and it "is not" any value."""

    def or_empty(found: re.Match[str]) -> str:
        return found[0].replace(found[1], f"coalesce({found[1]}, 1)") if found[1] else found[0]

    def last(found: re.Match[str]) -> str:
        is_plain = found[1].count("(") == found[1].count(")")
        is_plain = is_plain and not re.search(r"\b(NULLS|LIMIT)\b", found[1], re.IGNORECASE)
        return f"{found[1]} NULLS LAST{found[2] or ''}" if is_plain else found[0]

    return LAST_ORDER.sub(last, EXCLUSION.sub(or_empty, sql))


def _summed(sql: str, database: Database) -> str:
    """Turn a query for a list of numbers into one for their total. No model should add them."""
    plain = r"SELECT (\w+)(\sFROM (?:(?!\b(?:ORDER BY|GROUP BY|LIMIT|UNION)\b).)*)"
    found = re.fullmatch(plain, sql, re.IGNORECASE | re.DOTALL)
    amounts = [
        f.name for f in database.fields if f.kind == "number" and not NO_AMOUNT.search(f.name)
    ]
    return f"SELECT SUM({found[1]}){found[2]}" if found and found[1] in amounts else ""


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
        places = next((n for n in (2, 3, 4) if round(value, n) == round(value, 7)), 2)  # a rate
        digits = f"{value:{',' * (abs(value) >= 10_000)}.{places}f}".removesuffix(".00")
    return (
        f"{unit}{digits}" if unit in ("$", "£", "¥") and value >= 0 else f"{digits} {unit}".strip()
    )
