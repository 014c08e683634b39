"""The prompt and the grammar with which a model writes a query for a question.

Small models mostly go wrong by adding or dropping a filter. So the grammar lets a query compare
only with what the question names, and makes it use each of the table's values that it spells out.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tokenglass.core.messages import Message
from tokenglass.core.tools import as_json
from tokenglass.documents.tables.database import NAME, Database, Field
from tokenglass.documents.tables.mentions import FEW_LABELS, Mentions

INSTRUCTION = "Write one SQLite query that answers the question. Write nothing else."
EXAMPLE_TABLE = f"""CREATE TABLE {NAME} (
  title TEXT, -- such as 'Dune', 'Emma'
  genre TEXT, -- 'Crime', 'Poetry', 'Travel'
  pages NUMERIC, -- 40 to 900
  cost NUMERIC, -- 2.5 to 80
  bought DATE -- '2019-01-04' to '2021-12-30'
);"""
EXAMPLES = {
    "How much did the crime books cost in March 2020?": (
        "SUM(cost) FROM data WHERE genre = 'Crime' AND bought LIKE '2020-03%'"
    ),
    "How many books have more than 300 pages?": "COUNT(*) FROM data WHERE pages > 300",
    "Which genre has the most pages in total?": (
        "genre, SUM(pages) FROM data GROUP BY genre ORDER BY SUM(pages) DESC LIMIT 1"
    ),
    "How many pages of poetry did I buy in 2021?": (
        "SUM(pages) FROM data WHERE genre = 'Poetry' AND bought LIKE '2021%'"
    ),
    "Which book was the cheapest?": "title, cost FROM data ORDER BY cost ASC LIMIT 1",
}

MOST_FILTERS = 30
DAY = "/'[0-9]{4}-[01][0-9]-[0-3][0-9]'/"
COMPARED = '(" = " | " > " | " < " | " >= " | " <= " | " != ")'


def prompt_for(
    database: Database, question: str, named: Mentions, earlier: Sequence[tuple[str, str]]
) -> list[Message]:
    """`earlier` has questions about this table with their queries, for a follow-up."""
    lines = [_described(each, named.spelled.get(each, [])) for each in database.fields]
    table = "\n".join([f"CREATE TABLE {NAME} (", *lines, ");"])
    examples = [(asked, f"SELECT {sql};") for asked, sql in EXAMPLES.items()]
    messages = []
    for schema, turns in ((EXAMPLE_TABLE, examples), (table, [*earlier, (question, "")])):
        opening = f"{schema}\n\n{INSTRUCTION}\n"
        for asked, sql in turns:
            messages.append(Message.of("user", f"{opening}Question: {asked}"))
            messages.append(Message.of("assistant", sql))
            opening = ""
    return messages[:-1]


def _described(field: Field, named: list[str]) -> str:
    if field.kind == "text":
        is_few = len(field.labels) <= FEW_LABELS
        shown = dict.fromkeys([*named, *field.labels[: FEW_LABELS if is_few else 2]])
        about = "such as " * (not is_few) + ", ".join(map(_quoted, shown))
    else:
        about = " to ".join(_quoted(v) if isinstance(v, str) else str(v) for v in field.extremes)
    kind = "NUMERIC" if field.kind == "number" else field.kind.upper()
    return "  " + " ".join(f"{field.name} {kind}, -- {about} {field.unit}".split())


def _quoted(text: str) -> str:
    return "'{}'".format(text.replace("'", "''"))


def _any_of(texts: Iterable[str]) -> str:
    return f"({' | '.join(map(as_json, dict.fromkeys(texts)))})"


def grammar_for(database: Database, named: Mentions, before: Mentions) -> str:
    """Return rules in Lark. `before` is of the last question, whose filters may still hold."""
    fields = database.fields
    numbers = [each.name for each in fields if each.kind == "number"]
    labels = [each.name for each in fields if each.kind == "text" and each not in named.spelled]
    groups = [each.name for each in fields if 0 < len(each.labels) < database.rows / 2]
    for name in (each.name for each in fields if each.kind == "date"):
        groups += [name, f"substr({name}, 1, 4)", f"substr({name}, 1, 7)"]
    forms = [
        'aggregate (", " aggregate){0,2} from',
        '"DISTINCT "? ("*" | value (", " value){0,3}) from (" ORDER BY " value order)?',
        'column ", " extreme from',
    ]
    for group in map(as_json, groups):
        grouped = f'from " GROUP BY " {group}'
        forms.append(f'{group} ", " aggregate {grouped} ranked? | {group} {grouped} ranked')
    rules = {
        "answer": f'"SELECT " ({" | ".join(forms)}) ";"',
        "from": f'" FROM {NAME}" {_where(database, named, before)}',
        "ranked": '" ORDER BY " aggregate order',
        "order": '(" DESC" | " ASC") (" LIMIT " /[1-9][0-9]?/)?',
        "column": _any_of(each.name for each in fields),
        "extreme": '("MAX(" | "MIN(") value ")"',
        "aggregate": "extreme | "
        + _any_of(["COUNT(*)", *(f"COUNT(DISTINCT {n})" for n in labels)]),
        "value": "column",
    }
    if numbers:
        rules["number"] = _any_of(numbers)
        rules["formula"] = 'number (" * " | " - " | " + " | " * 1.0 / ") number'
        rules["value"] += " | formula"
        rules["aggregate"] += ' | ("SUM(" | "AVG(") (number | formula) ")"'
    return "\n".join(f"{name}: {body}" for name, body in rules.items())


def _where(database: Database, named: Mentions, before: Mentions) -> str:
    """The filters that the question spells out come first. Any other column may have one."""
    needed = [_is_among(field, labels) for field, labels in named.spelled.items()]
    if periods := [rule for field in database.fields for rule in _in_period(field, named)]:
        needed.append(f"({' | '.join(periods)})")
        amounts = [each for each in named.numbers if not re.fullmatch(r"(19|20)\d\d", each)]
        named = replace(named, numbers=amounts)
    optional = []
    for field in (each for each in database.fields if each not in named.spelled):
        rules = [*_conditions(field, named), *_conditions(field, before)]
        rules += [_is_among(field, before.spelled[field])] if field in before.spelled else []
        rules += [] if periods else _in_period(field, before)
        optional += [f"({' | '.join(dict.fromkeys(rules))})"] * bool(rules)
    further = [f'(" AND " {each})?' for each in optional[:MOST_FILTERS]]
    if needed:
        return " ".join(['" WHERE "', ' " AND " '.join(needed), *further])
    firsts = (" ".join([optional[n], *further[n + 1 :]]) for n in range(len(further)))
    return f'(" WHERE " ({" | ".join(firsts)}))?' if optional else ""


def _is_among(field: Field, labels: list[str]) -> str:
    quoted = ", ".join(map(_quoted, dict.fromkeys(labels)))
    if len(set(labels)) > 1:
        return _any_of(f"{field.name} {test} ({quoted})" for test in ("IN", "NOT IN"))
    return _any_of(f"{field.name} {test} {quoted}" for test in ("=", "!="))


def _in_period(field: Field, named: Mentions) -> list[str]:
    """List the ways to keep to the days, months or years that the question names."""
    if field.kind != "date" or not field.extremes:
        return []
    first, last = (int(str(each)[:4]) for each in field.extremes)
    whole = [int(each) for each in named.numbers if each.isdecimal()]
    years = [each for each in whole if first - 1 <= each <= last + 1]
    in_years = years or [first] * (first == last)
    periods = [f"{year}-{month:02}" for year in in_years for month in named.months]
    days = named.days or [f"{month}-{day:02}" for month in periods for day in whole if day < 32]
    periods = [] if named.days else periods or [*map(str, years)]
    name = as_json(field.name)
    likes = [f"'{each}%'" for each in periods] or [f"'%-{month:02}-%'" for month in named.months]
    rules = [f'{name} " LIKE " {_any_of(likes)}'] * bool(likes and not named.days)
    starts = [*days, *(f"{each}-01-01"[:10] for each in periods)]
    ends = [*days, *(f"{each}-31" if "-" in each else f"{each}-12-31" for each in periods)]
    if starts:
        start, end = (_any_of(map(_quoted, each)) for each in (starts, ends))
        rules += [f'{name} (" >= " | " < ") {start}', f'{name} (" <= " | " > ") {end}']
        rules.append(f'{name} " >= " {start} " AND " {name} (" <= " {end} | " < " {DAY})')
        rules += [f'{name} " = " {_any_of(map(_quoted, days))}'] * bool(days)
        if years and not named.months:  # a quarter, or a half
            year = "|".join(map(str, years))
            start = f"({start} | /'({year})-(04|07|10)-01'/)"
            end = f"({end} | /'({year})-(03-31|06-30|09-30)'/)"
        rules.append(f'{name} " BETWEEN " {start} " AND " {end}')
    return rules


def _conditions(field: Field, named: Mentions) -> list[str]:
    name = as_json(field.name)
    rules = [f'{name} " IS " "NOT "? "NULL"'] * field.has_gaps
    if field.kind == "number" and named.numbers:
        number = _any_of(named.numbers)
        rules.append(f'{name} ({COMPARED} {number} | " BETWEEN " {number} " AND " {number})')
    if field.kind == "text" and named.words and not 0 < len(field.labels) <= FEW_LABELS:
        inside = [word for word in named.words if word.lower() in field.words]
        patterns = _any_of(f"'%{word}%'" for word in inside)
        rules += [f'{name} " LIKE " {patterns}'] * bool(inside)
    return rules + [_is_among(field, [label]) for label in named.meant.get(field, ())]
