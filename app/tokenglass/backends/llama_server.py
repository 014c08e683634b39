"""Finds, starts, watches and stops llama.cpp's own server, on loopback and with a key."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from threading import Event as CancelFlag
from threading import Lock

import httpx2

from tokenglass.core.children import NO_CONSOLE, outside_environment, tie_to_this_process
from tokenglass.core.errors import Cancelled, ModelError, first_line
from tokenglass.core.settings import DEFAULT_CONTEXT, ModelOptions

HOW_TO_GET = (
    "Get a build for your GPU (Vulkan serves most) from "
    "https://github.com/ggml-org/llama.cpp/releases, or with “winget install llama.cpp” or "
    "“brew install llama.cpp”. Put it on the PATH, or set LLAMA_SERVER to its file."
)
HOMEBREW = "/opt/homebrew/bin"  # not on the PATH of an app that the Finder starts
ALIAS = "model"
LOOK_EVERY_S = 0.05
LISTING_S = 60
LOG_TAIL_BYTES = 16_384
LONGEST_QUOTE = 300
DEVICE = re.compile(r"^\s+\w+: (.+) \([1-9]\d* MiB", re.MULTILINE)  # BLAS is listed with 0 MiB
COMPLAINT = re.compile(r"error|failed|assert|invalid", re.IGNORECASE)


def find_server() -> str | None:
    if named := os.environ.get("LLAMA_SERVER"):
        return shutil.which(str(Path(named).expanduser()))
    return shutil.which("llama-server") or shutil.which("llama-server", path=HOMEBREW)


def require_server() -> str:
    if found := find_server():
        return found
    named = os.environ.get("LLAMA_SERVER")
    lack = f"LLAMA_SERVER names {named}, which is not a program" if named else "it wasn't found"
    raise ModelError(f"The runner llama.cpp needs llama-server, and {lack}. {HOW_TO_GET}")


def gpus_of(program: str) -> list[str]:
    try:
        listing = subprocess.run(
            [program, "--list-devices"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=LISTING_S,
            errors="replace",
            env=outside_environment(),
            creationflags=NO_CONSOLE,
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ModelError(f"{program} can't be run: {first_line(error)}. {HOW_TO_GET}") from error
    return DEVICE.findall(listing)


class LlamaServer:
    """A running llama-server. The constructor waits until it is ready to answer."""

    def __init__(self, program: str, file: Path, options: ModelOptions, cancel: CancelFlag) -> None:
        port = _free_port()
        self.key = secrets.token_hex(24)
        self.url = f"http://127.0.0.1:{port}/v1"
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [program, "--host", "127.0.0.1", "--port", str(port), *_arguments(file, options)],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env={**outside_environment(), "LLAMA_API_KEY": self.key},  # others can read arguments
            creationflags=NO_CONSOLE,
            start_new_session=True,  # Ctrl+C is ours to handle
        )
        self._untie = tie_to_this_process(self._process.pid)
        self._ending = ""
        self._reading_log = Lock()  # several replies may notice the end at once
        try:
            self._wait_until_ready(file, cancel)
        except BaseException:
            self.stop()
            raise

    def ending(self, wait_s: float = 0) -> str:
        """Say how it ended, with its last complaint; empty while it runs."""
        try:
            code = self._process.wait(wait_s)
        except subprocess.TimeoutExpired:
            return ""
        with self._reading_log:
            self._ending = self._ending or self._explain(code)
        return self._ending

    def _explain(self, code: int) -> str:
        self._untie()
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES, 0))
        lines = self._log.read().decode(errors="replace").splitlines()
        self._log.close()
        said = next(filter(COMPLAINT.search, lines), "").strip()[-LONGEST_QUOTE:]
        how = f"It was ended by signal {-code}." if code < 0 else f"Its exit code was {code}."
        return f"{how} It said: “{said}”" if said else how

    def stop(self) -> None:
        self._process.kill()  # it has nothing to save
        self.ending(LISTING_S)

    def _wait_until_ready(self, file: Path, cancel: CancelFlag) -> None:
        with httpx2.Client(trust_env=False, verify=False, timeout=1) as client:
            while not (ending := self.ending()):
                with suppress(httpx2.TransportError):
                    if client.get(f"{self.url}/health").is_success:
                        return
                if cancel.wait(LOOK_EVERY_S):
                    raise Cancelled
        raise ModelError(f"llama-server couldn't load {file.name}. {ending}")


def _arguments(file: Path, options: ModelOptions) -> list[str]:
    arguments = ["--model", str(file.absolute()), "--alias", ALIAS, "--parallel", "1"]
    arguments += ["--ctx-size", str(options.context or DEFAULT_CONTEXT)]
    arguments += ["--offline", "--no-webui", "--no-slots"]
    if options.threads:
        arguments += ["--threads", str(options.threads)]
    if options.device == "cpu":
        arguments += ["--device", "none"]
    if options.kv != "auto":
        arguments += ["--cache-type-k", f"{options.kv}_0", "--cache-type-v", f"{options.kv}_0"]
    return arguments


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
