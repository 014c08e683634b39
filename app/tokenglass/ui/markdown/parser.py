"""Markdown to units. HTML and images stay text, and only web and mail addresses become links."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

from tokenglass.ui.markdown.highlight import highlight
from tokenglass.ui.markdown.units import Kind, Line, Run, Runs, Table, Unit

LINK_SCHEMES = ("http://", "https://", "mailto:")
BULLETS = "•◦"


def is_safe_link(url: str) -> bool:
    return url.lower().startswith(LINK_SCHEMES)


class SafeMarkdown(MarkdownIt):
    def __init__(self) -> None:
        super().__init__("gfm-like", {"html": False})
        self.disable("reference")  # a definition at the end would change text long since shown
        if self.linkify:
            self.linkify.set({"fuzzy_link": False})  # or "main.py" would be a site in Paraguay

    def validateLink(self, url: str) -> bool:
        return is_safe_link(url)


MARKDOWN = SafeMarkdown()


class Restart(NamedTuple):
    """A place from which the rest of the source can be parsed by itself."""

    line: int
    unit: int
    lead_in: str = ""  # source that puts the parser in the right state, such as an opening fence
    lead_in_units: int = 0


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
        self._anchor = Restart(0, 0)  # the start of the top-level block or list item in hand
        self._numbers: list[int] = []  # the last number of each open list
        self._quotes = 0
        self._marker = ""

    def flatten(self) -> Parsed:
        for token in self._tokens:
            if token.map and token.level == (token.type == "list_item_open"):
                self._note_anchor(token, token.map[0])
            match token.type:
                case "bullet_list_open" | "ordered_list_open":
                    self._show_lone_marker()
                    self._numbers.append(-1)
                case "bullet_list_close" | "ordered_list_close":
                    self._numbers.pop()
                case "list_item_open":
                    self._open_item(token)
                case "list_item_close":
                    self._show_lone_marker()
                case "blockquote_open" | "blockquote_close":
                    self._quotes += token.nesting
                case "paragraph_open" | "heading_open":
                    self._add_text(token, next(self._tokens))
                case "fence" | "code_block":
                    self._add_code(token)
                case "table_open":
                    self._add_table()
                case "hr":
                    self._add("rule")
        return self._parsed

    def _note_anchor(self, token: Token, line: int) -> None:
        self._anchor = Restart(line, len(self._parsed.units))
        if token.type == "list_item_open" and self._numbers[-1] >= 0:
            lead_in = f"{self._numbers[-1]}{token.markup}    x\n"
            self._anchor = self._anchor._replace(lead_in=lead_in, lead_in_units=1)
        self._parsed.restarts.append(self._anchor)

    def _open_item(self, token: Token) -> None:
        if token.info:
            self._numbers[-1] = max(int(token.info), self._numbers[-1] + 1)
            self._marker = f"{self._numbers[-1]}."
        else:
            self._marker = BULLETS[len(self._numbers) > 1]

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
        plain_lines = opening.level == 0 and len(lines) == last - first
        for number, runs in enumerate(lines):
            if opening.type == "heading_open":
                self._add("heading", runs, level=int(opening.tag[1]))
                continue
            if number and plain_lines and not (runs and runs[0].styles):
                unit = len(self._parsed.units)
                self._parsed.restarts.append(Restart(first + number, unit, "x\n", 1))
            self._add("text", runs, continues=number > 0)

    def _add_code(self, token: Token) -> None:
        self._show_lone_marker()
        language = next(iter(token.info.split()), "")
        self._add("code_title", (Run(language or "text", colour="muted"),))
        anchor, units = self._anchor, self._parsed.units
        body = (token.map or [0])[0] + (token.type == "fence")
        lead_in = anchor.lead_in + "".join(
            f"{line}\n" for line in self._source_lines[anchor.line : body]
        )
        lead_in_units = anchor.lead_in_units + len(units) - anchor.unit
        for number, line in enumerate(highlight(token.content, language)):
            if line.starts_afresh and token.type == "fence":
                restart = Restart(body + number, len(units), lead_in, lead_in_units)
                self._parsed.restarts.append(restart)
            self._add("code", line.runs)

    def _add_table(self) -> None:
        self._show_lone_marker()
        rows: list[list[Runs]] = []
        alignments = []
        for token in self._tokens:
            if token.type == "table_close":
                break
            if token.type == "tr_open":
                rows.append([])
            elif token.type == "th_open":
                alignments.append(str(token.attrGet("style") or "").removeprefix("text-align:"))
            elif token.type == "inline":
                rows[-1].append(next(_inline_lines(token.children or [])))
        table = Table(tuple(map(tuple, rows)), tuple(alignments), len(self._numbers))
        self._parsed.units.append(table)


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
        elif token.type == "image":
            runs.append(Run(f"![{token.content}]({token.attrGet('src')})", frozenset(styles)))
        elif token.content:
            code = ["code"] if token.type == "code_inline" else []
            runs.append(Run(token.content, frozenset(styles + code), link=link))
    yield tuple(runs)
