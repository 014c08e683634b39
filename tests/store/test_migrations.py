"""Homes that releases 0.1 and 0.2 wrote with their own code open whole, whenever a kill comes."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from threading import Event

import pytest
from PySide6.QtCore import QObject

from tests.store.test_released import assert_holds
from tests.support.chats import files_holding, opened
from tokenglass.cli.main import main
from tokenglass.store.assistant_files import adopt_assistant_files
from tokenglass.store.backups import list_backups
from tokenglass.store.database import ChatStore
from tokenglass.store.erasing import erase_deleted
from tokenglass.store.formats.own import as_record
from tokenglass.store.parts import inline_parts
from tokenglass.store.preferences import PreferencesFile
from tokenglass.store.schema import VERSION
from tokenglass.ui.state.chats import Chats
from tokenglass.ui.state.notices import Notices

HOMES = Path(__file__).parent / "homes"
each_release = pytest.mark.parametrize("release", ["0.1", "0.2"])


def read_json(file):
    return json.loads(file.read_bytes())


def start(home):
    """Do to a home what the window does, and return all that it holds."""
    parent = QObject()
    notices, problems = Notices(parent), []
    notices.problem.connect(problems.append)
    settings = PreferencesFile(home / "settings.json")
    with opened(home) as store, closing(Chats(store, settings, notices, parent)) as chats:
        chats.save()
        stored = [store.load(each.id) for each in chats.session.summaries()]
        new_chat = store.load_new_chat()
        return {
            "problems": problems,
            "chats": [as_record(chat) for chat in stored],
            "draft": (new_chat.draft, new_chat.system_prompt),
            "draft_attachments": inline_parts(new_chat.draft_attachments),
            "assistants": [
                (each.name, each.system_prompt, inline_parts(each.attachments))
                for each in store.assistants()
            ],
            "settings": read_json(home / "settings.json"),
        }


def texts_and_files(chats):
    keys = ("id", "parent", "content", "reasoning", "attachments")
    return {
        chat["id"]: [
            (chat["title"], chat["draft"], chat["draft_attachments"]),
            *([message[key] for key in keys] for message in chat["messages"]),
        ]
        for chat in chats
    }


def assert_is_whole(found, release):
    then = HOMES / release
    settings = read_json(then / "settings.json")
    assistants = map(read_json, then.glob("assistants/*.json"))
    assert not found["problems"]
    exported = read_json(then / "export.json")["chats"]
    assert texts_and_files(found["chats"]) == texts_and_files(exported)
    assert found["draft"] == (settings["draft"], settings["system_prompt"])
    assert found["draft_attachments"] == settings["draft_attachments"]
    assert found["assistants"] == [
        (each["name"], each["system_prompt"], each["attachments"]) for each in assistants
    ]
    now = found["settings"]
    assert (now["version"], now["theme"], now["zoom"]) == (2, "dark", 110)
    assert now.keys().isdisjoint(["draft", "draft_attachments", "system_prompt", "setup"])


@each_release
def test_a_home_opens_whole_and_holds_each_file_once(release, home, qapp):
    shutil.copytree(HOMES / release, home, ignore=lambda *_: ["export.json"])
    for _ in range(2):
        assert_is_whole(start(home), release)
    assert (home / "chats.db").read_bytes().count("Rent is 900 €".encode()) == 1
    assert files_holding(home, "Not sent yet") == ["chats.db"]
    assert not (home / "assistants").exists()


def test_the_export_of_a_migrated_home_is_that_of_its_release(home, tmp_path):
    shutil.copytree(HOMES / "0.2", home)
    assert main(["export", "--output", str(tmp_path / "now.json")]) == 0
    now, then = read_json(tmp_path / "now.json"), read_json(home / "export.json")
    assert_holds(now, then)
    assert now.keys() == then.keys()


def test_chats_and_assistants_keep_the_tools_that_they_had(home, qapp):
    shutil.copytree(HOMES / "0.2", home)
    had = tuple(read_json(home / "mcp.json")["mcpServers"])
    with closing(sqlite3.connect(home / "chats.db")) as db, db:
        without, *others = [each for (each,) in db.execute("SELECT id FROM chats")]
        db.execute("UPDATE chats SET setup = ? WHERE id = ?", ['{"use_tools": false}', without])
    with closing(ChatStore(home / "chats.db")) as store:
        adopt_assistant_files(store)
        keeping = [*map(store.load, others), *store.assistants()]
        assert had and {each.setup.tool_sources for each in keeping} == {had}
        assert store.load(without).setup.tool_sources == ()


@each_release
def test_a_kill_at_any_step_loses_nothing(release, home, tmp_path, monkeypatch, qapp):
    """A copy of the home is taken before each SQL statement, rename and removal."""
    shutil.copytree(HOMES / release, home)
    left = {}

    def take_copy(*_):
        files = [file for file in home.rglob("*") if file.is_file() and "-shm" not in file.name]
        state = tuple((file, file.read_bytes()) for file in files)
        if state not in left:
            left[state] = shutil.copytree(home, tmp_path / str(len(left)))

    def connect(*arguments, original=sqlite3.connect, **options):
        db = original(*arguments, **options)
        db.set_trace_callback(take_copy)
        return db

    def watched(original):
        return lambda *arguments, **options: (take_copy(), original(*arguments, **options))[1]

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", connect)
        for name in ("unlink", "replace", "rmdir"):
            patch.setattr(Path, name, watched(getattr(Path, name)))
        start(home)
    assert len(left) > 6
    for killed in left.values():
        assert_is_whole(start(killed), release)


def test_an_old_backup_restores_a_lost_database_with_its_files(home, qapp):
    shutil.copytree(HOMES / "0.2", home)
    (home / "chats.db").unlink()
    found = start(home)
    assert "Restored" in found["problems"].pop()
    assert_is_whole(found, "0.2")


def test_erasing_reaches_an_old_backup_and_keeps_the_rest_of_it(home, tmp_path, monkeypatch):
    shutil.copytree(HOMES / "0.2", home, ignore=lambda *_: ["export.json"])
    chats = read_json(HOMES / "0.2/export.json")["chats"]
    doomed = next(chat for chat in chats if chat["title"] == "A tool call")
    with opened(home) as store:
        store.delete(doomed["id"])
        erase_deleted(store, Event())
    assert not files_holding(home, "High water") and not files_holding(home, "A deleted file")
    monkeypatch.setenv("TOKENGLASS_HOME", str(tmp_path / "other"))
    assert main(["import", str(list_backups(home)[0].file)]) == 0
    assert main(["export", "--output", str(tmp_path / "now.json")]) == 0
    chats.remove(doomed)
    assert texts_and_files(read_json(tmp_path / "now.json")["chats"]) == texts_and_files(chats)


@each_release
def test_a_home_that_cannot_be_written_still_exports(release, home, tmp_path, monkeypatch):
    shutil.copytree(HOMES / release, home)

    def refuse_home(file, *arguments, original=sqlite3.connect, **options):
        if Path(file).parent == home:  # the modes of files don't stop root
            raise sqlite3.OperationalError("attempt to write a readonly database")
        return original(file, *arguments, **options)

    monkeypatch.setattr(sqlite3, "connect", refuse_home)
    assert main(["export", "--output", str(tmp_path / "now.json")]) == 0
    now, then = (read_json(f)["chats"] for f in (tmp_path / "now.json", home / "export.json"))
    assert texts_and_files(now) == texts_and_files(then)


def test_a_newer_backup_is_refused_untouched(home, capsys):
    shutil.copytree(HOMES / "0.2", home)
    (backup,) = list_backups(home)
    with closing(sqlite3.connect(backup.file)) as db:
        db.execute(f"PRAGMA user_version = {VERSION + 1}")
    before = backup.file.read_bytes()
    with opened(home) as store:
        store.delete(store.summaries()[0].id)
        erase_deleted(store, Event())
    assert main(["import", str(backup.file)]) == 1
    (home / "chats.db").unlink()
    assert main(["export"]) == 1
    assert capsys.readouterr().err.count("newer Tokenglass") == 2
    assert backup.file.read_bytes() == before
