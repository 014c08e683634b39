"""An MCP server on the official SDK. With a port as its argument it speaks HTTP; else stdio."""

import asyncio
import os
import sys

from mcp.server.mcpserver import Context, Image, MCPServer

server = MCPServer("kitchen", log_level="CRITICAL")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def say(text: str, times: int = 1) -> str:
    """Repeat a text."""
    return text * times


@server.tool()
def process_id() -> int:
    return os.getpid()


@server.tool()
async def hang() -> str:
    await asyncio.sleep(600)
    return ""


@server.tool()
def crash() -> str:
    print("The oven is on fire.", file=sys.stderr, flush=True)
    os._exit(3)


@server.tool()
async def learn(context: Context) -> str:
    server.add_tool(lambda: "Baked.", name="bake")
    await context.notify_tools_changed()
    return ""


@server.tool()
def draw(file: str) -> Image:
    return Image(file)


if sys.argv[1:] == ["junk"]:
    print("Welcome to the kitchen!", flush=True)
if sys.argv[1:] and sys.argv[1].isdecimal():
    server.run("streamable-http", port=int(sys.argv[1]))
else:
    server.run()
