"""What a model is told with the text that it is given: which files exist, and how much it sees."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tokenglass.core.messages import Document
from tokenglass.core.sources import Given, Query
from tokenglass.core.units import count_of

MOST_LISTED = 400  # characters of names
MOST_SHARES = 8
MOST_DEFINITIONS = 3
NO_MATCH = (
    "A search of the files found nothing on this message. If it asks about them, say that they "
    "don't seem to hold the answer."
)
POOR_MATCH = "The text above may not bear on this message. If it has no answer to it, say so."
DEFINITION = re.compile(
    r"\b(?:def|class|function|func|fn|fun|struct|interface|enum|trait|type|const|sub)\s+"
    r"(?:\([^()\n]*\)\s*)?(\w+)"
)


def listing(documents: Sequence[Document], most: int) -> str:
    names = []
    for document in documents:
        if (most := most - len(document.name)) < 0:
            break
        names.append(document.name)
    if more := len(documents) - len(names):
        names.append(f"and {more:,} more")
    return f"The user has {count_of(len(documents), 'file')}: {', '.join(names)}."


def briefing(given: Given, documents: Sequence[Document], question: str) -> Iterator[str]:
    """Yield lines on what was chosen."""
    if given.how == "passages" and given.passages:
        seen = Counter[int]()
        for passage in given.passages:
            seen[passage.document] += passage.end - passage.start
        shares = [_share(length, documents[each]) for each, length in seen.items()]
        if len(shares) > MOST_SHARES:
            shares[MOST_SHARES:] = [f"some of {len(shares) - MOST_SHARES:,} more"]
        yield f"[Shown above: {', '.join(shares)}]"
    if given.how != "notes":
        yield from [*_definitions(given, documents, question)][:MOST_DEFINITIONS]
    if given.query:
        yield _computed(given.query, documents)


def _share(length: int, document: Document) -> str:
    percent = round(100 * length / max(len(document.text), 1))
    share = {0: "under 1%", 100: "all"}.get(percent, f"{percent}%")
    return f"{document.name} ({share})"


def _definitions(given: Given, documents: Sequence[Document], question: str) -> Iterator[str]:
    """Name the lines, since a model can't count them."""
    words = set(re.findall(r"\w{3,}", question))
    for passage in given.passages:
        if (document := documents[passage.document]).is_code:
            for found in DEFINITION.finditer(document.text, passage.start, passage.end):
                if found[1] in words:
                    yield f"{found[1]} is defined in {document.place_of(found.start())}."


def _computed(query: Query, documents: Sequence[Document]) -> str:
    name = documents[query.table.document].name
    if query.error:
        return f"A query on {name} failed. Say so, and give no total, count or average."
    return (
        f"I ran a query on {name} for the question below: {query.words}.\n"
        f"Its result is exact, so copy it into your answer, and calculate nothing:\n{query.outcome}"
    )
