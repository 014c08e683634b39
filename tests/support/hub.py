"""A stand-in for Hugging Face on this machine, with the faults of a real network."""

import hashlib
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from huggingface_hub import constants, hf_api

COMMIT = "c" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        if self.path.startswith("/api/models?"):
            self.search(dict(parse_qsl(urlsplit(self.path).query)))
        elif "whoami" in self.path:
            known = self.headers["Authorization"] == "Bearer hf_right"
            user = {"name": "tester", "auth": {"accessToken": {"displayName": "t", "role": "read"}}}
            self.answer(json.dumps(user).encode(), 200 if known else 401)
        elif "/owner/" not in self.path or "misspelt" in self.path:
            self.answer(b"", 404, {"X-Error-Code": "RepoNotFound"})
        elif "private" in self.path:
            self.answer(
                b"", 403, {"X-Error-Message": "Enable access to it in your token's settings."}
            )
        elif server.busy and server.busy.pop(0):
            self.answer(b"", 429, {"Retry-After": "0"})
        elif self.path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in server.files]
            about = {
                "id": "owner/model",
                "sha": COMMIT,
                "siblings": siblings,
                "tags": ["license:mit"],
            }
            self.answer(json.dumps(about).encode())
        elif "gated" in self.path and self.headers["Authorization"] != "Bearer hf_right":
            self.answer(b"", 403, {"X-Error-Code": "GatedRepo"})
        else:
            self.send_file(self.path.partition(f"{COMMIT}/")[2])

    do_HEAD = do_GET

    def search(self, asked):
        found = [
            each
            for each in self.server.listed
            if asked.get("pipeline_tag") in (None, each.get("pipeline_tag"))
            and asked.get("filter") in (None, *each.get("tags", ()))
        ]
        self.answer(json.dumps(found[: int(asked["limit"])]).encode())

    def send_file(self, name):
        server, body = self.server, self.server.files[name]
        is_weights = name.endswith(("safetensors", "gguf"))
        digest = (
            hashlib.sha256(body) if is_weights else hashlib.sha1(b"blob %d\0" % len(body) + body)
        )
        headers = {"ETag": digest.hexdigest()}
        if not is_weights or self.command == "HEAD":
            self.answer(body, headers=headers)
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        server.weight_starts.append(start)
        start *= server.knows_ranges
        body = (body[:-4] + b"oops" if server.garbles else body)[start:]
        self.answer(body, 206 if start else 200, headers, sent=0)
        body = body[: server.drops.pop(0)] if server.drops else body
        with suppress(OSError):
            for at in range(0, len(body), 1000):
                if start + at > 100_000:  # from here it trickles, until it is let go
                    server.flowing.wait(0.1)
                self.wfile.write(body[at : at + 1000])

    def answer(self, body, status=200, headers=None, sent=None):
        self.send_response(status)
        for name, value in {
            "X-Repo-Commit": COMMIT,
            "Content-Length": len(body),
            **(headers or {}),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])

    def log_message(self, *_):
        pass


def serving(model_folder, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.requests, server.weight_starts, server.drops = [], [], []
    server.knows_ranges, server.garbles, server.flowing = True, False, threading.Event()
    server.busy = []  # whether each of the next requests is put off
    server.flowing.set()
    server.listed = [{"id": "owner/model", "downloads": 7, "pipeline_tag": "text-generation"}]
    monkeypatch.setattr("tokenglass.models.other_apps.SYSTEM_ROOT", tmp_path)
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path))
    server.files = {file.name: file.read_bytes() for file in model_folder.iterdir()}
    server.files |= {"pytorch_model.bin": b"pickle", "modeling.py": b"code"}
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(hf_api.api, "endpoint", url)
    for name, value in {
        "ENDPOINT": url,
        "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_TOKEN_PATH": str(tmp_path / "token"),
        "HF_STORED_TOKENS_PATH": str(tmp_path / "stored_tokens"),
    }.items():
        monkeypatch.setattr(constants, name, value)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.flowing.set()
    server.shutdown()
    server.server_close()
