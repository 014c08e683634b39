"""Says in plain words what a query does, so that the user can check it."""

import re
from calendar import month_name
from collections.abc import Sequence

from tokenglass.documents.tables.database import NAME, Field

STRING = re.compile(r"'((?:[^']|'')*)'")
HELD = re.compile(r"\0(\d+)\0")
# In order. A string or a column has been replaced by a mark, so nothing in it is changed.
PHRASES = {
    rf"^SELECT \* FROM {NAME}\b": "the rows",
    r"^SELECT DISTINCT ": "each different ",
    rf"^SELECT | FROM {NAME}\b|;$": "",
    r"\bCOUNT\(DISTINCT ([^()]*)\)": r"the number of different \1",
    r"\bCOUNT\((\*|1|)\)": "the number of rows",
    r"\bCOUNT\(([^()]*)\)": r"the number of values of \1",
    r"\bsubstr\(([^(),]*), ?1, ?4\)": r"year of \1",
    r"\bsubstr\(([^(),]*), ?1, ?7\)": r"month of \1",
    r"\bSUM\(([^()]*)\)": r"the total of \1",
    r"\bAVG\(([^()]*)\)": r"the average of \1",
    r"\bMAX\(([^()]*)\)": r"the highest \1",
    r"\bMIN\(([^()]*)\)": r"the lowest \1",
    # With several keys, each keeps its own direction.
    r" ORDER BY ((?:[^,()]|\([^()]*\))*,.*?)(?= LIMIT|$)": r", sorted by \1",
    " WHERE ": ", where ",
    r" ORDER BY (.*?) DESC LIMIT 1$": r", taking the one where \1 is highest",
    r" ORDER BY (.*?)( ASC)? LIMIT 1$": r", taking the one where \1 is lowest",
    r" ORDER BY (.*?) DESC\b": r", sorted by \1 from high to low",
    r" ORDER BY (.*?)( ASC\b|(?= LIMIT)|$)": r", sorted by \1",
    r" DESC\b": " from high to low",
    r" ASC\b": "",
    r" LIMIT (\d+), ?(\d+)": r" LIMIT \2 OFFSET \1",
    r" OFFSET (\d+)": r" after skipping \1",
    r" LIMIT (\d+)": r", the first \1",
    " GROUP BY ": ", for each ",
    " HAVING ": ", if ",
    " IS NOT NULL": " is not empty",
    " IS NULL": " is empty",
    " NOT IN ": " is none of ",
    " IN ": " is one of ",
    " (?<!NOT )BETWEEN ": " is between ",
    " NOT BETWEEN ": " is not between ",
    " >= ": " is at least ",
    " <= ": " is at most ",
    " != | <> ": " is not ",
    " = ": " is ",
    " > ": " is over ",
    " < ": " is under ",
    r" \* ": " × ",
    r" AND ": " and ",
    r" OR ": " or ",
}


def in_words(sql: str, fields: Sequence[Field]) -> str:
    held: list[str] = []

    def hold(text: str) -> str:
        held.append(text)
        return f"\0{len(held) - 1}\0"

    def hold_string(found: re.Match[str]) -> str:
        text = found[2].replace("''", "'")
        if found[1] and found[1].upper().startswith("NOT"):
            verb, rest = _pattern(text).split(" ", 1)
            return hold(f"is not {rest}" if verb == "is" else f"does not {verb[:-1]} {rest}")
        return hold(_pattern(text) if found[1] else f"“{text}”")

    headings = {each.name: each.heading for each in fields}
    text = re.sub(
        rf"((?:\bNOT\s+)?LIKE\s+)?{STRING.pattern}", hold_string, sql.replace("\0", ""), flags=re.I
    )
    text = re.sub(
        r'"?\b(\w+)\b"?(?!\()',
        lambda word: hold(headings[word[1]]) if word[1] in headings else word[0],
        " ".join(text.split()),
    )
    for phrase, words in PHRASES.items():
        text = re.sub(phrase, words, text, flags=re.IGNORECASE)
    text = HELD.sub(lambda mark: held[int(mark[1])], text)
    return text[:1].upper() + text[1:]


def _pattern(like: str) -> str:
    if period := re.fullmatch(r"(\d{4}|%)(?:-(0[1-9]|1[0-2]))?-?%", like):
        month, year = month_name[int(period[2] or 0)], period[1].strip("%")
        return f"is in {f'{month} {year}'.strip()}"
    verb = {(True, True): "contains", (False, True): "begins with", (True, False): "ends with"}
    return f"{verb.get((like[:1] == '%', like[-1:] == '%'), 'is')} “{like.strip('%')}”"
