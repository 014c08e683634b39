"""Branches, search, files, imports and the library, in the window."""

import hashlib
import json
from contextlib import closing

from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QApplication, QInputDialog

from tests.support.tiny import CHATML, save_tiny
from tokenglass.cli.main import main
from tokenglass.core.messages import Document, make_parts
from tokenglass.models.hub_cache import HubName
from tokenglass.models.unfinished import begun_bytes, staging_folder
from tokenglass.store.database import ChatStore
from tokenglass.store.records import Chat, ChatMessage
from tokenglass.ui.library.download_dialog import DownloadDialog
from tokenglass.ui.shell.help import ShortcutsDialog
from tokenglass.ui.widgets.controls import Label
from tokenglass.ui.widgets.reports import ReportDialog


def edit(app, message, text):
    view = app.window.transcript.views[message.id]
    app.click(view.edit)
    view.editor.box.setPlainText(text)
    app.press("Return")
    app.finish()


def stored(home, *texts, title="Stored"):
    chat = Chat(title=title)
    for n, text in enumerate(texts):
        chat.add(
            ChatMessage(
                role=("user", "assistant")[n % 2], parts=make_parts(text), parent_id=chat.leaf_id
            )
        )
    with closing(ChatStore(home / "chats.db")) as store:
        store.save(chat, chat.messages)
    return chat


def test_editing_continuing_and_a_whole_round_trip(app, home, tmp_path, monkeypatch):
    cut_off = app.ask("What is gravity?")
    app.click(app.view.continue_reply)
    app.finish()
    assert (
        app.reply.text.startswith(cut_off.text + " ")
        and app.reply.generation.stats.prefilled_tokens == 1
    )
    edit(app, app.reply, "Gravity is a kind of")
    app.click(app.view.continue_reply)
    app.finish()
    assert app.reply.text.startswith("Gravity is a kind of ") and app.view.version.text() == "4 / 4"
    app.press("Ctrl+T")
    app.wait(lambda: len(app.view.tokens.chips) > 8)
    assert "".join(chip.text for chip in app.view.tokens.chips) == app.reply.text
    edit(app, app.chat.branch()[0], "What is light?")
    assert "ight" in app.reply.text
    question = app.window.transcript.views[app.chat.branch()[0].id]
    app.click(question.edit)
    app.press("Esc")
    app.click(question.earlier)
    assert app.reply.text.startswith("Gravity is a kind of")

    app.state.transfers.export([app.chat.id], tmp_path / "all.json")
    app.wait(lambda: "Exported 1 chat" in app.problems)
    monkeypatch.setenv("TOKENGLASS_HOME", str(tmp_path / "other"))
    assert main(["import", str(tmp_path / "all.json")]) == 0
    with closing(ChatStore(tmp_path / "other" / "chats.db")) as store:
        assert store.load(app.chat.id) == app.chat and store.load_trace(cut_off.id) == cut_off.trace


def test_search_and_find_reach_any_message_of_a_long_chat(launch, home):
    chat = stored(home, *(f"Line {n}.\n\nMore." + " 重力!" * (n in (41, 200)) for n in range(400)))
    app = launch()
    transcript, ids = app.window.transcript, list(chat.messages)

    def shows(number):
        view = transcript.views.get(ids[number])
        return view and not view.body.visibleRegion().isEmpty() and view.body.extraSelections()

    app.press("Ctrl+K")
    app.window.sidebar.query.setText("重力 41")
    app.press("Return")
    app.wait(lambda: shows(41))
    app.press("Ctrl+F")
    app.qtbot.keyClicks(app.window.find_bar.query, "!")
    app.press("Return")
    app.press("Return")
    app.wait(lambda: shows(200))
    assert app.window.find_bar.count.text() == "2 / 2"

    def scrolled_up_to(number):
        transcript.verticalScrollBar().setValue(transcript.verticalScrollBar().value() - 300)
        return ids[number] in transcript.views

    app.wait(lambda: scrolled_up_to(140))
    assert len(transcript.views) <= 40
    app.click(transcript.to_end)
    app.wait(lambda: ids[-1] in transcript.views and not app.view.visibleRegion().isEmpty())


def test_pinning_and_undoing_a_delete(launch, home):
    old, new = stored(home, "first"), stored(home, "second")
    app = launch()
    sidebar = app.window.sidebar
    app.open_chat(old)
    sidebar.pin.trigger()
    sidebar.delete.trigger()
    assert list(sidebar.items) == [new.id] and not app.state.chats.session.search("first")
    app.click(app.window.undo_bar.undo)
    assert list(sidebar.items) == [old.id, new.id] and app.reply.text == "first"
    app.open_chat(new)
    sidebar.delete.trigger()
    app.close()
    with closing(ChatStore(home / "chats.db")) as store:
        assert store.load(new.id).deleted and store.load(old.id).pinned


def test_dropped_and_pasted_files_show_their_cost_and_are_kept(launch, tiny_folder, tmp_path):
    def carrying(*names):
        data = QMimeData()
        data.setUrls([QUrl.fromLocalFile(tmp_path / name) for name in names])
        return data

    for name, contents in {"a.txt": b"alpha", "b.csv": b"x,y\r\n", "c.bin": bytes(99)}.items():
        (tmp_path / name).write_bytes(contents)
    app, dropped = launch(tiny_folder), carrying("c.bin", "a.txt")
    how = (
        Qt.DropAction.CopyAction,
        dropped,
        Qt.MouseButton.LeftButton,
        Qt.KeyboardModifier.NoModifier,
    )
    app.window.dropEvent(QDropEvent(QPointF(), *how))
    app.wait(lambda: "c.bin is a binary file" in app.problems)
    app.window.composer.box.insertFromMimeData(carrying("b.csv"))
    app.wait(lambda: app.state.model.info and len(app.chat.draft_attachments) == 2)
    app.close()
    app = launch(max_tokens=1)
    app.wait(lambda: app.window.composer.files.rows[0].cost.text() == "33 tokens")
    app.click(app.window.composer.files.rows[0].remove)
    app.click(app.window.composer.send)
    app.finish()
    assert b'<file name="b.csv">\nx,y\n</file>' in b"".join(app.reply.trace.prompt_pieces)
    assert app.chat.title == "b.csv" and not app.window.composer.files.isVisible()


def test_reasoning_folds_and_thinking_can_be_switched_off(launch, tmp_path):
    switch = "{% if enable_thinking is false %}<think></think>{% else %}<think>{% endif %}"
    app = launch(save_tiny(tmp_path / "model", template=CHATML + switch), max_tokens=30)
    assert app.ask("Hi").reasoning and app.view.reasoning.isVisible()
    app.click(app.view.thought)
    assert not app.view.reasoning.isVisible()
    app.click(app.window.composer.think)
    reply = app.ask("Again")
    assert reply.text and not reply.reasoning and not app.view.thought.isVisible()


def test_presets_prompts_and_zoom_are_remembered(launch, home, monkeypatch):
    def pick(menu, text):
        menu.aboutToShow.emit()
        next(action for action in menu.actions() if action.text().startswith(text)).trigger()

    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: ("Mine", True))
    chat, app = stored(home, "Hi", "Hello"), launch()
    panel = app.window.panel
    panel.sliders["temperature"].box.setValue(1.5)
    panel.system_prompt.setPlainText("Be brief.")
    for menu in (panel.preset_menu, panel.prompt_menu):
        pick(menu, "Save")
    pick(panel.preset_menu, "Precise")
    app.press("Ctrl+=")
    app.press("Ctrl+/")
    shortcuts = app.window.findChild(ShortcutsDialog)
    assert "Ctrl+K" in [each.text() for each in shortcuts.findChildren(Label)]
    shortcuts.close()
    app.close()
    app = launch()
    app.state.chat_list.open(chat.id)
    for menu in (app.window.panel.preset_menu, app.window.panel.prompt_menu):
        pick(menu, "Mine")
    assert (app.state.decoding.value.temperature, app.chat.system_prompt) == (1.5, "Be brief.")
    app.wait(lambda: app.view.body.font().pixelSize() == 16)


def test_an_import_runs_beside_a_reply_and_names_what_it_skips(launch, tiny_folder, tmp_path):
    lines = [
        json.dumps({"messages": [{"role": "user", "content": f"Chat {n}"}]}) for n in range(400)
    ]
    (tmp_path / "chats.jsonl").write_text("\n".join([*lines, "{oops"]))
    app = launch(tiny_folder, max_tokens=100)
    app.wait(lambda: app.state.model.info)
    app.send("Hi")
    app.state.transfers.import_files([tmp_path / "chats.jsonl"])
    assert app.window.transfers.isVisible()
    app.wait(lambda: "Imported 400 chats, 1 skipped" in app.problems)
    app.finish()
    assert "Record 401" in app.window.findChild(ReportDialog).report.toPlainText()
    assert app.reply.text and not app.state.chats.save_error
    bar = app.window.sidebar.chats.verticalScrollBar()
    app.wait(lambda: bar.setValue(bar.maximum()) or len(app.window.sidebar.items) == 401)


def test_downloads_pause_cancel_and_resume_after_a_restart(hub, launch):
    hub.flowing.clear()
    app, names = launch(), ["owner/model", "owner/other"]
    page = app.window.models
    app.click(app.window.sidebar.models)
    page.query.setText("mod")
    page.query.returnPressed.emit()
    app.wait(lambda: page.found.cards)
    page.found.cards["owner/model"].buttons["Download…"].click()
    dialog = app.window.findChild(DownloadDialog)
    app.wait(lambda: "Fits" in dialog.fit.text() and "mit" in dialog.facts.text())
    app.click(dialog.confirm)
    page.downloads.start(HubName(names[1]))
    app.wait(lambda: all("left" in page.fetching.cards[name].about.text() for name in names))
    page.fetching.cards[names[1]].buttons["Cancel"].click()
    app.wait(lambda: list(page.fetching.cards) == names[:1])
    assert not begun_bytes(HubName(names[1]))
    digest = hashlib.sha256(hub.files["model.safetensors"]).hexdigest()
    weights = staging_folder(HubName(names[0])) / digest
    app.wait(lambda: weights.exists() and weights.stat().st_size >= 100_000)
    page.fetching.cards[names[0]].buttons["Pause"].click()
    app.wait(lambda: "Paused" in page.fetching.cards[names[0]].about.text())
    app.close()

    hub.flowing.set()
    app = launch()
    page = app.window.models
    app.press("Ctrl+M")
    assert not page.here.cards
    page.fetching.cards[names[0]].buttons["Resume"].click()
    app.wait(lambda: page.here.cards)
    assert hub.weight_starts[-1] >= 100_000 and not page.fetching.cards
    page.here.cards[names[0]].buttons["Load"].click()
    app.wait(lambda: app.state.model.info)
    assert app.window.empty_chat.isVisible() and QApplication.activeModalWidget() is None


def test_search_results_can_be_clicked_again_and_lose_deleted_chats(launch, home):
    found, other = stored(home, "otters"), stored(home, "badgers")
    app = launch()
    results = app.window.sidebar.results
    app.window.sidebar.query.setText("otters")
    app.wait(lambda: results.hits)
    for _ in range(2):
        app.state.chat_list.open(other.id)
        place = results.visualItemRect(results.item(0)).center()
        app.qtbot.mouseClick(results.viewport(), Qt.MouseButton.LeftButton, pos=place)
        assert app.chat.id == found.id
    app.state.chat_list.delete([found.id])
    app.wait(lambda: not results.hits)


def test_a_chats_commands_leave_the_settings_and_a_theme_keeps_the_zoom(launch):
    app = launch()
    window, settings = app.window, app.state.settings
    window.show_page(window.settings)
    settings.step_zoom(1)
    zoom = settings.zoom
    window.settings.theme.activated.emit(0)
    assert settings.zoom == zoom != 100
    settings.step_zoom(0)
    app.press("Ctrl+F")
    assert window.find_bar.isVisible()


def test_a_prompt_at_launch_leaves_an_unsent_draft_alone(launch, tiny_folder):
    app = launch(tiny_folder, max_tokens=2)
    with app.state.chats.changing() as session:
        session.attach(app.chat, [Document("private.txt", "Secret")])
    app.close()
    app = launch(tiny_folder, prompt="Hello", max_tokens=2)
    app.finish()
    assert [(each.text, each.documents) for each in app.chat.branch()[:1]] == [("Hello", [])]
    app.press("Ctrl+N")
    assert [each.name for each in app.chat.draft_attachments] == ["private.txt"]
