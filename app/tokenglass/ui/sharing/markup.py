"""A message's units as HTML that both browsers and Qt can lay out. All its text is escaped."""

import base64
from collections.abc import Iterator, Sequence
from html import escape
from xml.etree import ElementTree

from tokenglass.core.assets import asset_json
from tokenglass.core.worker_process import NoAnswer
from tokenglass.markdown.units import Line, Row, Run, Runs, Unit
from tokenglass.ui.markdown.typesetting import INK, MOST_TOO_SLOW, typeset

COLOURS: dict[str, str] = asset_json("theme.json")["light"]
TAGS = ("strong", "em", "s", "code")
INDENT = 24
FORMULA_SIZE = 16
SHARPNESS = 4  # Qt prints a formula from a picture of the size that its SVG states


class Markup:
    """Writes one message."""

    def __init__(self, most_columns: int | None = None) -> None:
        """A wider table is cut into several, each of which repeats its first column."""
        self._most_columns = most_columns
        self._too_slow = 0

    def of(self, units: Sequence[Unit]) -> Iterator[str]:
        start = 0
        for end in range(1, len(units) + 1):
            if end == len(units) or not _continues(units[end], units[start]):
                yield self._block(units[start:end])
                start = end

    def _block(self, units: Sequence[Unit]) -> str:
        first = units[0]
        if isinstance(first, Row):
            count = len(first.cells)
            step = max((self._most_columns or count) - 1, 1)
            parts = ([0, *range(at, min(at + step, count))] for at in range(1, max(count, 2), step))
            return "".join(self._table(units, columns) for columns in parts)
        lines = [each for each in units if isinstance(each, Line)]
        margin = INDENT * (first.indent + first.quotes)
        if first.kind == "rule":
            return "<hr>\n"
        if first.kind == "code_title":
            code = self._joined(lines[1:], "\n")
            return f'<pre style="margin-left:{margin}px">\n{code}</pre>\n'
        if first.kind == "heading":
            level = min(first.level + 2, 6)  # below the title and the speakers
            return f'<h{level} dir="auto">{self._joined(lines, " ")}</h{level}>\n'
        style = f"margin-left:{margin}px;"
        if first.marker:
            style += f"text-indent:-{INDENT * 2 // 3}px;margin-top:2px;margin-bottom:2px;"
        if first.quotes:
            style += f"color:{COLOURS['muted']};"
        if first.kind == "formula":
            style += "text-align:center;"
        marker = f"{escape(first.marker)} " if first.marker else ""
        return f'<p dir="auto" style="{style}">{marker}{self._joined(lines, "<br>")}</p>\n'

    def _joined(self, lines: Sequence[Line], gap: str) -> str:
        gaps = ("" if line.is_split or not place else gap for place, line in enumerate(lines))
        return "".join(gap + self._runs(line.runs) for gap, line in zip(gaps, lines, strict=True))

    def _table(self, units: Sequence[Unit], columns: list[int]) -> str:
        rows = "".join(self._row(each, columns) for each in units if isinstance(each, Row))
        return f'<table cellspacing="0" cellpadding="6">{rows}</table>\n'

    def _row(self, row: Row, columns: list[int]) -> str:
        tag = "th" if row.is_heading else "td"
        cells = (
            f'<{tag} align="{escape(alignment or "left")}">{self._runs(runs)}</{tag}>'
            for at, (runs, alignment) in enumerate(zip(row.cells, row.alignments, strict=True))
            if at in columns
        )
        line = f"<tr>{''.join(cells)}</tr>"
        return f"<thead>{line}</thead>" if row.is_heading else line

    def _runs(self, runs: Runs) -> str:
        return "".join(map(self._run, runs))

    def _run(self, run: Run) -> str:
        text = escape(run.text).replace("\N{LINE SEPARATOR}", "<br>")
        if run.latex:
            return self._formula(run) or text
        for tag in (tag for tag in TAGS if tag in run.styles):
            text = f"<{tag}>{text}</{tag}>"
        if run.colour:
            text = f'<span style="color:{COLOURS[run.colour]}">{text}</span>'
        return f'<a href="{escape(run.link)}" rel="noreferrer">{text}</a>' if run.link else text

    def _formula(self, run: Run) -> str:
        """As an image, in which nothing can run. It is empty if it can't be drawn."""
        if self._too_slow >= MOST_TOO_SLOW:
            return ""
        try:
            svg = typeset(run.latex, "display" in run.styles, FORMULA_SIZE * SHARPNESS)
        except NoAnswer:
            self._too_slow += 1
            return ""
        if not svg:
            return ""
        box = ElementTree.fromstring(svg).attrib["viewBox"].split()
        width, height = (max(round(float(size) / SHARPNESS), 1) for size in box[2:])
        data = base64.b64encode(svg.replace(INK, COLOURS["text"]).encode()).decode()
        return (
            f'<img src="data:image/svg+xml;base64,{data}" alt="{escape(run.text)}" '
            f'width="{width}" height="{height}" style="vertical-align:middle">'
        )


def _continues(unit: Unit, first: Unit) -> bool:
    """Tell whether it belongs to the block that `first` began."""
    if isinstance(unit, Row) or isinstance(first, Row):
        return isinstance(unit, Row) and isinstance(first, Row) and not unit.is_heading
    if first.kind == "code_title":
        return unit.kind == "code"
    return unit.continues and first.kind == unit.kind == "text"
