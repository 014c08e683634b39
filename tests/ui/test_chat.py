"""The real window and thread, with the real model."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QInputMethodEvent, QTextCursor
from PySide6.QtWidgets import QApplication

from tests.support.window import LONG_ANSWER
from tokenglass.core.settings import ModelOptions
from tokenglass.core.units import split_bytes


def test_type_send_stream_move_a_slider_stop_close_reopen(launch, smol_folder):
    app = launch(smol_folder)
    window, strip = app.window, app.window.strip
    app.send(LONG_ANSWER)
    assert window.loading.isVisible() and "Loading" in strip.phase.text()
    assert app.view.waiting.text() == "Waiting for the model…"

    app.wait(lambda: len(app.view.body.toPlainText()) > 30 and len(strip.sparkline.values) > 1)
    assert "decoding" in strip.phase.text() and float(strip.speed.text()) > 0
    assert window.header.device.text().startswith("CPU") and not window.loading.isVisible()

    app.qtbot.keyClick(window.panel.sliders["repetition_penalty"].slider, Qt.Key.Key_PageUp)
    reply, generation = app.reply, app.reply.generation
    app.wait(lambda: len(generation.settings) == 2)
    moved_at, moved = generation.settings[-1]
    assert moved_at > 0 and moved.repetition_penalty == 1.1
    app.wait_for_tokens(moved_at + 3)

    app.click(window.composer.stop)
    app.finish()
    assert generation.status == "cancelled" and app.view.figures.text().startswith("Stopped")
    assert generation.stats.kv_bytes == 2 * 30 * 3 * 64 * generation.stats.kv_tokens * 2
    assert strip.kv_size.text() == split_bytes(generation.stats.kv_bytes)[0]
    assert strip.prefilled.text() == f"{generation.stats.prompt_tokens} prefilled"
    app.click(app.view.figures)
    assert f"After token {moved_at}" in app.view.details.text()
    shown = app.view.body.toPlainText()
    app.qtbot.keyClicks(window.composer.box, "half a thought")
    app.close()

    again = launch()
    assert again.reply == reply and again.view.body.toPlainText() == shown
    assert again.window.composer.box.toPlainText() == "half a thought"
    assert again.window.panel.sliders["repetition_penalty"].box.value() == 1.1
    again.wait(lambda: again.state.model.info)
    assert again.state.model.info.name == smol_folder.name


def test_follow_up_regenerate_and_copy(app):
    first = app.ask("What is gravity?")
    assert "ravity" in first.text
    second = app.ask("And mass?")
    assert second.generation.stats.reused_tokens == first.generation.stats.kv_tokens
    assert app.window.strip.reused.text() == f"{first.generation.stats.kv_tokens} reused"

    app.click(app.view.regenerate)
    app.finish()
    assert app.reply is not second and app.reply.parent_id == second.parent_id
    assert app.reply.generation.stats.prefilled_tokens == 1 and app.view.version.text() == "2 / 2"
    app.click(app.view.earlier)
    assert app.reply is second
    app.click(app.view.copy)
    assert QApplication.clipboard().text() == second.text


def test_the_reply_limit_applies_in_mid_reply(launch, smol_folder):
    app = launch(smol_folder)
    app.send(LONG_ANSWER)
    app.wait_for_tokens(3)
    app.window.panel.sliders["max_tokens"].box.setValue(2)
    app.finish()
    assert app.reply.generation.status == "length" and app.reply.generation.stats.reply_tokens < 100


def test_each_chat_has_its_own_system_prompt(app):
    app.click(app.window.panel.more)
    app.qtbot.keyClicks(app.window.panel.system_prompt, "Be brief.")
    app.send("Hi")
    assert app.state.conversation.pending.request.messages[0].text == "Be brief."
    first = app.chat
    app.press("Ctrl+N")
    assert app.window.panel.system_prompt.toPlainText() == ""
    app.open_chat(first)
    assert app.window.panel.system_prompt.toPlainText() == "Be brief."


def test_stop_during_a_long_prefill(app):
    app.send("word " * 4000)
    app.wait(lambda: "prefill" in app.window.strip.phase.text())
    app.press("Esc")
    app.finish()
    generation = app.reply.generation
    assert generation.status == "cancelled" and generation.stats.prefilled_tokens < 4000


def test_text_goes_to_its_own_chat_after_a_switch_or_a_delete(launch, smol_folder):
    app = launch(smol_folder)
    app.send(LONG_ANSWER)
    app.wait_for_tokens(2)
    story, told = app.chat, app.reply
    app.click(app.window.sidebar.new_chat)
    app.send("What is gravity?")
    other = app.chat
    length = len(told.text)
    app.wait(lambda: len(told.text) > length + 10 and app.view.body.toPlainText())
    assert told.generation.status == "writing"  # both are answered at once
    assert "Gravity".startswith(app.view.body.toPlainText()[:7]) and "Gravity" not in told.text

    app.open_chat(story)
    assert app.view.body.toPlainText()
    app.window.sidebar.delete.trigger()
    assert not app.chat.messages and list(app.window.sidebar.items) == [other.id]
    app.open_chat(other)
    app.wait_for_tokens(3)
    assert app.reply.text.startswith("Gravity")
    app.close()
    assert list(launch().window.sidebar.items) == [other.id]


def test_an_overlong_message_is_refused_and_the_draft_is_kept(launch, tiny_folder):
    app = launch(tiny_folder)
    app.send("x" * 1000)
    app.finish()
    assert "1,019 tokens" in app.problems and "512" in app.problems
    assert app.window.composer.box.toPlainText() == "x" * 1000
    assert not app.chat.messages and not app.window.sidebar.items


def test_left_out_turns_are_marked(launch, tiny_folder):
    app = launch(tiny_folder, context=128, max_tokens=4)
    mark = app.window.transcript.cut_mark
    app.ask("a" * 60)
    assert not mark.isVisible()
    app.ask("b" * 60)
    assert mark.isVisible() and "first 2 messages" in mark.text()


def test_a_failed_load_says_why_and_gives_the_message_back(launch, tmp_path):
    app = launch()
    app.state.model.load(ModelOptions(model=str(tmp_path)))
    app.state.conversation.send("Hello")
    app.wait(lambda: app.problems)
    assert "no config.json" in app.problems and app.window.welcome.isVisible()
    assert app.window.composer.box.toPlainText() == "Hello"


def test_out_of_memory_keeps_the_partial_reply_and_the_app_goes_on(app, monkeypatch):
    from tokenglass.runners.fast import FastRunner

    app.wait(lambda: app.state.model.info)
    forward, passes = FastRunner.forward, []

    def fail_once(*arguments, **options):
        passes.append(1)
        if len(passes) == 4:
            raise MemoryError
        return forward(*arguments, **options)

    monkeypatch.setattr(FastRunner, "forward", fail_once)
    assert app.ask("What is gravity?").text.startswith("Gravity")
    assert app.view.error.isVisible() and "Lower the context" in app.view.error.text()
    assert app.ask("Go on.").generation.status in ("stop", "length")


def test_a_model_without_a_template_is_labelled(launch):
    app = launch("distilbert/distilgpt2")
    app.wait(app.window.notes.about_model.isVisible)
    assert "no chat template" in app.window.notes.about_model.text()
    assert (
        "fast runners are off, because it doesn't know the gpt2"
        in app.window.notes.about_model.text()
    )


def test_enter_that_confirms_a_composition_does_not_send(launch, tiny_folder):
    app = launch(tiny_folder)
    box = app.window.composer.box
    box.setPlainText("x")
    QApplication.sendEvent(box, QInputMethodEvent("にほん", []))
    app.qtbot.keyClick(box, Qt.Key.Key_Return)
    assert not app.chat.messages
    commit = QInputMethodEvent()
    commit.setCommitString("日本")
    QApplication.sendEvent(box, commit)
    app.qtbot.keyClick(box, Qt.Key.Key_Return, Qt.KeyboardModifier.ShiftModifier)
    app.qtbot.keyClick(box, Qt.Key.Key_Return)
    assert app.chat.branch()[0].text == "日本\nx"


def test_position_and_selection_stay_while_a_reply_streams(launch, smol_folder):
    app = launch(smol_folder)
    bar = app.window.transcript.verticalScrollBar()
    app.send("\n" * 60 + LONG_ANSWER + " " * 40)
    app.window.transcript.views[app.reply.parent_id].more.click()
    app.wait(lambda: len(app.view.body.toPlainText()) > 12)
    app.wait(lambda: bar.value() == bar.maximum() > 0)
    cursor = app.view.body.textCursor()
    cursor.setPosition(2)
    cursor.setPosition(9, QTextCursor.MoveMode.KeepAnchor)
    app.view.body.setTextCursor(cursor)
    selected, height = cursor.selectedText(), bar.maximum()
    bar.setValue(40)
    app.wait(lambda: bar.maximum() > height)
    assert bar.value() == 40 and app.view.body.textCursor().selectedText() == selected

    bar.setValue(height := bar.maximum())
    app.wait(lambda: bar.maximum() > height)
    assert bar.value() == bar.maximum()
