import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PySide6.QtCore import QPoint, Qt, QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QApplication

from tests.support.markdown import pump
from tokenglass.ui.markdown import stream
from tokenglass.ui.markdown.parser import parse

SENTENCE = "A sentence with **bold**, `code`, 🦩 and a [link](https://example.org). "
BLOCKS = [
    SENTENCE * 3,
    "line one\nline *two*\nline three\nline four\n" * 3,
    "# Heading",
    "For $5 or $10, $x_1 * y_2 * z$ holds:\n$$\na\n- b\n= c\n$$",
    "Underlined\n=====",
    "---",
    "> quoted\n> more",
    "- one\n- two\n  - nested\n- three\n" * 4,
    "1. first\n1. second\n1. third\n" * 5,
    '```python\ndef f():\n    """Doc\n\n    more\n    """\n\n' + "    x = 1  # one\n" * 30 + "```",
    "1. Run:\n\n   ```sh\n" + "   echo hi\n" * 30 + "   ```\n2. Done",
    "| a | b |\n|---|--:|\n| 1 | **2** |\n| 3 | 4 |\n| 5 | 6 |",
    "| a | b |\n|---|---|\n" + "".join(f"| row {n} | some words |\n" for n in range(40)),
    "1. Outer\n" + "   1. inner, with some words\n      and more\n" * 20 + "1. Next",
]


def links(text):
    return [run.link for unit in parse(text).units for run in unit.runs if run.link]


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(BLOCKS), min_size=1, max_size=8), st.integers(3, 60))
def test_streaming_ends_in_the_same_document_as_one_pass(shown, blocks, step):
    text = "\n\n".join(blocks)
    streamed, whole = shown(text, step), shown(text)
    assert streamed._writer.units == whole._writer.units
    assert streamed.toPlainText() == whole.toPlainText()
    assert streamed.height() == whole.height()
    assert len(streamed.code_buttons) == text.count("```") // 2


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("ab \n\r\t`*|->#1.[]()🦩\0", max_size=80), st.integers(1, 9))
def test_any_text_streams_like_one_pass(shown, text, step):
    assert shown(text, step).toPlainText() == shown(text).toPlainText()


@pytest.mark.parametrize(
    "text",
    [
        "<waves> List<int>",
        '<img src="http://127.0.0.1/x.png">',
        "![](file:///x)",
        "![cat](https://example.org/cat.png)",
        "[run](javascript:alert(1))",
        "<script>alert(1)</script>",
    ],
)
def test_markup_is_shown_as_text(shown, text):
    view = shown(text)
    assert view.toPlainText() == text
    assert not any(style.isImageFormat() for style in view.document().allFormats())


def test_only_web_and_mail_addresses_are_links():
    text = (
        "[a](file:///x) [b](smb://h/x) main.py ftp://h [c](mailto:a@example.org) http://example.org"
    )
    assert links(text) == ["mailto:a@example.org", "http://example.org"]


def test_a_link_opens_on_a_click_and_not_before(shown, qtbot, monkeypatch):
    opened = []
    monkeypatch.setattr(QDesktopServices, "openUrl", opened.append)
    view = shown("[a link to follow](https://example.org)")
    view.show()
    assert opened == []
    qtbot.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=QPoint(20, 8))
    assert opened == [QUrl("https://example.org")]


def test_code_is_coloured_and_copied_exactly(shown):
    code = "def f():\n\treturn '<b>'  # 🦩\n\nf()"
    view = shown(f"```python\n{code}\n```\n\n```nonsense\nsecond\n```", step=3)
    assert {run.colour for run in view._writer.units[2].runs} >= {"keyword", "string", "muted"}
    for button, expected in zip(
        (each.copy for each in view.code_buttons), (code, "second"), strict=True
    ):
        button.click()
        assert QApplication.clipboard().text() == expected


def test_copy_buttons_follow_their_cards_when_the_text_is_replaced(shown):
    cards = "```\none\n```\n\n```\ntwo\n```"
    replaced, fresh = shown(cards), shown(f"First:\n\n{cards}")
    replaced.show()
    fresh.show()
    pump(replaced, f"First:\n\n{cards}")
    assert [each.y() for each in replaced.code_buttons] == [each.y() for each in fresh.code_buttons]


def test_tables_and_lists(shown):
    view = shown("3. a\n4. b\n   - c\n\n| x | y |\n|---|---|\n| 1 | 2 |", step=1)
    assert [unit.marker for unit in view._writer.units[:3]] == ["3.", "4.", "◦"]
    (table,) = view.document().rootFrame().childFrames()
    assert table.cellAt(1, 1).firstCursorPosition().block().text() == "2"


@pytest.mark.parametrize(
    "text",
    [
        (SENTENCE * 3 + "\n\n") * 100,
        (SENTENCE + "\n") * 300,
        f"1. {SENTENCE}\n" * 300,
        "```python\n" + "total = compute(total, 'text')\n" * 500,
        "- Like so:\n  ```python\n" + "  total = compute(total, 'text')\n" * 500,
        "1. Outer\n" + f"   - {SENTENCE}\n" * 200,
        f"> {SENTENCE}\n" * 200,
        "| Name | Value |\n|---|---|\n" + "| something | **12345** |\n" * 200,
    ],
    ids=["paragraphs", "lines", "list", "code", "code in a list", "nested list", "quote", "table"],
)
def test_an_update_does_as_little_at_the_end_as_at_the_start(shown, monkeypatch, text):
    view, parsed, rewritten = shown(""), [], []
    monkeypatch.setattr(stream, "parse", lambda tail: parsed.append(len(tail)) or parse(tail))
    view.document().contentsChange.connect(lambda _, __, added: rewritten.append(added))
    for end in range(80, len(text), 80):
        pump(view, text[:end])
    assert max(parsed) < 800 and max(rewritten) < (800 if text.startswith("|") else 400)


@pytest.mark.parametrize("phrase", ["A short sentence. ", "word ", "日本語の文。"])
def test_an_endless_paragraph_is_broken_up_and_loses_no_word(shown, phrase):
    text = phrase * (12_000 // len(phrase))
    lines = shown(text, step=100).toPlainText().split("\n")
    assert max(map(len, lines)) < 3200 and "".join("".join(lines).split()) == "".join(text.split())


PICTURE = "\N{OBJECT REPLACEMENT CHARACTER}"


@pytest.mark.parametrize(
    "text",
    ["$5 and $10", "from $5-$10", "5$ or 10$", "US$5, US$7", "$HOME/$USER", r"$\frac{1$", "$$"],
)
def test_money_and_broken_latex_stay_text(shown, text):
    assert shown(text).toPlainText() == text


@pytest.mark.parametrize("latex", ["$x^2$", r"\(a_1\)", r"$$\sum_i x_i$$", "\\[\na\n- b\n\\]"])
def test_latex_is_drawn_but_not_in_code(shown, latex):
    assert shown(f"So\n{latex}\nfor $5", step=1).toPlainText() == f"So\n{PICTURE}\nfor $5"
    assert PICTURE not in shown(f"`{latex.split()[0]}`\n```\n{latex}\n```").toPlainText()


def test_a_long_environment_that_begins_beside_its_opener_is_drawn_as_it_streams(shown):
    rows = "y &= a + b + c + d + e + f + g + h \\\\\n" * 10
    latex = f"$$\\begin{{aligned}}\n{rows}z &= 1\n\\end{{aligned}}$$"
    assert shown(latex, step=20).toPlainText() == shown(latex).toPlainText() == PICTURE
