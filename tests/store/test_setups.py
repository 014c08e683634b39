"""What chats and assistants remember, in the database, in exports and in files."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from threading import Event

import pytest

from tests.support.chats import made_up_chats, opened
from tokenglass.cli.main import main
from tokenglass.core.messages import Document, Picture
from tokenglass.core.settings import Decoding, ModelRef
from tokenglass.store.assistant_files import adopt_assistant_files
from tokenglass.store.parts import inline_parts
from tokenglass.store.records import Assistant
from tokenglass.store.rows import read_generation_info
from tokenglass.store.setups import Setup, read_setup
from tokenglass.store.upkeep import back_up

SETUP = Setup(
    model=ModelRef("owner/name"),
    decoding=Decoding(temperature=1.3, stop=("\n",)),
    json_schema="",
    tool_sources=("kitchen",),
    history_summaries={"id": "So far"},
)


def test_a_released_database_gains_the_columns_and_keeps_its_rows(home):
    home.mkdir()
    shutil.copy(Path(__file__).parent / "released/0.1/chats.db", home)

    def rows():
        with closing(sqlite3.connect(home / "chats.db")) as db:
            return db.execute("SELECT * FROM chats").fetchall()

    before = rows()
    with opened(home) as store:
        assert all(store.load(each.id).setup == Setup() for each in store.summaries())
    assert rows() == [(*row, "", "{}") for row in before]


def test_a_setup_and_a_folder_survive_export_import_and_recovery(home, tmp_path, monkeypatch):
    chat = made_up_chats(1)[0]
    chat.setup, chat.folder = SETUP, "Wörk"
    with opened(home) as store:
        store.merge([chat])
    assert main(["export", "--output", str(tmp_path / "out.json")]) == 0
    monkeypatch.setenv("TOKENGLASS_HOME", str(other := tmp_path / "other"))
    assert main(["import", str(tmp_path / "out.json")]) == 0
    with opened(other) as store:
        assert store.load(chat.id) == chat
        store.recover()
        assert store.load(chat.id) == chat


def test_recovery_brings_no_deleted_message_back_from_a_backup(home):
    chat = made_up_chats(1, length=4)[0]
    with opened(home) as store:
        store.merge([chat])
        back_up(store, Event())
        chat.leaf_id = chat.messages.pop(gone := chat.leaf_id).parent_id
        store.save(chat, [])
        store.delete_messages([gone], [])
        store.recover()
        assert store.load(chat.id) == chat


@pytest.mark.parametrize(
    "wrong",
    [{"model": 5}, {"model": {"model": " "}}, {"decoding": {"top_p": 9}}, {"tool_sources": 1}],
)
def test_a_wrong_value_costs_only_itself(wrong):
    assert read_setup({"assistant": "Mine", **wrong}) == Setup(assistant="Mine")


def test_assistants_are_read_as_editors_save_them_and_damage_is_named(home):
    (folder := home / "assistants").mkdir(parents=True)
    files = Document("a.txt", "é"), Picture("p.png", b"\x89PNG", 1, 1)
    mine = Assistant(name="../Mine", system_prompt="Be brief.", setup=SETUP, attachments=files)
    stored = {"version": 1, "name": mine.name, "system_prompt": mine.system_prompt}
    stored |= {"setup": SETUP.as_json(), "attachments": inline_parts(files)}
    text = json.dumps(stored, indent=1).replace("\n", "\r\n")
    (folder / f"{mine.id}.json").write_text(text, "utf-8-sig")
    bad = {"cut.json": "{", "newer.json": json.dumps(stored | {"version": 2}), "list.json": "[]"}
    for name, text in bad.items():
        (folder / name).write_text(text)
    with opened(home) as store:
        adopt_assistant_files(store)
        assert store.assistants() == [mine] and len(store.notices) == 3
    assert {file.name: file.read_text() for file in folder.iterdir()} == bad


@pytest.mark.parametrize(
    "damage",
    [
        lambda figures: figures.update(beam="first"),
        lambda figures: figures.update(settings=[[0]]),
        lambda figures: figures["settings"][0][1].update(top_p=7),
        lambda figures: figures["stats"].update(reuse="a later reason"),
        lambda figures: figures["stats"].update(kv_layer_bytes=[1, "two"]),
    ],
)
def test_one_bad_value_leaves_the_other_figures(damage):
    export = json.loads((Path(__file__).parent / "released/0.1/export.json").read_bytes())
    damage(figures := export["chats"][0]["messages"][1]["making"])
    found = read_generation_info(figures)
    assert (found.status, found.weights, found.stats.prompt_tokens) == ("length", "q8", 46)
