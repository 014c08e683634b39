"""Starts an MCP server's program, so that it is found, ends with the app, and can't fill a disk."""

import os
import re
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from secrets import token_hex
from threading import Thread
from typing import Any

import psutil
from mcp import StdioServerParameters
from mcp.client.stdio import stdio_client

from tokenglass.core.children import tie_to_this_process
from tokenglass.tools.config import ServerConfig
from tokenglass.tools.source import ToolError

LAST_WORDS_BYTES = 600
MARK = "TOKENGLASS_MCP_PROCESS"
PASSED_ON = re.compile(
    r"(HTTPS?|ALL|NO)_PROXY|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|REQUESTS_CA_BUNDLE",
    re.IGNORECASE,
)
USER_PROGRAMS = ".local/bin", ".cargo/bin", ".volta/bin", ".bun/bin", ".nvm/versions/node/*/bin"
OTHER_PROGRAMS = () if os.name == "nt" else ("/opt/homebrew/bin", "/usr/local/bin")
HOW_TO_GET = {"npx": ". It comes with Node.js", "uvx": ". It comes with uv, from Astral"}


class ServerProcess:
    def __init__(self) -> None:
        self.secrets: list[str] = []  # left out of its last words, which are saved with a chat
        self._errors = b""  # the end of what it wrote to standard error

    @property
    def last_words(self) -> str:
        words = self._errors.decode(errors="replace")
        for secret in self.secrets:
            words = words.replace(secret, "[secret]")
        lines = words.strip().splitlines()
        return f"Its last words: {lines[-1].strip()}" if lines else ""

    @asynccontextmanager
    async def run(self, config: ServerConfig) -> AsyncIterator[Any]:
        """Run it for as long as the context lasts. This is a transport for the SDK's client."""
        mark = token_hex(8)
        env = _environment() | config.env | {MARK: mark}
        is_path = Path(config.command).name != config.command
        command = config.command if is_path else shutil.which(config.command, path=env["PATH"])
        if not command:
            raise ToolError(f"there is no {config.command}{HOW_TO_GET.get(config.command, '')}")
        program = StdioServerParameters(
            command=command, args=list(config.args), env=env, cwd=config.cwd
        )
        reading, writing = os.pipe()
        (listener := Thread(target=self._listen, args=[reading], daemon=True)).start()
        with ExitStack() as at_the_end:
            at_the_end.callback(listener.join, 0.2)  # a child of its own may still hold the pipe
            errors = at_the_end.enter_context(os.fdopen(writing, "w"))
            async with stdio_client(program, errors) as streams:
                at_the_end.callback(_tie(mark))
                yield streams

    def _listen(self, pipe: int) -> None:
        with os.fdopen(pipe, "rb", buffering=0) as errors:
            while written := errors.read(2**16):
                self._errors = (self._errors + written)[-LAST_WORDS_BYTES:]


def _environment() -> dict[str, str]:
    """Return what a server needs of our environment. A desktop's PATH lacks the shell's folders."""
    folders = [
        each for pattern in USER_PROGRAMS for each in sorted(Path.home().glob(pattern))[::-1]
    ]
    path = os.pathsep.join([*os.get_exec_path(), *map(str, folders), *OTHER_PROGRAMS])
    passed_on = {key: value for key, value in os.environ.items() if PASSED_ON.fullmatch(key)}
    return passed_on | {"PATH": path}


def _tie(mark: str) -> Callable[[], object]:
    """Have the server's process group end if the app is killed. Return what calls that off.

    The SDK does this itself only on Windows, and doesn't tell which process it started.
    """
    for child in psutil.Process().children() if os.name == "posix" else ():
        with suppress(psutil.Error):
            if child.environ().get(MARK) == mark:
                return tie_to_this_process(-child.pid)
    return bool
