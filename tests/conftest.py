import os
from pathlib import Path

import pytest

if "PYTEST_XDIST_WORKER" in os.environ:  # torch's waiting threads would spin on the other's core
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

try:
    from hypothesis import settings
except ImportError:  # the GPU tests run without it
    pass
else:
    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test touches the real user's chats."""
    folder = tmp_path / "home"
    monkeypatch.setenv("TOKENGLASS_HOME", str(folder))
    return folder


@pytest.fixture(autouse=True)
def no_system_keyring(monkeypatch):
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """Shared, so that kernels compile once. TOKENGLASS_TEST_CACHE keeps it between runs."""
    folder = Path(os.environ.get("TOKENGLASS_TEST_CACHE") or tmp_path_factory.mktemp("cache"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOKENGLASS_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session")
def smol_folder():
    from threading import Event

    from tests.support.replies import SMOL
    from tokenglass.models.locate import locate_model

    return locate_model(SMOL, lambda progress: None, Event()).path


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    from tests.support.tiny import save_tiny

    return save_tiny(tmp_path_factory.mktemp("tiny-llama"))


@pytest.fixture
def hub(tiny_folder, tmp_path, monkeypatch):
    """A stand-in for Hugging Face, an empty cache, and no other app's models."""
    from tests.support.hub import serving

    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)
    monkeypatch.delenv("OLLAMA_MODELS", raising=False)
    yield from serving(tiny_folder, tmp_path, monkeypatch)


@pytest.fixture
def stand_in():
    from tests.support.stand_in import serving

    yield from serving()


@pytest.fixture(scope="session")
def smol_gguf(smol_folder, tmp_path_factory):
    from tests.support.llama_server import write_q8

    return write_q8(smol_folder, tmp_path_factory.mktemp("llama") / "smol.gguf")


@pytest.fixture(scope="session")
def llama_server(smol_gguf):
    """The URL of llama.cpp's server, with SmolLM2-135M."""
    from tests.support.llama_server import serving

    yield from serving(smol_gguf)
