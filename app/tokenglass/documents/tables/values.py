"""Turns a table's cells, as people write them, into numbers, dates and text."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from itertools import islice, zip_longest
from typing import Literal

from tokenglass.core.units import count_of
from tokenglass.documents.tables.finding import Table

MOST_COLUMNS = 100
LEAST_SHARE = 0.8  # of a column's cells that are numbers or dates, for it to be a column of those
CELLS_SAMPLED = 300
CURRENCY = (
    r"[A-Z]{0,2}[$€£¥₹₽₩₺฿]|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|INR|SEK|NOK|DKK|PLN|BRL|Fr\.|kr\.?"
)
NUMBER = re.compile(
    rf"(?P<open>[(+\-−–])? ?(?P<before>{CURRENCY})?\s?(?P<inner>[(\-−])?\s?"
    r"(?P<digits>\d+(?:[.,'’\s]\d{2,3})*(?:[.,]\d+)?(?:[eE][+-]?\d+)?|[.,]\d+)"
    rf"(?P<last>-)?\s?(?P<after>{CURRENCY}|%|°?[^\W\d_]{{1,4}}[²³]?(?:/\w{{1,2}})?)?\)?"
    r"(?:\^\(\w{1,3}\))?"  # a note's mark
)
PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")
CODE = re.compile(r"0\d+|\d{16,}|\d+[^\W\d]")  # a postcode, an account's number, or 12B
DECIMAL_COMMA = re.compile(r",(\d{1,2}|\d{4,})$|\.\d{3}[.,]|^0?,|^\d{4,},")
DECIMAL_POINT = re.compile(r"\.(\d{1,2}|\d{4,})$|,\d{3}[.,]|^0?\.|^\d{4,}\.")
DURATION = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d))?")
DATE = re.compile(r"(\d{1,4})[-./年] ?(\d\d?)[-./月] ?(\d{1,4})日?(?:[ T,]+\d\d?:\d\d.{0,16})?")
NAMED_MONTHS = "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"
NOTHING = frozenset(["", "-", "–", "—", "n/a", "N/A", "NA", "NULL", "null", "NaN", "nan"])
TOTAL = re.compile(
    r"\b(sub)?tota+l[es]?\b|\bsum\b|summe\b|\b(ins)?gesamt|итог|всего|合计|合計|总计|小计|รวม",
    re.IGNORECASE,
)
ONLY_TOTAL = re.compile(rf"\W*(grand |sub-|sous-)?\w{{0,8}}({TOTAL.pattern})\w{{0,2}}\W*", re.I)
REMARK = re.compile(r"^[*†(\[]|: |(\S+ ){4}")
AFTER_THE_TOTAL = 5  # rows, at most, that give an average or the like

Value = float | int | str | None
Kind = Literal["number", "date", "text"]


@dataclass
class Column:
    heading: str
    kind: Kind
    values: list[Value]
    unit: str = ""


@dataclass
class Typed:
    columns: list[Column]
    notes: dict[str, str] = field(default_factory=dict)  # for the user, by heading or else by ""


def typed(table: Table) -> Typed:
    """Read all rows. Totals, and notes that stand alone in a row, are left out."""
    header = table.header[:MOST_COLUMNS]
    width = len(table.header)
    rows = [*table.rows()]
    told = [f"Only the first {MOST_COLUMNS} columns are read."] * (width > MOST_COLUMNS)
    if remarks := _remark_rows(rows, width, bool(table.delimiter)):
        told.append(f"Left out, as headings or notes: {_some(rows, remarks)}.")
        rows = [row for n, row in enumerate(rows) if n not in remarks]
    named = max((n + 1 for n, name in enumerate(header) if name), default=width)
    last = named if table.delimiter and width <= MOST_COLUMNS else width
    if too_long := {n for n, row in enumerate(rows) if any(row[last:])}:
        told.append(f"Longer than the header, so perhaps misread: {_some(rows, too_long)}.")
    cells = [*islice(zip_longest(header, *rows, fillvalue=""), len(header))]
    sample = [cell for column in cells for cell in column[1:CELLS_SAMPLED]]
    has_comma = _has_decimal_comma(sample, table.delimiter == ";")
    found = Typed([])
    for place, (heading, *own) in enumerate(cells):
        if heading or any(own):
            if heading and (same := header[:place].count(heading)):
                heading = f"{heading} ({same + 1})"
            found.columns += _columns(heading or f"Column {place + 1}", own, has_comma, found.notes)
    called = {n for n, row in enumerate(rows) if TOTAL.search("\n".join(row))}
    if totals := _total_rows(rows, found.columns, called):
        told.append(f"Left out, as totals of other rows: {_some(rows, totals)}.")
        for column in found.columns:
            column.values = [each for n, each in enumerate(column.values) if n not in totals]
    if doubtful := {
        n
        for n in called - totals
        if TOTAL.search(rows[n][0]) or any(map(ONLY_TOTAL.fullmatch, rows[n]))
    }:
        told.append(f"Counted, though perhaps totals of other rows: {_some(rows, doubtful)}.")
    if told:
        found.notes[""] = " ".join(told)
    return found


def _some(rows: Sequence[list[str]], places: set[int]) -> str:
    example = ", ".join(filter(None, rows[min(places)]))[:40]
    return f"{count_of(len(places), 'row')}{', such as' if len(places) > 1 else ','} “{example}”"


def _remark_rows(rows: Sequence[list[str]], width: int, is_csv: bool) -> set[int]:
    """Find the headings of sections, and the notes at the end.

    A row with only its first cell may also be a record with gaps. So it takes a heading right
    under the header for any row among the others to count as one.
    """

    def stands_alone(row: list[str]) -> bool:
        if any(row[1:]):  # it may be merged
            return not is_csv and len(set(row) - {""}) == 1 and bool(REMARK.search(row[0]))
        is_figure = NUMBER.fullmatch(row[0]) or DATE.fullmatch(row[0])
        return width > 1 and not is_figure and (width > 2 or bool(REMARK.search(row[0])))

    alone = {n for n, row in enumerate(rows) if stands_alone(row)}
    end = next((n + 1 for n in reversed(range(len(rows))) if n not in alone), 0)
    among = {n for n in alone if n < end}
    if 0 in among and not any(n + 1 in among for n in among - {0}):
        return alone
    return {n for n in alone - among if (end and not among) or REMARK.search(rows[n][0])}


def _columns(
    heading: str, cells: list[str], has_comma: bool, notes: dict[str, str]
) -> list[Column]:
    """Type one column. Amounts in several units get a second one, for the unit."""
    distinct = [*(dict.fromkeys(cells).keys() - NOTHING)]
    sample = [each for each in cells[:CELLS_SAMPLED] if each not in NOTHING] or distinct

    def holds(test: Callable[[str], object]) -> bool:
        return sum(map(bool, map(test, sample))) >= LEAST_SHARE * len(sample) > 0

    def column(kind: Kind, parsed: dict[str, Value], unit: str = "") -> Column:
        if odd := [each for each in distinct if parsed[each] is None and not TOTAL.search(each)]:
            told = f"Cells of {heading} that hold no {kind}, such as “{odd[0][:30]}”, are left out."
            notes[heading] = f"{notes.get(heading, '')} {told}".strip()
        return Column(heading, kind, [*map(parsed.get, cells)], unit)

    if holds(lambda cell: iso_date(cell, True) or iso_date(cell, False)):
        by_day, by_month = (
            {each: iso_date(each, way) for each in distinct} for way in (True, False)
        )
        days, months = (sum(map(bool, each.values())) for each in (by_day, by_month))
        if days == months and by_day != by_month and "." not in sample[0]:
            notes[heading] = f"Dates of {heading}, such as {sample[0]}, are taken as day first."
        return [column("date", dict(by_day if days >= months else by_month))]
    if holds(DURATION.fullmatch) and any(
        int(each[:-3].partition(":")[0]) > 23 for each in filter(DURATION.fullmatch, distinct)
    ):
        return [column("number", {each: _hours(each) for each in distinct}, "hours")]
    if not holds(NUMBER.fullmatch) or any(map(CODE.fullmatch, sample)):
        return [Column(heading, "text", [cell or None for cell in cells])]
    is_open = _has_decimal_comma(sample, True) != _has_decimal_comma(sample, False)
    has_comma = _has_decimal_comma(sample, has_comma)
    amounts = {each: _amount(each, has_comma) for each in distinct}
    units = {unit for number, unit in amounts.values() if number}
    if all(re.fullmatch(CURRENCY, unit) for unit in units - {""}):  # often only one row has it
        units -= {""}
    numbers: dict[str, Value] = {each: number for each, (number, _) in amounts.items()}
    if is_open and has_comma and (cell := next((c for c in sample if "." in c and numbers[c]), "")):
        notes[heading] = f"In {heading}, {cell} is taken as {numbers[cell]}."
    if len(units) < 2:
        return [column("number", numbers, "".join(units))]
    listed = ", ".join(unit or "bare numbers" for unit in sorted(units)[:5])
    mixes = f"{heading} mixes {listed}, and nothing is converted."
    notes[heading] = f"{notes.get(heading, '')} {mixes}".strip()
    of_cells: list[Value] = [amounts.get(cell, (0, None))[1] for cell in cells]
    return [column("number", numbers), Column(f"{heading} unit", "text", of_cells)]


def _has_decimal_comma(cells: Iterable[str], otherwise: bool) -> bool:
    """Tell by the cells that can be read in only one way. 1.234 can be read in two."""
    digits = [found["digits"] for cell in cells if (found := NUMBER.fullmatch(cell))]
    commas, points = (
        sum(bool(way.search(d)) for d in digits) for way in (DECIMAL_COMMA, DECIMAL_POINT)
    )
    return commas > points if commas != points else otherwise


def _amount(cell: str, has_comma: bool) -> tuple[float | int | None, str]:
    """Return a cell's number and its unit."""
    if not has_comma and PLAIN_NUMBER.fullmatch(cell):
        return (float(cell) if "." in cell else int(cell)), ""
    if not (found := NUMBER.fullmatch(cell)):
        return None, ""
    if (DECIMAL_POINT if has_comma else DECIMAL_COMMA).search(found["digits"]):
        return None, ""
    digits = re.sub(r"[.'’\s]" if has_comma else r"[,'’\s]", "", found["digits"]).replace(",", ".")
    try:
        number = int(digits) if digits.isdecimal() and len(digits) < 16 else float(digits)
    except ValueError:
        return None, ""
    is_negative = (found["open"] or "+") != "+" or found["inner"] or found["last"]
    unit = " ".join(filter(None, found.group("before", "after")))  # as in $3k
    return -number if is_negative else number, unit


def _hours(cell: str) -> float | None:
    found = DURATION.fullmatch(cell)
    return sum(int(n or 0) / 60**at for at, n in enumerate(found.groups())) if found else None


def iso_date(cell: str, is_day_first: bool) -> str | None:
    """Return it as YYYY-MM-DD, without any time of day."""
    if found := DATE.fullmatch(cell):
        year, month, day = map(int, found.groups())
        if len(found[1]) < 4:
            day, month, year = (year, month, day) if is_day_first else (month, year, day)
            year += (2000 if year < 70 else 1900) * (len(found[3]) == 2)
        with suppress(ValueError):
            return date(year, month, day).isoformat() if year > 999 else None
    elif 8 <= len(cell) <= 20 and cell[-2:].isdecimal() and re.search("[A-Z][a-z]{2}", cell):
        for form in NAMED_MONTHS:
            with suppress(ValueError):
                return datetime.strptime(re.sub(r"[-,. ]+", " ", cell), form).date().isoformat()
    return None


def _total_rows(rows: Sequence[list[str]], columns: list[Column], called: set[int]) -> set[int]:
    """Where amounts go up and down, a row can equal the sum before it by chance.

    So one that isn't called a total counts only if many rows with the same gaps are totals too.
    """
    totals = _adding_rows(rows, columns, called, set())
    if not (unnamed := totals - called - {len(rows) - 1}):
        return totals
    gaps = [tuple(map(bool, row)) for row in rows]
    alike, adding = Counter(gaps), Counter(gaps[n] for n in totals)
    ordinary = {gaps[n] for n in unnamed if 4 * adding[gaps[n]] < alike[gaps[n]]}
    records = {n for n, each in enumerate(gaps[:-1]) if each in ordinary} - called
    return _adding_rows(rows, columns, called, records) if records else totals


def _adding_rows(
    rows: Sequence[list[str]], columns: list[Column], called: set[int], records: set[int]
) -> set[int]:
    """Find rows that add up others. Unlike those, they lack some text, or end the table.

    Or they are among `called`, which have a word for a total. `records` are known to be none.
    """
    numbers = [each.values for each in columns if each.kind == "number"]
    others = [each.values for each in columns if each.kind != "number"]
    dates = [each.values for each in columns if each.kind == "date"]
    texts = [sum(values[n] is not None for values in others) for n in range(len(rows))]
    most = Counter(texts).most_common(1)[0][0] if rows else 0
    totals: set[int] = set()
    since_last, since_first = [0.0] * len(numbers), [0.0] * len(numbers)
    first_added = 0

    def adds_up(place: int, sums: list[float], count: int) -> bool:
        is_named = place in called
        if not is_named and (
            place in records or count < 2 or any(values[place] for values in dates)
        ):
            return False
        return _adds_up([values[place] for values in numbers], sums, count, is_named)

    for place, row in enumerate(rows):
        lacks_text, is_last = texts[place] < most, place == len(rows) - 1
        if lacks_text or is_last or place in called:
            label = next(filter(None, row))
            says_so = (lacks_text or is_last) and ONLY_TOTAL.fullmatch(label)
            is_bare = lacks_text and texts[place] <= 1  # but for its label
            says_so = says_so or (is_bare and most > 2 and TOTAL.search(label))
            if (
                says_so
                or any(cell.startswith("=SUM(") for cell in row if lacks_text)
                or adds_up(place, since_last, place - first_added)
                or (totals and adds_up(place, since_first, place))
            ):
                totals.add(place)
                since_last, first_added = [0.0] * len(numbers), place + 1
                continue
        for at, values in enumerate(numbers):
            if isinstance(value := values[place], int | float):
                since_last[at] += value
                since_first[at] += value
    if totals and len(rows) - first_added <= AFTER_THE_TOTAL:
        after = range(first_added, len(rows))
        totals.update(after if all(texts[n] < most for n in after) else ())
    if len(rows) > 3 and 0 not in totals:  # a total may also stand first
        own = (values[0] for values in numbers)
        rest = [
            s - v if isinstance(v, int | float) else s
            for v, s in zip(own, since_first, strict=True)
        ]
        totals.update([0] * adds_up(0, rest, len(rows) - 1))
    return totals


def _adds_up(values: list[Value], sums: list[float], rows: int, is_named: bool) -> bool:
    """Tell whether most of the values are those sums, but for rounding.

    Half will do, if the row is called a total or its figures are too odd to be a chance.
    """
    pairs = [
        (v, total) for v, total in zip(values, sums, strict=True) if isinstance(v, int | float)
    ]

    def is_equal(value: float, total: float) -> bool:
        is_rounded = is_named and rows > 1 and value % 1 == 0 and abs(value) > 100
        leeway = (0.5 if is_rounded else 0.005) * rows**0.5
        least = 0 if is_named and rows > 1 else 10
        return abs(value - total) <= leeway and abs(value) > least

    equal = [v for v, total in pairs if is_equal(v, total)]
    is_telling = (is_named and rows > 1) or any(v % 1 or abs(v) > 1000 for v in equal)
    return bool(equal) and 2 * len(equal) + is_telling > len(pairs)
