"""Folders, selecting several, deleting messages, titles, temporary chats and summaries."""

from threading import Event

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QInputDialog

from tests.support.chats import made_up_chats, opened
from tokenglass.core.errors import ModelError
from tokenglass.core.messages import Document
from tokenglass.core.settings import CacheLimits
from tokenglass.core.steps import Compute
from tokenglass.ui.chat.chat_notes import SummaryDialog


def click_row(app, item, modifier=Qt.KeyboardModifier.NoModifier):
    rows = app.window.sidebar.chats
    point = rows.visualItemRect(item).center()
    app.qtbot.mouseClick(rows.viewport(), Qt.MouseButton.LeftButton, modifier, point)


def test_several_chats_are_filed_deleted_and_brought_back(launch, home, monkeypatch):
    with opened(home) as store:
        store.merge(made_up_chats(4, length=2))
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: ("R&D <b>", True))
    app = launch()
    sidebar = app.window.sidebar
    ids = list(sidebar.items)
    click_row(app, sidebar.items[ids[1]])
    click_row(app, sidebar.items[ids[3]], Qt.KeyboardModifier.ShiftModifier)
    assert app.chat.id == ids[1] and sidebar.selection_actions.isVisible()
    sidebar.move_to_new_folder(sidebar.targets)
    assert list(sidebar.items) == [*ids[1:], ids[0]] and sorted(sidebar.targets) == sorted(ids[1:])
    sidebar.delete.trigger()
    assert list(sidebar.items) == [ids[0]] and app.state.chat_list.just_deleted == "3 chats"
    app.click(app.window.undo_bar.undo)
    sidebar.duplicate.trigger()
    assert app.chat.title.endswith("(copy)") and app.chat.folder == "R&D <b>"
    click_row(app, sidebar.chats.item(0))
    app.wait(lambda: list(sidebar.items) == [ids[0]])
    app.close()
    assert launch().window.sidebar.chats.item(0).text() == "R&D <b> (4)"


def test_a_deleted_message_leaves_the_prompt_the_cache_and_the_disk(launch, tiny_folder, home):
    app = launch(tiny_folder, max_tokens=2)
    for text in ("One", "my passphrase", "Three"):
        app.ask(text)
    secret = app.chat.branch()[2]
    summaries = {app.chat.branch()[3].id: "A passphrase"}
    app.state.chats.session.set_up(app.chat, history_summaries=summaries)
    delete = app.window.transcript.views[secret.id].more_actions()["Delete this message"]
    delete()
    assert secret.id not in app.window.transcript.views
    app.press("Ctrl+Shift+T")
    assert secret.id in app.window.transcript.views
    delete()
    app.window.write_message()
    reply = app.ask("Four")
    assert b"passphrase" not in b"".join(reply.trace.prompt_pieces)
    assert reply.generation.stats.reused_tokens == 0
    app.state.chat_list.duplicate(app.chat.id)
    traces = filter(None, map(app.state.inspection.trace_of, app.chat.branch()))
    assert not any(b"passphrase" in b"".join(trace.prompt_pieces) for trace in traces)
    assert not app.chat.setup.history_summaries
    app.close()
    app.state.upkeep.finish()
    assert not any(b"passphrase" in file.read_bytes() for file in home.glob("*.*"))
    assert len(launch().chat.branch()) == 7


def test_a_title_is_written_when_idle_and_costs_no_cache(launch, smol_folder, model_titles):
    app = launch(smol_folder, max_tokens=4)
    question = "Write a Python function that reverses a string."
    before = app.ask(question).generation.stats
    app.wait(lambda: not app.chat.setup.needs_title)
    assert "Python" in app.chat.title and len(app.chat.title.split()) < 6
    assert app.window.sidebar.items[app.chat.id].text() == app.chat.title
    after = app.ask("Thanks.").generation.stats
    assert after.cache_origin == "at hand" and after.reused_tokens == before.kv_tokens


def test_a_title_yields_to_a_message_and_to_the_users_own(
    launch, tiny_folder, monkeypatch, model_titles
):
    began, may_end, attempts = Event(), Event(), []

    def write_slowly(question, backend, job):
        attempts.append(question)
        began.set()
        while not may_end.wait(0.001):
            yield Compute()
        return "The model's"

    monkeypatch.setattr("tokenglass.ui.state.titles.write_title", write_slowly)
    app = launch(tiny_folder, max_tokens=2)
    app.ask("First")
    app.wait(began.is_set)
    app.state.chat_list.rename(app.chat.id, "Mine")
    assert app.ask("Second").generation.status == "length"
    may_end.set()
    app.wait(lambda: not app.state.titles._asked)
    assert (app.chat.title, attempts) == ("Mine", ["First"])


def test_a_temporary_chat_leaves_nothing_on_disk(launch, tiny_folder, home, monkeypatch):
    def no_embedder(*_):
        raise ModelError("It is not needed here.")

    for module in ("core.cache_files", "documents.index"):
        monkeypatch.setattr(f"tokenglass.{module}.cache_folder", lambda: home / "cache")
    monkeypatch.setattr("tokenglass.documents.embedding_models.EmbeddingModel._load", no_embedder)
    app = launch(tiny_folder, max_tokens=2, context=500)
    app.state.saved_caches.set_limits(CacheLimits(memory_gib=0))
    app.press("Ctrl+Shift+N")
    with app.state.chats.changing() as session:
        session.attach(app.chat, [Document("zanzibar.txt", "The zanzibar plan. " * 400)])
    assert app.ask("What of zanzibar?").generation.given.how == "passages"
    app.window.composer.box.setPlainText("zanzibar draft")
    app.state.decoding.set_schema('{"title": "zanzibar"}', is_used=True)
    app.window.transfers.choose_export([app.chat.id])
    assert "never written" in app.problems and app.window.notes.temporary.isVisible()
    app.close()
    app.state.upkeep.finish()
    files = list(home.rglob("*"))
    assert not any(b"zanzibar" in file.read_bytes() for file in files if file.is_file())
    assert not list(home.glob("cache/kv/*")) and not launch().window.sidebar.items


def test_what_no_longer_fits_is_summarised_and_the_summary_can_be_edited(launch, smol_folder):
    app = launch(smol_folder, max_tokens=4, context=256)
    notes = app.window.notes
    app.ask("My cat is called Biscuit, and she is a ginger.")
    while not notes.summarise.isVisible():
        app.ask("Tell me one more fact about the planets of our solar system, please.")
    left_out = app.reply.generation.stats.left_out_turns
    app.click(notes.summarise)
    app.wait(notes.edit_summary.isVisible)
    app.click(notes.edit_summary)
    dialog = app.window.findChild(SummaryDialog)
    assert dialog.text.toPlainText().startswith("The user") and not notes.summarise.isVisible()
    dialog.text.setPlainText("The cat is Biscuit.")
    dialog.confirm.click()
    app.close()

    app = launch(max_tokens=4)
    reply = app.ask("And my cat?")
    prompt = b"".join(reply.trace.prompt_pieces)
    assert b"The cat is Biscuit." in prompt and b"ginger" not in prompt
    assert (
        reply.generation.summarised == left_out
        and "a summary" in app.window.transcript.cut_mark.text()
    )
    app.state.history.edit(" ")
    assert not app.chat.setup.history_summaries


def test_an_attachment_is_removed_while_editing(launch, tiny_folder):
    app = launch(tiny_folder, max_tokens=2)
    with app.state.chats.changing() as session:
        session.attach(app.chat, [Document("a.txt", "A"), Document("b.txt", "B")])
    app.ask("Read them")
    app.press("Ctrl+E")
    editor = app.window.transcript.views[app.reply.parent_id].editor
    editor.box.files_given.emit([])
    assert "only to a new message" in editor.problem.text()
    editor.files.remove_buttons[0].click()
    editor.confirm.click()
    app.finish()
    versions = app.chat.versions(app.chat.branch()[0])
    assert [[file.name for file in each.documents] for each in versions] == [
        ["a.txt", "b.txt"],
        ["b.txt"],
    ]
