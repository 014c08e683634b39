"""Kills a process that replies, imports, backs up and deletes all at once, and checks its home.

The process keeps a journal: "doing" lines before each change, and "done" lines once it is saved.
Each is forked from this one, so a kill costs a fraction of a second. Run it in a process of its
own: python -m tests.support.kills FOLDER HOMES
"""

import json
import os
import random
import shutil
import signal
import sqlite3
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

from tokenglass.chat.session import Session
from tokenglass.chat.trash import Trash, can_delete_alone
from tokenglass.core.messages import Document, Picture, make_parts
from tokenglass.core.requests import new_id
from tokenglass.store.backups import list_backups
from tokenglass.store.database import ChatStore
from tokenglass.store.erasing import erase_deleted
from tokenglass.store.formats.own import as_record
from tokenglass.store.importing import import_chats
from tokenglass.store.records import Chat, ChatMessage, title_from
from tokenglass.store.upkeep import back_up, check

KILLS_PER_HOME = 10
GONE = -1  # in place of a message's length
SHARED = Picture("shared.png", b"\x89PNG" + random.Random(0).randbytes(50_000), 1, 1)


def add_message(chat, role):
    """Its text, its file and any title made of it can be told by its id."""
    name = new_id()
    files = [Document("a.txt", f"file-{name} " * 200), SHARED] if role == "user" else []
    parts = make_parts(f"text-{name}", others=files)
    message = chat.add(ChatMessage(id=name, role=role, parts=parts, parent_id=chat.leaf_id))
    chat.title = chat.title or title_from(message)
    return message


def lengths(messages):
    return {each.id: len(each.text) for each in messages}


class Life:
    """The process that is killed."""

    def __init__(self, home, journal, seed):
        self.home, self.journal, self.noise = home, journal, random.Random(seed)

    @contextmanager
    def doing(self, what, outcome=None):
        """`outcome` has messages' lengths, and whether chats are in the bin."""
        os.write(self.journal, json.dumps(["doing", what, outcome or {}]).encode() + b"\n")
        yield
        os.write(self.journal, json.dumps(["done", what, outcome or {}]).encode() + b"\n")

    def run(self):
        threading.excepthook = lambda hook: (traceback.print_exception(hook.exc_value), os._exit(1))
        session = Session(self.store())
        trash = Trash(session)
        for work in (self.chores, self.imports):
            threading.Thread(target=work).start()
        while True:
            self.reply(session)
            self.noise.choice([self.delete_message, self.delete_chat])(session, trash)

    def store(self):
        return ChatStore.beside_window(self.home, is_open=True)

    def reply(self, session):
        listed = [each.id for each in session.summaries()]
        is_new = not listed or self.noise.random() < 0.5
        chat = session.chat = Chat() if is_new else session.find(self.noise.choice(listed))
        messages = [add_message(chat, "user"), add_message(chat, "assistant")]
        for _ in range(4):
            with self.doing("reply", lengths(messages)):
                session.changed(chat, *messages)
                session.save()
            messages[1].append(" more" * 40, "")

    def delete_message(self, session, trash):
        chat = session.chat
        message = self.noise.choice(chat.branch())
        if not can_delete_alone(chat, message) or len(chat.messages) == 1:
            return
        with self.doing("deletion", {message.id: GONE}):
            trash.delete_message(message, with_later=False)
            session.save()
        if self.noise.random() < 0.3:
            with self.doing("deletion", lengths([message])):
                trash.undo()
                session.save()

    def delete_chat(self, session, trash):
        chat = session.find(self.noise.choice(session.summaries()).id)
        with self.doing("deletion", {chat.id: True}):
            trash.delete_chats([chat.id])
            session.save()
        if self.noise.random() < 0.6:
            with self.doing("deletion", dict.fromkeys([chat.id, *chat.messages], GONE)):
                session.delete_for_good([chat.id])
                session.save()

    def chores(self):
        store = self.store()
        while True:
            with self.doing("backup"):
                back_up(store, threading.Event())
            with self.doing("erasing"):
                erase_deleted(store, threading.Event())

    def imports(self):
        store, file = self.store(), self.home.with_suffix(".json")
        while True:
            chats = [Chat() for _ in range(3)]
            messages = [add_message(chat, role) for chat in chats for role in ("user", "assistant")]
            file.write_text(json.dumps({"version": 1, "chats": [*map(as_record, chats)]}))
            with self.doing("import", lengths(messages)):
                import_chats([file], store, lambda _: None, threading.Event())
            time.sleep(0.01)


def kill_once(home, noise, expected):
    """Bring `expected` up to date, and name what was under way."""
    file = home.with_suffix(".journal")
    journal = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
    seed = noise.random()
    if not (child := os.fork()):
        try:
            Life(home, journal, seed).run()
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    while not file.stat().st_size:
        assert not os.waitpid(child, os.WNOHANG)[0]
        time.sleep(0.002)
    time.sleep(noise.uniform(0.01, 0.2))
    os.kill(child, signal.SIGKILL)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1]), "it ended by itself"
    os.close(journal)
    under_way = {}
    for state, what, outcome in map(json.loads, file.read_text().split("\n")[:-1]):
        if state == "done":
            expected |= under_way.pop(what)
        else:
            under_way[what] = outcome
    for name in under_way.get("deletion", ()):  # it may have happened or not
        expected.pop(name, None)
    return under_way.keys()


def stored(home):
    """Return each message's length, and whether each chat is in the bin; and any notices."""
    found = {}
    with closing(ChatStore(home / "chats.db")) as store:
        check(store, threading.Event())
        for summary in [*store.summaries(), *store.summaries(in_bin=True)]:
            chat = store.load(summary.id)
            found |= {chat.id: chat.deleted} | lengths(chat.messages.values())
            seen = {None}
            for each in chat.messages.values():
                assert each.parent_id in seen
                seen.add(each.id)
                if each.role == "user":
                    assert each.attachments == [Document("a.txt", f"file-{each.id} " * 200), SHARED]
        return found, store.notices


def check_home(home, expected):
    found, notices = stored(home)
    assert not notices
    for name, least in expected.items():
        assert name not in found if least == GONE else found[name] >= least, name
    for file in (home / "chats.db", *(backup.file for backup in list_backups(home))):
        with closing(sqlite3.connect(file)) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert not db.execute("PRAGMA foreign_key_check").fetchall()


def check_what_is_gone(home, expected):
    """Neither the loss of the database brings it back, nor does erasing leave any of its text."""
    gone = {name for name, least in expected.items() if least == GONE}
    lost = shutil.copytree(home, home.with_suffix(".lost"), ignore=lambda *_: ["chats.db-shm"])
    for file in lost.glob("chats.db*"):
        file.unlink()
    assert not gone & stored(lost)[0].keys()
    shutil.rmtree(lost)
    with closing(ChatStore(home / "chats.db")) as store:
        erase_deleted(store, threading.Event())
        query = "INSERT INTO message_text (message_text, rank) VALUES ('integrity-check', 1)"
        store.transact(lambda db: db.execute(query))
    data = b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file())
    assert not [name for name in gone if f"-{name}".encode() in data]


def run(folder, homes):
    os.environ["TOKENGLASS_CACHE"] = str(folder / "cache")
    noise, counts = random.Random(0), Counter()
    for number in range(homes):
        home, expected = folder / str(number), {}
        stored(home)
        for _ in range(KILLS_PER_HOME):
            counts.update(kill_once(home, noise, expected))
            check_home(home, expected)
        check_what_is_gone(home, expected)
        counts.update("gone" if n == GONE else "saved" for n in expected.values() if n is not True)
        shutil.rmtree(home)
    activities = ("reply", "import", "backup", "deletion", "erasing")
    print(
        f"{homes * KILLS_PER_HOME:,} kills, during "
        + ", ".join(f"{what}: {counts[what]}" for what in activities)
        + f". All {counts['saved']:,} saved messages are there, and none of {counts['gone']:,} "
        "deleted messages and chats is back."
    )


if __name__ == "__main__":
    run(Path(sys.argv[1]), int(sys.argv[2]))
