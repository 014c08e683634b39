"""Each document and picture is stored once, and goes with the last thing that refers to it."""

import hashlib
import os
import random
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from threading import Event

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.chats import add_turn, all_chats, by_id, files_holding, opened
from tests.support.documents import attach
from tokenglass.chat.session import Session
from tokenglass.chat.trash import Trash
from tokenglass.cli.main import main
from tokenglass.core.cache_files import cache_file
from tokenglass.core.messages import (
    Document,
    Picture,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    make_parts,
)
from tokenglass.store import salvage, schema
from tokenglass.store.backups import list_backups
from tokenglass.store.erasing import erase_deleted
from tokenglass.store.parts import LOST_DOCUMENT
from tokenglass.store.records import Assistant, Chat, ChatMessage, title_from
from tokenglass.store.upkeep import back_up, check

PICTURE = Picture("p.png", b"\x89PNG" + random.Random(0).randbytes(300_000), 9, 9)
texts = st.text(st.characters(codec="utf-8"), max_size=9)
documents = st.builds(Document, texts, texts, st.tuples(st.integers(0, 9)), texts)
parts = st.one_of(
    st.builds(Text, texts),
    st.builds(Reasoning, texts),
    documents,
    st.builds(Picture, texts, st.binary(max_size=9), st.just(1), st.just(2)),
    st.builds(ToolCall, texts, texts, texts),
    st.builds(ToolResult, texts, texts, st.just("failed"), st.lists(documents).map(tuple)),
)


def chat_with(*attachments, text="Look"):
    chat = Chat()
    question = chat.add(ChatMessage(role="user", parts=make_parts(text, others=attachments)))
    chat.title = title_from(question)
    return chat


def older_backup(store, day):
    """Make a backup that the next doesn't replace."""
    back_up(store, Event())
    newest = list_backups(store.file.parent)[0].file
    os.utime(newest, (1, 1))
    return newest.rename(newest.with_name(f"chats-200001{day + 1:02}-000000.db"))


@given(st.lists(parts, max_size=6))
def test_any_parts_come_back_in_their_order(tmp_path_factory, given_parts):
    chat = Chat()
    chat.add(ChatMessage(role="assistant", parts=tuple(given_parts)))
    with opened(tmp_path_factory.getbasetemp() / "parts") as store:
        store.save(chat, chat.messages)
        assert store.load(chat.id) == chat


def test_twenty_chats_hold_a_picture_once(home):
    chats = [chat_with(replace(PICTURE, name=f"{n}.png")) for n in range(20)]
    with opened(home) as store:
        store.merge(chats)
        store.save_assistant(Assistant(name="Mine", attachments=(PICTURE,)))
        store.save_new_chat(Chat(draft_attachments=[PICTURE]))
        back_up(store, Event())
        assert all_chats(store) == by_id(chats)
    for file in (home / "chats.db", list_backups(home)[0].file):
        assert file.stat().st_size < 1.5 * len(PICTURE.data)


@pytest.mark.parametrize("is_new", [True, False])
def test_typing_and_streaming_neither_hash_nor_write_files(home, monkeypatch, is_new):
    with opened(home) as store:
        store.merge([chat := chat_with(PICTURE)])
        store.save_new_chat(Chat(draft_attachments=[PICTURE]))
        store.save(replace(chat, draft_attachments=[PICTURE]), [])
    with opened(home) as store:
        session = Session(store)
        session.open(None if is_new else chat.id)
        monkeypatch.setattr(hashlib, "sha256", None)
        session.chat.draft = "x"
        for message in session.chat.messages.values():
            message.append("more", "")
        session.changed(session.chat, *session.chat.messages.values())
        session.save()
        assert 0 < (home / "chats.db-wal").stat().st_size < len(PICTURE.data) / 5
        assert (store.load_new_chat() if is_new else store.load(chat.id)).draft == "x"


@pytest.mark.skipif(os.name == "nt", reason="a file's name there is always Unicode")
def test_a_document_knows_its_path_but_no_export_or_prompt_does(home, tmp_path, capsys):
    (folder := tmp_path / "private-folder").mkdir()
    (file := folder / "notes.txt").write_text("Hello")
    (document,) = attach(file)
    assert document == Document("notes.txt", "Hello") and document.path == str(file)
    assert document.read_at >= int(file.stat().st_mtime)
    assert "private-folder" not in document.prompt_text
    odd = replace(document, path=os.fsdecode(b"/private-folder/\xff"))
    with opened(home) as store:
        store.merge([chat := chat_with(document, odd)])
        found = store.load(chat.id).branch()[0].documents
    assert [(d.path, d.read_at) for d in found] == [(d.path, d.read_at) for d in (document, odd)]
    for kind in ("json", "markdown"):
        assert main(["export", "--format", kind]) == 0
        assert "private-folder" not in capsys.readouterr().out


@pytest.mark.parametrize("seed", range(6))
def test_a_file_goes_with_the_last_thing_that_refers_to_it(home, seed):
    noise = random.Random(seed)
    shared, kept = Document("a.txt", "zanzibar " * 2000), Document("b.txt", "quokka " * 2000)
    attached, other, called = chat_with(shared), chat_with(kept), chat_with()
    result = ChatMessage(role="assistant", parts=(ToolResult("1", "", "done", (shared,)),))
    called.add(result)
    other.draft_attachments = [shared]
    assistant = Assistant(name="One", attachments=(shared,))
    edited = Assistant(name="Two", attachments=(shared, kept))
    with opened(home) as store:
        store.merge([attached, other, called])
        store.add_assistants([assistant, edited])
        store.save_new_chat(Chat(draft_attachments=[shared]))
        releases = [
            lambda: store.delete(attached.id),
            lambda: store.delete_messages([result.id], []),
            lambda: store.save(replace(other, draft_attachments=[]), []),
            lambda: store.delete_assistant(assistant.id),
            lambda: store.save_assistant(replace(edited, attachments=(kept,))),
            lambda: store.save_new_chat(Chat()),
        ]
        noise.shuffle(releases)
        for day, release in enumerate(releases):
            older_backup(store, day)
            assert "chats.db" in " ".join(files_holding(home, "zanzibar"))
            release()
            erase_deleted(store, Event())
        assert not files_holding(home, "zanzibar")
        assert all(b"quokka" in each.file.read_bytes() for each in list_backups(home))


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_deleted_first_message_leaves_no_title_draft_or_summary(home, is_renamed):
    chat = chat_with(text="My zanzibar secret")
    for text in ("Noted", "Second question", "Answer"):
        add_turn(chat, text)
    chat.draft = "zanzibar, half typed"
    chat.setup = chat.setup.changed(history_summaries={chat.leaf_id: "Of zanzibar"})
    with opened(home) as store:
        store.merge([chat])
        backup = older_backup(store, 0)
        session = Session(store)
        session.open(chat.id)
        session.chat.draft = ""
        if is_renamed:
            session.rename(chat.id, "Mine", by_user=True)
        Trash(session).delete_message(session.chat.branch()[0], with_later=False)
        session.save()
        erase_deleted(store, Event())
        assert session.chat.title == ("Mine" if is_renamed else "Second question")
        assert not files_holding(home, "zanzibar") and backup.exists()
    (home / "chats.db").unlink()
    with opened(home) as store:
        assert store.load(chat.id) == session.chat and "Not recovered" not in store.notices[0]


def test_erasing_reaches_damaged_copies_and_caches_and_spares_the_rest(home, monkeypatch):
    monkeypatch.setattr("tokenglass.core.cache_files.cache_folder", lambda: home)
    kept, doomed = chat_with(text="quokka"), chat_with(Document("a", "zanzibar"), text="zanzibar")
    (home / "kv").mkdir(parents=True)
    cache_file(doomed.id, "kind").write_text("zanzibar")
    with opened(home) as store:
        store.merge([kept])
        store.recover()
        (unrelated,) = home.glob("*damaged*.db")
        before = unrelated.read_bytes()
        store.merge([doomed])
        torn = older_backup(store, 0)
        torn.write_bytes(torn.read_bytes()[:100] + bytes(200) + torn.read_bytes()[300:])
        shutil.copy(torn, home / "backups" / "1.partial")
        store.recover()
        store.delete(doomed.id)
        erase_deleted(store, Event())
    assert not files_holding(home, "zanzibar") and unrelated.read_bytes() == before
    assert len(files_holding(home, "quokka")) == 4


def test_what_came_back_after_a_deletion_survives_the_loss_of_the_database(home):
    chat = chat_with(PICTURE)
    with opened(home) as store:
        store.merge([chat])
        store.delete(chat.id)
        store.merge([chat, binned := replace(chat_with(), deleted=True)])
        store.save_assistant(mine := Assistant(name="Mine", attachments=(PICTURE,)))
        back_up(store, Event())
    (home / "chats.db").unlink()
    with opened(home) as store:
        assert all_chats(store) == by_id([chat]) and store.assistants() == [mine]
        assert store.load(binned.id) == binned


@pytest.mark.parametrize("has_backup", [True, False])
def test_a_garbled_file_is_noticed_and_comes_from_a_backup(home, has_backup):
    document = Document("a.txt", "zanzibar " * 2000)
    with opened(home) as store:
        store.merge([chat := chat_with(document, PICTURE)])
        if has_backup:
            back_up(store, Event())
    store.file.write_bytes(store.file.read_bytes().replace(b"zanzibar", b"Zanzibar", 1))
    with opened(home) as store:
        check(store, Event())
        expected = document if has_backup else Document("a.txt", LOST_DOCUMENT)
        assert store.load(chat.id).branch()[0].attachments == [expected, PICTURE]
        assert ("Not recovered: 1 attached file" in store.notices[0]) != has_backup


def test_recovery_learns_a_new_column_from_the_schema(home, monkeypatch):
    with opened(home) as store:
        store.merge([old := chat_with(), new := chat_with()])
    added = "ALTER TABLE chats ADD colour TEXT NOT NULL DEFAULT 'grey';"
    with closing(sqlite3.connect(store.file)) as db:
        db.executescript(f"{added} UPDATE chats SET colour = 'red' WHERE id = '{new.id}'")
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, added])
    caches = schema.table_shapes, salvage._table_with, salvage._stand_ins
    try:
        for each in caches:
            each.cache_clear()
        found = salvage.read_salvage(store.file).chats
    finally:
        for each in caches:
            each.cache_clear()
    assert (found[old.id]["colour"], found[new.id]["colour"]) == ("grey", "red")


def test_the_rows_of_no_two_tables_look_alike():
    for table, columns in schema.table_shapes().items():
        for width in (n for n, column in enumerate(columns, 1) if column.ends_a_version):
            assert salvage._table_with(tuple(each.types[0] for each in columns[:width])) == table
