"""What is shown is what was written, and no text holds the window."""

import random
import re
import threading
from functools import partial

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PySide6.QtCore import Qt

from tests.support.markdown import drawn, pump
from tokenglass.core.messages import make_parts
from tokenglass.core.worker_process import NoAnswer, Worker
from tokenglass.store.records import Chat, ChatMessage
from tokenglass.ui.markdown import highlight, stream, typesetting
from tokenglass.ui.markdown.parser import parse

PICTURE = "\N{OBJECT REPLACEMENT CHARACTER}"
SYNTAX = [
    *'\n\n\n  \t*_`|$\\[]()<>#~!&;:"-+=',
    *(
        "\n\n",
        "**",
        "```",
        "\n```",
        "\n```md\n",
        "\n```py ",
        "~~~",
        "$$",
        "\\(",
        "\\)",
        "\\[",
        "\\]",
    ),
    *("\n- ", "\n  - ", "\n> ", "\n7. ", "\n2) ", "\n# ", "\n---\n", "    ", "\n|-|-|\n", " | "),
    *("](", "![", "http://a.org/%41", "&amp;", "&#65;", "\r", "\0", "\ufdd0", "\ufdd2", "\u2029"),
    *("- " * 12, ">" * 25),
]
WORDS = ["a", "word ", "B7", "42", "é", "語", "א"]
texts = st.lists(st.sampled_from(SYNTAX) | st.sampled_from(WORDS), max_size=60).map("".join)


def assert_all_on_show(text, view):
    """A formula's letters are in its picture, and a link's address shows on hovering."""
    sources = iter(
        run.text
        for unit in view._writer.units
        for run in unit.runs
        if run.latex and view._writer._formulas.picture(run) is not None
    )
    on_show = iter(re.sub(PICTURE, lambda _: next(sources), view.toPlainText()))
    missing = [letter for letter in text if letter.isalnum() and letter not in on_show]
    assert not missing


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    texts.filter(lambda text: not re.search(r"\]\(\s*<?http", text)), st.sampled_from([10**9, 9])
)
def test_every_letter_and_digit_is_on_show_in_order(shown, text, step):
    assert_all_on_show(text, shown(text, step))


@pytest.mark.parametrize("seed", range(12))
def test_long_texts_lose_nothing_where_they_are_settled_or_split(shown, monkeypatch, seed):
    for limit in ("SETTLE_BEYOND", "LONGEST_TAIL", "LONGEST_LINE", "LONGEST_CODE_LINE"):
        monkeypatch.setattr(stream, limit, getattr(stream, limit) // 25)
    noise = random.Random(seed)
    pieces = noise.sample([each for each in SYNTAX if each != "]("], 12) + WORDS
    text = "".join(noise.choices(pieces, k=500))
    assert_all_on_show(text, shown(text, noise.choice([7, 50, 10**9])))


@pytest.mark.parametrize(
    "text",
    [
        *("5*6*7", "a*b*c", "2**3**4", "(a+b)*(c+d)*2", "x*[1]*y", "__init__.py and __main__"),
        *("&lt;b&gt; &#65;", '![a *b*](http://a.org/é "t")', "http://a.org/%41", "$ 5 and $ 10"),
        *("5 $ or 10 $", "$ ls $ cd"),
    ],
)
def test_these_stay_as_written(shown, text):
    assert shown(text).toPlainText() == text


@pytest.mark.parametrize(
    ("text", "bold"),
    [
        ("**「重要」**です", "「重要」"),
        ("これは**重要。**です", "重要。"),
        ("**(중요)**입니다", "(중요)"),
        ("un**believ**able", "believ"),
        ("the **5**th", "5"),
        ("**5*6*7**", "5*6*7"),
    ],
)
def test_bold(text, bold):
    (line,) = parse(text).units
    assert [run.text for run in line.runs if "strong" in run.styles] == [bold]


@pytest.mark.parametrize("step", [10**9, 5])
@pytest.mark.parametrize(
    ("written", "markers"),
    [
        ("3. 2. 1.", "3. 2. 1."),
        ("2024. 2024. 2024.", "2024. 2024. 2024."),
        ("1) 1) 1)", "1) 2) 3)"),
        ("2. 1. 1.", "2. 1. 1."),
        ("1. " * 30 + "07.", "1. " * 30 + "07."),
    ],
)
def test_list_numbers(shown, written, markers, step):
    view = shown("".join(f"{marker} an item of the list\n" for marker in written.split()), step)
    assert re.findall(r"\t(.*)\t", view.toPlainText()) == markers.split()


def test_task_boxes(shown):
    assert shown("- [x] done\n- [ ] open").toPlainText() == "\t☑\tdone\n\t☐\topen"


@pytest.mark.parametrize(
    "nesting", ["".join("  " * n + "- in\n" for n in range(40)), "> " * 60 + "in"]
)
def test_text_after_deep_nesting_is_kept(shown, nesting):
    text = shown(f"{nesting}\n\nAfter.").toPlainText()
    assert text.endswith("\nAfter.") and text.count("in") == nesting.count("in")


def test_table_cells_are_whole():
    rows = ["`a|b` | c", "-|-", "$|x|$ | `x || y`", "one<br>two | `<br>`", "1 | 2 | 3", r"a\|b | `"]
    cells = [
        ["".join(run.text for run in cell) for cell in row.cells]
        for row in parse("\n".join(rows)).units
    ]
    assert cells == [
        ["a|b", "c"],
        ["$|x|$", "x || y"],
        ["one\u2028two", "<br>"],
        ["1", "2 | 3"],
        ["a|b", "`"],
    ]


def test_the_sections_of_a_long_table_line_up(shown):
    view = shown("| n | word |\n|-|-|\n" + "".join(f"| {n} | {'a' * n} |\n" for n in range(50)), 40)
    sections = view.document().rootFrame().childFrames()
    first, *others = (each.format().columnWidthConstraints() for each in sections)
    assert sum(each.rows() for each in sections) == 51 and first and others == [first] * 2


@pytest.mark.parametrize("step", [10**9, 7])
def test_a_markdown_block_can_hold_a_fence(shown, step):
    inside = "# Title\n\n```sh\n" + "echo a line of the script\n" * 30 + "```\nMore."
    view = shown(f"```markdown\n{inside}\n```\nAfter.", step)
    assert (len(view.code_buttons), view._code(0)) == (1, inside)
    assert view._writer.units[-1].kind == "text"


@pytest.mark.parametrize("margin", ["", "> ", "- "])
def test_a_long_line_of_code_is_copied_whole(shown, margin):
    code = "[" + '{"key": "a, b", "n": 12}, ' * 200 + "x" * 2000 + "]"
    indent = margin.replace("-", " ")
    view = shown(f"{margin}```json\n{indent}{code}\n{indent}```", 90)
    assert view._code(0) == code and max(len(unit.text) for unit in view._writer.units) < 900


@pytest.mark.parametrize(
    ("text", "is_mirrored"), [("- שלום a", True), ("# 1. مرحبا", True), ("a שלום", False)]
)
def test_lines_follow_their_first_letter(shown, text, is_mirrored):
    view = shown(text)
    style = view.document().firstBlock().blockFormat()
    assert (style.layoutDirection() == Qt.LayoutDirection.RightToLeft) == is_mirrored
    assert style.leftMargin() == 0


@pytest.mark.parametrize("text", ["$ y $", "$ x^2 + 1 $", r"$\text{速度}$", r"$$x \tag{1}$$"])
def test_these_formulas_are_drawn(shown, text):
    assert shown(text).toPlainText() == PICTURE


@pytest.mark.parametrize(
    ("latex", "same_as"),
    [(r"a\\[6pt]b", r"a\\b"), ("5% x", r"5\% x"), (r"x\tag{1}", r"x\qquad\text{(1)}")],
)
def test_latex_that_the_typesetter_misreads_is_rewritten(latex, same_as):
    assert typesetting.typeset(latex, True, 17) == typesetting.typeset(same_as, True, 17)


def test_letters_that_the_math_font_lacks_are_given_to_qt():
    assert ">速度</text>" in typesetting.typeset(r"v_{\text{速度}}", False, 17)


def test_a_formula_that_is_too_deep_or_too_slow_shows_its_source(shown, monkeypatch):
    monkeypatch.setattr(typesetting, "MOST_SECONDS", 0.05)
    fraction = "$$" + r"\frac{1}{1+" * 14 + "1" + "}" * 14 + "$$"
    brackets = "$$" + r"\left(" * 40 + "1" + r"\right)" * 40 + "$$"
    with pytest.raises(NoAnswer):
        typesetting.typeset(brackets[2:-2], True, 17)
    for text in (fraction, brackets):
        assert shown(f"{text}\n\nAfter.").toPlainText() == f"{text}\nAfter."


def colours(code, language):
    return {run.colour for line in highlight.highlight(code, language) for run in line.runs}


def test_a_lexer_that_backtracks_without_end_leaves_the_code_plain(monkeypatch):
    monkeypatch.setattr(highlight, "_resting_until", {})
    with monkeypatch.context() as patch:
        patch.setattr(highlight, "_lex", partial(re.sub, "(a+)+b"))
        patch.setattr(highlight, "MOST_SECONDS", 0.05)
        (line,) = highlight.highlight("a" * 99 + "\n", "python")
    assert [(run.text, run.colour) for run in line.runs] == [("a" * 99, "")]
    assert colours("import os\n", "python") == {""}
    assert "keyword" in colours("return 0;\n", "c")


@pytest.mark.parametrize("step", [10**9, 1])
def test_the_gui_thread_never_waits_for_a_worker(shown, monkeypatch, step):
    threads = []
    call = Worker.call

    def spy(*arguments):
        threads.append(threading.current_thread())
        return call(*arguments)

    monkeypatch.setattr(Worker, "call", spy)
    view = shown("$x^3$\n\n> ~~~html\n> <script>var a</script>\n\nAfter.", step)
    assert "keyword" in {run.colour for unit in view._writer.units for run in unit.runs}
    assert threads and threading.main_thread() not in threads


def test_a_text_that_changes_while_its_code_is_being_coloured(qtbot, monkeypatch):
    go_on = threading.Event()
    monkeypatch.setattr(highlight.WORKER, "call", lambda *_: go_on.wait() and [])
    qtbot.addWidget(view := drawn(""))
    try:
        view.show_text("```c\nold")
        assert not view.is_drawn
        pump(view, "New.")
    finally:
        go_on.set()
    pump(view, "New.\n```c\na")
    assert view.toPlainText() == "New.\nc\na"


def test_a_long_message_is_drawn_in_turns_and_again_when_it_is_rewrapped(qtbot):
    text = "A paragraph with **bold** words.\n\n" * 3000
    qtbot.addWidget(view := drawn(""))
    view.show()
    for change in (lambda: view.show_text(text), lambda: view.resize(500, view.height())):
        change()
        assert len(view._writer.units) < 3000
        pump(view, text)
        assert view.toPlainText().count("bold") == 3000


def test_a_fault_in_drawing_leaves_the_plain_text(qtbot, monkeypatch):
    monkeypatch.setattr(stream, "parse", lambda _: 1 / 0)
    qtbot.addWidget(view := drawn("**a**\n\nb"))
    assert view.toPlainText() == "**a**\n\nb"


def test_a_chat_whose_drawing_ended_the_last_start_is_not_opened(launch, tiny_folder, home):
    app = launch(tiny_folder, max_tokens=2)
    app.ask("Hi")
    app.wait(lambda: not (home / "starting").exists())
    app.close()
    (home / "starting").touch()
    again = launch()
    again.wait(lambda: "“Hi” was being drawn" in again.problems)
    assert not again.chat.messages and len(again.window.sidebar.items) == 1


def test_all_of_a_long_question_can_be_shown(launch):
    app = launch()
    text = "".join(f"line {number}\n" for number in range(900))
    with app.state.chats.changing() as session:
        session.new_chat = Chat()
        session.add(ChatMessage(role="user", parts=make_parts(text)))
    app.click(app.view.more)
    app.wait(lambda: app.view.rest.is_drawn)
    assert app.view.body.toPlainText() + app.view.rest.toPlainText() == text


@pytest.mark.parametrize("step", [7, 10**9])
def test_the_rest_of_very_many_lines_is_shown_whole_in_few_pieces(shown, monkeypatch, step):
    monkeypatch.setattr("tokenglass.ui.markdown.stream.MOST_UNITS", 20)
    text = "".join(f"line {number}\n" for number in range(600))
    view = shown(text, step)
    assert "".join(view.toPlainText().split()) == "".join(text.split())
    assert view.document().blockCount() < 150
