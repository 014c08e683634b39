"""Finds the sentences of a document or a reply. A heading, a list item or a table's row is one."""

import re
from collections.abc import Iterator

Extent = tuple[int, int]

LONGEST = 600  # characters
LONGEST_ROW = 4000
SHORT_LINE = 45  # a line that wrapped is longer
WINDOW = 4000  # characters split at a time; some scripts take quadratic time
SPACE = re.compile(r"[^\S ]")
LINE = re.compile(r"\S(?:.*\S)?")
STANDS_ALONE = re.compile(r"#+ |\||\[\w+ \d+\]$|\[Read by OCR|```")
LIST_MARK = re.compile(r"([-*+•]|\d{1,3}[.)]) +")
RECORD = re.compile(
    rf'(?:(?<![^\n,;\t|])"(?:[^"]|""){{0,{LONGEST_ROW}}}+"|[^\n]){{1,{LONGEST_ROW}}}'
)
PIECE = re.compile(rf"\S.{{0,{LONGEST - 2}}}(?<=\S)(?!\S)|\S{{1,{LONGEST}}}")


def records(text: str, start: int = 0) -> Iterator[Extent]:
    """Find the rows of a CSV file, or the lines of code. A quoted cell may hold line breaks."""
    for found in RECORD.finditer(text, start):
        if not found[0].isspace():
            yield found.span()


def sentences(text: str) -> Iterator[Extent]:
    for start, end in _blocks(text):
        if mark := LIST_MARK.match(text, start, end):
            start = mark.end()
        block = SPACE.sub(" ", text[start:end])  # sentencex fails on wide spaces
        for first, last in [(0, len(block))] if STANDS_ALONE.match(block) else _within(block):
            if last - first <= (LONGEST_ROW if block[0] == "|" else LONGEST):
                yield start + first, start + last
            else:  # code, a log, or another text without full stops
                yield from (
                    each.span() for each in PIECE.finditer(text, start + first, start + last)
                )


def _within(block: str) -> Iterator[Extent]:
    end = 0
    while end < len(block):
        stop = end + WINDOW
        found = _split(block[end:stop])
        if stop < len(block) and len(found) > 1:
            found.pop()  # it may go on
        for sentence in found:
            start = block.index(sentence, end)
            end = start + len(sentence)
            yield start, end
        end = end if found else stop


def _split(text: str) -> list[str]:
    import sentencex  # late, so that a GPU benchmark runs without it

    try:
        found = sentencex.segment("en", text)
    except BaseException as error:  # a panic in its Rust code is no Exception
        if type(error).__name__ != "PanicException":
            raise
        found = [text]
    return [*filter(None, map(str.strip, found))]


def _blocks(text: str) -> Iterator[Extent]:
    """Join the lines that wrapping broke apart."""
    start = 0
    before: re.Match[str] | None = None
    for line in LINE.finditer(text):
        if before and not _goes_on(before, line):
            yield start, before.end()
            before = None
        if not before:
            start = line.start()
        before = line
    if before:
        yield start, before.end()


def _goes_on(before: re.Match[str], line: re.Match[str]) -> bool:
    if line.string.count("\n", before.end(), line.start()) > 1:
        return False
    if STANDS_ALONE.match(before[0]) or STANDS_ALONE.match(line[0]) or LIST_MARK.match(line[0]):
        return False
    return len(before[0]) >= SHORT_LINE or line[0][0].islower()
