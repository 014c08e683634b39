"""Colours code with Pygments, in a child process."""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import groupby
from operator import itemgetter
from time import monotonic
from typing import NamedTuple

from pygments.lexer import Lexer
from pygments.lexers import get_all_lexers, get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Literal, Name, Operator, String, _TokenType

from tokenglass.core.worker_process import NoAnswer, Worker
from tokenglass.markdown.units import Run, Runs

MOST_SECONDS = 2  # for one piece of code: some lexers backtrack without end on some input
REST_S = 30  # for a language that was too slow, or every update would wait for it again
WORKER = Worker(__name__)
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


_Pieces = list[tuple[str, str]]  # each with its text and its colour
_resting_until: dict[str, float] = {}


def highlight(code: str, language: str) -> list[CodeLine]:
    """Split code into coloured lines. They are plain if the lexer is unknown, slow or lossy."""
    lines = code.removesuffix("\n").split("\n") if code else []
    name = language.lower()
    if code and name in _names() and monotonic() > _resting_until.get(name, 0):
        try:
            coloured = _from_worker(name, code)
            if ["".join(run.text for run in line.runs) for line in coloured] == lines:
                return [*coloured]
        except NoAnswer:
            _resting_until[name] = monotonic() + REST_S
    return [CodeLine((Run(line),), True) for line in lines]


@lru_cache(128)  # each update parses the end of a reply again, with the blocks that are in it
def _from_worker(name: str, code: str) -> tuple[CodeLine, ...]:
    return tuple(
        CodeLine(tuple(Run(text, colour=colour) for text, colour in pieces), afresh)
        for pieces, afresh in WORKER.call(MOST_SECONDS, _lex, name, code)
    )


def _lex(name: str, code: str) -> list[tuple[_Pieces, bool]]:
    """This runs in the child. It returns plain tuples, which are the quickest to send."""
    try:
        return list(_coloured(_lexer(name), code))
    except Exception:  # a lexer can raise anything on code that is cut off
        return []


def _coloured(lexer: Lexer, code: str) -> Iterator[tuple[_Pieces, bool]]:
    pieces: _Pieces = []
    afresh = True
    for kind, text in lexer.get_tokens(code):
        *ended, rest = text.split("\n")
        for ending in ended:
            yield _joined([*pieces, (ending, _colour(kind))]), afresh
            pieces = []
            afresh = not (_is(kind, String) or _is(kind, Comment.Multiline))
        pieces.append((rest, _colour(kind)))


def _joined(pieces: _Pieces) -> _Pieces:
    by_colour = groupby((piece for piece in pieces if piece[0]), itemgetter(1))
    return [("".join(map(itemgetter(0), run)), colour) for colour, run in by_colour]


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
def _lexer(name: str) -> Lexer:
    return get_lexer_by_name(name, stripnl=False)
