"""Each chat keeps its model and settings, each model its options; assistants; comparing."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.chats import made_up_chats, opened
from tests.support.scripted import scripting
from tests.support.tools import kitchen, servers_json
from tokenglass.core.settings import Decoding, ModelOptions, ModelRef
from tokenglass.ui.chat.assistant_dialog import AssistantDialog
from tokenglass.ui.chat.regenerate_dialog import RegenerateDialog


@pytest.fixture
def other_folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "other")


def load(app, folder, **options):
    app.state.model.load(ModelOptions(model=str(folder), **options))
    app.wait(lambda: not app.state.model.loading)


def test_two_chats_keep_their_models_and_settings_apart(launch, tiny_folder, other_folder):
    app = launch()
    panel, model = app.window.panel, app.state.model
    panel.sliders["max_tokens"].box.setValue(3)
    load(app, tiny_folder, context=200)
    app.ask("Code")
    code = app.chat
    panel.sliders["temperature"].box.setValue(0.1)
    panel.stop_text.setPlainText("END")
    app.state.decoding.set_schema("", is_used=True)
    app.press("Ctrl+N")
    assert panel.sliders["temperature"].box.value() == 0.7 and not panel.stop_text.toPlainText()
    load(app, other_folder, context=300)
    panel.sliders["top_k"].box.setValue(7)
    assert app.ask("Story").generation.schema is None
    app.close()

    app = launch()
    model = app.state.model
    app.wait(lambda: model.info)
    app.press("Ctrl+Tab")
    assert app.chat.id == code.id and model.info.name == "other" and not model.loading
    assert app.window.header.device.text() == "Not loaded"
    generation = app.ask("More").generation
    used = generation.settings[0][1]
    assert (generation.model, generation.stats.context) == (tiny_folder.name, 200)
    assert (used.temperature, used.top_k, used.stop, used.max_tokens) == (0.1, 40, ("END",), 3)
    assert generation.schema and app.view.model.text() == tiny_folder.name


def test_queued_chats_each_get_their_own_model(launch, tiny_folder, other_folder):
    app = launch(tiny_folder, max_tokens=2)
    app.ask("One")
    first = app.chat
    app.press("Ctrl+N")
    load(app, other_folder)
    app.ask("Two")
    app.send("Again")
    second = app.reply
    app.open_chat(first)
    app.state.conversation.send("Again")
    assert len(app.state.chat_list.busy_ids) == 2
    assert not app.window.sidebar.items[first.id].icon().isNull()
    app.finish()
    assert (second.generation.model, app.reply.generation.model) == ("other", tiny_folder.name)
    assert app.window.sidebar.items[first.id].icon().isNull()


def test_a_cancelled_or_failed_switch_and_unloading(launch, tiny_folder, other_folder, tmp_path):
    app = launch(tiny_folder, max_tokens=2)
    app.ask("Hi")
    model = app.state.model
    model.load(ModelOptions(model=str(other_folder)))
    app.window.loading.cancel.click()
    app.wait(lambda: model.info)
    load(app, tmp_path / "none.gguf")
    assert model.info.name == app.chat.setup.model.name == tiny_folder.name
    app.press("Ctrl+Shift+M")
    app.pick(app.window.model_picker, "unload")
    assert not (model.info or model.loading)
    assert app.ask("Again").generation.model == tiny_folder.name


def test_a_chat_whose_model_is_gone_says_so_and_reaches_no_unknown_server(
    launch, tiny_folder, stand_in
):
    app = launch(tiny_folder, max_tokens=2)
    app.ask("Hi")
    for gone in (ModelRef("big", stand_in.url), ModelRef("owner/never-downloaded")):
        with app.state.chats.changing() as session:
            session.set_up(app.chat, model=gone)
        assert "is no longer here" in app.window.notes.about_model.text()
        assert app.ask("Again").generation.model == tiny_folder.name


def test_a_chat_whose_model_is_gone_goes_to_a_server_only_once_that_is_chosen(
    launch, tiny_folder, stand_in
):
    app = launch(tiny_folder, max_tokens=2)
    app.ask("Private")
    app.state.model.choose(ModelRef("", stand_in.url))
    app.wait(lambda: app.state.model.info)
    server = app.state.model.ref
    for gone in (ModelRef("owner/never-downloaded"), ModelRef("big", "http://other.test/v1")):
        with app.state.chats.changing() as session:
            session.set_up(app.chat, model=gone)
        assert "Choose another" in app.window.notes.about_model.text()
        app.state.conversation.send("Again")
        app.state.conversation.regenerate()
        assert len(app.chat.messages) == 2
        with app.state.chats.changing() as session:  # as a reply that no button began
            session.send("Again", app.state.decoding.value)
        assert not session.pending and app.chat.setup.model == gone
    assert not stand_in.bodies
    app.state.model.choose(server)
    app.wait(lambda: app.state.model.info)
    assert app.ask("Again").generation.model_ref == server


def test_a_local_chat_stays_local_while_a_server_is_in_use(launch, tiny_folder, stand_in):
    app = launch(tiny_folder, max_tokens=2)
    app.ask("Private")
    private = app.chat
    app.press("Ctrl+N")
    app.state.model.load(ModelOptions(model="", endpoint=stand_in.url))
    assert app.ask("Public").generation.stats.remote
    app.open_chat(private)
    app.window.write_message()
    assert not app.ask("More").generation.stats.remote


def test_a_released_home_keeps_its_load_options_and_settings(
    launch, home, tiny_folder, other_folder
):
    shutil.copytree(Path(__file__).parents[1] / "store/released/0.1", home)
    stored = json.loads((home / "settings.json").read_bytes())
    stored["model"] |= {"model": str(tiny_folder), "endpoint": "", "context": 300}
    stored["decoding"] |= {"max_tokens": 2, "top_k": 11}
    (home / "settings.json").write_text(json.dumps(stored))
    app = launch(other_folder)
    app.open_chat(app.state.chat_list.summaries()[0])
    assert app.chat.messages and app.state.decoding.value.top_k == 11 and not app.problems
    app.state.model.choose(ModelRef(str(tiny_folder)))
    app.window.write_message()
    assert app.ask("Hi").generation.stats.context == 300


def test_an_assistant_brings_its_prompt_model_settings_files_and_tools(
    launch, tiny_folder, other_folder, tmp_path, monkeypatch
):
    scripting(monkeypatch, "Hello.")
    (notes := tmp_path / "notes.txt").write_text("The key is under the mat.")
    app = launch(other_folder)
    app.state.tools.save_servers(
        servers_json(kitchen=kitchen(), off=kitchen() | {"disabled": True})
    )
    app.wait(lambda: not app.state.tools.is_starting(["kitchen"]) and app.state.model.info)
    app.press("Ctrl+Shift+A")
    app.click(app.window.assistants.new)
    dialog = app.window.findChild(AssistantDialog)
    dialog.confirm.click()
    assert "a name" in dialog.problem.text()
    dialog.name.setText("<b>Keeper</b>")
    dialog.system_prompt.setPlainText("Be brief.")
    dialog.form.model_choice.setCurrentText("other")
    dialog.form.sliders["temperature"].box.setValue(0.3)
    dialog.tools.sources["Python"].click()
    dialog.add_files([notes, tmp_path / "missing.txt"])
    app.wait(dialog.confirm.isEnabled)
    assert "missing.txt" in dialog.problem.text()
    dialog.confirm.click()
    app.close()

    app = launch(tiny_folder)
    app.window.composer.box.setPlainText("Where? ")
    app.press("Ctrl+Shift+P")
    app.pick(app.window.command_palette, "keeper")
    assert app.window.empty_chat.title.text() == "<b>Keeper</b>"
    app.wait(lambda: not app.state.tools.is_starting(["kitchen"]) and app.state.model.info)
    app.state.draft.send()
    request = app.state.conversation.pending
    app.finish()
    assert request.generation.model_ref == ModelRef(str(other_folder))
    assert [each.text for each in request.request.messages] == ["Be brief.", "Where? "]
    assert request.message.documents[0].name == "notes.txt" and app.chat.folder == "<b>Keeper</b>"
    assert request.request.decoding.temperature == 0.3
    assert [each.name for each in request.request.offer.tools] == ["run_python"]
    app.press("Ctrl+N")
    assert not (app.chat.system_prompt or app.state.draft.attachments)
    assert app.state.decoding.value.temperature == 0.7


def test_regenerate_with_compares_and_the_chat_changes_only_if_told(app, tiny_folder):
    window = app.window
    app.state.model.load(ModelOptions(model=str(tiny_folder)))
    app.wait(lambda: app.state.model.info)
    first = app.ask("What is gravity?")
    app.press("Ctrl+Shift+R")
    dialog = window.findChild(RegenerateDialog)
    dialog.form.model_choice.setCurrentText("SmolLM2-135M-Instruct")
    dialog.form.sliders["max_tokens"].box.setValue(5)
    dialog.confirm.click()
    app.finish()
    left, right = window.compare.sides
    app.wait(lambda: "first differ at “G" in right.parting.text())
    assert window.compare.isVisible() and left.reply is first and "5 tokens" in right.figures.text()
    assert (
        app.chat.setup.model.name == tiny_folder.name and app.state.decoding.value.max_tokens == 12
    )
    app.click(right.choose)
    assert window.transcript.isVisible() and app.state.decoding.value.max_tokens == 5
    assert app.ask("And mass?").generation.model == "SmolLM2-135M-Instruct"

    app.state.conversation.regenerate()
    app.finish()
    app.click(app.view.compare)
    app.wait(lambda: window.compare.verdict.text() == "The two have the same text.")
    app.state.chat_list.delete([app.chat.id])
    assert not window.compare.isVisible()


def test_a_waiting_message_goes_to_the_model_that_was_on_show(launch, tiny_folder, stand_in):
    app = launch(endpoint=stand_in.url, max_tokens=2)
    app.ask("Public")
    public, chats, conversation = app.chat, app.state.chat_list, app.state.conversation
    chats.open(None)
    load(app, tiny_folder)
    conversation.send("Keeps the model busy")
    chats.open(public.id)
    conversation.send("Loads the server's")
    chats.open(None)
    conversation.send("Private")
    app.finish()
    assert not app.reply.generation.stats.remote

    app.state.model.load(ModelOptions(model=str(tiny_folder), context=300))
    conversation.send("Sent while it loads")
    private = app.reply
    chats.open(None)
    app.state.model.load(ModelOptions(model="", endpoint=stand_in.url))
    app.finish()
    assert private.generation.model == tiny_folder.name


def test_a_trial_on_a_server_leaves_an_imported_chat_local(launch, tiny_folder, stand_in, home):
    chat = made_up_chats(1, length=4, repeats=[1])[0]
    _, first, question, second = chat.branch()
    second.parent_id = first.id  # two replies in a row
    del chat.messages[question.id]
    with opened(home) as store:
        store.merge([chat])
    app = launch(tiny_folder, max_tokens=2)
    app.wait(lambda: app.state.model.info)
    app.state.servers.add(stand_in.url, "", ["big"])
    app.state.chat_list.open(chat.id)
    app.state.conversation.regenerate_with(app.reply, ModelRef("", stand_in.url), Decoding())
    app.finish()
    app.wait(app.window.compare.sides[1].parting.text)
    assert app.reply.generation.stats.remote
    app.window.write_message()
    assert not app.ask("More").generation.stats.remote
