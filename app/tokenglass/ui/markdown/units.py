"""What Markdown is reduced to: a flat list of styled lines and tables."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Kind = Literal["text", "heading", "rule", "formula", "code_title", "code"]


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
    level: int = 0  # of a heading
    continues: bool = False  # the paragraph above

    @property
    def text(self) -> str:
        return "".join(run.text for run in self.runs)


@dataclass(frozen=True)
class Table:
    rows: tuple[tuple[Runs, ...], ...]
    alignments: tuple[str, ...]
    indent: int = 0


Unit = Line | Table


def is_code(unit: Unit | None) -> bool:
    return isinstance(unit, Line) and unit.kind in ("code_title", "code")
