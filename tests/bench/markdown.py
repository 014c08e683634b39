"""What drawing a reply costs, and how long any text can stall the window.

python tests/bench/markdown.py [growth] [stalls] [fuzz] [--size CHARACTERS] [--seconds S]
"""

import argparse
import gc
import random
import sys
import time
from statistics import median

from PySide6.QtWidgets import QApplication

from tokenglass.core.messages import MAX_MESSAGE_CHARACTERS
from tokenglass.ui.markdown.view import MarkdownView
from tokenglass.ui.shell.application import GIL_TURN_S
from tokenglass.ui.widgets.controls import ScrollPane
from tokenglass.ui.widgets.layouts import column
from tokenglass.ui.widgets.theme import Theme

PROSE = "Gravity is the **force** that pulls objects toward each other. "
TABLE = "| Name | Value | Note |\n|---|--:|---|\n"
ORDINARY = {  # a beginning, and what is repeated after it
    "a table": (TABLE, "| something | **12345** | a few more words |\n"),
    "one line of JSON, as code": ("```json\n[", '{"id": 12, "name": "some words"}, '),
    "one line of JSON, as text": ("[", '{"id":12,"name":"word"},'),
    "paragraphs": ("", PROSE * 5 + "\n\n"),
    "one paragraph": ("", PROSE),
    "code": ("```python\n", "total = compute(total, 'text')  # again\n"),
}
AWKWARD = {
    "one word": ("", "a"),
    "short lines": ("", "a\n"),
    "a list of ones": ("", "1. a\n"),
    "deep lists": ("", "- " * 30 + "a\n"),
    "deep quotes": ("", ">"),
    "open brackets": ("", "[a]("),
    "nested brackets": ("", "!["),
    "emphasis": ("", "*a **b "),
    "backticks": ("", "`a``"),
    "addresses": ("", "http://a.org/b a@b.org "),
    "code blocks": ("", "```c\na\n```\n"),
    "an open string": ('```python\n"""', "a\n"),
    "a wide table": ("|a" * 30 + "|\n" + "|-" * 30 + "|\n", "|\n"),
    "a long cell": (TABLE + "| ", "word "),
    "formulas": ("", "$x_1$ "),
    "continued fractions": ("", "$$" + r"\frac{1}{1+" * 14 + "1" + "}" * 14 + "$$\n\n"),
    "nested brackets in math": ("", "$$" + r"\left(" * 40 + "1" + r"\right)" * 40 + "$$\n\n"),
    "dollars": ("", "$ \\( \\[ "),
    "combining marks": ("", "a" + "\u0301" * 999),
    "mixed scripts": ("", "aא語🦩ع"),
}
FRAGMENTS = [
    *"\n \t*_`|$\\[]()<>#~!&-a1語",
    *("```", "\n```\n", "$$", "\n- ", "\n> ", "\n1. ", "\n|-|-|\n", "](", "http://a.org"),
    *(r"\frac{", "}", "^{", r"\sqrt{", "/*", '"', "'", "{"),
]
LANGUAGES = [
    "python",
    "c",
    "java",
    "html",
    "bash",
    "yaml",
    "ruby",
    "perl",
    "php",
    "sql",
    "markdown",
    "latex",
    "css",
    "go",
    "rust",
]


class Pane:
    def __init__(self):
        self.view = MarkdownView("Reply")
        self.scroller = ScrollPane(column(self.view, None), "Pane")
        self.scroller.resize(760, 600)
        self.scroller.show()
        QApplication.processEvents()
        self.longest = 0.0

    def do(self, change):
        """Make a change, and follow the end until it is drawn."""
        while True:
            began = time.perf_counter()
            change()
            self.scroller.verticalScrollBar().setValue(10**8)
            QApplication.processEvents()
            self.longest = max(self.longest, time.perf_counter() - began)
            if self.view.is_drawn:
                return
            change = bool


def text_of(beginning, repeated, size):
    return (beginning + repeated * (size // len(repeated) + 1))[:size]


def streaming_time(text):
    pane = Pane()
    began = time.perf_counter()
    for end in range(20, len(text), 20):
        pane.do(lambda end=end: pane.view.show_text(text[:end]))
    return time.perf_counter() - began


def growth(_):
    """The time of streaming 20 characters at a time, painting included."""
    for name, parts in ORDINARY.items():
        pairs = [
            [streaming_time(text_of(*parts, size)) for size in (4000, 40_000)] for _ in range(3)
        ]
        ratio = median(long / short for short, long in pairs)
        update = median(long for _, long in pairs) / 2
        print(f"{name}: {ratio:.1f}x for ten times the text; {update:.1f} ms an update", flush=True)


def longest_stall(text):
    pane = Pane()
    pane.do(lambda: pane.view.show_text(text))
    pane.do(lambda: pane.scroller.resize(640, 600))
    assert not pane.view._is_plain
    return 1000 * pane.longest


def stalls(arguments):
    """Opening a whole message, and then making the window narrower."""
    for name, parts in (ORDINARY | AWKWARD).items():
        began = time.perf_counter()
        stall = longest_stall(text_of(*parts, arguments.size))
        print(f"{name}: {stall:.0f} ms at most, {time.perf_counter() - began:.1f} s", flush=True)
        gc.collect()


def fuzz(arguments):
    """Short random patterns, repeated, as text and as code."""
    noise = random.Random(0)
    found = []
    end = time.monotonic() + arguments.seconds
    while time.monotonic() < end:
        beginning = noise.choice(["", "", f"```{noise.choice(LANGUAGES)}\n"])
        pattern = "".join(noise.choices(FRAGMENTS, k=noise.randint(1, 6)))
        found.append((longest_stall(text_of(beginning, pattern, 8000)), beginning, pattern))
    print(f"The longest stalls of {len(found)} texts:")
    for stall, *text in sorted(found, reverse=True)[:5]:
        print(f"{stall:.0f} ms: {text}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (growth, stalls, fuzz)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--size", type=int, default=MAX_MESSAGE_CHARACTERS)
    parser.add_argument("--seconds", type=float, default=120)
    arguments = parser.parse_args()
    application = QApplication([])
    theme = Theme("light", 100, application)
    sys.setswitchinterval(GIL_TURN_S)
    longest_stall("$x$ a語🦩ع `a`\n```python\na\n```")
    gc.freeze()
    for part in arguments.parts or parts:
        parts[part](arguments)
