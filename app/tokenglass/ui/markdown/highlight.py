"""Colours code with Pygments."""

import re
from collections.abc import Iterator
from concurrent.futures import Future
from functools import cache
from itertools import groupby
from operator import itemgetter
from time import monotonic
from typing import NamedTuple

from pygments.lexer import Lexer
from pygments.lexers import get_all_lexers, get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Literal, Name, Operator, String, _TokenType

from tokenglass.markdown.units import Run, Runs
from tokenglass.ui.markdown.background import BACKGROUND
from tokenglass.ui.markdown.time_limits import TooSlow, limit_regexes

MOST_SECONDS = 0.03  # for one piece of code: some lexers backtrack without end on some input
REST_S = 2  # for a lexer that was too slow, or every update would wait for it again
OPENING_FENCE = re.compile(r"(?:```|~~~) *([^\s`~]+)")
COLOURS = (
    (Comment.Preproc, "keyword"),
    (Comment, "muted"),
    (Keyword, "keyword"),
    (Operator.Word, "keyword"),
    (String, "string"),
    (Generic.Inserted, "string"),
    (Generic.Deleted, "danger"),
    (Literal, "number"),
    (Name.Function, "accent"),
    (Name.Class, "accent"),
    (Name.Builtin, "accent"),
    (Name.Decorator, "accent"),
    (Name.Tag, "accent"),
)


class CodeLine(NamedTuple):
    runs: Runs
    starts_afresh: bool  # not inside a string or a comment


_resting_until: dict[Lexer, float] = {}


def highlight(code: str, language: str) -> list[CodeLine]:
    """Split code into coloured lines. They are plain if the lexer is unknown, slow or lossy."""
    lines = code.removesuffix("\n").split("\n") if code else []
    lexer = _lexer(language.lower()).result() if code and language.lower() in _names() else None
    if lexer and monotonic() > _resting_until.get(lexer, 0):
        try:
            with limit_regexes(MOST_SECONDS):
                coloured = list(_coloured(lexer, code))
            if ["".join(run.text for run in line.runs) for line in coloured] == lines:
                return coloured
        except TooSlow:
            _resting_until[lexer] = monotonic() + REST_S
        except Exception:  # a lexer can raise anything on code that is cut off
            pass
    return [CodeLine((Run(line),), True) for line in lines]


def lexers_for(markdown: str) -> list[Future[Lexer]]:
    """Start loading the lexers that a text names. `highlight` would wait for them."""
    named = {name.lower() for name in OPENING_FENCE.findall(markdown)}
    return [_lexer(name) for name in named & _names()]


def _coloured(lexer: Lexer, code: str) -> Iterator[CodeLine]:
    pieces: list[tuple[str, str]] = []
    afresh = True
    for kind, text in lexer.get_tokens(code):
        *ended, rest = text.split("\n")
        for ending in ended:
            yield CodeLine(_joined([*pieces, (_colour(kind), ending)]), afresh)
            pieces = []
            afresh = not (_is(kind, String) or _is(kind, Comment.Multiline))
        pieces.append((_colour(kind), rest))


def _joined(pieces: list[tuple[str, str]]) -> Runs:
    by_colour = groupby((piece for piece in pieces if piece[1]), itemgetter(0))
    return tuple(Run("".join(map(itemgetter(1), run)), colour=colour) for colour, run in by_colour)


def _is(kind: _TokenType, family: _TokenType) -> bool:
    return kind[: len(family)] == family


@cache
def _colour(kind: _TokenType) -> str:
    return next((colour for family, colour in COLOURS if _is(kind, family)), "")


@cache
def _names() -> set[str]:
    """For any other name, Pygments would search every installed package for plugins."""
    return {name for _, aliases, _, _ in get_all_lexers(plugins=False) for name in aliases}


@cache
def _lexer(name: str) -> Future[Lexer]:
    """A lexer compiles its patterns when it is made, which is too slow for the GUI thread."""
    return BACKGROUND.submit(get_lexer_by_name, name, stripnl=False)
