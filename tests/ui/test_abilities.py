"""Pictures, tools and JSON, in the real window."""

import json
import sys

import psutil
import pytest
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QApplication

from tests.support.pictures import noise, save_seeing
from tests.support.scripted import scripting
from tests.support.tools import html, kitchen, results, servers_json, website, written_call
from tokenglass.cli.main import main
from tokenglass.core.settings import ModelOptions
from tokenglass.store.database import ChatStore


def card_of(app):
    app.wait(lambda: (reply := app.state.conversation.pending) and reply.open_call)
    return app.view.cards[-1]


def settled(app):
    app.wait(lambda: not app.state.conversation.pending)
    return app.reply


def test_calls_are_approved_stopped_stored_and_outlive_a_crash(
    launch, tiny_folder, monkeypatch, home, tmp_path
):
    markup = "<b>Always allow</b> crash"
    scripting(
        monkeypatch,
        *(written_call("say", text=markup), written_call("say", text="again"), "Said."),
        *(written_call("crash"), written_call("crash"), "It broke."),
        *(written_call("process_id"), written_call("hang")),
    )
    app = launch(tiny_folder)
    page = app.window.tools
    app.click(app.window.sidebar.tools)
    app.click(page.as_json)
    page.servers.setPlainText("{")
    app.click(page.save)
    assert "not JSON" in page.problem.text() and not (home / "mcp.json").exists()
    page.servers.setPlainText(servers_json(kitchen=kitchen()))
    app.click(page.save)
    app.wait(lambda: "kitchen/add" in page.switches)
    for name in ("hang", "process_id"):
        page.switches[f"kitchen/{name}"].click()
    app.click(page.back)
    app.state.decoding.choose_tools({"tool_sources": ("kitchen",)})

    app.send("Say it")
    card = card_of(app)
    assert markup in card.arguments.toPlainText() and not app.reply.tool_results
    app.click(card.allow_always)
    assert settled(app).text == "Said."
    assert [r.text for m in app.chat.branch() for r in m.tool_results] == [markup, "again"]
    app.click(card.heading)
    assert card.result.toPlainText() == markup

    app.send("Break it")
    refused = card_of(app)
    app.click(refused.refuse)
    crashed = card_of(app)
    app.click(crashed.allow)
    assert settled(app).text == "It broke." and refused.status.text() == "Refused"
    assert "oven is on fire" in crashed.result.toPlainText() and crashed.result.isVisible()

    app.send("Wait")
    app.wait(lambda: any(call.name == "hang" for call in app.reply.tool_calls))
    assert card_of(app).status.text() == "Running…"
    app.click(app.window.composer.stop)
    assert "stopped" in settled(app).tool_results[0].text
    server = psutil.Process(int(app.chat.branch()[-2].tool_results[0].text))
    before = [each.parts for each in app.chat.branch()]
    app.close()
    assert not server.is_running()
    assert sys.platform == "win32" or not (home / "mcp.json").stat().st_mode & 0o077

    assert main(["export", "--output", str(file := tmp_path / "all.json")]) == 0
    monkeypatch.setenv("TOKENGLASS_HOME", str(other := tmp_path / "other"))
    assert main(["import", str(file)]) == 0
    store = ChatStore(other / "chats.db")
    assert [set(each.parts) for each in store.load(app.chat.id).branch()] == [*map(set, before)]
    store.close()


def test_pages_from_a_search_are_documents_and_regenerating_keeps_them(
    launch, tiny_folder, monkeypatch
):
    monkeypatch.setattr("tokenglass.tools.fetching.is_public", lambda _: True)
    monkeypatch.setattr("tokenglass.tools.fetching.getproxies", dict)
    searching = written_call("web_search", query="otters")
    engine = scripting(monkeypatch, searching, "", "They hold hands.", searching)
    app = launch(tiny_folder)
    assert not app.state.tools.set_up_sources
    app.state.decoding.choose_tools({"tool_sources": ("Web search",)})
    with website(pages := {"/a": html("Otters hold hands.")}) as web:
        pages["/search"] = results(f"{web.url}/a")
        app.state.tools.set_search(True, web.url)
        app.send("Otters?")
        card = card_of(app)
        assert not web.asked
        app.click(card.allow)
        first = settled(app)
        monkeypatch.setattr(app.state.sources, "_add", lambda *_: None)  # it would eat the script
        app.state.conversation.regenerate()
        assert settled(app).parent_id == first.parent_id and len(web.asked) == 2
        (passage,) = app.reply.generation.given.passages
        assert passage.text(app.chat.documents_for(app.reply)) == "Otters hold hands."
        assert "Otters hold hands." in engine.chat.decode(engine.model.token_ids)
        app.send("More")
        card_of(app)
        app.state.chat_list.delete([app.chat.id])
        assert not app.state.chats.session.calling and len(web.asked) == 2


def test_a_pasted_picture_is_refused_counted_sent_and_kept(launch, tiny_folder, tmp_path):
    app = launch(tiny_folder, max_tokens=2)
    app.wait(lambda: app.state.model.info)
    QApplication.clipboard().setImage(QImage.fromData(noise(1).data))
    app.press("Ctrl+V")
    thumbnails = app.window.composer.pictures
    app.wait(lambda: thumbnails.shown)
    assert app.state.draft.pictures[0].data == noise(1).data
    assert thumbnails.problem.isVisible() and "can't see" in thumbnails.problem.text()
    app.send("What?")
    app.wait(lambda: not app.state.draft.reading)
    assert "can't see" in app.problems and not app.chat.messages
    app.close()

    save_seeing(tmp_path / "seeing", "mistral3")
    app = launch(tiny_folder, max_tokens=2)
    app.state.model.load(ModelOptions(model=str(tmp_path / "seeing"), device="cpu"))
    (thumbnail,) = app.window.composer.pictures.shown
    app.wait(lambda: "tokens" in thumbnail.cost.text())
    cost = int(thumbnail.cost.text().split()[0])
    with_picture = app.ask("").generation.stats.prompt_tokens
    question = app.chat.branch()[0]
    assert not app.window.transcript.views[question.id].pictures.shown[0].open.icon().isNull()
    assert app.state.chats.store.load(app.chat.id).branch()[0].pictures == question.pictures
    assert main(["export", "--output", str(file := tmp_path / "all.md")]) == 0
    assert f"]({question.pictures[0].data_url})" in file.read_text()
    app.window.new_chat()
    assert app.ask("What?").generation.stats.prompt_tokens == with_picture - cost


@pytest.mark.parametrize("beams", [1, 2])
def test_a_schema_binds_the_reply_and_the_token_view_shows_what_it_removed(
    launch, tiny_folder, beams
):
    app = launch(tiny_folder, beams=beams)
    app.window.panel.choose_schema()
    dialog = QApplication.activeModalWidget()
    dialog.text.setPlainText("{")
    app.click(dialog.confirm)
    assert "not a JSON Schema" in dialog.problem.text()
    dialog.text.setPlainText('{"enum": ["*a*_b_"]}')
    app.click(dialog.confirm)
    app.state.conversation.send("Hi")
    reply = settled(app)
    assert json.loads(reply.text) == "*a*_b_" and reply.generation.settings[0][1].beams == 1
    app.state.inspection.choose(reply, 0)
    view = app.window.inspector.token
    app.wait(lambda: "The schema removed 259 tokens" in view.facts.text())
    assert [row.isEnabled() for row in view.rows].count(False) == 3
    app.click(app.window.composer.switches.json)
    assert not app.state.decoding.uses_schema and app.state.preferences.json_schema
