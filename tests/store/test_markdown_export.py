"""A Markdown export, rendered by a standard parser with HTML on, shows what the window shows."""

import random
import re
from dataclasses import replace

import pytest
from bs4 import BeautifulSoup, Comment, NavigableString
from markdown_it import MarkdownIt

from tests.support.pictures import noise
from tokenglass.core.messages import Document, ToolCall, ToolResult, make_parts
from tokenglass.markdown.dialect import CLEANED
from tokenglass.markdown.units import Row
from tokenglass.store import exporting
from tokenglass.store.markdown import rewritten, typed
from tokenglass.store.records import Chat, ChatMessage
from tokenglass.ui.markdown.numbering import Numbering
from tokenglass.ui.markdown.parser import parse

STANDARD = MarkdownIt("gfm-like", {"maxNesting": 100})
STANDARD.linkify.set({"fuzzy_link": False, "fuzzy_email": False})
REPORTED = [
    *("List<String>", "<!-- why?", "<script>", "![a](https://example.com/a.png)"),
    *("## Assistant", "~~~\nopen", "```\nopen", "&lt; &#65;", "[a]: https://example.com"),
    *("Assistant\n---", "<pre>", "<?php", "$<img src=x>$", "$$\n<script>", "[a](javascript:b)"),
    *("[a\\]b](http://a.org)", "//a.org", "\xa0[a]:b", "|`\u2028`\n--", "\u2028\n*a*"),
]
PIECES = [
    *REPORTED,
    *'\n\n\n   \t*_`|$\\[]()<>#~!&;:"-+=.',
    *("\n\n", "**", "~~", "```", "\n```", "\n```md\n", "$$", "\\(", "\\)", "\\[", "\\]", "<br>"),
    *("\n- ", "\n  - ", "\n* ", "\n> ", "\n1. ", "\n7. ", "\n2) ", "\n# ", "\n---\n", "    "),
    *("\n- [ ] ", "\n|-|:-|\n", " | ", "](", "![", "http://a.org/b_(c)", "[t](http://a.org 'u')"),
    *("www.a.org", "\r", "\0", "\ufdd3", "\xa0", "\u2028", "- " * 12, ">" * 25, "[1]", "$x_1$"),
    *(
        "[**a** b](http://a.org)",
        "a",
        "word ",
        " **b** ",
        " *c* ",
        "`d`",
        "42",
        "é",
        "語",
        "「",
        "🦩",
    ),
]
STYLES = {"strong": "strong", "em": "em", "s": "s", "del": "s", "code": "code"}
BLOCKS = {"p", "pre", "br", "hr", "blockquote", "ul", "ol", "li", "h3", "h4", "h5", "h6"}
BLOCKS |= {"table", "thead", "tbody", "tr", "th", "td"}


def random_text(seed):
    chance = random.Random(seed)
    pieces = chance.sample(PIECES, chance.choice([5, 12, 40]))
    return "".join(chance.choices([*pieces, "a", " "], k=chance.randint(1, 40)))


def rendered(markdown):
    return BeautifulSoup(STANDARD.render(markdown), "html.parser")


def squeezed(text):
    return "".join(text.translate(CLEANED).split())


def in_window(text):
    """List each visible character with its look: styles, link, depth in lists and kind of block."""
    (numbering := Numbering()).replace_from(0, parse(text.translate(CLEANED)).units)
    shown = []
    for unit in numbering.units:
        kind = "cell" if isinstance(unit, Row) else unit.kind
        if number := re.match(r"\d+", getattr(unit, "marker", "")):
            shown.append(int(number[0]))
        box = {"☐": "[]", "☑": "[x]"}.get(getattr(unit, "marker", ""), "")
        shown += [(each, set(), "", unit.indent, kind) for each in box]
        for run in unit.runs if kind != "code_title" else ():
            words, styles, block = run.text, run.styles & {*STYLES}, kind
            if kind == "formula":
                words, block = (run.latex, "code") if run.latex else (run.text, "text")
            elif run.latex:
                words = f"${run.latex}$"
            styles = styles if "$" not in text and "\\" not in text else styles - {"code"}
            shown += [(each, styles, run.link, unit.indent, block) for each in squeezed(words)]
    return shown


def in_page(page, text):
    """List the same of rendered HTML. A formula's LaTeX may be set as code there."""
    shown = []
    for node in page.descendants:
        if node.name == "li" and node.parent.name == "ol":
            shown.append(int(node.parent.get("start", 1)) + len(node.find_previous_siblings("li")))
        if not isinstance(node, NavigableString):
            assert node.name in {*BLOCKS, *STYLES, "a"}
        elif not isinstance(node, Comment):
            names = [each.name for each in node.parents]
            kinds = {"pre": "code", "td": "cell", "th": "cell"}
            kinds |= dict.fromkeys(("h3", "h4", "h5", "h6"), "heading")
            block = next((kinds[name] for name in names if name in kinds), "text")
            styles = {STYLES[name] for name in names if name in STYLES and block != "code"}
            styles = styles if "$" not in text and "\\" not in text else styles - {"code"}
            link = next((each["href"] for each in node.parents if each.name == "a"), "")
            shown += [(each, styles, link, names.count("li"), block) for each in squeezed(node)]
    return shown


def check_reply(text):
    page = rendered(f"{rewritten(text)}\n\n## Next")
    assert page.find_all("h2")[-1].extract().string == "Next"
    assert in_page(page, text) == in_window(text), text


def check_typed(text):
    page = rendered(f"{typed(text)}\n\n## Next")
    assert page.find_all("h2")[-1].extract().string == "Next"
    assert {tag.name for tag in page.find_all()} <= {"p", "br", "pre", "code"}, text
    lines = [[*filter(None, map(squeezed, each.split("\n")))] for each in (page.get_text(), text)]
    assert lines[0] == lines[1], text


def check_chat(text):
    chat = Chat(title=text, system_prompt=f"a{text}")
    others = [Document(text, text), replace(noise(0), name=text)]
    calls = [ToolCall("1", text, text), ToolResult("1", text)]
    for role, parts in (
        ("user", make_parts(text, others=others)),
        ("assistant", make_parts(text, text, calls)),
        ("user", make_parts("The end.")),
    ):
        chat.add(ChatMessage(role=role, parts=parts, parent_id=chat.leaf_id))
    page = rendered("\n\n".join(exporting._markdown(chat)))
    assert [squeezed(each.get_text()) for each in page("h1")] == [squeezed(text)], text
    speakers = [each.string for each in page("h2", recursive=False)]
    assert speakers == ["System prompt", "You", "Assistant", "You"], text
    assert {tag.name for tag in page.find_all()} <= {*BLOCKS, *STYLES, "a", "h1", "h2", "img"}
    assert [image["src"] for image in page("img")] == [others[1].data_url], text
    paragraphs = [squeezed(each.get_text()) for each in page("p", recursive=False)]
    assert {squeezed(f"Attached: {text}"), squeezed(f"Tool call to {text}:")} <= {*paragraphs}
    assert paragraphs[-1] == "Theend."


@pytest.mark.parametrize("check", [check_reply, check_typed, check_chat])
def test_text_that_looks_like_markup_stays_as_the_window_shows_it(check):
    for text in REPORTED:
        check(text)


@pytest.mark.parametrize(
    ("check", "texts"), [(check_reply, 2000), (check_typed, 1000), (check_chat, 200)]
)
def test_random_text_stays_as_the_window_shows_it(check, texts):
    for seed in range(texts):
        check(random_text(seed))


def test_a_line_may_have_any_number_of_links():
    line = " ".join(f"[a](https://example.com/{number})" for number in range(2000))
    assert rewritten(line) == line


def test_sources_stay_text(monkeypatch):
    for text in REPORTED:
        monkeypatch.setattr(exporting, "cited", lambda *_, text=text: [(text, [text])])
        page = rendered("\n".join(exporting._sources(None, None)))
        assert [tag.name for tag in page.find_all()] == ["ul", "li", "ul", "li"]
        assert squeezed(page.get_text()) == 2 * squeezed(text)


def test_an_ordinary_reply_keeps_its_source():
    reply = (
        "It's **easy**: call `sort()` on *my_list*, if a < b & 2 * 3 -> 6 [1]. It costs $5!\n\n"
        "1. First, $x^2$\n   - [x] and [this](https://example.com/a?b=1&c=2)\n"
        "2. C# at C:\\Users\n\n"
        "```python\nif a<b:\n\n    print('*')\n```\n\n"
        "| Name | g |\n| --- | --: |\n| Earth<br>now | -9.8 |\n\n> See <https://example.com>."
    )
    assert rewritten(reply) == reply


def test_a_question_keeps_its_lines_and_its_indentation():
    assert typed("Why is it slow?\nIt's 3.5 s.\n\nThanks!") == (
        "Why is it slow?  \nIt's 3.5 s.\n\nThanks!"
    )
    assert typed("if a:\n    b()") == "```\nif a:\n    b()\n```"
