"""Several chats and models at once: none waits for another, or is harmed by its faults."""

import shutil
from dataclasses import replace
from threading import Event

import anthropic
import pytest

from tests.support.scripted import scripting
from tests.support.stand_in import STALL, chunk
from tests.support.tools import kitchen, servers_json, written_call
from tests.support.window import LONG_ANSWER
from tokenglass.backends.opening import Opener
from tokenglass.core.errors import Cancelled, ModelError
from tokenglass.core.messages import Document
from tokenglass.core.settings import ModelOptions, ModelRef


@pytest.fixture
def other_folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "other")


@pytest.fixture
def slow_download(monkeypatch, other_folder):
    """Fetching the other model goes on until it is cancelled, or `ends` is set."""
    ends, fetch = Event(), Opener.fetch

    def slowly(self, options, report, cancel):
        while options.model == str(other_folder) and not ends.wait(0.01):
            if cancel.is_set():
                raise Cancelled
        fetch(self, options, report, cancel)

    monkeypatch.setattr(Opener, "fetch", slowly)
    return ends


def send_in_new_chat(app, text, model=None):
    app.state.chat_list.open(None)
    if model:
        with app.state.chats.changing() as session:
            session.set_up(app.chat, model=model)
    app.state.conversation.send(text)
    return app.reply


def loaded_names(app):
    return {model.info.name for model in app.state.model.all_loaded}


def test_a_silent_server_and_a_long_download_hold_up_no_other_chat(
    launch, tiny_folder, other_folder, stand_in, slow_download
):
    app = launch(tiny_folder, max_tokens=2)
    app.ask("Hi")
    app.state.servers.add(stand_in.url, "", ["org/big"])
    stand_in.answers = [[chunk("Well"), STALL]]
    remote = send_in_new_chat(app, "Remote", ModelRef("org/big", stand_in.url))
    waiting = send_in_new_chat(app, "Later", ModelRef(str(other_folder)))
    assert app.window.header.weights.text() == "Loading…"
    local = send_in_new_chat(app, "Now")
    app.wait(lambda: local.generation.status == "length" and remote.text)
    assert remote.generation.status == waiting.generation.status == "writing"
    assert local.generation.model == tiny_folder.name  # a chat's server is not for new chats
    slow_download.set()
    app.wait(lambda: waiting.generation.status == "length")
    assert loaded_names(app) == {tiny_folder.name, "other", "big"}
    app.state.servers.forget(stand_in.url)
    app.wait(lambda: remote.generation.status == "cancelled")
    assert stand_in.hung_up.wait(30)


def test_a_model_that_fails_to_load_refuses_only_its_own_chat(
    launch, tiny_folder, other_folder, monkeypatch
):
    def refuse(*_):
        raise ModelError("It is broken.")

    app = launch(tiny_folder, max_tokens=2)
    app.ask("Hi")
    monkeypatch.setattr(Opener, "open", refuse)
    send_in_new_chat(app, "Refused", ModelRef(str(other_folder)))
    refused = app.chat
    answered = send_in_new_chat(app, "Answered")
    app.finish()
    assert answered.generation.status == "length" and "It is broken." in app.problems
    assert (refused.draft, refused.messages) == ("Refused", {})


def test_a_message_follows_a_new_choice_and_returns_if_the_load_is_cancelled(
    launch, tiny_folder, other_folder, slow_download
):
    app = launch(other_folder, max_tokens=2)
    app.send("Kept")
    app.wait(lambda: len(app.state.worker.host._pool.models[0].users) == 2)
    app.click(app.window.loading.cancel)
    app.finish()
    assert app.chat.draft == "Kept" and "No model was loaded" in app.problems
    app.state.model.load(ModelOptions(model=str(other_folder)))
    app.state.draft.send()
    app.state.model.load(ModelOptions(model=str(tiny_folder)))
    app.finish()
    assert app.reply.generation.model == tiny_folder.name and not app.state.model.find(
        ModelRef(str(other_folder))
    )


def test_a_chat_that_left_a_server_stays_away_whatever_is_chosen_elsewhere(
    launch, tiny_folder, other_folder, stand_in, slow_download
):
    app = launch(endpoint=stand_in.url, max_tokens=2)
    app.ask("Public")
    chat = app.chat
    app.state.model.load(ModelOptions(model=str(other_folder)))
    app.state.conversation.send("Secret")
    app.state.chat_list.open(None)
    app.state.model.load(ModelOptions(model=str(tiny_folder)))
    slow_download.set()
    app.finish()
    app.state.chat_list.open(chat.id)
    app.window.write_message()
    assert app.ask("More").generation.model == "other" and len(stand_in.bodies) == 1


def test_a_waiting_message_gets_the_options_that_were_chosen_last(
    launch, other_folder, slow_download
):
    app = launch(other_folder, max_tokens=2, context=512)
    app.send("Hi")
    app.wait(lambda: len(app.state.worker.host._pool.models[0].users) == 2)
    app.state.model.load(ModelOptions(model=str(other_folder), context=256))
    slow_download.set()
    app.finish()
    assert app.reply.generation.stats.context == 256


def test_unloading_stops_a_turn_that_waits_for_approval(launch, tiny_folder, monkeypatch):
    scripting(monkeypatch, written_call("add", a=1, b=2))
    app = launch(tiny_folder)
    app.state.tools.save_servers(servers_json(kitchen=kitchen()))
    app.state.decoding.choose_tools({"tool_sources": ("kitchen",)})
    app.send("Sum?")
    app.wait(lambda: (reply := app.state.conversation.pending) and reply.open_call)
    app.state.chat_model.unload()
    assert not (app.state.conversation.pending or app.reply.tool_results)


def test_with_room_for_one_model_two_chats_take_turns(
    launch, tiny_folder, other_folder, monkeypatch
):
    monkeypatch.setattr(Opener, "memory_share", lambda *_: 0.7)
    app = launch(tiny_folder, max_tokens=40)
    app.wait(lambda: app.state.model.info)
    folders = [tiny_folder, other_folder] * 2
    replies = [send_in_new_chat(app, "Hi", ModelRef(str(each))) for each in folders]
    app.finish()
    assert [each.generation.model for each in replies] == [each.name for each in folders]
    assert {each.generation.status for each in replies} <= {"length", "stop"}
    assert len(loaded_names(app)) == 1 and app.state.model.info and not app.problems


def test_an_unexpected_fault_fails_that_reply_and_the_rest_go_on(launch, stand_in, monkeypatch):
    def faulty(self, request, cancel):
        raise KeyError("choices")

    app = launch(endpoint=stand_in.url)
    with monkeypatch.context() as patch:
        patch.setattr("tokenglass.backends.remote.backend.RemoteBackend.stream", faulty)
        assert "Something failed while writing" in app.ask("One").generation.error
    assert app.ask("Two").text == "Hello there"


def test_every_chat_with_a_document_gets_its_sources(launch, smol_folder):
    app = launch(smol_folder, max_tokens=16)
    replies = []
    for keeper in ("Ansel Thorbeck", "Ilse Varnholt", "Tobin Quarrell", "Mira Oakes", "Jon Pell"):
        app.state.chat_list.open(None)
        with app.state.chats.changing() as session:
            text = f"The wall is old. The lighthouse was built by {keeper}. It often rains."
            session.attach(app.chat, [Document("notes.txt", text)])
        app.state.conversation.send("Who built the lighthouse?")
        replies.append((app.chat.id, app.reply.id))
    app.finish()
    app.wait(lambda: not app.state.sources.progress)
    find = app.state.chats.session.find
    assert all(find(chat).messages[reply].generation.sources for chat, reply in replies)
    assert not app.state.sources.problems


def test_the_api_answers_and_counts_while_the_window_writes(launch, smol_folder):
    app = launch(smol_folder, max_tokens=2000, repetition_penalty=1.0)
    app.state.api.choose(True, 0)
    app.send(LONG_ANSWER)
    app.wait_for_tokens(2)
    app.wait(lambda: app.state.api.url)
    asked = {"model": "", "messages": [{"role": "user", "content": "Hi"}]}
    with anthropic.Anthropic(base_url=app.state.api.url.removesuffix("/v1"), api_key="-") as client:
        counted = client.messages.count_tokens(**asked).input_tokens
        assert client.messages.create(**asked, max_tokens=3).usage.output_tokens == 3 < counted
    assert app.state.worker.host.is_busy


def test_settings_changed_during_a_call_reach_the_next_reply(launch, tiny_folder, monkeypatch):
    scripting(monkeypatch, written_call("add", a=1, b=2), "It is three, I think.")
    app = launch(tiny_folder)
    app.state.tools.save_servers(servers_json(kitchen=kitchen()))
    app.state.decoding.choose_tools({"tool_sources": ("kitchen",)})
    app.send("Sum?")  # before the server has started
    app.wait(lambda: (reply := app.state.conversation.pending) and reply.open_call)
    app.state.decoding.set(replace(app.state.decoding.value, max_tokens=5))
    app.click(app.view.cards[-1].allow)
    app.wait(lambda: not app.state.conversation.pending)
    calling, answer = app.chat.branch()[1:]
    assert calling.tool_results[0].outcome == "done"
    assert (answer.text, answer.generation.settings[0][1].max_tokens) == ("It is", 5)
