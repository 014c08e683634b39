"""Writes text as standard Markdown that other programs render as the window shows it.

The window reads replies in a dialect of its own, in which HTML and images are text. So a reply is
parsed in that dialect, and written out again with all of its text escaped and its blocks closed.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile

from markdown_it.token import Token

from tokenglass.markdown.dialect import CLEANED, MARKDOWN, cell_runs, inline_lines, task_box
from tokenglass.markdown.units import Run
from tokenglass.store.formats.tool_calls import fenced

LINE_BREAK = "  \n"
NOTHING = "<!-- -->"  # fills an empty item, or keeps two lists apart
HEADINGS_ABOVE = 2  # the title and the speakers, which a reply's headings must not pass for
STYLES = {"strong": "**", "em": "*", "s": "~~"}
ALIGNMENTS = {"text-align:left": ":--", "text-align:center": ":-:", "text-align:right": "--:"}

# A character is escaped only where it could mean something, so that the source stays readable.
MEANINGFUL = re.compile(
    r"""
      (?P<harmless> (?<=.) \[ [^\W_]+ (?:,\ \d+)* \] (?![(:]) )  # such as a citation's number
    | [`~\[]
    | \\ (?![^\W_])
    | \$ (?!\d)
    | < (?!\ )
    | (?<![-=\ ]) >
    | (?<!\ ) \* | \* (?!\ )
    | (?<![^\W_]) _ | _ (?![^\W_])
    | & (?=\#?\w+;)
    | : (?=//) | (?<!:) / (?=/\w) | (?<=www) \.  # which would make a link
    """,
    re.VERBOSE | re.IGNORECASE,
)
MEANINGFUL_IN_A_LABEL = re.compile(rf"\] | {MEANINGFUL.pattern}", MEANINGFUL.flags)
OPENS_A_BLOCK = re.compile(r"^(?=[-+=#>|:])|^\d+(?=[.)](?:\s|$))")
NEEDS_FIXED_WIDTH = re.compile(r"^[ \t]+\S|\S(?:\t| {3})[ \t]*\S|^```|^~~~", re.MULTILINE)
BESIDE_A_STYLE = re.compile(r"""[\s.,;:!?()"'“”‘’/—–-]|$""")


def literal(text: str) -> str:
    """Write a name or a title on one line, as plain text."""
    return _heading_safe(_line([Run(" ".join(text.split()))]))


def image(name: str, address: str) -> str:
    return f"![{_escaped(' '.join(name.split()), is_label=True)}]({address})"


def typed(text: str) -> str:
    """Write what a person typed as plain text, or as code if its spacing matters."""
    text = text.translate(CLEANED)
    if NEEDS_FIXED_WIDTH.search(text):
        return fenced(text)
    lines = (_line([Run(line)]) for line in text.split("\n"))
    return "\n\n".join(LINE_BREAK.join(group) for is_text, group in groupby(lines, bool) if is_text)


def rewritten(markdown: str) -> str:
    """Write a reply, or its reasoning."""
    return "\n\n".join(_blocks(iter(MARKDOWN.parse(markdown.translate(CLEANED)))))


def quoted(markdown: str) -> str:
    return "\n".join(f"> {line}" if line else ">" for line in markdown.split("\n"))


def _blocks(tokens: Iterator[Token], may_be_task: bool = False) -> Iterator[str]:
    """Write the blocks up to the end of the quote or list item that they are in."""
    previous = ""
    for token in tokens:
        match token.type:
            case "blockquote_close" | "list_item_close":
                return
            case "blockquote_open":
                yield quoted("\n\n".join(_blocks(tokens)))
            case "bullet_list_open" | "ordered_list_open":
                if previous == token.type:
                    yield NOTHING
                yield _list(tokens)
            case "paragraph_open":
                yield _paragraph(next(tokens), may_be_task and not previous)
            case "heading_open":
                marks = "#" * min(int(token.tag[1]) + HEADINGS_ABOVE, 6)
                for runs in inline_lines(next(tokens)):
                    yield f"{marks} {_heading_safe(_line(runs))}"
            case "fence" | "code_block":
                language = next(iter(token.info.split()), "")
                yield fenced(token.content.removesuffix("\n"), language)
            case "math_block":
                yield fenced(token.content, "math") if token.content else literal(token.markup)
            case "table_open":
                yield "\n".join(_rows(tokens))
            case "hr":
                yield "***"
        previous = token.type


def _paragraph(inline: Token, may_be_task: bool) -> str:
    first, *rest = inline_lines(inline)
    box = first[0].text[:4] if may_be_task and task_box(first) else ""
    if box:
        first = (Run(first[0].text[4:]), *first[1:])
    return box + (LINE_BREAK.join(filter(None, map(_line, [first, *rest]))) or NOTHING)


def _list(tokens: Iterator[Token]) -> str:
    """A renderer counts up from a list's first number, so a jump in them begins a new list."""
    items = [
        (item, _item(tokens, may_be_task=not item.info))
        for item in takewhile(lambda token: token.type == "list_item_open", tokens)
    ]
    counts_up = all(item.info == "1" for item, _ in items)
    written = []
    expected = None
    for place, (item, text) in enumerate(items, 1):
        marker = "- "
        if item.info:
            number = place if counts_up else int(item.info)
            if expected not in (None, number):
                written.append(NOTHING)
            expected = number + 1
            marker = f"{number}{item.markup} "
        written.append(marker + re.sub(r"\n(?=.)", "\n" + " " * len(marker), text))
    return ("\n\n" if any("\n\n" in text for text in written) else "\n").join(written)


def _item(tokens: Iterator[Token], may_be_task: bool) -> str:
    first, *rest = [*_blocks(tokens, may_be_task)] or [NOTHING]
    is_tight = len(rest) == 1 and rest[0].startswith(("- ", "1. ")) and not first.startswith("|")
    return ("\n" if is_tight else "\n\n").join([first, *rest])


def _rows(tokens: Iterator[Token]) -> Iterator[str]:
    cells, alignments = [], []
    for token in takewhile(lambda token: token.type != "table_close", tokens):
        if token.type == "th_open":
            alignments.append(ALIGNMENTS.get(str(token.attrGet("style")), "---"))
        elif token.type == "inline":
            cells.append(_inline(cell_runs(token)).replace("|", "\\|"))
        elif token.type == "tr_close":
            yield f"| {' | '.join(cells)} |"
            cells = []
        elif token.type == "thead_close":
            yield f"| {' | '.join(alignments)} |"


def _line(runs: Sequence[Run]) -> str:
    line = _inline(runs).strip()
    while line.startswith("<br>"):  # alone on a line, it would open a block of HTML
        line = line.removeprefix("<br>").lstrip()
    return OPENS_A_BLOCK.sub(r"\g<0>\\", line)


def _heading_safe(line: str) -> str:
    """Keep the last # of a heading from being taken for its closing mark."""
    return re.sub(r"(?<=\s)#(?=#*$)", r"\\#", line)


def _inline(runs: Sequence[Run]) -> str:
    """Write runs, with one pair of marks around each stretch that has the same style."""
    style = next((style for run in runs for style in STYLES if style in run.styles), None)
    if not style:
        return _with_links(runs)
    groups = [(has, [*each]) for has, each in groupby(runs, lambda run: style in run.styles)]
    parts = [
        _inline([run._replace(styles=run.styles - {style}) for run in group]) for _, group in groups
    ]
    for place, (has_style, _) in enumerate(groups):
        if has_style:
            before = parts[place - 1][-1:] if place else ""
            after = "".join(parts[place + 1 : place + 2])[:1]
            parts[place] = _styled(parts[place], style, before, after)
    return "".join(parts)


def _styled(inner: str, style: str, before: str, after: str) -> str:
    """Use HTML where Markdown's own marks might not count, as in the middle of a word."""
    is_clear = all(BESIDE_A_STYLE.match(each) for each in (before, after))
    if is_clear and inner == inner.strip().strip("*~"):
        return f"{STYLES[style]}{inner}{STYLES[style]}"
    return f"<{style}>{inner}</{style}>"


def _with_links(runs: Sequence[Run]) -> str:
    parts = [""]
    for address, group in groupby(runs, lambda run: run.link):
        linked = [run._replace(link="") for run in group]
        if not address:
            parts.append(_unstyled(linked))
        elif linked == [Run(address)] and ";" not in address:
            parts.append(f"<{address}>")
        else:
            parts[-1] = re.sub(r"!\Z", r"\\!", parts[-1])  # or the link would be an image
            escaped = re.sub(r"[()]|&(?=#?\w+;)", r"\\\g<0>", address)
            parts.append(f"[{_unstyled(linked, is_label=True)}]({escaped})")
    return "".join(parts)


def _unstyled(runs: Sequence[Run], is_label: bool = False) -> str:
    parts = []
    for (is_code, is_math), group in groupby(runs, lambda run: ("code" in run.styles, run.latex)):
        if is_math:
            parts += [_formula(run.latex) for run in group]
        else:
            text = "".join(run.text for run in group)
            parts.append(_code(text) if is_code else _escaped(text, is_label))
    return "".join(parts)


def _escaped(text: str, is_label: bool = False) -> str:
    pattern = MEANINGFUL_IN_A_LABEL if is_label else MEANINGFUL
    text = pattern.sub(lambda found: found["harmless"] or f"\\{found[0]}", text)
    return text.replace("\N{LINE SEPARATOR}", "<br>")


def _code(text: str) -> str:
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    pad = " " if text.strip(" ") and text != text.strip(" `") else ""
    return f"{ticks}{pad}{text}{pad}{ticks}"


def _formula(latex: str) -> str:
    """As GitHub has it, backticks protect LaTeX that would otherwise be read as Markdown."""
    latex = " ".join(latex.split())
    return f"${latex}$" if _escaped(latex) == latex else f"${_code(latex)}$"
