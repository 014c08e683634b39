"""Wraps markdown-it's block rules where they would drop or misread a model's text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from markdown_it import rules_block
from markdown_it.rules_block import StateBlock

from tokenglass.markdown.math_rules import INLINE
from tokenglass.markdown.units import MASK

DEEPEST = 18  # a quote counts as one level, and a list as two
MOST_COLUMNS = 30
MOST_MISSING_CELLS = 200  # each is filled in, at a cost that the length of the text doesn't show
DELIMITER_ROW = re.compile(r"[|:\s]*-[-|:\s]*")
PIPE = re.compile(r"(?<!\\)\|")
CODE_OR_MATH = re.compile(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)|" + INLINE.pattern)
FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*([^`\s]*)[^`]*")
MARKDOWN_NAMES = ("markdown", "md")


def too_deep(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """Read deeply nested lists and quotes as text. At its own limit, the parser drops the rest."""
    return state.level >= DEEPEST and rules_block.paragraph(state, first, end, silent)


def table(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """Read a table. Pipes in code or math stay in their cell, and surplus cells join the last."""
    if first + 1 >= end or not DELIMITER_ROW.fullmatch(delimiters := _text(state, first + 1)):
        return False
    columns = len(re.findall("-+", delimiters))
    if columns > MOST_COLUMNS:
        return False
    hidden = []
    missing = 0
    for number in range(first, first + 1 if silent else end):
        if not (text := _text(state, number)):
            break
        missing += max(columns - text.count("|") - 1, 0)
        if missing > MOST_MISSING_CELLS:
            end = number
            break
        pipes = _pipes_in_cells(text, columns, is_heading=number == first)
        hidden += [_start(state, number) + at for at in pipes]
    with _masked(state, hidden, "|"):
        return rules_block.table(state, first, end, silent)


def _pipes_in_cells(row: str, columns: int, is_heading: bool) -> list[int]:
    pipes = [pipe.start() for pipe in PIPE.finditer(row) if 0 < pipe.start() < len(row) - 1]
    if len(pipes) < columns:
        return []
    quoted = {at for span in CODE_OR_MATH.finditer(row) for at in range(*span.span())}
    dividers = [at for at in pipes if at not in quoted]
    return [at for at in pipes if at in quoted] + ([] if is_heading else dividers[columns - 1 :])


def fence(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """Read fenced code. A block of Markdown may hold fences of its own."""
    outer = FENCE.fullmatch(_text(state, first))
    hidden = []
    if outer and outer[2].lower() in MARKDOWN_NAMES and not silent:
        inner = ""
        for number in range(first + 1, end):
            line = _text(state, number)
            was_open = bool(inner)
            inner = open_fence_after(line, inner)
            if line.startswith(outer[1]):
                if not (was_open or inner):
                    break
                hidden.append(_start(state, number))
    with _masked(state, hidden, outer[1][0] if outer else ""):
        return rules_block.fence(state, first, end, silent)


def open_fence_after(line: str, opener: str) -> str:
    """Return the line that opened the inner fence which is open after this line; empty if none.

    A fence without a language can't be told from the end of the outer one, and opens nothing.
    """
    if not (found := FENCE.fullmatch(line)):
        return opener
    if opener:
        closes = not found[2] and found[1][0] == opener[0]
        return "" if closes else opener
    return line.strip() if found[2] else ""


def _start(state: StateBlock, line: int) -> int:
    return state.bMarks[line] + state.tShift[line]


def _text(state: StateBlock, line: int) -> str:
    return state.src[_start(state, line) : state.eMarks[line]].rstrip()


@contextmanager
def _masked(state: StateBlock, positions: list[int], character: str) -> Iterator[None]:
    """Hide a character at these positions from a rule, and put it back in the rule's tokens."""
    source = state.src
    tokens_before = len(state.tokens)
    if positions:
        masked = list(source)
        for at in positions:
            masked[at] = MASK
        state.src = "".join(masked)
    yield
    if positions:
        state.src = source
        for token in state.tokens[tokens_before:]:
            token.content = token.content.replace(MASK, character)
