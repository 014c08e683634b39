"""All of the user's tools, under names of their own. Approving a call is the caller's job."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from threading import Event as CancelFlag
from typing import TYPE_CHECKING, NamedTuple

from tokenglass.core.messages import ToolCall, ToolResult
from tokenglass.core.tools import MAX_TOOLS, Tool
from tokenglass.tools.background import BackgroundLoop
from tokenglass.tools.config import ServerConfig
from tokenglass.tools.source import Asking, Output, ToolError, ToolSource, parse_arguments

if TYPE_CHECKING:
    from tokenglass.tools.mcp_server import McpServer

CALL_S = 120
CLOSE_S = 8


class Entry(NamedTuple):
    tool: Tool  # as the model is told of it
    source: ToolSource
    own_name: str

    @property
    def approval_key(self) -> str:
        return f"{self.source.identity}/{self.own_name}"

    @property
    def choice_key(self) -> str:
        """What a chat calls it. That stays the same when its server's command changes."""
        return f"{self.source.name}/{self.own_name}"

    @property
    def asking(self) -> Asking:
        return self.source.asking(self.own_name)

    def preview(self, call: ToolCall) -> str:
        return self.source.preview(self.own_name, parse_arguments(call))


def entries_of(sources: Iterable[ToolSource], left_out: Collection[str] = ()) -> dict[str, Entry]:
    """List tools by name. Two of one name each get their server's before it."""
    every = (Entry(tool, source, tool.name) for source in sources for tool in source.tools)
    found = [each for each in every if each.choice_key not in left_out][:MAX_TOOLS]
    counts = Counter(_plain(each.own_name) for each in found)
    entries: dict[str, Entry] = {}
    for each in found:
        is_shared = counts[_plain(each.own_name)] > 1
        name = _plain(f"{each.source.name}_{each.own_name}" if is_shared else each.own_name)
        while name in entries or (is_shared and name in counts):
            name += "_"
        entries[name] = each._replace(tool=replace(each.tool, name=name))
    return entries


class Toolbox:
    """Keeps the MCP servers running, and makes the calls of any tool."""

    def __init__(self, changed: Callable[[], object] = bool) -> None:
        """`changed` is called in the background, with any news of the servers."""
        self.servers: list[McpServer] = []
        self._changed = changed
        self._loop = BackgroundLoop()

    def use_servers(self, configs: Sequence[ServerConfig]) -> None:
        """End the servers that are not listed, and begin the others. Those that are ready stay."""
        kept = [each for each in self.servers if each.config in configs and each.state == "ready"]
        self._stop([each for each in self.servers if each not in kept])
        self.servers = [
            next((each for each in kept if each.config == config), None) or self._begin(config)
            for config in configs
        ]

    def wait_until_started(self) -> None:
        for server in self.servers:
            if server.state == "starting":
                self._loop.start(server.start()).result()

    def run(self, entry: Entry, call: ToolCall, cancel: CancelFlag) -> ToolResult:
        """Make a call. Any failure but Cancelled is a result, so that the model can go on."""
        try:
            output = self._loop.run(_call(entry, call), cancel)
        except CancelledError:
            return ToolResult(call.id, "The tools were closed before this call ended.", "failed")
        except ToolError as error:
            return ToolResult(call.id, str(error), "failed")
        return ToolResult(call.id, **vars(output))

    def close(self) -> None:
        """End the servers' programs."""
        self._stop(self.servers)
        self._loop.close()

    def _begin(self, config: ServerConfig) -> "McpServer":
        from tokenglass.tools.mcp_server import McpServer

        self._loop.start((server := McpServer(config, self._changed)).start())
        return server

    def _stop(self, servers: "list[McpServer]") -> None:
        async def stop_all() -> None:
            await asyncio.gather(*(server.stop() for server in servers))

        if servers:
            with suppress(TimeoutError):
                self._loop.start(stop_all()).result(CLOSE_S)


async def _call(entry: Entry, call: ToolCall) -> Output:
    try:
        async with asyncio.timeout(CALL_S):
            return await entry.source.call(entry.own_name, parse_arguments(call))
    except TimeoutError as error:
        silence = f"{entry.source.name} gave no result within {CALL_S} seconds."
        raise ToolError(f"{silence} {entry.source.problem}".strip()) from error


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:60] or "tool"
