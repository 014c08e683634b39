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
TOTAL = re.compile(r"total|\bsum\b|summe|gesamt|итог|всего|合计|合計|总计|小计|รวม", re.IGNORECASE)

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
    rows = [row for row in table.rows() if len(header) < 3 or not _stands_alone(row)]
    cells = [*islice(zip_longest(header, *rows, fillvalue=""), len(header))]
    sample = [cell for column in cells for cell in column[1:CELLS_SAMPLED]]
    has_comma = _has_decimal_comma(sample, table.delimiter == ";")
    found = Typed([])
    for place, (heading, *own) in enumerate(cells):
        if heading or any(own):
            found.columns += _columns(heading or f"Column {place + 1}", own, has_comma, found.notes)
    if totals := _total_rows(rows, found.columns):
        found.notes[""] = f"Left out, as totals of other rows: {count_of(len(totals), 'row')}."
        for column in found.columns:
            column.values = [each for n, each in enumerate(column.values) if n not in totals]
    return found


def _stands_alone(row: list[str]) -> bool:
    return bool(row[0]) and not any(row[1:])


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
    has_comma = _has_decimal_comma(sample, has_comma)
    amounts = {each: _amount(each, has_comma) for each in distinct}
    units = {unit for _, unit in amounts.values()} - {""}
    numbers: dict[str, Value] = {each: number for each, (number, _) in amounts.items()}
    if len(units) < 2:
        return [column("number", numbers, "".join(units))]
    notes[heading] = f"{heading} mixes {', '.join(sorted(units)[:5])}, and nothing is converted."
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
    return -number if is_negative else number, found["before"] or found["after"] or ""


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


def _total_rows(rows: Sequence[list[str]], columns: list[Column]) -> set[int]:
    """Find rows that add up others. Unlike those, they lack some text, or end the table."""
    numbers = [each.values for each in columns if each.kind == "number"]
    others = [each.values for each in columns if each.kind != "number"]
    usual = Counter(sum(values[n] is not None for values in others) for n in range(len(rows)))
    most = usual.most_common(1)[0][0] if rows else 0
    totals: set[int] = set()
    since_last, since_first = [0.0] * len(numbers), [0.0] * len(numbers)
    first_added = 0
    for place, row in enumerate(rows):
        own = [values[place] for values in numbers]
        lacks_text = len(usual) > 1 and sum(values[place] is not None for values in others) < most
        is_last = place == len(rows) - 1
        is_sparse = lacks_text or is_last or (len(others) < 2 and bool(TOTAL.match(row[0])))
        if is_sparse:
            adds_up = place - first_added > 1 and _adds_up(own, since_last, place - first_added)
            adds_up = adds_up or (place > 2 and _adds_up(own, since_first, place))
            is_named = any(TOTAL.search(cell) or cell.startswith("=SUM(") for cell in row)
            if adds_up or (is_named and (lacks_text or any(map(TOTAL.fullmatch, row)))):
                totals.add(place)
                since_last, first_added = [0.0] * len(numbers), place + 1
                continue
        for at, value in enumerate(own):
            if isinstance(value, int | float):
                since_last[at] += value
                since_first[at] += value
    return totals


def _adds_up(values: list[Value], sums: list[float], rows: int) -> bool:
    """Tell whether at least half of the values are those sums, but for rounding."""
    pairs = [
        (v, total) for v, total in zip(values, sums, strict=True) if isinstance(v, int | float)
    ]
    equal = sum(abs(v - total) <= 0.005 * rows**0.5 and abs(v) > 10 for v, total in pairs)
    return 2 * equal >= len(pairs) > 0
