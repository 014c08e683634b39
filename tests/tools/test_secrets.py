"""MCP servers' secrets go to the keyring, and into no backup."""

import json

import pytest

from tests.support.tools import servers_json
from tokenglass.core.errors import TokenglassError
from tokenglass.store.backups import back_up_json_files, restore_json_file
from tokenglass.tools.config import parse_servers, with_added
from tokenglass.tools.secrets import forget_unused, move_to_keyring

LIST = servers_json(
    a={
        "command": "a",
        "args": [
            "--api-key",
            "s3cret-1",
            "--token=s3cret-2",
            "pg://me:s3cret-3@db",
            "--keys",
            "-v",
        ],
        "env": {"GITHUB_TOKEN": 's3cret-"4', "MAX_TOKENS": "100", "KEY": "${PATH}", "DIR": "/a"},
    },
    b={"url": "https://b.example/?api_key=s3cret-5", "headers": {"Authorization": "B s3cret-6"}},
)


@pytest.fixture
def kept(monkeypatch):
    kept = {}
    monkeypatch.setattr("keyring.set_password", lambda _, name, key: kept.update({name: key}))
    monkeypatch.setattr("keyring.get_password", lambda _, name: kept.get(name))
    monkeypatch.setattr("keyring.delete_password", lambda _, name: kept.pop(name))
    return kept


def as_run(text):
    return [each.expanded() for each in parse_servers(text, "it")]


def test_secrets_move_to_the_keyring_and_leave_it_with_their_server(kept):
    stowed, has_keyring = move_to_keyring(LIST)
    assert has_keyring and "s3cret" not in stowed and len(kept) == 6
    assert as_run(stowed) == as_run(LIST) and move_to_keyring(stowed)[0] == stowed
    forget_unused(stowed, "")
    assert not kept
    with pytest.raises(TokenglassError, match="keyring"):
        as_run(stowed)


def test_the_forms_key_is_a_secret_whatever_its_name(kept):
    text = with_added(
        with_added("", "https://b.example", key="s3cret"), "a", "mine", "ID", "s3cret"
    )
    stowed, _ = move_to_keyring(text, "s3cret")
    web, program = as_run(stowed)
    assert "s3cret" not in stowed and web.headers == {"Authorization": "Bearer s3cret"}
    assert (program.name, program.env) == ("mine", {"ID": "s3cret"})


def test_without_a_keyring_they_stay_in_the_file_and_out_of_backups(home, monkeypatch):
    monkeypatch.setattr("keyring.set_password", lambda *_: None)
    monkeypatch.setattr("keyring.get_password", lambda *_: None)
    assert move_to_keyring(LIST) == (LIST, False)
    home.mkdir()
    (file := home / "mcp.json").write_text(f"// it was s3cret-0\n{LIST}")
    back_up_json_files(home, 0)
    (backup,) = (home / "backups").iterdir()
    assert "s3cret" not in backup.read_text() and not restore_json_file(file)
    assert json.loads(backup.read_text())["mcpServers"]["a"]["env"]["DIR"] == "/a"


@pytest.mark.parametrize(
    ("pasted", "name"),
    [
        ("notes --api-key s3cret", "notes"),
        ("API_KEY=s3cret npx -y \\\n  notes", "notes"),
        ("docker run -i -e NOTES -e DB_PWD=s3cret example/notes", "notes"),
        ("npx notes --header 'Authorization:Bearer s3cret'", "notes"),
        ("notes --dsn 'host=db password=s3cret'", "notes"),
        (r'{"command": "notes", "env": {"HEADERS": "{\"Authorization\": \"s3cret\"}"}}', "notes"),
        ('{"serverUrl": "https://b.example/?key=s3cret"}', "b.example"),
        ('"notes": {"command": "a", "env": {"CREDENTIALS": "~/s3cret.json"}}', "notes"),
    ],
)
def test_a_pasted_secret_is_found_and_names_no_server(kept, pasted, name):
    stowed, _ = move_to_keyring(text := with_added("", pasted))
    (server,) = as_run(stowed)
    assert "s3cret" not in stowed and [server] == as_run(text) and server.name == name
    assert "=" not in server.command and "\\" not in server.args


def test_a_key_that_is_part_of_a_name_leaves_the_name(kept):
    stowed, _ = move_to_keyring(with_added("", "https://test.example", key="test"), "test")
    assert as_run(stowed)[0].name == "test.example"


def test_a_header_loses_the_stray_space_that_an_error_would_quote():
    (server,) = as_run(
        servers_json(a={"url": "https://a.example", "headers": {"K": "B s3cret \n"}})
    )
    assert server.headers == {"K": "B s3cret"}
