"""Choosing tools, adding a server, and changing a file, in the real window."""

import shlex
import sys

from PySide6.QtWidgets import QApplication

from tests.support.scripted import scripting
from tests.support.tools import SERVER, servers_json, written_call
from tokenglass.store.records import Assistant
from tokenglass.store.setups import Setup


def choose(app, *sources, off=()):
    app.click(app.window.composer.switches.tools)
    dialog = QApplication.activeModalWidget()
    for name in sources:
        dialog.chooser.sources[name].click()
    for key in off:
        dialog.chooser.tools[key].click()
    total = dialog.chooser.total.text()
    app.click(dialog.confirm)
    return total


def answered(app, text):
    app.send(text)
    request = app.state.conversation.pending
    app.wait(lambda: not app.state.conversation.pending)
    return [tool.name for tool in request.request.offer.tools]


def test_an_added_server_is_off_until_a_chat_chooses_it(launch, tiny_folder, monkeypatch):
    scripting(monkeypatch, "A.", written_call("run_python", code="6 * 7"), "B.", "C.")
    app = launch(tiny_folder)
    page = app.window.tools
    app.click(app.window.sidebar.tools)
    app.click(page.add)
    dialog = QApplication.activeModalWidget()
    app.click(dialog.confirm)
    assert dialog.problem.text() == "Give a command, an address or JSON."
    dialog.pasted.setPlainText("run 'this")
    app.click(dialog.confirm)
    assert "quotes" in dialog.problem.text()
    dialog.pasted.setPlainText(shlex.join([sys.executable, "-P", SERVER]))
    dialog.name.setText("kitchen")
    app.click(dialog.confirm)
    app.wait(lambda: "kitchen/add" in page.switches)
    app.click(page.back)
    assert answered(app, "One") == []

    assert "tokens" in choose(app, "Python", "kitchen", off=["kitchen/crash"])
    offered = answered(app, "Two")
    assert {"run_python", "add"} <= set(offered) and "crash" not in offered
    assert app.chat.branch()[-2].tool_results[0].text == "42"
    assert app.window.composer.switches.tools.text() == f"{len(offered)} tools"
    app.window.new_chat()
    assert answered(app, "Three") == [] and not app.window.composer.switches.tools.isChecked()

    app.click(app.window.sidebar.tools)
    app.answer_next_dialog("Remove")
    app.click(page.removers["kitchen"])
    app.wait(lambda: not page.cards)


def test_a_chat_doesnt_wait_for_a_server_that_it_hasnt_chosen(launch, tiny_folder, monkeypatch):
    scripting(monkeypatch, "A.")
    app = launch(tiny_folder)
    silent = {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]}
    app.state.tools.save_servers(servers_json(silent=silent))
    app.state.decoding.choose_tools({"tool_sources": ("Python",)})
    assert answered(app, "One") == ["run_python"] and app.state.tools.is_starting(["silent"])


def test_a_change_is_shown_waits_and_is_undone_after_a_restart(
    launch, tiny_folder, monkeypatch, tmp_path
):
    (tmp_path / "work").mkdir()
    (file := tmp_path / "work" / "prices.txt").write_text("Tea: 3\nCake: 4\n")
    wrong, right = (
        written_call("edit_file", name="prices.txt", old_text=old, new_text="Cake: 5")
        for old in ("Pie", "Cake: 4")
    )
    scripting(monkeypatch, wrong, right, "Done.")
    app = launch(tiny_folder)
    monkeypatch.setattr(app.state.sources, "_add", lambda *_: None)  # it would eat the script
    setup = Setup(links=(str(file.parent),), tool_sources=("Project files",))
    app.state.assistants.save(project := Assistant(name="Shop", setup=setup))
    app.state.assistants.start(project)
    app.send("Cake costs 5 now.")
    app.wait(lambda: app.state.chat_list.asking_ids)
    chat = app.chat
    app.window.new_chat()
    assert not app.window.sidebar.chats.by_id[chat.id].icon().isNull()
    app.press("Ctrl+G")
    card = app.view.cards[-1]
    assert app.chat is chat and app.window.focusWidget() is card.allow
    assert "-Cake: 4\n+Cake: 5" in card.arguments.toPlainText() and card.allow_always.isHidden()
    assert chat.branch()[1].tool_results[0].outcome == "failed" and "4" in file.read_text()
    app.click(card.allow)
    app.wait(lambda: not app.state.conversation.pending)
    assert file.read_text() == "Tea: 3\nCake: 5\n"
    app.close()

    app = launch(tiny_folder)
    (card,) = app.window.transcript.views[chat.branch()[2].id].cards
    card.undo.click()
    assert file.read_text() == "Tea: 3\nCake: 4\n"
    assert card.status.text() == "Undone" and card.undo.isHidden()


def test_a_full_context_is_raised_from_its_notice(launch, tiny_folder):
    app = launch(tiny_folder, context=64, loop_guard=False, greedy=True)
    assert app.ask("Hi").generation.stats.is_context_full
    assert app.window.notes.raise_context.text() == "Raise it to 128 tokens"
    app.click(app.window.notes.raise_context)
    app.wait(lambda: app.state.model.info and app.state.model.info.context == 128)
    assert app.window.notes.raise_context.isHidden()


def test_a_server_named_as_a_built_in_tool_is_chosen_apart(launch, tiny_folder, monkeypatch):
    scripting(monkeypatch, "A.")
    app = launch(tiny_folder)
    page, server = app.window.tools, {"command": sys.executable, "args": ["-P", SERVER]}
    app.state.tools.save_servers(servers_json(Python=server))
    app.wait(lambda: not app.state.tools.is_starting(["Python (MCP)"]))
    choose(app, "Python")
    assert answered(app, "One") == ["run_python"]
    app.click(app.window.sidebar.tools)
    app.wait(lambda: page.removers["Python (MCP)"].isVisible())
    app.answer_next_dialog("Remove")
    app.click(page.removers["Python (MCP)"])
    app.wait(lambda: not page.cards)
