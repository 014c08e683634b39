"""Downloads, against a stand-in for the hub on this machine."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, hf_api

from tokenglass.core.errors import Cancelled, ModelError
from tokenglass.models.catalogue import default_offer
from tokenglass.models.locate import cached_folder, locate_model

COMMIT = "c" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        headers, status, body = {"X-Repo-Commit": COMMIT}, 200, b""
        if "/owner/" not in self.path or "misspelt" in self.path:
            status, headers = 404, {"X-Error-Code": "RepoNotFound"}
        elif self.path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in self.server.files]
            body = json.dumps({"id": "owner/model", "sha": COMMIT, "siblings": siblings}).encode()
        elif "gated" in self.path:
            status, headers = 403, {"X-Error-Code": "GatedRepo"}
        else:
            body = self.server.files[self.path.rpartition("/")[2]]
            headers["ETag"] = hashlib.sha256(body).hexdigest()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tiny_folder, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.requests = []
    server.files = {file.name: file.read_bytes() for file in tiny_folder.iterdir()}
    server.files |= {"pytorch_model.bin": b"pickle", "modeling.py": b"code"}
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(hf_api.api, "endpoint", url)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def locate(name, report=lambda progress: None, cancel=None):
    return locate_model(name, report, cancel or threading.Event()).path


def test_fetches_only_what_is_needed_with_progress_then_needs_no_network(hub, tiny_folder):
    progress = []
    folder = locate("owner/model", progress.append)
    assert {file.name for file in folder.iterdir()} == {f.name for f in tiny_folder.iterdir()}
    size = sum(file.stat().st_size for file in tiny_folder.iterdir())
    assert progress[-1].done == progress[-1].total == size
    hub.requests.clear()
    assert locate("owner/model") == folder and hub.requests == []


def test_a_cancelled_download_is_not_usable_and_can_be_finished(hub):
    cancel = threading.Event()
    with pytest.raises(Cancelled):
        locate("owner/model", lambda progress: progress.done and cancel.set(), cancel)
    assert cached_folder("owner/model") is None
    assert locate("owner/model") == cached_folder("owner/model")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("owner/misspelt", "Check the spelling"),
        ("owner/gated", "is gated"),
        ("./no/such/folder", "neither a folder nor"),
        ("x" * 300, "can't be opened"),
        ("two words", "neither a folder nor"),
    ],
)
def test_each_mistake_has_its_message(hub, name, message):
    with pytest.raises(ModelError, match=message):
        locate(name)


def test_no_network_is_named(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(ModelError, match="can't be reached"):
        locate("owner/model")


def test_a_repository_of_pickles_is_refused_before_any_download(hub):
    del hub.files["model.safetensors"]
    with pytest.raises(ModelError, match="pickle"):
        locate("owner/model")
    assert len(hub.requests) == 1


def test_too_little_disk_is_refused_before_it_starts(hub, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(ModelError, match="Make room"):
        locate("owner/model")


@pytest.mark.parametrize(("gigabytes", "size"), [(32, "1.7B"), (4, "360M"), (1, "360M")])
def test_the_default_model_follows_memory(monkeypatch, gigabytes, size):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=gigabytes * 10**9))
    assert size in default_offer().name
