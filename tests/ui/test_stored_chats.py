"""The window looks after the stored chats."""

import io
import json
import logging
import sqlite3
from contextlib import closing
from threading import Event

import pytest

from tests.support.chats import add_turn, files_holding, made_up_chats, opened
from tokenglass.cli.main import main
from tokenglass.core.errors import Cancelled, ModelError
from tokenglass.core.logs import PrivateLog
from tokenglass.core.messages import Document
from tokenglass.store.backups import list_backups
from tokenglass.store.formats.own import as_record
from tokenglass.store.records import Assistant
from tokenglass.store.upkeep import back_up
from tokenglass.ui.shell.application import lock_home


@pytest.fixture
def chats(home, monkeypatch):
    monkeypatch.setattr("tokenglass.ui.state.upkeep.LOOK_EVERY_MS", 10)
    with opened(home) as store:
        store.merge(chats := made_up_chats(3, length=2, prompt_tokens=1000, repeats=[2]))
    return chats


def is_idle(upkeep):
    return not (upkeep._running or upkeep._due)


def settle(app):
    app.wait(lambda: is_idle(app.state.upkeep))


def test_a_deleted_chat_waits_in_the_bin_and_is_then_erased_everywhere(launch, chats, home):
    app = launch()
    settle(app)
    app.state.chat_list.delete([chat.id for chat in chats])
    assert app.window.undo_bar._text.text() == "Moved 3 chats to the bin"
    app.close()
    app = launch()
    page = app.window.bin
    assert not app.window.sidebar.items and not app.state.chat_list.search("<0.1>")
    app.click(app.window.sidebar.bin)
    app.click(page.list.cards[chats[2].id].buttons["Restore"])
    assert list(app.window.sidebar.items) == [chats[2].id]
    for answer, left in (("Cancel", 2), ("Delete for good", 1)):
        app.answer_next_dialog(answer)
        page.list.cards[chats[0].id].buttons["Delete for good…"].click()
        assert len(page.list.cards) == left
    settle(app)
    assert not files_holding(home, "<0.1>") and len(files_holding(home, "<1.1>")) > 1
    app.answer_next_dialog("Empty the bin")
    page.empty.click()
    settle(app)
    assert not files_holding(home, "<1.1>") and page.nothing.isVisible() and not app.problems
    assert app.state.chats.store.load(chats[2].id) == chats[2]


def test_a_backup_brings_back_what_went_missing(launch, chats):
    app = launch()
    app.state.assistants.save(mine := Assistant(name="Mine", attachments=(Document("a", "b"),)))
    app.close()
    app.state.upkeep.finish()
    with closing(sqlite3.connect(app.state.chats.store.file)) as db, db:
        db.execute("PRAGMA foreign_keys = ON")
        db.execute("DELETE FROM chats WHERE id = ?", [chats[0].id])
        db.execute("DELETE FROM assistants")
    app = launch()
    assert not app.state.assistants.all
    app.click(app.window.sidebar.settings)
    app.click(app.window.settings.storage.restore)
    app.wait(lambda: "Imported 1 chat and 1 project" in app.problems)
    assert chats[0].id in app.window.sidebar.items and app.state.assistants.all == [mine]


def test_quitting_erases_and_backs_up(launch, chats, home):
    app = launch()
    app.state.chat_list.delete([chats[0].id])
    app.state.chat_list.delete_for_good([chats[0].id])
    app.close()
    app.state.upkeep.finish()
    assert not files_holding(home, "<0.1>")
    assert b"<1.1>" in list_backups(home)[0].file.read_bytes()


def test_a_deletion_is_saved_at_once_while_erasing_holds_the_database(launch, chats, monkeypatch):
    def erase_slowly(store, cancel, before_locking):
        before_locking()
        cancel.wait(30)
        raise Cancelled

    monkeypatch.setattr("tokenglass.ui.state.upkeep.erase_deleted", erase_slowly)
    app = launch()
    app.state.chat_list.open(chats[0].id)
    app.wait(lambda: app.state.chats.is_held)
    app.state.chat_list.delete_message(app.reply, with_later=False)
    assert len(app.state.chats.store.load(chats[0].id).messages) == 1


def test_a_removed_file_and_a_deleted_assistant_leave_no_text(launch, chats, home, monkeypatch):
    def no_embedder(*_):
        raise ModelError("It is not needed here.")

    monkeypatch.setattr("tokenglass.documents.index.cache_folder", lambda: home / "cache")
    monkeypatch.setattr("tokenglass.documents.embedding_models.locate_model", no_embedder)
    app = launch()
    state = app.state
    files = [Document(f"{word}.txt", f"The {word} plan. " * 4000) for word in ("zanzib", "quokka")]
    state.assistants.save(Assistant(name="Mine", system_prompt="xylophon", attachments=(files[1],)))
    state.assistants.start(state.assistants.all[0])
    app.wait(lambda: "documents-2.db" in files_holding(home, "quokka"))
    state.chat_list.open(chats[0].id)
    with state.chats.changing() as session:
        session.attach(app.chat, files[:1])
    app.wait(lambda: "documents-2.db" in files_holding(home, "zanzib"))
    settle(app)
    with opened(home) as store:
        back_up(store, Event())
    assert b"zanzib" in list_backups(home)[0].file.read_bytes()
    state.draft.remove(files[:1])
    app.wait(lambda: is_idle(state.upkeep) and not files_holding(home, "zanzib"))
    state.assistants.delete(state.assistants.all[0])
    settle(app)
    app.close()
    assert [files_holding(home, word) for word in ("zanzib", "quokka", "xylophon")] == [[], [], []]


@pytest.mark.parametrize("loss", ["missing", "", "{oops", "[]", "\0\0"])
def test_lost_settings_and_tools_come_back(launch, home, loss):
    app = launch()
    app.state.settings.restyle("dark", 125)
    app.state.tools.save_servers(
        text := '{"mcpServers": {"a": {"command": "a", "disabled": true}}}'
    )
    app.close()
    app.state.upkeep.finish()
    for file in (home / "settings.json", home / "mcp.json"):
        file.unlink() if loss == "missing" else file.write_text(loss)
    app = launch()
    assert app.state.settings.zoom == 125 and app.state.tools.servers_text == text
    app.wait(lambda: "Your settings were" in app.problems and "MCP servers was" in app.problems)
    kept = [file.read_text() for file in home.glob("*-damaged-*")]
    assert kept == ([] if loss == "missing" else [loss, loss])
    app.state.tools.save_servers("")
    app.close()
    assert not launch().state.tools.servers_text.strip()


def test_a_full_home_gives_one_message_and_no_traceback(launch, chats, home, monkeypatch):
    resource = pytest.importorskip("resource")
    log = logging.Logger("full")
    log.addHandler(handler := PrivateLog(home / "tokenglass.log"))
    monkeypatch.setattr("sys.stderr", errors := io.StringIO())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    app = launch()
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        log.error("Something")
        settle(app)
        app.state.draft.set_text("Kept")
        app.wait(lambda: app.state.chats.save_error)
        app.state.chat_list.delete([chats[0].id])
        settle(app)
        messages = app.window.banner.messages
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        handler.close()
    assert len(messages) == 1 and "disk has room" in messages[0] and not errors.getvalue()
    app.wait(lambda: not app.problems)
    app.close()
    assert launch().chat.draft == "Kept"


def test_damage_anywhere_is_mended_at_the_start(launch, chats, home):
    with closing(sqlite3.connect(home / "chats.db")) as db:
        query = "SELECT rootpage FROM sqlite_master WHERE name = 'messages_by_chat'"
        (page,) = db.execute(query).fetchone()
    with (home / "chats.db").open("r+b") as stream:
        stream.seek((page - 1) * 4096)
        stream.write(bytes(4096))
    app = launch()
    app.wait(lambda: "Recovered from it: 6 messages." in app.problems)
    app.state.chat_list.open(chats[1].id)
    assert app.chat == chats[1]


def test_a_lock_that_names_no_process_is_replaced(home, qapp):
    home.mkdir()
    (home / "window.lock").write_bytes(bytes(40))
    assert lock_home(home).isLocked()


def test_an_import_beside_the_window_shows_its_new_turns(launch, chats, tmp_path):
    app, chat = launch(), chats[0]
    app.state.chat_list.open(chat.id)
    new = add_turn(chat, "From elsewhere")
    (file := tmp_path / "more.json").write_text(json.dumps([as_record(chat)]))
    assert main(["import", str(file)]) == 0
    app.qtbot.keyClicks(app.window.composer.box, "A draft")
    app.state.chats.save()  # which writes the window's own idea of the last message
    app.wait(lambda: new.id in app.window.transcript.views)
    assert app.window.composer.box.toPlainText() == "A draft"
    app.close()
    with opened(app.state.chats.home) as store:
        assert store.load(chat.id).leaf_id == new.id


def test_old_traces_go_only_with_consent(launch, chats, tiny_folder):
    app = launch(tiny_folder, max_tokens=2)
    store, storage = app.state.chats.store, app.window.settings.storage
    storage.limit.setDecimals(9)
    storage.limit.setValue(9000 / 2**30)
    app.wait(lambda: "reached their limit" in app.problems)
    reply = app.ask("Hi")
    assert store.load(app.chat.id) == app.chat and not store.load_trace(reply.id)
    app.click(app.window.sidebar.settings)
    for answer, kept in (("Cancel", [True] * 3), ("Remove", [False, True, True])):
        app.answer_next_dialog(answer)
        storage.drop_old.click()
        settle(app)
        assert [bool(store.load_trace(chat.leaf_id)) for chat in chats] == kept
    assert store.saves_traces
