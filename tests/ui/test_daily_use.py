"""Small things that a day's use of the window needs."""

from PySide6.QtCore import Qt

from tests.support.pictures import noise
from tests.support.window import LONG_ANSWER
from tokenglass.core.events import LoadProgress
from tokenglass.core.messages import Text
from tokenglass.core.settings import ModelRef
from tokenglass.ui.sharing.markup import Markup
from tokenglass.ui.state import overall_progress
from tokenglass.ui.widgets.files import FileDialog


def test_the_prompt_is_read_while_it_is_typed(app):
    app.wait(lambda: app.state.model.info)
    app.qtbot.keyClicks(app.window.composer.box, "Tell me, in a few short words, what gravity ")
    app.wait(lambda: app.window.strip.phase.text().startswith("Read ahead"))
    stats = app.ask("is.").generation.stats
    assert stats.ahead_tokens > 30 and stats.prefilled_tokens < 15


def test_a_queued_message_follows_the_reply_unless_that_is_stopped(app):
    app.send("What is gravity?")
    app.send("Why?")
    assert app.window.composer.queued.isVisible()
    app.wait(lambda: len(app.chat.branch()) == 4)
    app.finish()
    assert app.chat.branch()[2].text == "Why?" and not app.chat.draft
    app.send(LONG_ANSWER)
    app.send("More")
    app.state.draft.stop_reply()
    app.finish()
    app.qtbot.wait(20)
    assert app.chat.draft == "More" and not app.state.conversation.pending


def test_editing_a_queued_message_holds_it(app):
    app.send(LONG_ANSWER)
    app.send("Why")
    app.qtbot.keyClicks(app.window.composer.box, " no")
    assert not app.window.composer.queued.isVisible()
    app.finish()
    app.qtbot.wait(20)
    assert app.chat.draft == "Why no" and len(app.chat.branch()) == 2


def test_arabic_is_typed_from_the_right(app):
    box = app.window.composer.box
    for text, is_on_the_right in (("مرحبا", True), ("Hello", False)):
        box.setPlainText(text)
        box.moveCursor(box.textCursor().MoveOperation.End)
        assert (box.cursorRect().x() > box.width() / 2) == is_on_the_right


def test_a_notice_leaves_the_top_of_a_page_free(app):
    window = app.window
    window.show_page(window.tools)
    app.state.notices.report_mistake("Something went wrong.")
    app.qtbot.wait(20)
    title, notice = (e.mapTo(window, e.rect().center()) for e in (window.tools.back, window.banner))
    assert notice.y() > title.y() + window.pages.height() / 2


def test_both_versions_get_a_follow_up_from_their_own_model(app, tiny_folder):

    first, page = app.ask("What is gravity?"), app.window.compare
    app.state.conversation.regenerate_with(
        first, ModelRef(str(tiny_folder)), app.state.decoding.value
    )
    app.finish()
    earlier = [side.reply for side in page.sides]
    app.qtbot.keyClicks(page.next_question, "Why?")
    app.qtbot.keyClick(page.next_question, Qt.Key.Key_Return)
    app.wait(lambda: page.sides[1].reply is not earlier[1])
    app.finish()
    for side, before in zip(page.sides, earlier, strict=True):
        *_, answered, question, reply = app.chat.path_to(side.reply.id)
        assert answered is before and question.text == "Why?"
        assert reply.generation.model == before.generation.model and reply.generation.stats


def test_a_blind_model_goes_on_once_the_pictures_are_left_out(app):
    app.ask("Hi")
    app.chat.branch()[0].parts = (noise(1), Text("Hi"))
    app.ask("What is gravity?")
    assert "can't be sent" in app.problems
    app.click(app.window.notes.leave_out)
    app.state.draft.send()
    app.finish()
    assert app.reply.text.startswith("Gravity") and app.chat.branch()[0].pictures


def test_notices_move_nothing_and_typing_in_the_list_goes_to_the_message(app):
    app.ask("Hi")
    window = app.window
    top = window.transcript.mapTo(window, window.transcript.rect().topLeft())
    for problem in ("One", "Two", "Three"):
        app.state.notices.problem.emit(problem)
    app.wait(lambda: not window.banner.visibleRegion().isEmpty())
    assert window.transcript.mapTo(window, window.transcript.rect().topLeft()) == top
    app.click(window.banner.dismiss)
    assert window.banner.messages == ["One", "Two"]
    window.sidebar.chats.setFocus()
    app.qtbot.keyClick(window.sidebar.chats, "w")
    assert app.chat.draft == "w" and window.composer.box.hasFocus()
    app.press("Ctrl+Shift+P")
    app.pick(window.command_palette, "dark")
    assert app.state.settings.theme == "dark"


def test_code_is_saved_under_its_languages_suffix(shown, tmp_path, monkeypatch):
    monkeypatch.setattr(FileDialog, "last_folder", tmp_path)
    monkeypatch.setattr(FileDialog, "exec", lambda _: True)
    for language, name in (("python", "code.py"), ("../nothing", "code.txt")):
        shown(f"```{language}\nx = 'é'\n```").code_buttons[0].save.click()
        assert (tmp_path / name).read_text("utf-8") == "x = 'é'\n"


def test_a_wide_table_is_printed_in_parts(shown):
    table = "\n".join("|".join(row) for row in ("abcdefg", "-------", "1234567"))
    (html,) = Markup(most_columns=4).of(shown(table)._stream.units)
    assert html.count("<table") == html.count(">a<") == 2 and html.count(">7<") == 1


def test_one_bar_runs_through_every_step(monkeypatch):
    clock = [0]
    monkeypatch.setattr(overall_progress, "monotonic", lambda: clock[0])
    overall, shown = overall_progress.OverallProgress(), []
    steps = [LoadProgress("Downloading", n * 10**8, 10**9, True, 10**8) for n in range(1, 11)]
    steps += [LoadProgress("Verifying a", 1, 2), LoadProgress("Reading the tokenizer")]
    for step in [*steps, *(LoadProgress("Repacking", n, 4) for n in range(4))]:
        clock[0] += 1
        shown.append(overall.follow(step))
    shares = [each.done for each in shown]
    assert shares == sorted(shares) and shares[0] < 100 < 800 < shares[-1]
    assert shown[0].amount == "95.4 MiB of 954 MiB · about 16 s left"
    assert {each.step for each in shown} == {"Downloading", "Getting the model ready"}
    clock[0] += 30
    assert overall.follow(LoadProgress("Starting")).amount == "nearly done"
