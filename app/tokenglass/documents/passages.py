"""Splits a document into passages, and writes chosen ones out for a model."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from weakref import WeakKeyDictionary

from tokenglass.core.messages import Document
from tokenglass.core.sources import Passage
from tokenglass.documents.tables.finding import table_at
from tokenglass.text.sentences import Extent, records, sentences

LONGEST = 1100  # characters, about what the embedding model reads
SHORTEST = 300  # a shorter paragraph joins the next
LONGEST_FUNCTION = 3000  # that is kept whole
LONGEST_TITLE = 600
HEADING = re.compile(r"^#{1,6} ", re.MULTILINE)
# A line that can begin a function: after an empty line, or after the end of a block.
CODE_START = re.compile(r"\n(?:[ \t]*\n)+(?=([ \t]*)\S)|(?<=\n[}\]]\n)(?=()\S)")
IDEOGRAPH = re.compile("[\u3040-\u9fff]")  # it says as much as two or three letters
GAP = "\n\n[…]\n\n"


def split(document: Document) -> Iterator[Extent]:
    """Cut between sentences, rows or functions: at each page, and if it can at a paragraph."""
    text = document.text
    if document.is_code:
        units = _functions(text, 0, len(text))
    else:
        units = records(text) if document.is_csv else sentences(text)
    sample = text[:: len(text) // 500 + 1]
    density = 1 + 1.5 * len(IDEOGRAPH.findall(sample)) / (len(sample) or 1)
    start = end = -1
    for first, last in units:
        first = first if document.is_code else _with_list_mark(text, end, first)
        if start < 0:
            start = first
        elif (
            last - start > LONGEST / density
            or document.page_at(first) != document.page_at(start)
            or (end - start >= SHORTEST / density and text.count("\n", end, first) > 1)
        ):
            yield start, end
            start = first
        end = last
    if start >= 0:
        yield start, end


def _functions(text: str, start: int, end: int, deeper_than: int = -1) -> Iterator[Extent]:
    """Cut code before its least indented blocks, and a block that is too long in the same way."""
    end = start + len(text[start:end].rstrip())
    if end - start <= (LONGEST_FUNCTION if deeper_than >= 0 else LONGEST):
        yield from [(start, end)] * (end > start)
        return
    cuts = [(len(each[1] or ""), each.end()) for each in CODE_START.finditer(text, start, end)]
    indent = min((indent for indent, _ in cuts if indent > deeper_than), default=None)
    if indent is None:
        lines = re.compile(rf"[^\n]{{1,{LONGEST}}}").finditer(text, start, end)
        yield from (line.span() for line in lines if not line[0].isspace())
        return
    for first, last in pairwise([start, *(at for depth, at in cuts if depth == indent), end]):
        yield from _functions(text, first, last, indent)


class Outline:
    """Where a document's headings and lines begin."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def headings(self) -> list[int]:
        return [found.start() for found in HEADING.finditer(self._text)]

    @cached_property
    def lines(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self._text))]

    @cached_property
    def outer_blocks(self) -> list[int]:
        return [found.start() for found in re.finditer(r"(?m)^\w", self._text)]


_OUTLINES: WeakKeyDictionary[Document, Outline] = WeakKeyDictionary()


def titles(document: Document, extent: Extent) -> list[str]:
    """Return what a passage lacks when read alone: its heading and header, or its line numbers."""
    text, (start, end) = document.text, extent
    outline = _OUTLINES.get(document) or _OUTLINES.setdefault(document, Outline(text))
    if document.is_code:
        first, last = (bisect_right(outline.lines, place) for place in (start, end - 1))
        owners = _latest(outline.outer_blocks, start) if text[start] in " \t" else []
        return [*(_line(text, at) for at in owners), f"[Lines {first} to {last}]"]
    found = [] if document.is_csv else [_line(text, at) for at in _latest(outline.headings, start)]
    if table := table_at(document, start):
        rows = (row for row in table.header_extents if row[0] < start)
        is_repeated = any(start == first for first, _ in table.parts)
        found += [text[a : min(b, a + LONGEST_TITLE)] for a, b in rows if not is_repeated]
    return found


def _latest(starts: list[int], place: int) -> list[int]:
    """Return the last one before `place`, if there is one and none is at `place` itself."""
    end = bisect_right(starts, place)
    return [at for at in starts[max(end - 1, 0) : end] if at < place]


def _line(text: str, start: int) -> str:
    return text[start : start + LONGEST_TITLE].partition("\n")[0]


def for_search(document: Document, extent: Extent) -> str:
    """Return the text by which a passage is found. An empty one stands for the table there."""
    start, end = extent
    if start == end and (table := table_at(document, start)):
        return table.description
    name = re.sub(r"[\W_]+", " ", document.name.rpartition(".")[0] or document.name)
    above = titles(document, extent)[: -1 if document.is_code else None]  # no line numbers
    return "\n".join([name, *above, document.text[start:end]])


def excerpts(documents: Sequence[Document], passages: Sequence[Passage]) -> list[Document]:
    """Make documents of only these passages, in their own order."""
    made = []
    for number, own in groupby(sorted(passages), lambda passage: passage.document):
        document = documents[number]
        text = ""
        end = None
        for passage in own:
            is_next = end is not None and not document.text[end : passage.start].strip()
            if is_next and not document.is_code:
                text += document.text[end : passage.end]
            else:
                text += ("\n\n" if is_next else GAP if text else "") + _headed(document, passage)
            end = passage.end
        made.append(Document(document.name, text))
    return made


def _headed(document: Document, passage: Passage) -> str:
    lines = titles(document, (passage.start, passage.end))
    if len(document.pages) > 1 and passage.start not in document.pages:
        lines.insert(0, f"[{document.page_name.capitalize()} {document.page_at(passage.start)}]")
    return "\n".join([*lines, document.text[passage.start : passage.end]])


def _with_list_mark(text: str, end_before: int, start: int) -> int:
    return start - len(text[max(end_before, 0) : start].lstrip())
