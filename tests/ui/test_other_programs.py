"""The window beside other programs: web pages, Ollama, and the Hugging Face cache."""

from threading import Event

import httpx2

from tests.backends.test_ollama import ollama  # noqa: F401
from tests.support.stand_in import free_port
from tokenglass.models.locate import locate_model


def test_the_windows_api_takes_origins_from_the_environment(launch, monkeypatch):
    monkeypatch.setenv("TOKENGLASS_ALLOW_ORIGINS", "http://localhost:3000")
    app = launch()
    app.state.api.choose(True, 0)
    app.wait(lambda: app.state.api.url)
    for origin, status in [("http://localhost:3000", 200), ("http://localhost:4000", 403)]:
        url = f"{app.state.api.url}/models"
        assert httpx2.get(url, headers={"Origin": origin}, trust_env=False).status_code == status


def test_the_turns_that_ollama_leaves_out_are_marked(launch, ollama):  # noqa: F811
    app = launch(endpoint=ollama.url)
    mark = app.window.transcript.cut_mark
    app.ask("one " * 200)
    assert not mark.isVisible()
    app.ask("two " * 200)
    assert mark.isVisible() and "the first 1 message" in mark.text()


def test_remove_takes_a_model_off_the_page_and_the_disk(hub, launch):
    folder = locate_model("owner/model", lambda progress: None, Event()).path
    app = launch()
    page = app.window.models
    app.click(app.window.sidebar.models)
    app.answer_next_dialog("Delete")
    page.here.cards["owner/model"].buttons["Delete"].click()
    assert page.here.cards["owner/model"].about.text() == "Deleting…"
    app.wait(lambda: not page.here.cards)
    assert not folder.exists() and not app.problems


def test_the_page_shows_calls_and_where_a_prompt_changed(app, monkeypatch, stand_in):
    monkeypatch.setattr("tokenglass.ui.state.api.OLLAMA_PORT", stand_in.server_port)
    api, page = app.state.api, app.window.api
    app.wait(lambda: app.state.model.info)
    app.window.show_page(page)
    api.choose(True, 0, on_ollama_port=True)
    app.wait(lambda: api.url)
    assert "Quit Ollama" in app.problems and not page.as_ollama.isChecked()
    assert app.state.model.info.id in page.recipe.text()
    monkeypatch.setattr("tokenglass.ui.state.api.OLLAMA_PORT", port := free_port())
    api.choose(True, 0, on_ollama_port=True)
    app.wait(lambda: api.url)
    for body in (
        *({"prompt": f"It is {day}. {'Be kind. ' * 30}"} for day in ("Monday", "Friday")),
        {"prompt": "Hi", "suffix": "<b>"},
    ):
        body |= {"options": {"num_predict": 1}}
        httpx2.post(f"http://127.0.0.1:{port}/api/generate", json=body, trust_env=False, timeout=60)
    app.wait(lambda: len(page.calls.cards) == 3)
    refused, second, _ = (page.calls.cards[record] for record in api.log.latest())
    assert "suffix" in refused.error.text() and "httpx" in refused.client.text()
    assert "Before:  Monday" in second.change.text() and "reused" in second.figures.text()
