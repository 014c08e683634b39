"""Migrates the chats and assistants of release 0.2, which had every tool unless they chose some."""

import json
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokenglass.core.errors import TokenglassError
from tokenglass.core.mcp_json import source_name
from tokenglass.core.textfiles import decode_text
from tokenglass.store.home import MCP_SERVERS, SETTINGS


def choose_tools_for_chats(db: sqlite3.Connection) -> None:
    """Name the tools that each chat has had, so that it keeps them and gains no others."""
    home = Path(db.execute("PRAGMA database_list").fetchone()[2]).parent
    if names := sources_in(home):
        db.execute(
            "UPDATE chats SET setup = json_insert(setup, '$.tool_sources', json(?))"
            " WHERE CASE WHEN json_valid(setup) THEN json_type(setup) END = 'object'",
            [json.dumps(names)],
        )


def sources_in(home: Path) -> list[str]:
    """List the names of the MCP servers in a home, and web search if it is on."""
    settings, listed = _read(home / SETTINGS), _read(home / MCP_SERVERS)
    servers = listed.get("mcpServers", listed.get("servers"))
    search = ["Web search"] if settings.get("search_web") else []
    return [*search, *map(source_name, servers if isinstance(servers, dict) else ())]


def _read(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, RecursionError, TokenglassError):
        found = json.loads(decode_text(file.read_bytes(), file.name, may_guess=True))
        return found if isinstance(found, dict) else {}
    return {}
