"""Wraps markdown-it's inline rules where they would drop or misread a model's text."""

import re
import unicodedata

from markdown_it import rules_inline
from markdown_it.rules_inline import StateInline

LABEL = re.compile(r"!?(?:\[[^\[]{0,500}?){1,4}\]\(")
DUNDER = re.compile(r"__\w+?__(?!\w)")


def emphasis(state: StateInline, silent: bool) -> bool:
    """Read a run of * or _. Those of 5*6*7 and __init__ stay text, and CJK needs no spaces."""
    start = state.pos
    if not silent and (name := DUNDER.match(state.src, start, state.posMax)):
        state.pending += name[0]
        state.pos = name.end()
        return True
    if not rules_inline.emphasis.tokenize(state, silent):
        return False
    if state.src[start] == "*":
        length = state.pos - start
        before = state.src[max(start - 2, 0) : start].rjust(2)
        after = state.src[state.pos : min(state.pos + 1, state.posMax)] or " "
        for delimiter in state.delimiters[-length:]:
            if _is_cjk(before[1]) or _is_cjk(after):
                delimiter.open = not after.isspace()
                delimiter.close = not before[1].isspace()
            elif (before[1].isalnum() or before[1] in ")]") and (after.isalnum() or after in "(["):
                # Between two operands it is an operator, unless it makes a part of a word bold.
                delimiter.open &= length > 1 and before.isalpha() and after.isalpha()
                delimiter.close &= length > 1 and after.isalpha()
    return True


def link(state: StateInline, silent: bool) -> bool:
    return _may_be_label(state) and rules_inline.link(state, silent)


def image(state: StateInline, silent: bool) -> bool:
    """Read an image, and keep its source: that is what is shown."""
    start = state.pos
    found = _may_be_label(state) and rules_inline.image(state, silent)
    if found and not silent:
        state.tokens[-1].markup = state.src[start : state.pos]
    return found


def _may_be_label(state: StateInline) -> bool:
    """A quick look first: the parser's own search takes quadratic time on unclosed brackets."""
    return LABEL.match(state.src, state.pos, state.posMax) is not None


def _is_cjk(character: str) -> bool:
    is_wide = unicodedata.east_asian_width(character) in "WF"
    return is_wide and unicodedata.category(character) != "So"  # emoji are wide too
