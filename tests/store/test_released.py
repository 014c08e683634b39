"""What each release stored must open, whole, in every later one. Never rewrite these files."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from tokenglass.cli.main import main
from tokenglass.core.settings import NO_LIMIT, OLD_USUAL_LIMIT
from tokenglass.store.assistant_files import adopt_assistant_files
from tokenglass.store.database import ChatStore
from tokenglass.store.parts import inline_parts
from tokenglass.store.preferences import PreferencesFile

RELEASES = sorted((Path(__file__).parent / "released").iterdir())
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def assert_holds(now, then):
    """A later version may add keys, and lifts the limit on replies that nobody chose."""
    if isinstance(then, dict):
        for key, value in then.items():
            was_the_default = (key, value) == ("max_tokens", OLD_USUAL_LIMIT)
            if not (was_the_default and now[key] == NO_LIMIT):
                assert_holds(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == then


@each_release
@pytest.mark.parametrize("source", ["chats.db", "export.json"])
def test_chats_open_with_their_figures_and_traces(release, source, home, tmp_path):
    home.mkdir()
    if source == "chats.db":
        shutil.copy(release / source, home)
    else:
        assert main(["import", str(release / source)]) == 0
    assert main(["export", "--output", str(tmp_path / "now.json")]) == 0
    now, then = (
        json.loads(f.read_bytes()) for f in (tmp_path / "now.json", release / "export.json")
    )
    assert_holds(now["chats"], then["chats"])
    with closing(ChatStore(home / "chats.db")) as store:
        messages = store.load(then["chats"][0]["id"]).messages.values()
        replies = [message for message in messages if message.role == "assistant"]
        assert all(each.generation.stats and store.load_trace(each.id).tokens for each in replies)
        assert len(replies) >= 3 and store.search(["gravity"])


@each_release
def test_settings_open(release, tmp_path):
    opened = PreferencesFile(Path(shutil.copy(release / "settings.json", tmp_path)))
    then = json.loads((release / "settings.json").read_bytes())
    del then["version"]
    now = opened.values.as_json()
    if chat := opened.old_new_chat:
        now |= {"draft": chat.draft, "system_prompt": chat.system_prompt}
        now |= {"setup": chat.setup.as_json()}
        now |= {"draft_attachments": inline_parts(chat.draft_attachments)}
    assert_holds(json.loads(json.dumps(now)), then)
    assert not opened.notices


@each_release
def test_assistants_open(release, home):
    files = sorted(release.glob("assistants/*.json"))
    if files:
        shutil.copytree(release / "assistants", home / "assistants")
    with closing(ChatStore(home / "chats.db")) as store:
        adopt_assistant_files(store)
        found = store.assistants()
    then = [json.loads(file.read_bytes()) for file in files]
    assert not store.notices
    assert [(each.name, each.system_prompt, len(each.attachments)) for each in found] == [
        (each["name"], each["system_prompt"], len(each["attachments"])) for each in then
    ]


def test_the_linked_project_and_the_model_options_of_release_0_3_open(home):
    shutil.copytree(Path(__file__).parent / "released/0.3.0", home)
    assert PreferencesFile(home / "settings.json").values.model.draft == "none"
    with closing(ChatStore(home / "chats.db")) as store:
        (project,) = store.assistants()
        assert (project.name, project.setup.tool_sources) == ("Flat", ("Project files",))
        assert project.setup.links == ("/srv/flat",) and "900 €" in project.attachments[1].text
        (summary,) = (each for each in store.summaries() if each.folder == "Flat")
        assert store.load(summary.id).branch()[-1].generation.given


@pytest.mark.parametrize("is_lost", [False, True])
def test_the_bin_drafts_assistants_and_backups_of_release_0_3_open(home, is_lost):
    shutil.copytree(Path(__file__).parent / "released/0.3", home)
    if is_lost:
        for name in ("chats.db", "settings.json"):
            (home / name).unlink()
    assert PreferencesFile(home / "settings.json").values.zoom == 110
    with closing(ChatStore(home / "chats.db")) as store:
        (assistant,) = store.assistants()
        lease, picture, _ = assistant.attachments
        assert (assistant.name, lease.path, picture.width) == (
            "Landlord",
            "/home/ada/lease.pdf",
            24,
        )
        assert "900 €" in lease.text and len(store.summaries()) == 3 + is_lost
        if not is_lost:  # the backup is from before the deletion, and has no new chat
            assert [each.title for each in store.summaries(in_bin=True)] == ["Deleted"]
            new_chat = store.load_new_chat()
            assert new_chat.draft == "A new chat's draft" and picture in new_chat.draft_attachments
