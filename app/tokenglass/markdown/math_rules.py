"""Tells LaTeX from money, for markdown-it."""

import re

from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

# Between single dollars, as in Pandoc: no space inside either, and no digit after the second.
INLINE = re.compile(
    r"\$\$([^$]{1,2000})\$\$|\\\[(.{1,2000}?)\\\]|\\\((.{1,2000}?)\\\)"
    r"|(?<![A-Za-z0-9])\$(?![\s$])((?:\\.|[^$\\\n`]){1,500})(?<![\s(])\$(?![A-Za-z0-9{(])",
    re.DOTALL,
)
# Some models do leave spaces inside. Then only the content tells a formula from two prices.
SPACED = re.compile(r"(?<![A-Za-z0-9])\$ ((?:\\.|[^$\\\n`]){1,500}) \$(?! ?\d|[A-Za-z{(])")
CLOSERS = {"$$": "$$", "\\[": "\\]"}
MOST_LINES = 60


def inline_math(state: StateInline, silent: bool) -> bool:
    if state.src[state.pos] not in "$\\":
        return False
    if found := INLINE.match(state.src, state.pos, state.posMax):
        if re.fullmatch(r"[\d,.]+[-–/]", found[4] or ""):  # as in 5-$ or "$5/$"
            return False
    elif not ((found := SPACED.match(state.src, state.pos, state.posMax)) and _is_math(found[1])):
        return False
    if not silent:
        token = state.push("math", "", 0)
        token.content = found[found.lastindex or 0].strip()
        token.markup = found[0]
        token.info = "display" if found[0].startswith(("$$", "\\[")) else "math"
    state.pos = found.end()
    return True


def _is_math(text: str) -> bool:
    """Tell whether text has a variable or a command, and no words outside of braces."""
    bare = re.sub(r"\\[A-Za-z]+|\{[^{}]*\}", " x ", text)
    longest_word = 2 if re.search(r"[\\^_=]", text) else 1
    words = re.findall(r"[^\W\d_]+", bare)
    return bool(words) and all(word.isascii() and len(word) <= longest_word for word in words)


def block_math(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """Read a formula whose lines may look like a list. Like a fence, it is open until closed."""

    def line(number: int) -> str:
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].strip()

    opener = line(first)[:2]
    last = first
    if opener not in CLOSERS or state.is_code_block(first):
        return False
    closer, text = CLOSERS[opener], line(first)[2:]
    may_stay_open = not text or text.lstrip().startswith("\\begin{")  # unlike "$$ is the PID"
    while closer not in text and last + 1 < min(end, first + MOST_LINES) and line(last + 1):
        last += 1
        text += "\n" + line(last)
    is_closed = text.endswith(closer) and text.count(closer) == 1
    if not is_closed and (closer in text or not may_stay_open):
        return False
    if not silent:
        token = state.push("math_block", "", 0)
        token.content = text.removesuffix(closer).strip() if is_closed else ""
        token.markup = opener + text
        token.map = [first, last + 1]
        state.line = last + 1
    return True
