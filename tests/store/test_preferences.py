import json

import pytest

from tokenglass.core.errors import StoreError
from tokenglass.core.settings import Decoding, ModelOptions
from tokenglass.store.preferences import Preferences, PreferencesFile


@pytest.fixture
def file(tmp_path):
    return tmp_path / "settings.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_settings_survive_in_any_usual_encoding(file, encoding):
    file.write_text('{"version": 2,\r\n"usual_system_prompt": "Größe"}', encoding)
    first = PreferencesFile(file)
    first.values.model = ModelOptions(model="owner/name", context=64)
    first.values.decoding = Decoding(stop=("END",), seed=0)
    first.save()
    assert PreferencesFile(file).values == first.values
    assert first.values.usual_system_prompt == "Größe"


@pytest.mark.parametrize(
    "content",
    ["", "[]", '{"version": 1, "the', "[" * 100_000],
    ids=lambda content: content[:40],
)
def test_damaged_settings_are_kept_and_named(file, content):
    file.write_text(content)
    preferences = PreferencesFile(file)
    (kept,) = file.parent.glob("*damaged*")
    assert preferences.values == Preferences()
    assert kept.read_text() == content and str(kept) in preferences.notices[0]


def test_newer_settings_are_never_overwritten(file):
    file.write_text('{"version": 3}')
    preferences = PreferencesFile(file)
    preferences.values.theme = "dark"
    preferences.save()
    assert file.read_text() == '{"version": 3}' and "newer" in preferences.notices[0]


def test_a_failed_write_leaves_the_old_file(file):
    file.write_text('{"version": 1}')
    file.with_suffix(".partial").mkdir()
    preferences = PreferencesFile(file)
    preferences.values.theme = "dark"
    with pytest.raises(StoreError):
        preferences.save()
    assert file.read_text() == '{"version": 1}'


GOOD = {
    "version": 1,
    "theme": "dark",
    "model": {"model": "owner/name", "context": 64},
    "decoding": {"temperature": 0.3, "top_p": 0.5},
    "presets": {"Mine": {"top_k": 7}},
    "draft_attachments": [{"name": "a", "text": "b"}],
}


@pytest.mark.parametrize(
    ("path", "wrong"),
    [
        ("zoom", "large"),
        ("api_port", -1),
        ("cache_limits", 3),
        ("decoding.min_p", float("nan")),
        ("decoding.top_k", [1]),
        ("model.weights", "q99"),
        ("presets.Mine.top_p", 17),
        ("draft_attachments.1", {"name": 5}),
    ],
)
def test_a_wrong_value_resets_only_itself(file, path, wrong):
    file.write_text(json.dumps(GOOD))
    expected = PreferencesFile(file).values
    owner = stored = json.loads(file.read_text())
    *parents, key = path.split(".")
    for name in parents:
        owner = owner[name]
    owner.append(wrong) if isinstance(owner, list) else owner.update({key: wrong})
    file.write_text(content := json.dumps(stored))
    preferences = PreferencesFile(file)
    assert preferences.values == expected and f"reset: {path}." in preferences.notices[0]
    assert next(file.parent.glob("*damaged*")).read_text() == content
    assert [each.name for each in preferences.old_new_chat.draft_attachments] == ["a"]
    preferences.save()
    assert not PreferencesFile(file).notices


@pytest.mark.parametrize(
    ("stored", "runner"),
    [
        ({"runner": "cuda", "device": "cuda", "weights": "original"}, "gpu"),
        ({"runner": "mlx", "device": "auto", "weights": "q4"}, "gpu"),
        ({"runner": "mlx", "device": "cpu", "weights": "q4"}, "auto"),
    ],
)
def test_the_gpu_runners_of_release_0_2_are_migrated(file, stored, runner):
    options = {"model": "owner/name", "context": 4096} | stored
    file.write_text(json.dumps({"version": 1, "model": options, "model_options": {"m": options}}))
    for _ in range(2):
        preferences = PreferencesFile(file)
        values = preferences.values
        assert not preferences.notices and values.model == values.model_options["m"]
        assert vars(values.model) == vars(values.model) | options | {"runner": runner}
        values.zoom += 10
        preferences.save()


def test_a_very_large_draft_resets_nothing(file):
    attachments = [{"name": "log.txt", "text": "line " * 14_000_000}]
    file.write_text(json.dumps({"version": 1, "theme": "dark", "draft_attachments": attachments}))
    preferences = PreferencesFile(file)
    assert not preferences.notices and preferences.values.theme == "dark"
    assert preferences.old_new_chat.draft_attachments[0].text == attachments[0]["text"]
