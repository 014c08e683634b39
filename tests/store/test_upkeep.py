"""Backups, erasing, the limit on traces, and who can read the files."""

import base64
import json
import os
import random
import stat
import sys
import tracemalloc
import zlib
from datetime import UTC, datetime, timedelta
from threading import Event

import pytest

from tests.support.chats import add_turn, all_chats, by_id, made_up_chats, opened
from tokenglass.cli.main import main
from tokenglass.core.errors import Cancelled
from tokenglass.core.logs import PrivateLog
from tokenglass.store import upkeep
from tokenglass.store.backups import backup_is_due, list_backups, name_pattern, rotate_backups
from tokenglass.store.erasing import erase_deleted
from tokenglass.store.formats.own import as_record
from tokenglass.store.preferences import PreferencesFile
from tokenglass.store.records import Chat

NAME = name_pattern()
needs_modes = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file modes")


def mode(file):
    return stat.S_IMODE(file.stat().st_mode)


def test_a_backup_restores_what_is_missing_and_removes_nothing(home, capsys):
    chats = made_up_chats(3)
    with opened(home) as store:
        store.merge(chats)
        upkeep.back_up(store, Event())
        store.delete(chats[0].id)
        store.save(chats[1], [add_turn(chats[1], "Later").id])
    (backup,) = list_backups(home)
    assert main(["import", str(backup.file)]) == 0
    assert "Imported 1 chat, 2 already here" in capsys.readouterr().out
    with opened(home) as store:
        assert all_chats(store) == by_id(chats)


def test_a_backup_is_due_only_after_a_change_and_has_the_bin_too(home):
    kept, binned = made_up_chats(2)
    binned.deleted = True
    with opened(home) as store:
        upkeep.back_up(store, Event())
        assert not list_backups(home)
        store.merge([kept, binned])
        os.utime(home / "chats.db-wal", (1, 1))  # file times are coarser than the clock
        upkeep.back_up(store, Event())
        (backup,) = list_backups(home)
        assert b"<0.1>" in backup.file.read_bytes() and b"<1.1>" in backup.file.read_bytes()
        assert not backup_is_due(store.file, 0)
        os.utime(home / "chats.db", (1, 1))
        os.utime(backup.file, (datetime.now().timestamp() - 9,) * 2)
        store.save(kept, [add_turn(kept, "More").id])
        assert backup_is_due(store.file, 5) and not backup_is_due(store.file, 3600)


def test_the_newest_and_the_last_of_each_recent_day_are_kept(home):
    noon = datetime.now().replace(hour=12).astimezone(UTC)

    def rotated(ages):
        files = {(noon - timedelta(*age)).strftime(NAME): age for age in ages}
        for name in files:
            (home / "backups" / name).touch()
        rotate_backups(home)
        return [files[each.file.name] for each in list_backups(home)]

    (home / "backups").mkdir(parents=True)
    assert rotated([(30, 0), (31, 0)]) == [(30, 0)]
    ages = [(1, 0), (1, 1), (1, 2), (1, 3), (2, 0), (2, 1), (6, 0), (8, 0), (30, 0)]
    assert rotated(ages) == [(1, 0), (1, 1), (1, 2), (2, 0), (6, 0)]


def age_backups(home, days):
    for made, file in reversed(list_backups(home)):
        os.utime(file, (1, 1))
        file.rename(file.with_name((made - timedelta(days)).strftime(NAME)))


@pytest.mark.parametrize("loss", ["removed", "no bytes", "no rows"])
def test_a_lost_database_comes_back_from_an_old_backup(home, loss):
    chats = made_up_chats(3)
    with opened(home) as store:
        store.merge(chats)
        upkeep.back_up(store, Event())
        store.delete(chats[0].id)
        if loss == "no rows":
            store.transact(lambda db: db.execute("DELETE FROM chats"))
    age_backups(home, 8)
    if loss != "no rows":
        store.file.unlink() if loss == "removed" else store.file.write_bytes(b"")
    with opened(home) as store:
        upkeep.back_up(store, Event())
        assert all_chats(store) == by_id(chats[1:])
        assert "missing, empty or damaged. Restored" in store.notices[0]


def test_deleting_every_chat_is_no_loss(home):
    with opened(home) as store:
        store.merge(chats := made_up_chats(1))
        upkeep.back_up(store, Event())
        store.delete(chats[0].id)
    with opened(home) as store:
        assert not store.summaries() and not store.notices


@pytest.mark.parametrize("is_deleted", [True, False])
def test_rotation_keeps_the_last_copy_from_before_a_loss(home, is_deleted):
    def has_it():
        return any(b"<0.1>" in each.file.read_bytes() for each in list_backups(home))

    with opened(home) as store:
        store.merge(chats := made_up_chats(2))
        upkeep.back_up(store, Event())
        age_backups(home, 8)
        if is_deleted:
            store.delete(chats[0].id)
        else:
            store.transact(lambda db: db.execute("DELETE FROM chats WHERE id = ?", [chats[0].id]))
        for _ in range(10):
            upkeep.back_up(store, Event())
            assert has_it() != is_deleted
            age_backups(home, 1)
        assert len(list_backups(home)) == 7 + (not is_deleted)


def test_no_piece_of_a_deleted_chat_stays_in_the_files(home):
    noise = random.Random(0)
    words = ["".join(chr(0x4E00 + 3 * n + k) for k in range(3)) for n in range(80)]
    chats = [Chat(title=word) for word in words]
    with opened(home) as store:
        for _ in range(600):
            chat = noise.choice(chats)
            store.save(chat, [add_turn(chat, f"{chat.title} " * noise.choice([1, 9, 40])).id])
        for chat in chats[10:]:
            store.delete(chat.id)
        erase_deleted(store, Event())
        data = b"".join(file.read_bytes() for file in home.iterdir())
        assert [word for word in words if word[1:].encode() in data] == words[:10]
        assert store.search([words[0]]) and all_chats(store) == by_id(chats[:10])


def test_erasing_that_gave_way_is_done_later(home):
    chats, stopped = made_up_chats(9), Event()
    stopped.set()
    with opened(home) as store:
        store.merge(chats)
        store.delete(chats[0].id)
        with pytest.raises(Cancelled):
            erase_deleted(store, stopped)
        erase_deleted(store, Event())
        assert not any(b"<0.1>" in file.read_bytes() for file in home.iterdir())


def test_the_oldest_traces_make_room_and_their_text_stays(home):
    chats = made_up_chats(5, length=2, prompt_tokens=100)
    with opened(home) as store:
        store.merge(chats[::-1])
        upkeep.drop_old_traces(store, upkeep.trace_bytes(store) // 2, Event())
        has_trace = [bool(store.load_trace(chat.leaf_id)) for chat in chats]
        assert has_trace == [False, False, False, True, True] and all_chats(store) == by_id(chats)


def test_a_trace_that_unpacks_to_far_too_much_is_skipped_by_name(home, tmp_path, capsys):
    (chat,) = made_up_chats(1, length=2, prompt_tokens=5)
    record = as_record(chat)
    record["messages"][1]["trace"] = base64.b64encode(zlib.compress(b" " * 2**27, 1)).decode()
    (file := tmp_path / "bomb.json").write_text(json.dumps({"version": 1, "chats": [record]}))
    tracemalloc.start()
    assert main(["import", str(file)]) == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26 and "token details of a reply in record 1" in capsys.readouterr().err
    with opened(home) as store:
        assert store.load(chat.id) == chat


@needs_modes
def test_data_files_are_private_in_a_folder_that_is_not(home):
    home.mkdir(0o755)
    (home / "chats.db").touch(0o644)
    preferences = PreferencesFile(home / "settings.json")
    preferences.values.usual_system_prompt = "Secret"
    preferences.save()
    PrivateLog(home / "tokenglass.log").close()
    with opened(home) as store:
        store.merge(chats := made_up_chats(2))
        store.delete(chats[0].id)
        upkeep.back_up(store, Event())
        modes = {file.name: mode(file) for file in home.rglob("*") if file.is_file()}
    assert len(modes) == 8 and set(modes.values()) == {0o600}


@needs_modes
@pytest.mark.parametrize("before", [0o600, 0o664])
def test_an_export_keeps_the_mode_of_its_file_and_the_link_to_it(tmp_path, before):
    (file := tmp_path / "old.json").touch()
    file.chmod(before)
    (link := tmp_path / "link.json").symlink_to(file)
    assert main(["export", "--output", str(link)]) == 0
    assert link.is_symlink() and mode(file) == before and "chats" in json.loads(file.read_text())


@needs_modes
def test_an_export_cannot_overwrite_the_data_by_any_path(home, tmp_path, capsys):
    with opened(home) as store:
        store.merge(chats := made_up_chats(1))
        upkeep.back_up(store, Event())
    (tmp_path / "soft").symlink_to(home / "chats.db")
    (tmp_path / "hard").hardlink_to(home / "chats.db")
    (tmp_path / "folder").symlink_to(home)
    paths = ["soft", "hard", "folder/chats.db", "home/backups/../chats.db", "folder/chats.db-wal"]
    for path in [*paths, "home/settings.json", list_backups(home)[0].file]:
        assert main(["export", "--output", str(tmp_path / path)]) == 1
        assert "Tokenglass's own files" in capsys.readouterr().err
    with opened(home) as store:
        assert all_chats(store) == by_id(chats)
