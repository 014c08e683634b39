"""Finds what a question names of a table: its values, numbers, and days, months or years."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tokenglass.documents.tables.database import Database, Field
from tokenglass.documents.tables.values import iso_date

FEW_LABELS = 12  # a column with no more has them all listed
SAME_WORD = 0.85  # the cosine of a word and its translation, or its near synonym
MOST_WORDS = 30
FULL_DATE = re.compile(r"\d{1,4}[-./年]\d\d?[-./月]\d{1,4}")
MONTHS = [  # their meanings lie too close together for the embedding model to tell them apart
    "january|januar|janvier|enero|gennaio|janeiro|januari|январ.",
    "february|februar|février|febrero|febbraio|fevereiro|februari|феврал.",
    "march|märz|mars|marzo|março|maart|март.?",
    "april|avril|abril|aprile|апрел.",
    "(?-i:May)|mai|mayo|maggio|maio|mei|ма[йея]",
    "june|juni|juin|junio|giugno|junho|июн.",
    "july|juli|juillet|julio|luglio|julho|июл.",
    "august|août|agosto|augustus|август.?",
    "september|septembre|septiembre|settembre|setembro|сентябр.",
    "october|oktober|octobre|octubre|ottobre|outubro|октябр.",
    "november|novembre|noviembre|novembro|ноябр.",
    "december|dezember|décembre|diciembre|dicembre|dezembro|декабр.",
]

Embed = Callable[[Sequence[str]], NDArray[np.float32]]


@dataclass
class Mentions:
    spelled: dict[Field, list[str]] = field(default_factory=dict)  # values, as the table has them
    meant: dict[Field, list[str]] = field(default_factory=dict)  # in other words
    days: list[str] = field(default_factory=list)  # as YYYY-MM-DD
    months: list[int] = field(default_factory=list)
    numbers: list[str] = field(default_factory=list)  # each in every way that it can be read
    words: list[str] = field(default_factory=list)  # all the others


def mentions_in(question: str, database: Database, embed: Embed | None) -> Mentions:
    found = Mentions()
    rest = _take_values(question, database, found)
    for written in FULL_DATE.findall(rest):
        found.days += filter(None, dict.fromkeys(iso_date(written, way) for way in (True, False)))
    rest = FULL_DATE.sub(" ", rest)
    for number, names in enumerate(MONTHS, 1):
        rest, count = re.subn(rf"(?<!^)\b({names})\b|(?<!\d){number}[月월]", " ", rest, flags=re.I)
        found.months += [number] * bool(count)
    for written in re.findall(r"(?:(?<!\w)-)?[0-9]+(?:[.,][0-9]+)*", rest):
        ways = dict.fromkeys([written.replace(",", ""), written.replace(".", "").replace(",", ".")])
        found.numbers += [each for each in ways if each.count(".") < 2]
    found.words = [*dict.fromkeys(re.findall(r"[^\W\d]{3,}", rest))][:MOST_WORDS]
    _add_meanings(found, database, embed)
    return found


def _take_values(question: str, database: Database, found: Mentions) -> str:
    """Return the question without them. Of two that overlap, the longer counts."""
    asked = question.lower()
    headings = {each.heading.lower() for each in database.fields}
    inside = [
        (label, column)
        for column in database.fields
        for label in column.labels
        if label.lower() in asked and label.lower() not in headings
    ]
    for label, column in sorted(inside, key=lambda pair: -len(pair[0])):
        # A short value, such as IT or No, may be an ordinary word unless its capitals agree.
        is_short = len(label) <= 3 and label.isascii()
        if is_short and (
            label.islower() or not re.search(rf"(?<!^)\b{re.escape(label)}\b", question)
        ):
            continue
        ending = "(e?s)?" * (not is_short and label[-1].isalpha())
        whole = re.compile(rf"(?<![a-z\d]){re.escape(label)}{ending}(?![a-z\d])", re.IGNORECASE)
        question, count = whole.subn(" ", question)
        if count:
            found.spelled.setdefault(column, []).append(label)
    return question


def _add_meanings(found: Mentions, database: Database, embed: Embed | None) -> None:
    """Pair each word with the value or heading that is nearest to it in meaning."""
    targets: list[tuple[Field | None, str]] = [(None, each.heading) for each in database.fields]
    for column in database.fields:
        if column not in found.spelled and len(column.labels) <= FEW_LABELS:
            targets += [(column, label) for label in column.labels]
    if embed and found.words:
        words = embed([each.lower() for each in found.words])
        for row in words @ embed([text.lower() for _, text in targets]).T:
            owner, text = targets[int(row.argmax())]
            if owner and row.max() >= SAME_WORD:
                found.meant.setdefault(owner, []).append(text)
