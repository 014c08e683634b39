"""The welcome page's recommendation, and what is offered when a download fails."""

from threading import Event

import pytest

from tokenglass.core.settings import ModelOptions
from tokenglass.models.hub_cache import HubName
from tokenglass.models.machine import Machine


@pytest.fixture
def measurable(monkeypatch):
    """A laptop, whose measurement ends when this event is set."""
    may_end = Event()
    laptop = Machine(16 * 2**30)

    def measure(_):
        may_end.wait()
        return laptop._replace(bandwidth=60e9)

    monkeypatch.setattr("tokenglass.ui.state.advice.machine_at_a_glance", lambda: laptop)
    monkeypatch.setattr("tokenglass.ui.state.advice.measured_machine", measure)
    yield may_end
    may_end.set()


def test_the_offers_show_once_the_machine_is_measured(measurable, hub, launch):
    app = launch()
    welcome = app.window.welcome
    first, second, _ = welcome.cards
    assert not (first.isVisible() or app.window.strip.isVisible())
    measurable.set()
    app.wait(first.isVisible)
    assert (first.title.text(), first.praise.text()) == ("Qwen3.5-9B", "Recommended")
    assert "6.4 GiB download · an estimated 9 tokens" in first.about.text()
    assert second.title.text() == "SmolLM3-3B"


def test_a_failed_download_brings_a_tested_model_to_the_top(measurable, hub, launch):
    measurable.set()
    app = launch()
    welcome = app.window.welcome
    first = welcome.cards[0]
    app.wait(first.isVisible)
    for failing, instead in (("Qwen3.5-9B", "SmolLM3-3B"), ("SmolLM3-3B", "SmolLM2-1.7B-Instruct")):
        app.click(first.button)
        app.wait(lambda failing=failing: welcome.lead.text().startswith(f"{failing} couldn't be"))
        assert failing in app.problems
        assert first.title.text() == instead and first.isVisible()


def test_a_bad_folder_is_no_failed_download(measurable, launch, tmp_path):
    measurable.set()
    app = launch()
    app.state.model.load(ModelOptions(model=str(tmp_path)))
    app.wait(lambda: app.problems)
    app.wait(lambda: app.window.welcome.cards[0].praise.text() == "Recommended")


def test_the_models_page_offers_a_tested_model_until_a_download_ends_well(measurable, hub, launch):
    measurable.set()
    app = launch()
    page = app.window.models
    app.click(app.window.sidebar.models)
    assert "US$10 million" in page.offered.cards["LiquidAI/LFM2.5-8B-A1B-GGUF:Q4_K_M"].about.text()
    assert not page.instead.isVisible()
    hub.garbles = True
    page.downloads.start(HubName("owner/model"))
    app.wait(lambda: list(page.instead.cards) == ["ggml-org/SmolLM3-3B-GGUF:Q4_K_M"])
    hub.garbles = False
    app.click(page.fetching.cards["owner/model"].buttons["Resume"])
    app.wait(lambda: "owner/model" in page.here.cards)
    assert not page.instead.isVisible()
    app.click(app.window.banner.offer)
    app.wait(lambda: app.state.model.info)


def test_the_page_fits_the_smallest_window_after_a_long_name_fails(measurable, hub, launch):
    measurable.set()
    app = launch("misspelt/" + "x" * 90)
    app.window.resize(app.window.minimumSize())
    welcome = app.window.welcome
    app.wait(lambda: welcome.isVisible() and "couldn't be downloaded" in welcome.lead.text())
    assert welcome.widget().minimumSizeHint().width() <= welcome.viewport().width()
