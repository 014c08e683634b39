"""Deleting, undoing, duplicating, filing and temporary chats, against a real database."""

import copy
import random

import pytest

from tests.support.chats import add_turn, made_up_chats, opened
from tokenglass.chat.duplicating import duplicate
from tokenglass.chat.session import Session
from tokenglass.chat.trash import Trash, can_delete_alone
from tokenglass.core.errors import StoreError
from tokenglass.core.events import Failed
from tokenglass.core.messages import Document, make_parts
from tokenglass.core.settings import Decoding
from tokenglass.core.sources import Given, Passage
from tokenglass.store.records import Chat


@pytest.fixture
def store(home):
    with opened(home) as store:
        yield store


def session_with(store, chat):
    store.merge([chat])
    session = Session(store)
    session.open(chat.id)
    return session


def random_tree(noise):
    chat = Chat(title="Tree")
    for number in range(noise.randint(2, 12)):
        if noise.random() < 0.3:
            chat.leaf_id = noise.choice([None, *chat.messages])
        add_turn(chat, f"word{number}x", prompt_tokens=3)
    return chat


def assert_is_a_tree(chat):
    seen = {None}
    for message in chat.messages.values():
        assert message.parent_id in seen
        seen.add(message.id)
    assert chat.leaf_id in chat.messages and not chat.below(chat.messages[chat.leaf_id])


@pytest.mark.parametrize("seed", range(40))
def test_any_deletion_can_be_undone_and_otherwise_reaches_the_store(store, seed):
    noise = random.Random(seed)
    session = session_with(store, random_tree(noise))
    chat, trash = session.chat, Trash(session)
    session.set_up(chat, history_summaries={chat.leaf_id: "All of it"})
    before = copy.deepcopy(chat)
    message = noise.choice(chat.branch())
    with_later = not can_delete_alone(chat, message) or noise.random() < 0.5
    gone = {message.id, *(each.id for each in chat.below(message) if with_later)}
    later = {each.id for each in chat.below(message)}

    trash.delete_message(message, with_later)
    session.save()
    assert not session.search(message.text) and trash.label
    session.open(None)
    trash.undo()
    session.save()
    assert session.chat == store.load(chat.id) == before and not trash.label
    assert list(session.chat.messages) == list(store.load(chat.id).messages) == [*before.messages]
    assert all(store.load_trace(m.id) for m in before.messages.values() if m.generation)
    assert session.search(message.text) and not store.deletions.ids()

    trash.delete_message(session.chat.messages[message.id], with_later)
    assert session.save()
    session.reload()
    stored = store.load(chat.id)  # as after a kill within the time to undo
    if gone == before.messages.keys():
        assert stored.deleted and not session.summaries() and session.in_bin()
        return
    assert stored == session.chat and stored.messages.keys() == before.messages.keys() - gone
    assert_is_a_tree(stored)
    assert not stored.setup.history_summaries
    for each in stored.messages.values():
        assert bool(store.load_trace(each.id)) == bool(each.generation and each.id not in later)


def test_undo_keeps_what_was_written_since(store):
    session = session_with(store, made_up_chats(1, length=4)[0])
    trash = Trash(session)
    trash.delete_message(session.chat.branch()[2], with_later=True)
    reply = session.send("New", Decoding())
    trash.undo()
    session.save()
    assert len(store.load(session.chat.id).messages) == 6
    assert session.chat.branch()[-1] is reply.message


def test_sources_never_point_at_another_file_after_a_deletion(store):
    chat = made_up_chats(1, length=4, prompt_tokens=3)[0]
    first, _, second, last = chat.branch()
    first.parts = make_parts("One", others=[Document("a", "aaa")])
    second.parts = make_parts("Two", others=[Document("b", "bbb")])
    last.generation.given = Given("passages", (Passage(0, 0, 3),))
    trash = Trash(session := session_with(store, chat))
    trash.delete_message(session.chat.branch()[0], with_later=False)
    assert session.chat.branch()[-1].generation.given is None
    assert [each.name for each in trash.documents] == ["a"]
    trash.undo()
    assert session.chat.branch()[-1].generation.given == last.generation.given


def test_a_copy_has_every_branch_and_trace_and_a_life_of_its_own(store):
    chat = random_tree(random.Random(5))
    chat.setup = chat.setup.changed(history_summaries={next(iter(chat.messages)): "So far"})
    session = session_with(store, chat)
    duplicate(session, chat.id)
    trash = Trash(session)
    trash.delete_chats([chat.id])
    session.save()
    session.delete_for_good([chat.id])
    session.save()
    twin = store.load(session.chat.id)
    assert twin.title == "Tree (copy)" and not twin.messages.keys() & chat.messages.keys()
    assert [each.text for each in twin.branch()] == [each.text for each in chat.branch()]
    assert twin.setup.history_summaries == {next(iter(twin.messages)): "So far"}
    pairs = zip(twin.messages.values(), chat.messages.values(), strict=True)
    assert all(store.load_trace(new.id) == old.trace for new, old in pairs)


def test_a_move_outlives_a_full_disk_and_a_later_change(store, monkeypatch):
    store.merge(chats := made_up_chats(3, length=2))
    session = Session(store)
    session.move([chat.id for chat in chats[:2]], "  My \n work ")
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(store, "transact", lambda _: (_ for _ in ()).throw(StoreError("Full")))
        session.save()
    session.rename(chats[0].id, "Renamed")
    session.save()
    assert [store.load(chat.id).folder for chat in chats] == ["My work", "My work", ""]


def test_a_temporary_chat_is_stored_only_once_it_is_kept(store):
    session = Session(store)
    session.open_temporary()
    refused = session.send("Secret", Decoding())
    session.apply(Failed(refused.request.id, "No", refused=True))
    assert session.chat.temporary and not session.summaries()
    reply = session.send(session.chat.draft, Decoding())
    assert reply.request.temporary and not reply.request.chat_id
    session.move([reply.chat.id], "Folder")
    session.open(None)
    session.reload()
    assert [each.temporary for each in session.summaries()] == [True] and not store.summaries()
    session.open(reply.chat.id)
    session.keep(session.chat)
    session.save()
    assert store.load(reply.chat.id).branch()[0].text == "Secret"
