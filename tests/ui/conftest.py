import pytest

from tests.support.markdown import drawn
from tests.support.window import Driver
from tokenglass.ui.shell.application import open_window


@pytest.fixture(autouse=True)
def quick_measurement(monkeypatch):
    """Every window without a model measures the memory's bandwidth."""
    monkeypatch.setattr("tokenglass.models.machine.SWEEP_BYTES", 2**20)


@pytest.fixture(autouse=True)
def no_model_titles(monkeypatch, request):
    """They would come in the middle of a test, and use up a scripted model's replies."""
    if "model_titles" not in request.fixturenames:
        monkeypatch.setattr("tokenglass.ui.state.titles.Titles._follow", lambda *_: None)


@pytest.fixture
def model_titles():
    """A test that names this fixture lets the model write titles."""


@pytest.fixture
def launch(qtbot, home):
    """Opens the real window, with its real thread, as the command line does."""
    drivers = []

    def start(model=None, prompt=None, at_once=bool, **given):
        home.mkdir(exist_ok=True)
        if model:
            given = {"model": str(model), "device": "cpu", "greedy": True} | given
        window = open_window(home, given, prompt)
        window.resize(1200, window.height())  # the offscreen screen is too narrow for all panes
        at_once(window)  # before any of the thread's signals has arrived
        drivers.append(Driver(qtbot, window))
        return drivers[-1]

    yield start
    for driver in drivers:
        driver.close()
        driver.window.deleteLater()
    qtbot.wait(1)


@pytest.fixture
def app(launch, smol_folder):
    return launch(smol_folder, max_tokens=12)


@pytest.fixture
def shown(qtbot):
    """Draws Markdown, whole or in steps. It fails if the view had to fall back to plain text."""

    def show(text, step=10**9):
        qtbot.addWidget(view := drawn(text, step))
        assert not view._is_plain
        return view

    return show
