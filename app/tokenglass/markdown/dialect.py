"""The parser for replies. HTML and images stay text, and only web and mail addresses are links."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token

from tokenglass.markdown import block_rules, inline_rules
from tokenglass.markdown.math_rules import block_math, inline_math
from tokenglass.markdown.units import Run, Runs

LINK_SCHEMES = ("http://", "https://", "mailto:")
TASK_BOXES = {"[ ] ": "☐", "[x] ": "☑", "[X] ": "☑"}
LINE_BREAK_TAG = re.compile(r"<br ?/?>", re.IGNORECASE)
# Qt and this package give the first four a meaning. A lone return would shift line numbers.
CLEANED = {**dict.fromkeys(range(0xFDD0, 0xFDD4), "\ufffd"), 0: "\ufffd", ord("\r"): None}


def is_safe_link(url: str) -> bool:
    return url.lower().startswith(LINK_SCHEMES)


class SafeMarkdown(MarkdownIt):
    def __init__(self) -> None:
        super().__init__("gfm-like", {"html": False, "maxNesting": block_rules.DEEPEST + 3})
        self.disable("reference")  # a definition at the end would change text long since shown
        self.disable("entity")  # HTML stays text
        self.inline.ruler.before("escape", "math", inline_math)
        self.inline.ruler.at("emphasis", inline_rules.emphasis)
        self.inline.ruler.at("link", inline_rules.link)
        self.inline.ruler.at("image", inline_rules.image)
        rules = self.block.ruler
        rules.before("table", "too_deep", block_rules.too_deep)
        rules.at("table", block_rules.table, {"alt": ["paragraph"]})
        rules.before("fence", "math", block_math, {"alt": ["paragraph", "list"]})
        rules.at("fence", block_rules.fence, {"alt": ["paragraph", "blockquote", "list"]})
        if self.linkify:
            self.linkify.set({"fuzzy_link": False})  # or "main.py" would be a site in Paraguay

    def validateLink(self, url: str) -> bool:
        return is_safe_link(url)

    def normalizeLinkText(self, link: str) -> str:
        """Show an address as it was written, not decoded."""
        return link


MARKDOWN = SafeMarkdown()


def formula_run(token: Token, style: str) -> Run:
    return Run(token.markup.replace("\n", " "), frozenset([style]), latex=token.content)


def task_box(runs: Runs) -> str:
    """Return the box that stands for the first four characters of a list's item, if any."""
    is_plain = bool(runs) and runs[0] == Run(runs[0].text)
    return TASK_BOXES.get(runs[0].text[:4], "") if is_plain else ""


def cell_runs(inline: Token) -> Runs:
    return tuple(map(_with_line_breaks, next(inline_lines(inline))))


def _with_line_breaks(run: Run) -> Run:
    """A cell can't hold a newline, so models write <br> there."""
    if "code" in run.styles:
        return run
    return run._replace(text=LINE_BREAK_TAG.sub("\N{LINE SEPARATOR}", run.text))


def inline_lines(inline: Token) -> Iterator[Runs]:
    """Yield the styled text of each line of a paragraph or heading."""
    runs: list[Run] = []
    styles: list[str] = []
    link = title = ""
    for token in inline.children or []:
        if token.type in ("softbreak", "hardbreak"):
            yield tuple(runs)
            runs = []
        elif token.tag == "a":
            if token.nesting < 0 and not (runs and runs[-1].link):  # it has no text to click
                runs.append(Run(link, link=link))
            if title:
                runs.append(Run(f" ({' '.join(title.split())})", frozenset(styles)))
            link = str(token.attrGet("href") or "")
            title = "" if token.nesting < 0 else str(token.attrGet("title") or "")
        elif token.nesting > 0:
            styles.append(token.tag)
        elif token.nesting < 0:
            styles.pop()
        elif token.type == "math":
            runs.append(formula_run(token, token.info))
        elif token.type == "image":
            runs.append(Run(token.markup.replace("\n", " "), frozenset(styles)))
        elif token.content:
            code = ["code"] if token.type == "code_inline" else []
            runs.append(Run(token.content, frozenset(styles + code), link=link))
    yield tuple(runs)
