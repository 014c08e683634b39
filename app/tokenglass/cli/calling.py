"""The tools of `ask`, and how it tells of their calls and asks about them."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from textwrap import shorten
from threading import Event as CancelFlag
from typing import TYPE_CHECKING

from tokenglass.cli.progress import StatusLine
from tokenglass.cli.terminal import say
from tokenglass.core.backend import Channel
from tokenglass.core.errors import TokenglassError
from tokenglass.core.messages import ToolCall, ToolResult

if TYPE_CHECKING:
    from tokenglass.tools.toolbox import Entry, Toolbox

SHOWN_OF_A_RESULT = 200
DUCKDUCKGO = object()  # stands for --search without an address


def add_tool_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--mcp", type=Path, metavar="FILE.json", help='MCP servers, as {"mcpServers": {...}}')
    add("--python", action="store_true", help="offer Python, in a sandbox")
    add(
        "--search",
        nargs="?",
        const=DUCKDUCKGO,
        default="",
        metavar="URL",
        help="offer web search, through DuckDuckGo or this SearXNG",
    )
    add(
        "--allow-tool",
        action="append",
        default=[],
        metavar="NAME",
        help="run this tool's calls without asking; repeatable",
    )


def names_tools(arguments: argparse.Namespace) -> bool:
    return bool(arguments.mcp or arguments.search or arguments.python)


class GivenTools:
    """The tools that the command line names."""

    def __init__(
        self, toolbox: "Toolbox | None", entries: "dict[str, Entry]", allowed: list[str]
    ) -> None:
        self._toolbox = toolbox
        self._allowed = allowed
        self._entries = entries
        if unknown := [name for name in allowed if name not in self._entries]:
            known = ", ".join(self._entries) or "none. Give some with --mcp, --python or --search"
            raise TokenglassError(f"There is no tool named {unknown[0]}. There are: {known}.")

    def entries(self, channel: Channel) -> "dict[str, Entry]":
        return self._entries

    def is_allowed(self, entry: "Entry") -> bool:
        return entry.tool.name in self._allowed

    def run(self, entry: "Entry", call: ToolCall, cancel: CancelFlag) -> ToolResult:
        assert self._toolbox
        return self._toolbox.run(entry, call, cancel)


@contextmanager
def open_tools(arguments: argparse.Namespace, status: StatusLine) -> Iterator[GivenTools]:
    """Start the servers. One that fails is named, and the others still serve."""
    if not names_tools(arguments):
        yield GivenTools(None, {}, arguments.allow_tool)
        return
    from tokenglass.tools.config import parse_servers, read_config_text
    from tokenglass.tools.python_sandbox import Python
    from tokenglass.tools.source import ToolSource
    from tokenglass.tools.toolbox import Toolbox, entries_of

    file = arguments.mcp
    servers = parse_servers(read_config_text(file), str(file)) if file else []
    status.show("Starting the tools…")
    built_in: list[ToolSource] = [Python()] if arguments.python else []
    if arguments.search:
        from tokenglass.tools.web_search import WebSearch

        built_in.append(WebSearch("" if arguments.search is DUCKDUCKGO else arguments.search))
    with closing(Toolbox()) as toolbox:
        toolbox.use_servers(servers)
        toolbox.wait_until_started()
        status.clear()
        problems = [source.problem for source in toolbox.servers if source.state == "failed"]
        entries = entries_of([*built_in, *toolbox.servers])
        if problems and not entries:
            raise TokenglassError(" ".join(problems))
        for problem in problems:
            say(problem, sys.stderr)
        yield GivenTools(toolbox, entries, arguments.allow_tool)


def describe_result(result: ToolResult) -> str:
    if result.outcome != "done":
        return f"No result: {result.text}"
    pages = [f"Read {document.name}." for document in result.documents]
    return "Result: " + shorten(" ".join([*pages, result.text]), SHOWN_OF_A_RESULT, placeholder="…")


def user_approves(name: str) -> bool:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        say(f"To let it run, give --allow-tool {name}.", sys.stderr)
        return False
    print("Run it? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
