"""The window as a server's client, and as a server."""

from concurrent.futures import ThreadPoolExecutor

import keyring
import openai
import pytest
from keyring.backend import KeyringBackend
from keyring.backends import fail

from tests.support.llama_server import KEY
from tests.support.replies import SMOL
from tests.support.stand_in import CUT, STALL, Whole, chunk, free_port
from tests.support.window import LONG_ANSWER
from tokenglass.core.settings import ModelOptions
from tokenglass.ui.library.servers import ServerDialog


@pytest.fixture
def secrets():
    kept = {}

    class InMemory(KeyringBackend):
        priority = 0

        def get_password(self, service, url):
            return kept.get(url)

        def set_password(self, service, url, key):
            kept[url] = key

        def delete_password(self, service, url):
            del kept[url]

    keyring.set_keyring(InMemory())
    yield kept
    keyring.set_keyring(fail.Keyring())


def connect(app, url, key=""):
    app.window.connect_to_server()
    dialog = app.window.findChildren(ServerDialog)[-1]
    dialog.url.setText(url)
    dialog.key.setText(key)
    ended = []
    dialog.finished.connect(ended.append)
    app.click(dialog.confirm)
    app.wait(lambda: ended or dialog.problem.text())
    if ended:
        return ""
    problem = dialog.problem.text()
    dialog.reject()
    return problem


def pick(app, words):
    app.click(app.window.header.model)
    app.pick(app.window.model_picker, words)
    app.wait(lambda: not app.state.model.loading)


def test_a_server_is_added_picked_remembered_and_forgotten(launch, stand_in, secrets, home):
    app, stand_in.key = launch(), "sesame"
    assert "refused the key" in connect(app, stand_in.url, "wrong") and not secrets
    assert not connect(app, stand_in.url.removesuffix("/v1"), " sesame\n")
    pick(app, "big remote")
    assert app.window.header.device.text() == "Remote"
    assert app.ask("Hi").text == "Hello there"
    app.close()
    assert secrets == {stand_in.url: "sesame"}
    assert not any(b"sesame" in file.read_bytes() for file in home.iterdir())

    app = launch()
    assert app.reply.generation.stats.remote and app.ask("Again").text == "Hello there"
    app.window.show_page(app.window.models)
    app.answer_next_dialog("Forget")
    app.window.models.remote.cards[stand_in.url].buttons["Remove"].click()
    app.wait(lambda: not secrets)
    assert not (app.state.model.info or app.state.preferences.model)


def test_without_a_keyring_the_key_lasts_this_run_and_the_window_says_so(launch, stand_in):
    app, stand_in.key = launch(), "sesame"
    assert not connect(app, stand_in.url, "sesame")
    app.wait(lambda: "only until you quit" in app.problems)
    pick(app, "big remote")
    stand_in.key = "renewed"
    assert "refused the key" in app.ask("Hi").generation.error
    assert not connect(app, stand_in.url, "renewed")
    app.window.show_page(None)
    assert app.ask("Hi").text == "Hello there"


def test_unknowns_faults_stop_and_continue(launch, stand_in):
    app = launch(endpoint=stand_in.url)
    app.state.decoding.set(type(app.state.decoding.value)(beams=4))
    objection = Whole(400, {"error": "min_p is unknown"})
    stand_in.answers = [objection, [chunk("Half"), chunk(" a"), CUT], [chunk(" reply"), STALL]]
    reply, window = app.ask("Hi"), app.window
    assert reply.text == "Half a" and "was cut" in app.view.error.text()
    assert reply.generation.settings[0][1].beams == 1 and not window.panel.beam.isEnabled()
    app.wait(lambda: not window.panel.sliders["min_p"].isEnabled())
    assert "unknown" in window.strip.kv_fill.text() and window.strip.reused.text() == "– reused"
    assert "about 2 tokens" in app.view.figures.text()
    for tab in window.inspector.tabs:
        window.inspector.open_tab(tab)

    app.click(app.view.continue_reply)
    app.wait(lambda: app.reply.text == "Half a reply")
    app.click(window.composer.stop)
    app.finish()
    assert app.reply.generation.status == "cancelled" and stand_in.hung_up.wait(20)


def test_the_token_view_of_a_real_server(launch, llama_server, secrets):
    secrets[llama_server] = KEY
    app = launch(endpoint=llama_server, greedy=True, max_tokens=4)
    reply, view = app.ask("What is gravity?"), app.window.inspector.token
    app.state.inspection.toggle_tokens()
    assert app.view.tokens.count == 4
    app.state.inspection.choose(reply, 2)
    assert view.rows[0].is_taken and "→" not in view.rows[0].figures
    start = b"".join(note.chosen.piece for note in reply.trace.tokens[:2])
    start += view.rows[1].candidate.piece
    app.click(view.rows[1])
    app.finish()
    assert app.reply is not reply and app.reply.text.startswith(start.decode())


def switch_on(app, port):
    settings = app.window.api
    app.window.show_page(settings)
    settings.port.setValue(port)
    settings.on.click()
    app.wait(lambda: not app.state.api.is_changing)
    app.window.show_page(None)
    return openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="-", max_retries=0)


def test_the_switch_serves_twenty_clients_beside_the_chat(app, launch):
    app.wait(lambda: app.state.model.info)
    client = switch_on(app, free_port())
    assert app.window.header.api.isVisible()

    def call(number):
        prompt = ", ".join(str(each) for each in range(number, number + 6)) + ","
        return client.completions.create(model="", prompt=prompt, temperature=0, max_tokens=4)

    with ThreadPoolExecutor(20) as pool:
        calls = [pool.submit(call, number) for number in range(10, 30)]
        assert app.ask("What is gravity?").text.startswith("Gravity is")
        app.wait(lambda: all(each.done() for each in calls))
    assert [each.result().choices[0].text for each in calls] == [f" {n}," for n in range(16, 36)]
    assert app.ask("Why?").generation.stats.cache_origin and len(app.chat.messages) == 4

    app.close()
    with pytest.raises(openai.APIConnectionError):
        client.models.list()
    again = launch()
    again.wait(lambda: again.state.api.url)
    again.window.show_page(again.window.api)
    again.window.api.on.click()
    again.wait(lambda: not again.state.api.is_changing)
    with pytest.raises(openai.APIConnectionError):
        client.models.list()


def test_only_unloading_its_model_ends_a_call_and_a_taken_port_is_named(app, stand_in):
    switch_on(app, stand_in.server_port)
    assert "is in use" in app.problems and not app.window.api.on.isChecked()
    app.wait(lambda: app.state.model.info)
    client = switch_on(app, free_port())
    messages = [{"role": "user", "content": LONG_ANSWER}]
    stream = client.chat.completions.create(model="", messages=messages, stream=True, temperature=0)
    app.send("Hi")
    app.click(app.window.composer.stop)
    assert app.reply.generation.status == "cancelled"
    local = app.state.model.ref
    app.state.model.load(ModelOptions(model="", endpoint=stand_in.url))
    app.wait(lambda: app.state.model.info)
    assert client.chat.completions.create(model="", messages=messages, max_tokens=1).usage
    app.state.model.unload(local)
    with pytest.raises(openai.APIError, match="was closed"):
        list(stream)
    with pytest.raises(openai.InternalServerError, match="no local model"):
        client.chat.completions.create(model="", messages=messages)
    assert client.chat.completions.create(model=SMOL, messages=messages, max_tokens=1).usage
    app.wait(lambda: len(app.state.model.all_loaded) == 2)
    assert app.state.model.info.endpoint  # a call doesn't change the window's model


def test_a_model_that_fails_to_open_gives_way_to_the_one_before(launch, stand_in):
    app = launch(endpoint=stand_in.url)
    app.wait(lambda: app.state.model.info)
    app.state.model.load(ModelOptions(model="", endpoint=f"127.0.0.1:{free_port()}"))
    app.wait(lambda: app.state.model.info)
    assert app.state.model.info.id == "org/big" and "refused the connection" in app.problems


def test_llama_cpp_is_a_local_model_whose_crash_loses_nothing(launch, smol_gguf):
    app = launch(smol_gguf, runner="llama.cpp", threads=1, max_tokens=400)
    app.wait(lambda: app.state.model.info)
    assert app.window.header.device.text() == "CPU · llama.cpp"
    assert not app.state.model.server_models
    app.send(LONG_ANSWER)
    app.wait_for_tokens(2)
    app.state.model.model.backend._server._process.kill()
    app.finish()
    assert app.reply.text and "llama-server stopped" in app.reply.generation.error
