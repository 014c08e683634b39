"""What Markdown is reduced to: a flat list of styled lines and table rows."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Kind = Literal["text", "heading", "rule", "formula", "code_title", "code"]

# Unicode keeps these two for programs' own use. They are replaced where a message holds them.
SPLIT = "\ufdd2"  # begins the rest of a line that was too long to lay out in one piece
MASK = "\ufdd3"  # hides a character from the parser


class Run(NamedTuple):
    text: str
    styles: frozenset[str] = frozenset()  # strong, em, s, code; math or display
    colour: str = ""  # a name from the theme
    link: str = ""
    latex: str = ""  # drawn in place of the text, if it can be


Runs = tuple[Run, ...]


@dataclass(frozen=True)
class Line:
    kind: Kind
    runs: Runs = ()
    indent: int = 0
    quotes: int = 0
    marker: str = ""  # a list's bullet or number
    opens_list: bool = False  # its marker is a numbered list's first
    level: int = 0  # of a heading
    continues: bool = False  # the paragraph above
    is_split: bool = False  # it is the rest of the line above

    @property
    def text(self) -> str:
        return "".join(run.text for run in self.runs)


@dataclass(frozen=True)
class Row:
    cells: tuple[Runs, ...]
    alignments: tuple[str, ...]
    is_heading: bool
    indent: int = 0

    @property
    def runs(self) -> Runs:
        return tuple(run for cell in self.cells for run in cell)

    @property
    def text(self) -> str:
        return " ".join(run.text for run in self.runs)

    def as_line(self) -> Line:
        divider = Run(" | ", colour="muted")
        runs = [run for cell in self.cells for run in (divider, *cell)]
        return Line("text", tuple(runs[1:]), self.indent, continues=not self.is_heading)


Unit = Line | Row


def is_code(unit: Unit | None) -> bool:
    return isinstance(unit, Line) and unit.kind in ("code_title", "code")
