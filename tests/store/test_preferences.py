import json

import pytest

from tokenglass.core.errors import StoreError
from tokenglass.core.settings import Decoding, ModelOptions
from tokenglass.store.preferences import Preferences, PreferencesFile


@pytest.fixture
def file(tmp_path):
    return tmp_path / "settings.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_settings_survive_and_so_do_unknown_keys(file, encoding):
    file.write_text('{"version": 1,\r\n"draft": "Größe", "later": 5}', encoding)
    first = PreferencesFile(file)
    first.values.model = ModelOptions(model="owner/name", context=64)
    first.values.decoding = Decoding(stop=("END",), seed=0)
    first.save()
    assert PreferencesFile(file).values == first.values and first.values.draft == "Größe"
    assert json.loads(file.read_text())["later"] == 5


@pytest.mark.parametrize(
    "content",
    ["", "[]", '{"version": 1, "the', '{"version": 1, "theme": "pink"}', "[" * 100_000]
    + [f'{{"version": 1, "decoding": {wrong}}}' for wrong in ('{"top_p": NaN}', "3")],
    ids=lambda content: content[:40],
)
def test_damaged_settings_are_kept_and_named(file, content):
    file.write_text(content)
    preferences = PreferencesFile(file)
    (kept,) = file.parent.glob("*damaged*")
    assert preferences.values == Preferences()
    assert kept.read_text() == content and str(kept) in preferences.notices[0]


def test_newer_settings_are_never_overwritten(file):
    file.write_text('{"version": 2}')
    preferences = PreferencesFile(file)
    preferences.values.theme = "dark"
    preferences.save()
    assert file.read_text() == '{"version": 2}' and "newer" in preferences.notices[0]


def test_a_failed_write_leaves_the_old_file(file):
    file.write_text('{"version": 1}')
    file.with_suffix(".partial").mkdir()
    preferences = PreferencesFile(file)
    preferences.values.theme = "dark"
    with pytest.raises(StoreError):
        preferences.save()
    assert file.read_text() == '{"version": 1}'
