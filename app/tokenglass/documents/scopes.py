"""Finds the files, and the chapter or page, that a message names."""

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from tokenglass.core.messages import Document
from tokenglass.core.sources import Passage

if TYPE_CHECKING:
    from tokenglass.documents.embedder import Embedder

LONGEST_REQUEST = 500  # characters
MOST_CANDIDATES = 24
NUMBER = re.compile(r"(?<![\d.])\d{1,4}(?:\.\d{1,2})*(?!\d)")
# A marked heading, or a short line such as "3.1 Costs", "Kapitel 3" or "第3章".
HEADING = re.compile(
    r"^(?P<marks>#{1,6} )?(?P<word>[^\W\d]{2,12} |[第§] ?)?(?P<number>\d{1,3}(?:\.\d{1,2})*)?"
    r"(?(marks).*|(?(number)(?:[章节節].{0,40}"
    r"|[.:)]?(?: +[-–—] )?(?: *[^\W\d].{0,70}[^\W\d])?)|(?!)))$",
    re.MULTILINE,
)


class _Section(NamedTuple):
    label: str
    passage: Passage


def named_files(message: str, documents: Mapping[int, Document]) -> list[int]:
    asked = message[:LONGEST_REQUEST]
    folded = asked.casefold()
    named = []
    for number, document in documents.items():
        own = document.name.rpartition("/")[2]
        flags = re.IGNORECASE if "." in own else 0  # a file named LICENSE is not the word
        if own.casefold() in folded and re.search(
            rf"(?<![\w.-]){re.escape(own)}(?!\w)", asked, flags
        ):
            named.append(number)
    with_folder = [each for each in named if documents[each].name.casefold() in folded]
    return with_folder or named


def without_names(message: str, names: list[str]) -> str:
    for name in names:
        for written in (name, name.rpartition("/")[2]):
            message = re.sub(re.escape(written), "this file", message, flags=re.IGNORECASE)
    return message


def named_section(
    message: str, documents: Mapping[int, Document], embed: "Embedder"
) -> Passage | None:
    """Find the chapter, page or slide whose number or title the message has."""
    numbers = set(NUMBER.findall(message))
    found = [
        section
        for place, document in documents.items()
        for section in _sections(place, document, numbers, message.casefold())
    ]
    # A table of contents has the same headings, with nothing under them.
    found.sort(key=lambda each: each.passage.start - each.passage.end)
    longest: dict[str, Passage] = {}
    for label, passage in found:
        longest.setdefault(label, passage)
    labels = [*longest][:MOST_CANDIDATES]
    if not labels:
        return None
    asked, *vectors = embed([message, *(f"Summarise {label}." for label in labels)])
    likeness = [float(asked @ vector) for vector in vectors]
    return longest[labels[likeness.index(max(likeness))]]


def _sections(
    place: int, document: Document, numbers: set[str], message: str
) -> Iterator[_Section]:
    text = document.text
    ends = [*document.pages[1:], len(text)]
    for page in (int(each) for each in numbers if each.isdecimal()):
        if 0 < page <= len(document.pages):
            passage = Passage(place, document.pages[page - 1], ends[page - 1])
            yield _Section(f"{document.page_name} {page}", passage)
    headings = [] if document.is_code or document.is_csv else [*HEADING.finditer(text)]
    for at, heading in enumerate(headings):
        title = re.sub(r"^[\W\d]+", "", heading[0]).casefold()
        is_titled = heading["marks"] and len(title) > 3 and title in message
        if heading["number"] in numbers or is_titled:
            after = (headings[n] for n in range(at + 1, len(headings)))
            end = next((each.start() for each in after if _ends(heading, each)), len(text))
            label = f"{(heading['word'] or 'chapter').strip().lower()} {heading['number']}"
            is_labelled = heading["marks"] or heading["word"] or heading[0] != heading["number"]
            if is_labelled:  # a bare number is a page's
                passage = Passage(place, heading.start(), len(text[:end].rstrip()))
                yield _Section(title if is_titled else label, passage)


def _ends(heading: re.Match[str], later: re.Match[str]) -> bool:
    """Tell whether a later heading begins the next section of this level, or of a higher one."""
    if heading["marks"]:
        return bool(later["marks"]) and len(later["marks"]) <= len(heading["marks"])
    if later["word"] != heading["word"] or later[0] == later["number"] or not later["number"]:
        return False
    own, other = ([*map(int, each["number"].split("."))] for each in (heading, later))
    return any(other == [*own[:depth], own[depth] + 1] for depth in range(len(own)))
