"""Flattens Markdown into units, and notes the places from which parsing can start again."""

import re
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from markdown_it.token import Token

from tokenglass.markdown import block_rules
from tokenglass.markdown.dialect import MARKDOWN, cell_runs, formula_run, inline_lines, task_box
from tokenglass.markdown.units import SPLIT, Kind, Line, Row, Run, Runs, Unit
from tokenglass.ui.markdown.highlight import highlight

MARGIN = re.compile(r"^(?:[\s>]|[-*+] |\d+[.)] )*")


class Restart(NamedTuple):
    """A place from which the rest of the source can probably be parsed by itself."""

    line: int
    unit: int
    lead_in: str = ""  # source that puts the parser in the right state, such as an opening fence
    is_good: bool = True  # or else, as inside a string in code, the colours may change


@dataclass
class Parsed:
    units: list[Unit] = field(default_factory=list)
    restarts: list[Restart] = field(default_factory=list)
    code_margin: str = ""  # what a line begins with to go on with the last block of code


def parse(source: str) -> Parsed:
    return _Flattener(source).flatten()


class _Flattener:
    def __init__(self, source: str) -> None:
        self._source_lines = source.split("\n")
        self._tokens = iter(MARKDOWN.parse(source))
        self._parsed = Parsed()
        self._items: list[str] = []  # for each open list item, a line that would open it
        self._has_items: list[bool] = []  # for each open list
        self._quotes = 0
        self._marker = ""
        self._opens_list = False

    def flatten(self) -> Parsed:
        for token in self._tokens:
            if token.map and token.level == 0:
                self._note_restart(token.map[0])
            match token.type:
                case "bullet_list_open" | "ordered_list_open":
                    self._show_lone_marker()
                    self._has_items.append(False)
                case "bullet_list_close" | "ordered_list_close":
                    self._has_items.pop()
                case "list_item_open":
                    self._open_item(token)
                case "list_item_close":
                    self._items.pop()
                    self._show_lone_marker()
                case "blockquote_open" | "blockquote_close":
                    self._quotes += token.nesting
                case "paragraph_open" | "heading_open":
                    self._add_text(token, next(self._tokens))
                case "fence" | "code_block":
                    self._add_code(token)
                case "table_open":
                    self._add_table()
                case "math_block":
                    self._add("formula", (formula_run(token, "display"),))
                case "hr":
                    self._add("rule")
        return self._parsed

    def _note_restart(self, line: int, lead_in: str = "", is_good: bool = True) -> None:
        restart = Restart(line, len(self._parsed.units), "".join(self._items) + lead_in, is_good)
        self._parsed.restarts.append(restart)

    def _margin(self, line: int) -> str:
        """Return what opens or continues the lists and quotes around a line."""
        return "".join(MARGIN.findall(self._source_lines[line]))

    def _open_item(self, token: Token) -> None:
        line = (token.map or [0])[0]
        is_numbered = bool(token.info)
        self._opens_list = is_numbered and not self._has_items[-1]
        self._has_items[-1] = True
        if is_numbered:
            self._marker = token.info + token.markup
        else:
            self._marker = "•" if len(self._has_items) == 1 else "◦"
        item = f"{self._margin(line)}x\n"
        self._note_restart(line, item if is_numbered and not self._opens_list else "")
        self._items.append(item)

    def _show_lone_marker(self) -> None:
        if self._marker:
            self._add("text")

    def _add(self, kind: Kind, runs: Runs = (), level: int = 0, continues: bool = False) -> None:
        is_split = bool(runs) and runs[0].text.startswith(SPLIT)
        line = Line(
            kind,
            _without_splits(runs),
            indent=len(self._has_items),
            quotes=self._quotes,
            marker=self._marker,
            opens_list=bool(self._marker) and self._opens_list,
            level=level,
            continues=continues,
            is_split=is_split,
        )
        self._parsed.units.append(line)
        self._marker = ""

    def _add_text(self, opening: Token, inline: Token) -> None:
        lines = list(inline_lines(inline))
        first, last = opening.map or (0, 0)
        if opening.level and not self._marker:
            self._note_restart(first, "\n")
        if self._marker in ("•", "◦") and (box := task_box(lines[0])):
            self._marker = box
            lines[0] = (Run(lines[0][0].text[4:]), *lines[0][1:])
        for number, runs in enumerate(lines):
            if opening.type == "heading_open":
                self._add("heading", runs, level=int(opening.tag[1]))
                continue
            if number and len(lines) == last - first:
                self._note_restart(first + number, f"{self._margin(first + number)}x\n")
            self._add("text", runs, continues=number > 0)

    def _add_code(self, token: Token) -> None:
        self._show_lone_marker()
        language = next(iter(token.info.split()), "")
        self._add("code_title", (Run(token.info.strip() or "text", colour="muted"),))
        fence = (token.map or [0])[0]
        margin = self._parsed.code_margin = re.sub(r"[^>\s]", " ", self._margin(fence))
        holds_fences = language.lower() in block_rules.MARKDOWN_NAMES
        inner = ""
        for number, line in enumerate(highlight(token.content, language)):
            if token.type == "fence":
                lead_in = f"{self._source_lines[fence]}\n" + (f"{margin}{inner}\n" if inner else "")
                self._note_restart(fence + 1 + number, lead_in, line.starts_afresh)
            else:
                self._note_restart(fence + number, f"{margin}x\n")
            self._add("code", line.runs)
            if holds_fences:
                inner = block_rules.open_fence_after("".join(run.text for run in line.runs), inner)

    def _add_table(self) -> None:
        self._show_lone_marker()
        heading = ""
        alignments = []
        cells: list[Runs] = []
        for token in takewhile(lambda token: token.type != "table_close", self._tokens):
            if token.type == "tr_open":
                line = (token.map or [0])[0]
                if heading:
                    self._note_restart(line, heading)
            elif token.type == "th_open":
                alignments.append(str(token.attrGet("style") or "").removeprefix("text-align:"))
            elif token.type == "inline":
                cells.append(_without_splits(cell_runs(token)))
            elif token.type == "tr_close":
                row = Row(tuple(cells), tuple(alignments), not heading, len(self._has_items))
                self._parsed.units.append(row)
                cells = []
                heading = heading or "\n".join([*self._source_lines[line : line + 2], ""])


def _without_splits(runs: Runs) -> Runs:
    return tuple(
        run._replace(text=run.text.replace(SPLIT, ""), latex=run.latex.replace(SPLIT, ""))
        if SPLIT in run.text
        else run
        for run in runs
    )
