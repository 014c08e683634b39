"""A folder of chats with instructions and linked files."""

import json
from dataclasses import replace

import pytest

from tests.support.documents import attach
from tokenglass.cli.main import main
from tokenglass.store.records import Assistant
from tokenglass.store.setups import Setup


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "flat").mkdir()
    (folder / "door.txt").write_text("The door code is 4711.")
    (folder / "rent.txt").write_text("The rent is 900 euros.")
    return folder


def project_of(folder):
    setup, files = Setup(links=(str(folder),)), tuple(attach(folder))
    return Assistant(name="Flat", system_prompt="Be brief.", setup=setup, attachments=files)


def prompt_of(reply):
    return b"".join(reply.trace.prompt_pieces).decode()


def test_a_question_gets_the_files_as_they_are_and_an_old_reply_keeps_its_own(
    app, launch, folder, tmp_path
):
    app.state.assistants.save(project_of(folder))
    app.state.assistants.start(app.state.assistants.all[0])
    first = app.ask("What is the door code?")
    assert "4711" in first.text and app.chat.folder == "Flat"
    (folder / "door.txt").write_text("The door code is 9034.")
    (folder / "rent.txt").unlink()
    second = app.ask("What is the door code now?")
    assert "is 9034.\n</file>" in prompt_of(second)
    assert "4711.\n</file>" not in prompt_of(second) and "900 euros" not in prompt_of(second)
    app.close()

    app = launch()
    assert [each.text for each in app.state.assistants.all[0].attachments] == [
        "The door code is 9034."
    ]
    old = app.chat.messages[first.id]
    app.state.sources.show(old, old.generation.given.passages[0])
    assert app.window.document.text.toPlainText() == "The door code is 4711."
    app.close()
    assert main(["export", "--output", str(tmp_path / "all.json")]) == 0
    assert json.dumps(str(folder))[1:-1] not in (tmp_path / "all.json").read_text("utf-8")


def test_a_chat_that_is_moved_in_shares_the_project_through_edits_and_a_missing_drive(app, folder):
    state = app.state
    app.ask("Hello")
    state.assistants.save(project_of(folder))
    state.chat_list.move([app.chat.id], "Flat")
    state.assistants.rename_folder("Flat", "Home")
    assert (app.chat.folder, state.assistants.all[0].name) == ("Home", "Home")
    prompt = prompt_of(app.ask("What is the rent?"))
    assert "Be brief." in prompt and "900 euros" in prompt
    folder.rename(folder.with_name("away"))
    assert "flat is missing" in prompt_of(app.ask("And the code?"))
    assert "flat is missing" in app.view.sources.remarks.text()


def test_edited_instructions_reach_the_chats_that_began_with_the_old_ones(app, folder):
    projects = app.state.assistants
    projects.save(project_of(folder))
    projects.start(projects.all[0])
    app.ask("Hi")
    chat_id = app.chat.id
    app.state.chat_list.open(None)
    projects.save(replace(projects.all[0], system_prompt="Be kind."))
    app.state.chat_list.open(chat_id)
    assert app.chat.system_prompt == "Be kind."


def test_a_reply_about_a_table_shows_its_query(app, tmp_path):
    rows = "\n".join(f"{['North', 'South'][n % 2]},{n}" for n in range(300))
    (file := tmp_path / "sales.csv").write_text(f"Region,Amount\n{rows}")
    app.state.draft.attach([file])
    app.wait(lambda: app.state.draft.files)
    app.ask("What is the total amount in the South?")
    query = app.view.sources.query
    assert "Region is “South”" in query.words.text() and "300 rows" in query.table.accessibleName()
    app.click(query.table)
    assert app.window.document.isVisible()
    assert "'North'" in app.ask("And in the North?").generation.given.query.sql
