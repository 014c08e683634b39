"""The window with 10,000 chats, under kills, and over a long day.

python tests/bench/chats.py [scale] [kills] [window_kills] [chores] [pictures] [creep] [fit]
"""

import io
import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median, quantiles

from tokenglass.chat.autosave import Autosave
from tokenglass.core.events import Stats
from tokenglass.core.messages import Picture, make_parts
from tokenglass.core.settings import Decoding, ModelOptions
from tokenglass.store import upkeep
from tokenglass.store.backups import list_backups
from tokenglass.store.database import ChatStore
from tokenglass.store.erasing import erase_deleted
from tokenglass.store.records import Chat, ChatMessage, GenerationInfo

SMALL, LARGER = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))
PROSE = " ".join(" ".join(topics.values()).replace("`", "").replace("*", "").split())
QUERIES = ("the", "exception handler", "nothinglikethis", "重力", "zq", "e", '"of the class"', "x[")


def some_text(noise, length):
    start = noise.randrange(len(PROSE) - length)
    return PROSE[start : start + length]


def made_up_chat(noise, messages):
    chat = Chat(title=some_text(noise, 30))
    for n in range(messages):
        stats = Stats(context=8192, prompt_tokens=90, reused_tokens=0, kv_layer_bytes=(9999,) * 32)
        generation = (
            GenerationInfo(status="stop", stats=stats, settings=[(0, Decoding())])
            if n % 2
            else None
        )
        text = some_text(noise, 700 if generation else 100)
        chat.add(
            ChatMessage(
                role=("user", "assistant")[n % 2],
                parts=make_parts(text),
                generation=generation,
                parent_id=chat.leaf_id,
            )
        )
    return chat


def open_app(home, **given):
    from PySide6.QtWidgets import QApplication

    from tokenglass.ui.shell.application import GIL_TURN_S, open_window

    QApplication.instance() or QApplication([])
    sys.setswitchinterval(GIL_TURN_S)
    window = open_window(home, given)
    wait(lambda: window.windowHandle().isExposed() and not window.state.model.loading)
    return window, window.state


def wait(condition):
    from PySide6.QtCore import QEventLoop, QTimer

    loop, timer = QEventLoop(), QTimer(interval=5)
    timer.timeout.connect(lambda: condition() and loop.quit())
    timer.start()
    loop.exec()


def ask(state, text):
    state.conversation.send(text)
    wait(lambda: not state.replies.running and not state.conversation.pending)
    return state.conversation.chat.branch()[-1].generation.stats


def milliseconds(work, *arguments):
    from PySide6.QtWidgets import QApplication

    began = time.perf_counter()
    work(*arguments)
    for _ in range(3):  # layout, then painting
        QApplication.processEvents()
    return 1000 * (time.perf_counter() - began)


def start_up(home):
    began = time.time()
    return float(subprocess.check_output([sys.executable, __file__, "--open", home])) - began


def scale(home):
    noise = random.Random(0)
    long = made_up_chat(noise, 2000)
    with closing(ChatStore(home / "chats.db")) as store:
        store.merge([*(made_up_chat(noise, 6) for _ in range(9999)), long])
    with tempfile.TemporaryDirectory() as empty:
        pairs = [(start_up(home), start_up(empty)) for _ in range(5)]
    print(f"start-up: {median(a for a, _ in pairs):.2f} s, {median(a / b for a, b in pairs):.2f}x")

    window, state = open_app(
        home, model=SMALL, context=512, greedy=True, max_tokens=100, speculation=False
    )
    ask(state, "Hi")
    openings = []
    for _ in range(5):
        milliseconds(state.chat_list.open, None)
        openings.append(milliseconds(state.chat_list.open, long.id))
    print(f"opening 2,000 messages: median {median(openings):.0f} ms, worst {max(openings):.0f}")
    for query in QUERIES:
        window.sidebar.query.setText(query)
        print(
            f"search for {query}: "
            f"{median(milliseconds(window.sidebar._search) for _ in range(3)):.0f} ms"
        )
    window.sidebar.query.clear()

    bar, frames = window.transcript.verticalScrollBar(), []
    for _ in range(400):
        frames.append(milliseconds(bar.setValue, bar.value() - 40))
        time.sleep(max(0.016 - frames[-1] / 1000, 0))
    print(
        f"scrolling: median frame {median(frames):.0f} ms, 95th "
        f"{quantiles(frames, n=20)[-1]:.0f}, worst {max(frames):.0f}"
    )

    short, shares = made_up_chat(noise, 6), []  # enough to fill the same context
    with closing(ChatStore(home / "chats.db")) as store:
        store.merge([short])
    for _ in range(7):
        rates = []
        for chat in (long, short):
            state.chat_list.open(chat.id)
            rates.append(ask(state, "Write a long story about a lighthouse.").decode_tok_s)
        shares.append(rates[0] / rates[1])
    print(f"streaming in the long chat, against a short one: {median(shares):.0%}")
    close(window)


def close(window):
    window.close()
    window.state.worker.wait()


def live_until_killed(home, export, log):
    """Replies, an import, deletions and backups at once. What the store took goes to the log."""
    flush, merge = Autosave.flush, ChatStore.merge

    def note(*chats):
        lengths = {m.id: len(m.text) for chat in chats for m in chat.messages.values()}
        os.write(log, json.dumps(lengths).encode() + b"\n")

    def chores():
        store = ChatStore.beside_window(home, is_open=True)
        while True:
            upkeep.back_up(store, threading.Event())
            merge(store, [doomed := made_up_chat(random.Random(), 1)])
            store.delete(doomed.id)
            erase_deleted(store, threading.Event())
            time.sleep(0.05)

    def flush_and_note(autosave, new_chat):
        chats = [chat for chat, _ in autosave._changed.values()]
        return (flush(autosave, new_chat), note(*chats))[0]

    Autosave.flush = flush_and_note
    ChatStore.merge = lambda store, chats: (merge(store, chats), note(*chats))[0]
    window, state = open_app(home, model=SMALL, max_tokens=60, threads=1)
    state.chat_list.open(None)
    state.conversation.send("Tell me a story.")
    wait(lambda: state.conversation.chat.branch()[-1].text)
    threading.Thread(target=chores).start()
    window.state.transfers.import_files([export])
    (home / "ready").touch()
    while True:
        wait(lambda: not state.conversation.pending)
        state.conversation.send("Tell me another.")


def kill_once(home, noise, saved):
    """Return whether a backup was being written."""
    export, journal = home / "export.jsonl", home / "journal"
    records = (
        [{"role": role, "content": some_text(noise, 100)} for role in ("user", "assistant")]
        for _ in range(300)
    )
    export.write_text("\n".join(json.dumps({"messages": each, "title": "In"}) for each in records))
    log = os.open(journal, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
    if not (child := os.fork()):
        live_until_killed(home, export, log)
    while not (home / "ready").exists():
        assert not os.waitpid(child, os.WNOHANG)[0]
        time.sleep(0.005)
    (home / "ready").unlink()
    time.sleep(noise.uniform(0, 0.5))
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    os.close(log)
    for line in journal.read_text().split("\n")[:-1]:
        saved |= json.loads(line)
    for file in (home / "chats.db", *(backup.file for backup in list_backups(home))):
        with closing(sqlite3.connect(file)) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert not db.execute("PRAGMA foreign_key_check").fetchall()
            halves = "SELECT 1 FROM messages JOIN chats ON chats.id = chat_id WHERE title = 'In'"
            assert not db.execute(f"{halves} GROUP BY chat_id HAVING count(*) != 2").fetchall()
    with closing(sqlite3.connect(home / "chats.db")) as db:
        found = dict(db.execute("SELECT id, length(content) FROM messages"))
    assert all(found[name] >= length for name, length in saved.items())
    assert not list(home.glob("*damaged*"))
    return (home / "backups" / f"{child}.partial").exists()


def kills(folder):
    """1,000 of a process without a window or a model, which does nothing but change the store."""
    command = [sys.executable, "-m", "tests.support.kills", folder, "100"]
    subprocess.check_call(command, cwd=Path(__file__).parents[2])


def window_kills(folder, homes=5, kills_each=10):
    # Imported once, so that each child starts quickly.
    import tokenglass.backends.local
    import tokenglass.ui.shell.application

    tokenglass.engine.loading.known_bandwidth = lambda *_: None  # half a second at each start

    subprocess.check_output([sys.executable, "-m", "tokenglass", "ask", "Hi", "--model", SMALL])
    noise, messages, in_reply, in_backup = random.Random(0), 0, 0, 0
    for number in range(homes):
        (home := folder / str(number)).mkdir()
        saved = {}
        in_backup += sum(kill_once(home, noise, saved) for _ in range(kills_each))
        with closing(sqlite3.connect(home / "chats.db")) as db:
            db.execute(
                "INSERT INTO message_text (message_text, rank) VALUES ('integrity-check', 1)"
            )
            cut_off = "SELECT count(*) FROM messages WHERE making LIKE '%\"writing\"%'"
            in_reply += db.execute(cut_off).fetchone()[0]
        messages += len(saved)
        shutil.rmtree(home)
    print(
        f"{homes * kills_each:,} kills, {in_reply} in mid-reply and {in_backup} in mid-backup: "
        f"all {messages:,} saved messages are there"
    )


def chores(home):
    """With 10,000 chats."""
    noise = random.Random(0)
    with closing(ChatStore(home / "chats.db")) as store:
        store.merge([made_up_chat(noise, 6) for _ in range(10_000)])
        store.delete(store.summaries()[0].id)
        for chore in (upkeep.check, upkeep.back_up, erase_deleted):
            began = time.perf_counter()
            chore(store, threading.Event())
            print(f"{chore.__name__}: {time.perf_counter() - began:.1f} s")
        store.delete(store.summaries()[0].id)
        began = time.perf_counter()
        erase_deleted(store, threading.Event())
        print(f"erase_deleted, from a backup too: {time.perf_counter() - began:.1f} s")
        sizes = [file.stat().st_size >> 20 for file in (store.file, list_backups(home)[0].file)]
        began = time.perf_counter()
        store.recover()
        print(f"recovery: {time.perf_counter() - began:.1f} s; database and backup: {sizes} MiB")


def noisy_picture(seed):
    """Make one of 3 MB."""
    from PIL import Image

    file = io.BytesIO()
    Image.frombytes("RGB", (1000, 1000), random.Random(seed).randbytes(3_000_000)).save(file, "PNG")
    return Picture(f"{seed}.png", file.getvalue(), 1000, 1000)


def type_keys(window, name, count=150):
    """Time each key with its painting, and the autosave that writes it."""
    from PySide6.QtTest import QTest

    keys, saves = [], []
    for _ in range(count):
        keys.append(milliseconds(QTest.keyClick, window.composer.box, "a"))
        saves.append(milliseconds(window.state.chats.save))
        time.sleep(0.03)
    for what, stalls in (("a key", keys), ("saving it", saves)):
        print(f"{name}, {what}: median {median(stalls):.1f} ms, worst {max(stalls):.1f}")


def pictures(home):
    """Typing with twenty pictures in the draft, and twenty chats with one picture."""
    twenty = [noisy_picture(seed) for seed in range(20)]
    chats = [made_up_chat(random.Random(seed), 2) for seed in range(20)]
    for chat in chats:
        chat.branch()[0].parts = make_parts("What is this?", others=twenty[:1])
    with closing(ChatStore(home / "chats.db")) as store:
        store.merge(chats)
    size = store.file.stat().st_size
    print(f"twenty chats with a picture of {len(twenty[0].data) / 1e6:.2f} MB: {size / 1e6:.2f} MB")
    window, state = open_app(home, model=SMALL)  # without one, it measures the machine meanwhile
    for name, chat_id in (("a new chat", None), ("a stored chat", chats[0].id)):
        state.chat_list.open(chat_id)
        with state.chats.changing() as session:
            session.attach(session.chat, list(twenty))
        milliseconds(bool)  # draws the pictures
        type_keys(window, name)
    close(window)


def creep(home):
    import psutil

    window, state = open_app(home, model=SMALL, max_tokens=8)
    for switch in range(10):
        for turn in range(20):
            if turn % 10 == 0:
                state.chat_list.open(None)
            ask(state, f"What is {switch} and {turn}?")
        if switch % 2 == 0:
            print(
                f"after {20 * (switch + 1)} turns: {psutil.Process().memory_info().rss >> 20} MiB"
            )
        state.model.load(ModelOptions(model=SMALL if switch % 2 else LARGER))
        wait(lambda: not state.model.loading)
    ask(state, "Hi")
    print(f"after 200 turns and 10 switches: {psutil.Process().memory_info().rss >> 20} MiB")
    close(window)


def fit(home):
    """Each in a window of its own, with its context nearly full."""
    for model, weights, context in (
        (SMALL, "original", 1024),
        (LARGER, "q8", 2048),
        (LARGER, "original", 1024),
        (SMALL, "q4", 4096),
        (LARGER.replace("360M", "1.7B"), "q4", 1024),
    ):
        subprocess.check_call(
            [sys.executable, __file__, "--fit", home, model, weights, str(context)]
        )


def fit_of(home, model, weights, context):
    import psutil

    from tokenglass.models.fit import estimate
    from tokenglass.models.hub_cache import HubName
    from tokenglass.models.preview import preview

    given = {"model": model, "weights": weights, "context": int(context)}
    expected = estimate(preview(HubName(model)).shape, ModelOptions(**given)).full_bytes
    window, state = open_app(Path(home), max_tokens=8, **given)
    state.chat_list.open(None)
    ask(state, "word " * (int(context) - 60))
    taken = psutil.Process().memory_info().rss
    print(
        f"{model} {weights}: estimated {expected >> 20} MiB, took "
        f"{taken >> 20}: {expected / taken - 1:+.0%}"
    )
    close(window)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--open"]:
        open_app(Path(sys.argv[2]))[0].repaint()
        print(time.time(), flush=True)
        os._exit(0)
    if sys.argv[1:2] == ["--fit"]:
        fit_of(*sys.argv[2:])
        sys.exit()
    for part in (window_kills, kills, chores, pictures, scale, creep, fit):  # the first forks
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))
