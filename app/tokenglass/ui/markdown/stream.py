"""Parses a growing text at a steady cost, by settling its beginning."""

import re
from typing import Protocol

from tokenglass.markdown.dialect import CLEANED
from tokenglass.markdown.units import SPLIT, Line, Row, Run, Unit, is_code
from tokenglass.ui.markdown.numbering import Numbering
from tokenglass.ui.markdown.parser import Parsed, Restart, parse

SLICE = 1000  # characters to append at a time
SETTLE_BEYOND = 300  # characters in the open tail
LONGEST_TAIL = 5000  # beyond this it is settled even if that costs some formatting
OPEN_LINES = 3  # the next line can still make a heading or a table of the one before
RESTARTS_TRIED = 2
MOST_TABLE_COST = 20_000  # about 2,000 rows. Each table slows Qt's painting, so more are lines.

MOST_UNITS = 20_000
PIECE_LENGTH = 500
# Qt lays a line out whole, so a longer one is split, at the best gap that comes soon enough.
LONGEST_LINE = 2000
LONGEST_CODE_LINE = 500
LOOK_FOR_A_GAP = 200  # characters
SENTENCE_GAP = re.compile(r"(?<=[.!?] )|(?<=[。！？])")
CODE_GAP = re.compile(r'(?<=[,;] )|(?<=,)(?=["{\[])')
UNSPACED = re.compile(r"(?!.*?://)[!-~]{500}")  # such as compact JSON, but not an address
WORD_GAP = re.compile(r"(?<= )")


class Stream(Protocol):
    @property
    def units(self) -> list[Unit]: ...

    def append(self, text: str) -> int:
        """Add text, and return the index of the first unit that may have changed."""


class BoundedStream:
    """Shows the rest of a text with very many lines as plain text, in large pieces.

    A unit for each line would make Python's garbage collector stall the window.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._last_piece: str | None = None

    @property
    def units(self) -> list[Unit]:
        return self._stream.units

    def append(self, text: str) -> int:
        units = self.units
        if self._last_piece is None and len(units) < MOST_UNITS:
            return self._stream.append(text)
        if self._last_piece is None or len(self._last_piece) > PIECE_LENGTH:
            self._last_piece = ""
        else:
            units.pop()
        self._last_piece += text.translate(CLEANED)
        shown = self._last_piece.removesuffix("\n").replace("\n", "\N{LINE SEPARATOR}")
        units.append(Line("text", (Run(shown),), continues=True))
        return len(units) - 1


class PlainStream:
    """Shows text as it is."""

    def __init__(self) -> None:
        self.units: list[Unit] = []
        self._tail = ""

    def append(self, text: str) -> int:
        first = max(len(self.units) - 1, 0)
        del self.units[first:]
        for line in (self._tail + text.translate(CLEANED)).split("\n"):
            while len(line) > LONGEST_LINE:
                end = line.rfind(" ", LONGEST_LINE // 2, LONGEST_LINE) + 1 or LONGEST_LINE
                self.units.append(Line("text", (Run(line[:end]),), continues=True))
                line = line[end:]
            self.units.append(Line("text", (Run(line),), continues=True))
            self._tail = line
        return first


class MarkdownStream:
    """The cost of a call grows with its text, so give a long one in slices."""

    def __init__(self) -> None:
        self._numbering = Numbering()
        self.units = self._numbering.units
        self._table_costs: list[int] = []  # up to and with each unit
        self._tail = ""
        self._settled_units = 0
        self._lead_in_units = 0
        self._lead_in_length = 0

    def append(self, text: str) -> int:
        self._tail += text.translate(CLEANED)
        parsed = parse(self._tail)
        if was_split := self._split_long_line(parsed):
            parsed = parse(self._tail)
        units = parsed.units[self._lead_in_units :]
        first = self._replace_tail(units)
        if len(self._tail) > SETTLE_BEYOND:
            self._settle(parsed, 1 if was_split else OPEN_LINES, strictly=not was_split)
        return first

    def _replace_tail(self, units: list[Unit]) -> int:
        costs = self._table_costs
        del costs[self._settled_units :]
        shown = []
        for unit in units:
            costs.append((costs[-1] if costs else 0) + _table_cost(unit))
            is_surplus = costs[-1] > MOST_TABLE_COST
            shown.append(unit.as_line() if isinstance(unit, Row) and is_surplus else unit)
        return self._numbering.replace_from(self._settled_units, shown)

    def _settle(self, parsed: Parsed, open_lines: int, strictly: bool) -> None:
        lines = self._tail.split("\n")
        is_overdue = len(self._tail) - self._lead_in_length > LONGEST_TAIL
        strictly = strictly and not is_overdue
        useful = [
            restart
            for restart in parsed.restarts
            if restart.line <= len(lines) - (1 if is_overdue else open_lines)
            and restart.unit > self._lead_in_units
            and (restart.is_good or not strictly)
            and len(restart.lead_in) < LONGEST_TAIL
        ]
        for restart in reversed(useful[-RESTARTS_TRIED:]):
            rest = "\n".join(lines[restart.line :])
            if is_overdue and len(rest) > LONGEST_TAIL:
                break
            if self._restart(restart, rest, parsed.units[restart.unit :], strictly):
                return
        if is_overdue:
            self._start_afresh(lines)

    def _restart(self, restart: Restart, rest: str, expected: list[Unit], strictly: bool) -> bool:
        """Drop the source before `rest`, if the parser makes the same of it alone."""
        alone = parse(restart.lead_in + rest).units
        lead_in_units = len(alone) - len(expected)
        found = alone[max(lead_in_units, 0) :]
        if found != expected and (strictly or _texts(found) != _texts(expected)):
            return False
        self._settled_units += restart.unit - self._lead_in_units
        self._tail = restart.lead_in + rest
        self._lead_in_units = lead_in_units
        self._lead_in_length = len(restart.lead_in)
        return True

    def _start_afresh(self, lines: list[str]) -> None:
        """Settle all but the last line, and forget the lists and quotes around it."""
        settled = parse("\n".join(lines[:-1])).units[self._lead_in_units :]
        self._tail = lines[-1]
        self._replace_tail(settled + parse(self._tail).units)
        self._settled_units += len(settled)
        self._lead_in_units = self._lead_in_length = 0

    def _split_long_line(self, parsed: Parsed) -> bool:
        last = parsed.units[-1] if parsed.units else None
        in_code = is_code(last)
        start = self._tail.rfind("\n") + 1
        is_like_code = in_code or UNSPACED.match(self._tail, start)
        start += LONGEST_CODE_LINE if is_like_code else LONGEST_LINE
        limit = start + LOOK_FOR_A_GAP
        if len(self._tail) <= start + 1:
            return False
        gap = (CODE_GAP if is_like_code else SENTENCE_GAP).search(self._tail, start, limit)
        if not gap and len(self._tail) <= limit:
            return False
        gap = gap or WORD_GAP.search(self._tail, start, limit)
        at = gap.start() if gap else limit
        if at == len(self._tail):
            return False
        margin = parsed.code_margin if in_code else ""
        self._tail = f"{self._tail[:at]}\n{margin}{SPLIT}{self._tail[at:]}"
        return True


def _table_cost(unit: Unit) -> int:
    if not isinstance(unit, Row):
        return 0
    return 100 if unit.is_heading else max(len(unit.cells), 10)


def _texts(units: list[Unit]) -> list[tuple[type, str, str]]:
    return [(type(unit), getattr(unit, "marker", ""), unit.text) for unit in units]
