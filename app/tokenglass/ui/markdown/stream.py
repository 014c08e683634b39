"""Parses a growing text at a steady cost, by settling its beginning."""

import re

from tokenglass.ui.markdown.parser import Parsed, parse
from tokenglass.ui.markdown.units import Line, Unit

SETTLE_BEYOND = 600  # characters in the open tail
LONGEST_LINE = 2000
SENTENCE_GAP = re.compile(r"(?<=[.!?]) (?=[^\W\d])")
WORD_GAP = re.compile(r" (?=[^\W\d])")
OPEN_LINES = 3  # the next line can still make a heading or a table of the one before


class MarkdownStream:
    def __init__(self) -> None:
        self._tail = ""
        self._settled_units = 0
        self._lead_in_units = 0

    def append(self, text: str) -> tuple[int, list[Unit]]:
        """Return the index of the first unit that may have changed, and the units from there."""
        # The parser takes a lone carriage return for a new line, which would shift line numbers.
        self._tail += text.replace("\r", "")
        parsed = parse(self._tail)
        changed = self._settled_units, parsed.units[self._lead_in_units :]
        if len(self._tail) > SETTLE_BEYOND:
            self._settle(parsed)
            self._break_endless_paragraph(parsed)
        return changed

    def _break_endless_paragraph(self, parsed: Parsed) -> None:
        """Qt lays a paragraph out whole, so one that never ends gets a line break now and then."""
        last = parsed.units[-1] if parsed.units else None
        if isinstance(last, Line) and (last.kind, last.indent, last.quotes) == ("text", 0, 0):
            start = self._tail.rfind("\n") + 1 + LONGEST_LINE
            overdue = len(self._tail) > start + LONGEST_LINE // 2
            if gap := (WORD_GAP if overdue else SENTENCE_GAP).search(self._tail, start):
                self._tail = f"{self._tail[: gap.start()]}\n{self._tail[gap.end() :]}"

    def _settle(self, parsed: Parsed) -> None:
        lines = self._tail.split("\n")
        for restart in reversed(parsed.restarts):
            if restart.line <= len(lines) - OPEN_LINES and restart.unit > self._lead_in_units:
                self._tail = restart.lead_in + "\n".join(lines[restart.line :])
                self._settled_units += restart.unit - self._lead_in_units
                self._lead_in_units = restart.lead_in_units
                return
