"""The window around the chat: welcome, presets, sidebar, themes, access, faults on disk."""

import json
from dataclasses import replace

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QAccessible, QFont, QTextDocument
from PySide6.QtWidgets import QApplication, QLabel, QLineEdit, QWidget

from tests.support.stand_in import saying
from tokenglass.core.errors import Cancelled
from tokenglass.core.settings import Decoding, ModelOptions
from tokenglass.ui.library.model_dialog import ModelDialog
from tokenglass.ui.shell.application import lock_home
from tokenglass.ui.widgets.theme import colour

MARKUP = "<waves> List<int> <img src=x> & more"


def test_the_welcome_page_offers_a_small_model_and_keeps_an_early_message(launch, monkeypatch):
    app, asked = launch(), []

    def download(_, options, report, cancel):
        asked.append(options)
        cancel.wait()
        raise Cancelled

    monkeypatch.setattr("tokenglass.backends.opening.Opener.fetch", download)
    welcome = app.window.welcome
    app.wait(welcome.cards[0].isVisible)
    small = next(card for card in welcome.cards if "360M-Instruct" in card.title.text())
    app.send("Hi")
    assert "Choose a model" in app.problems and app.chat.draft == "Hi"
    app.click(small.button)
    app.wait(lambda: asked)
    assert asked[0].model == "HuggingFaceTB/SmolLM2-360M-Instruct" and not app.problems
    app.click(app.window.loading.cancel)
    assert welcome.isVisible()


def test_any_folder_opens_through_the_dialog(launch, tiny_folder):
    app = launch()
    app.press("Ctrl+O")
    dialog = app.window.findChild(ModelDialog)
    app.click(dialog.confirm)
    assert "Name a model" in dialog.problem.text()
    dialog.name.setText(str(tiny_folder))
    dialog.context.setValue(100)
    app.qtbot.keyClick(dialog.name, Qt.Key.Key_Return)
    app.wait(lambda: app.state.model.info)
    assert app.state.model.info.context == 100 and app.window.empty_chat.isVisible()


def test_presets_and_controls_agree(launch):
    app = launch()
    panel = app.window.panel
    panel.preset_menu.aboutToShow.emit()
    precise, _, _, own, *_ = panel.preset_menu.actions()
    assert "Balanced" in panel.preset.text() and not own.isEnabled()
    precise.trigger()
    assert panel.sliders["temperature"].slider.value() == 20 and "Precise" in panel.preset.text()
    panel.sliders["top_k"].slider.setValue(0)
    assert panel.sliders["top_k"].box.text() == "off" and "Custom" in panel.preset.text()
    app.click(panel.greedy)
    assert not panel.sliders["top_p"].isEnabled() and panel.sliders["max_tokens"].isEnabled()
    app.qtbot.keyClicks(panel.seed, "4x2")
    panel.stop_text.setPlainText("END\n\n\\nUser:")
    assert app.state.decoding.value == Decoding(
        greedy=True,
        temperature=0.2,
        top_k=0,
        top_p=0.9,
        min_p=0.1,
        seed=42,
        stop=("END", "\nUser:"),
    )


def test_renaming_and_markup_stays_text(launch, tiny_folder):
    app = launch(tiny_folder, max_tokens=1)
    app.ask(MARKUP)
    sidebar = app.window.sidebar
    question = app.window.transcript.views[app.chat.branch()[0].id]
    tooltip = QTextDocument()
    tooltip.setHtml(sidebar.items[app.chat.id].toolTip())
    assert question.body.toPlainText() == tooltip.toPlainText() == MARKUP
    assert all(
        label.textFormat() == Qt.TextFormat.PlainText or not label.text()
        for label in app.window.findChildren(QLabel)
    )
    sidebar.chats.setFocus()
    app.press("F2")
    editor = sidebar.chats.findChild(QLineEdit)
    app.qtbot.keyClicks(editor, "<b>'; DROP TABLE chats")
    app.qtbot.keyClick(editor, Qt.Key.Key_Return)
    app.wait(lambda: app.chat.title.startswith("<b>"))
    app.close()
    assert launch().window.sidebar.items[app.chat.id].text() == "<b>'; DROP TABLE chats"


def test_lists_keep_the_apps_font_where_the_system_has_its_own(launch):
    app = launch()
    QApplication.setFont(QFont("Courier"), "QAbstractItemView")
    app.window.theme.choose("dark", 100)
    assert QApplication.font(app.window.sidebar.chats).family() == "Inter"


def test_the_theme_follows_the_system_unless_one_is_chosen_and_state_persists(launch):
    app, system = launch(), QApplication.styleHints().colorSchemeChanged
    system.emit(Qt.ColorScheme.Dark)
    assert colour("page").lightness() < 50
    system.emit(Qt.ColorScheme.Light)
    assert colour("page").lightness() > 200
    app.state.settings.restyle("dark", 100)
    system.emit(Qt.ColorScheme.Light)
    app.press("Ctrl+B")
    app.window.resize(1024, 700)
    app.close()
    window = launch().window
    assert window.grab().toImage().pixelColor(400, 100).lightness() < 50
    assert not window.sidebar.isVisible() and window.height() == 700


def test_everything_fits_the_smallest_window_and_has_a_name_and_a_tab_stop(app):
    window = app.window
    window.resize(1024, 640)
    app.click(window.panel.more)
    app.ask("What is gravity?")
    assert window.layout().minimumSize().boundedTo(window.size()) == window.layout().minimumSize()
    window.composer.box.setPlainText("x")
    stops = set()
    for _ in range(60):
        app.qtbot.keyClick(QApplication.focusWidget(), Qt.Key.Key_Tab)
        stops.add(QApplication.focusWidget())
    sliders = [
        each.slider
        for each in window.panel.sliders.values()
        if each.isEnabled() and each.isVisible()
    ]
    needed = {window.composer.send, window.sidebar.chats, app.view.regenerate, *sliders}
    assert needed <= stops
    for stop in filter(QWidget.isVisible, stops):
        assert QAccessible.queryAccessibleInterface(stop).text(QAccessible.Text.Name), stop


@pytest.mark.parametrize("name", ["chats.db", "settings.json"])
def test_a_damaged_file_is_kept_and_named(launch, home, name):
    home.mkdir()
    (home / name).write_bytes(b"not what it should be" * 100)
    app = launch()
    app.wait(lambda: "damaged" in app.problems)
    (kept,) = home.glob("*-damaged-*")
    assert kept.read_bytes() == b"not what it should be" * 100 and str(kept) in app.problems


def test_a_full_disk_is_reported_and_nothing_is_lost(launch, smol_folder, home):
    app = launch(smol_folder, max_tokens=2)
    database = app.state.chats.store._open()
    database.execute("PRAGMA max_page_count = 1")
    app.ask("Hello" + " " * 6000)
    assert "disk is full" in app.problems
    app.answer_next_dialog("Cancel")
    assert not app.window.close()
    database.execute("PRAGMA max_page_count = 100000")
    app.wait(lambda: not app.problems)
    app.close()
    assert launch().chat == app.chat
    assert json.loads((home / "settings.json").read_text())["open_chat"] == app.chat.id


def test_command_line_settings_are_not_remembered(launch):
    app = launch(seed=7, max_tokens=5)
    assert app.window.panel.sliders["max_tokens"].box.value() == 5
    app.window.panel.sliders["top_k"].slider.setValue(3)
    app.close()
    assert launch().state.decoding.value == Decoding(top_k=3)


def test_the_strip_shows_gpu_memory_only_on_a_gpu(launch, tiny_folder):
    app = launch(tiny_folder, max_tokens=2)
    generation = app.ask("Hi").generation
    assert not app.window.strip.gpu.isVisible()
    app.state.model.model.info = replace(app.state.model.info, gpu_weight_bytes=5 * 2**30)
    generation.stats = replace(generation.stats, kv_reserved_bytes=2**27, gpu_free_bytes=2**31)
    app.state.model.changed.emit()
    text = "GPU memory: 5.0 GiB weights · 128 MiB reserved for the cache · 2.0 GiB free"
    assert app.window.strip.gpu.isVisible() and app.window.strip.gpu.text() == text


def test_an_empty_lock_file_does_not_keep_the_window_shut(qapp, home):
    home.mkdir()
    (home / "window.lock").touch()
    assert lock_home(home).isLocked()


def test_a_regenerate_that_finds_no_model_leaves_the_chat_as_it_was(launch, tiny_folder, tmp_path):
    app = launch(tiny_folder, max_tokens=2)
    first = app.ask("One")
    app.ask("Two")
    before = list(app.chat.messages), app.chat.leaf_id
    app.state.model.load(ModelOptions(model=str(tmp_path)))
    app.state.conversation.regenerate(first)
    app.finish()
    assert (list(app.chat.messages), app.chat.leaf_id) == before


def test_a_taller_window_gives_its_room_to_the_chat(app):
    app.window.resize(1400, 1000)
    app.wait(lambda: app.window.side_panel.height() == 1000)
    assert app.window.strip.height() < 110 and app.window.pages.height() > 650


def test_typing_goes_to_the_message_box_after_a_page_or_a_vanished_control(launch, stand_in):
    app = launch(endpoint=stand_in.url)
    app.ask("Hi")
    box = app.window.composer.box
    for keys in ("Ctrl+,", "Esc"):
        app.press(keys)
    assert box.hasFocus()
    app.view.regenerate.setFocus()
    app.press("Space")
    assert box.hasFocus() and len(app.chat.messages) == 3


def test_a_wide_table_scrolls_instead_of_breaking_its_words(launch, stand_in):
    app = launch(endpoint=stand_in.url)
    app.window.resize(1024, 640)
    heights = []
    for columns in (2, 12):
        rows = ("| Performance " * columns, "|---" * columns, "| Memory " * columns)
        stand_in.answers = [saying(*(f"{row}|\n" for row in rows))]
        app.ask("A table")
        body = app.view.body
        app.wait(lambda: body.horizontalScrollBar().isVisible() == (columns == 12))  # noqa: B023
        heights.append(body.document().size().height())
    assert heights[0] == heights[1]
