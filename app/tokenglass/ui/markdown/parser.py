"""Markdown to units. HTML and images stay text, and only web and mail addresses become links."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

from tokenglass.ui.markdown.highlight import highlight
from tokenglass.ui.markdown.math_rules import block_math, inline_math
from tokenglass.ui.markdown.units import Kind, Line, Run, Runs, Table, Unit

LINK_SCHEMES = ("http://", "https://", "mailto:")
MARGIN = re.compile(r"^(?:[\s>]|[-*+] |\d+[.)] )*")
BULLETS = "•◦"


def is_safe_link(url: str) -> bool:
    return url.lower().startswith(LINK_SCHEMES)


class SafeMarkdown(MarkdownIt):
    def __init__(self) -> None:
        super().__init__("gfm-like", {"html": False})
        self.disable("reference")  # a definition at the end would change text long since shown
        self.inline.ruler.before("escape", "math", inline_math)
        self.block.ruler.before("fence", "math", block_math, {"alt": ["paragraph", "list"]})
        if self.linkify:
            self.linkify.set({"fuzzy_link": False})  # or "main.py" would be a site in Paraguay

    def validateLink(self, url: str) -> bool:
        return is_safe_link(url)


MARKDOWN = SafeMarkdown()


class Restart(NamedTuple):
    """A place from which the rest of the source can probably be parsed by itself."""

    line: int
    unit: int
    lead_in: str = ""  # source that puts the parser in the right state, such as an opening fence
    table_rows: int = 0  # inside a table, how many rows of its body come before


@dataclass
class Parsed:
    units: list[Unit] = field(default_factory=list)
    restarts: list[Restart] = field(default_factory=list)


def parse(source: str) -> Parsed:
    return _Flattener(source).flatten()


class _Flattener:
    def __init__(self, source: str) -> None:
        self._source_lines = source.split("\n")
        self._tokens = iter(MARKDOWN.parse(source))
        self._parsed = Parsed()
        self._items: list[str] = []  # for each open list item, a line that would open it
        self._numbers: list[int] = []  # the last number of each open list
        self._quotes = 0
        self._marker = ""

    def flatten(self) -> Parsed:
        for token in self._tokens:
            if token.map and token.level == 0:
                self._note_restart(token.map[0])
            match token.type:
                case "bullet_list_open" | "ordered_list_open":
                    self._show_lone_marker()
                    self._numbers.append(-1)
                case "bullet_list_close" | "ordered_list_close":
                    self._numbers.pop()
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
                    self._add("formula", (_formula(token, "display"),))
                case "hr":
                    self._add("rule")
        return self._parsed

    def _note_restart(self, line: int, lead_in: str = "", table_rows: int = 0) -> None:
        restart = Restart(line, len(self._parsed.units), "".join(self._items) + lead_in, table_rows)
        self._parsed.restarts.append(restart)

    def _margin(self, line: int) -> str:
        """What opens or continues the lists and quotes around a line."""
        return "".join(MARGIN.findall(self._source_lines[line]))

    def _open_item(self, token: Token) -> None:
        line, before = (token.map or [0])[0], self._numbers[-1]
        if token.info:
            self._numbers[-1] = max(int(token.info), before + 1)
            self._marker = f"{self._numbers[-1]}."
        else:
            self._marker = BULLETS[len(self._numbers) > 1]
        opening = f"{self._margin(line)}x\n"
        self._note_restart(line, opening.replace(token.info, str(before), 1) if before >= 0 else "")
        self._items.append(opening.replace(token.info, self._marker[:-1], 1))

    def _show_lone_marker(self) -> None:
        if self._marker:
            self._add("text")

    def _add(self, kind: Kind, runs: Runs = (), level: int = 0, continues: bool = False) -> None:
        line = Line(kind, runs, len(self._numbers), self._quotes, self._marker)
        self._parsed.units.append(replace(line, level=level, continues=continues))
        self._marker = ""

    def _add_text(self, opening: Token, inline: Token) -> None:
        lines = list(_inline_lines(inline.children or []))
        first, last = opening.map or (0, 0)
        if opening.level and not self._marker:
            self._note_restart(first, "\n")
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
        self._add("code_title", (Run(language or "text", colour="muted"),))
        fence = (token.map or [0])[0]
        for number, line in enumerate(highlight(token.content, language)):
            if line.starts_afresh and token.type == "fence":
                self._note_restart(fence + 1 + number, f"{self._source_lines[fence]}\n")
            self._add("code", line.runs)

    def _add_table(self) -> None:
        self._show_lone_marker()
        rows: list[list[Runs]] = []
        alignments = []
        for token in self._tokens:
            if token.type == "table_close":
                break
            if token.type == "tr_open":
                line = (token.map or [0])[0]
                if not rows:
                    heading = "".join(f"{each}\n" for each in self._source_lines[line : line + 2])
                elif len(rows) > 1:
                    self._note_restart(line, heading, table_rows=len(rows) - 1)
                rows.append([])
            elif token.type == "th_open":
                alignments.append(str(token.attrGet("style") or "").removeprefix("text-align:"))
            elif token.type == "inline":
                rows[-1].append(next(_inline_lines(token.children or [])))
        table = Table(tuple(map(tuple, rows)), tuple(alignments), len(self._numbers))
        self._parsed.units.append(table)


def _formula(token: Token, style: str) -> Run:
    return Run(token.markup.replace("\n", " "), frozenset([style]), latex=token.content)


def _inline_lines(tokens: Sequence[Token]) -> Iterator[Runs]:
    runs: list[Run] = []
    styles: list[str] = []
    link = ""
    for token in tokens:
        if token.type in ("softbreak", "hardbreak"):
            yield tuple(runs)
            runs = []
        elif token.tag == "a":
            link = str(token.attrGet("href") or "")
        elif token.nesting > 0:
            styles.append(token.tag)
        elif token.nesting < 0:
            styles.pop()
        elif token.type == "math":
            runs.append(_formula(token, token.info))
        elif token.type == "image":
            runs.append(Run(f"![{token.content}]({token.attrGet('src')})", frozenset(styles)))
        elif token.content:
            code = ["code"] if token.type == "code_inline" else []
            runs.append(Run(token.content, frozenset(styles + code), link=link))
    yield tuple(runs)
