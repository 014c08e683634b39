"""One MCP server, through the official SDK: a program on stdio, or streamable HTTP."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import Any

import httpx2
from mcp import Client, ConnectionClosedError, MCPError, types
from mcp.client.streamable_http import streamable_http_client

from tokenglass import __version__
from tokenglass.core.endpoints import may_use_proxy, respell_proxies
from tokenglass.core.errors import TokenglassError, first_line
from tokenglass.core.mcp_json import source_name
from tokenglass.core.messages import Picture
from tokenglass.core.pictures import from_base64
from tokenglass.core.textfiles import well_formed
from tokenglass.core.tools import MAX_TOOLS, Tool, as_json, checked_schema
from tokenglass.tools.config import ServerConfig
from tokenglass.tools.server_process import ServerProcess
from tokenglass.tools.source import Output, State, ToolError, ToolSource

START_S = 60  # npx and uvx may first download the server
LISTING_S = 10
SHORTEST_SECRET = 8  # hiding a shorter value would garble ordinary words
NEEDS_KEY = "It needs a key, or refused the one that it was given."
LONGEST_DESCRIPTION = 4000
MOST_PICTURES = 4  # of one result; each takes hundreds of tokens
JUNK = "It printed something that is not MCP."

logging.getLogger("mcp").addHandler(logging.NullHandler())  # its faults are told in our own words


class McpServer(ToolSource):
    """A connection to a server. Only the toolbox's loop calls it; others may read its state."""

    def __init__(self, config: ServerConfig, changed: Callable[[], object]) -> None:
        self.config = config
        self.name = source_name(config.name)
        self.identity = config.identity
        self.state: State = "off" if config.disabled else "starting"
        self.tools: list[Tool] = []
        self._changed = changed
        self._client: Client | None = None
        self._life: asyncio.Task[None] | None = None
        self._settled = asyncio.Event()
        self._has_new_tools = asyncio.Event()
        self._has_printed_junk = False
        self._lacks_key = False
        self._is_closed = config.disabled

    async def start(self) -> None:
        """Return once it is ready, or has failed."""
        if self._is_closed:
            return
        if self._life is None or self._life.done():
            self._settled.clear()
            self._has_printed_junk = False
            self._set("starting")
            self._life = asyncio.create_task(self._live())
        await self._settled.wait()

    async def call(self, name: str, arguments: dict[str, Any]) -> Output:
        """Reconnect if need be, and then make the call once: it may have effects."""
        if self._client and not await self._still_answers(self._client):
            await self._end()
        await self.start()
        if not (client := self._client):
            raise ToolError(self.problem)
        try:
            result = await client.call_tool(name, arguments)
        except ConnectionClosedError as error:
            await self._end()
            raise ToolError(self.problem) from error
        except Exception as error:
            raise ToolError(f"The server “{self.name}” failed: {_cause(error)}.") from error
        blocks = await asyncio.to_thread(lambda: [*map(_read_block, result.content)])
        pictures = tuple(each for each in blocks if isinstance(each, Picture))[:MOST_PICTURES]
        text = "\n".join(each if isinstance(each, str) else "[A picture]" for each in blocks)
        if (structured := result.structured_content) is not None and _adds_to(structured, text):
            text = f"{text}\n{as_json(structured)}".lstrip("\n")
        if result.is_error:
            raise ToolError(well_formed(text) or "The tool failed, and gave no reason.")
        return Output(well_formed(text), pictures=pictures)

    async def stop(self) -> None:
        """End it for good."""
        self._is_closed = True
        await self._end()

    async def _end(self) -> None:
        if self._life:
            self._life.cancel()
            await asyncio.wait([self._life])

    async def _still_answers(self, client: Client) -> bool:
        try:
            async with asyncio.timeout(LISTING_S):
                await self._list_tools(client)
        except TimeoutError:  # it may be busy with another chat's call
            return True
        except Exception:
            return False
        return True

    async def _live(self) -> None:
        """Connect, and stay until cancelled. The SDK's contexts must begin and end in one task."""
        problem, process, was_ready = "ended", ServerProcess(), False
        try:
            async with asyncio.timeout(START_S) as limit, AsyncExitStack() as stack:
                client = await stack.enter_async_context(await self._new_client(stack, process))
                await self._list_tools(client)
                limit.reschedule(None)
                stack.callback(asyncio.create_task(self._subscribe(client)).cancel)
                self._client, was_ready = client, True
                self._set("ready")
                self._settled.set()
                while await self._has_new_tools.wait():
                    self._has_new_tools.clear()
                    await self._still_answers(client)
        except TimeoutError:
            problem = f"didn't answer within {START_S} seconds of its start"
        except Exception as error:
            problem = f"{'ended' if was_ready else 'could not start'}: {_cause(error)}"
        finally:
            self._client = None
            junk = JUNK if self._has_printed_junk else ""
            parts = (
                f"The server “{self.name}” {problem}.",
                junk,
                process.last_words or NEEDS_KEY * self._lacks_key,
            )
            self._set("failed", " ".join(filter(None, parts)))
            self._settled.set()

    async def _new_client(self, stack: AsyncExitStack, process: ServerProcess) -> Client:
        config = await asyncio.to_thread(self.config.expanded)
        if config.command:
            filled_in = {*config.args} - {*self.config.args}
            given = (*config.env.values(), *filled_in)
            process.secrets = [each for each in given if len(each) >= SHORTEST_SECRET]
            transport = process.run(config)
        elif config.type == "sse":
            raise ToolError("it uses the older SSE transport. Give its streamable HTTP address")
        else:
            respell_proxies()
            http = httpx2.AsyncClient(
                headers=config.headers,
                event_hooks={"response": [self._note_status]},
                timeout=httpx2.Timeout(None, connect=10),
                trust_env=may_use_proxy(config.url),
            )
            transport = streamable_http_client(
                config.url, http_client=await stack.enter_async_context(http)
            )
        return Client(
            transport,
            client_info=types.Implementation(name="Tokenglass", version=__version__),
            message_handler=self._hear,
        )

    async def _note_status(self, response: httpx2.Response) -> None:
        """Note whether the server wants a key, which the SDK's error doesn't tell."""
        self._lacks_key = response.status_code in (401, 403)

    async def _subscribe(self, client: Client) -> None:
        """Ask for news of its tools. A server of an older protocol refuses, and tells unasked."""
        with suppress(Exception):
            async with client.listen(tools_list_changed=True) as changes:
                async for _ in changes:
                    self._has_new_tools.set()

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._has_new_tools.set()
        elif isinstance(message, Exception) and self.config.command and not self._has_printed_junk:
            self._has_printed_junk = True
            self._set(self.state)

    async def _list_tools(self, client: Client) -> None:
        tools: list[Tool] = []
        cursor = None
        while True:
            page = await client.list_tools(cursor=cursor, cache_mode="bypass")
            for each in page.tools:
                description = well_formed(each.description or "")[:LONGEST_DESCRIPTION]
                schema = checked_schema(each.input_schema)
                tools.append(Tool(well_formed(each.name), description, schema))
            if len(tools) > MAX_TOOLS:
                raise ToolError(f"it has over {MAX_TOOLS} tools")
            if not (cursor := page.next_cursor):
                break
        if tools != self.tools:
            self.tools = tools
            self._changed()

    def _set(self, state: State, problem: str = "") -> None:
        self.problem = problem or (JUNK if self._has_printed_junk else "")
        self.state = state
        self._changed()


def _adds_to(structured: object, text: str) -> bool:
    """Tell whether it has a value that the text lacks. Most servers say the same in both."""
    if isinstance(structured, dict | list):
        values = structured.values() if isinstance(structured, dict) else structured
        return not text or any(_adds_to(each, text) for each in values)
    return str(structured) not in text and as_json(structured) not in text


def _read_block(block: types.ContentBlock) -> str | Picture:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent):
        try:
            return from_base64(block.data, "The tool's picture")
        except TokenglassError as error:
            return f"[{error}]"
    if isinstance(block, types.ResourceLink):
        return f"{block.name}: {block.uri}"
    if isinstance(block, types.EmbeddedResource) and isinstance(
        block.resource, types.TextResourceContents
    ):
        return block.resource.text
    return f"[The tool also gave content of the type {block.type}, which is not passed on.]"


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, FileNotFoundError):
        return f"there is no {error.filename or 'such program or folder'}"
    if isinstance(error, ConnectionClosedError):
        return "it closed the connection"
    if isinstance(error, httpx2.TransportError):
        return f"it can't be reached ({first_line(error)})"
    return well_formed(
        error.message[:300].rstrip(". ") if isinstance(error, MCPError) else first_line(error)
    )
