"""Reads where the tools are: MCP servers in the usual JSON, and the search service."""

import hashlib
import json
import os
import re
import shlex
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from tokenglass.core.endpoints import split_address
from tokenglass.core.errors import TokenglassError
from tokenglass.core.mcp_json import VARIABLE, plain_json, without_secrets
from tokenglass.core.textfiles import decode_text, well_formed
from tokenglass.tools.secrets import filled_in

MAX_FILE_BYTES = 2**20
MOST_SERVERS = 32
SHAPE = '{"mcpServers": {"name": {"command": "program", "args": []}}}'
LISTS = "mcpServers", "servers", "context_servers", "mcp"
ADDRESS_KEYS = "url", "serverUrl", "httpUrl"  # apps differ


class ServerConfig(BaseModel):
    """One server's entry. Other apps' keys, such as their lists of approved tools, are ignored."""

    model_config = ConfigDict(frozen=True, defer_build=True, coerce_numbers_to_str=True)

    name: str
    type: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str = Field("", validation_alias=AliasChoices(*ADDRESS_KEYS))
    headers: dict[str, str] = {}
    disabled: bool = False

    @property
    def identity(self) -> str:
        """A hash of what the name stands for. When that changes, the server's approvals end."""
        parts = [self.name, self.command, self.args, self.cwd, self.url, *sorted(self.env.items())]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]

    def expanded(self) -> Self:
        """Fill in secrets, and `${NAME}`, `${env:NAME}` and `~` as other apps do."""
        return self.model_copy(
            update={
                "command": _expanded(self.command),
                "args": tuple(map(_expanded, self.args)),
                "cwd": self.cwd and _expanded(self.cwd),
                "url": _expanded(self.url),
                "env": {key: _expanded(value) for key, value in self.env.items()},
                # A stray space or line break would have the header quoted in an error.
                "headers": {k: " ".join(_expanded(v).split()) for k, v in self.headers.items()},
            }
        )


def _expanded(text: str) -> str:
    def value(found: re.Match[str]) -> str:
        known = str(Path.home()) if found[1] == "userHome" else os.environ.get(found[1], found[2])
        if known is None:
            raise TokenglassError(f"the environment variable {found[1]} is not set")
        return known

    at_home = re.sub(r"^~(?=[/\\]|$)", lambda _: str(Path.home()), filled_in(text))
    return VARIABLE.sub(value, at_home)


def read_config_text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise TokenglassError(f"{file} can't be read: {error.strerror}.") from error
    if len(data) > MAX_FILE_BYTES:
        raise TokenglassError(f"{file} is too large to be a list of MCP servers.")
    return decode_text(data, str(file), may_guess=True)


def parse_servers(text: str, source: str) -> list[ServerConfig]:
    servers = _entries(text, source)
    if len(servers) > MOST_SERVERS:
        raise TokenglassError(f"{source} has over {MOST_SERVERS} servers.")
    return [_server(well_formed(name), stated, source) for name, stated in servers.items()]


def with_added(text: str, pasted: str, name: str = "", key_name: str = "", key: str = "") -> str:
    """Add to a list of servers what the user typed: a command, an address, or any app's JSON.

    The other arguments are the form's optional fields.
    """
    servers = _entries(text, "The list") if text.strip() else {}
    pasted = pasted.strip()
    if pasted.startswith(("{", "//", "/*")):
        new = _entries(pasted, "That")
    elif re.match(r'"[^"]*"\s*:', pasted):
        new = _entries(f"{{{pasted}}}", "That")
    else:
        new = _named(_typed_entry(pasted))
    if name or key:
        if len(new) != 1 or not _is_entry(entry := next(iter(new.values()))):
            raise TokenglassError("A name or a key can be given only for one server at a time.")
        new = {name or next(iter(new)): _with_key(entry, key_name, key) if key else entry}
    for wanted, entry in new.items():
        free = (wanted if n == 1 else f"{wanted} {n}" for n in range(1, len(servers) + 2))
        servers[next(each for each in free if servers.get(each, entry) == entry)] = entry
    return _as_text(servers)


def without_server(text: str, name: str) -> str:
    servers = _entries(text, "The list")
    return _as_text({key: entry for key, entry in servers.items() if key != name})


def _as_text(servers: dict[str, Any]) -> str:
    return json.dumps({"mcpServers": servers}, indent=2, ensure_ascii=False)


def _with_key(entry: dict[str, Any], key_name: str, key: str) -> dict[str, Any]:
    """Give a program the key in its environment, and an address the key in a header."""
    place = "env" if "command" in entry else "headers"
    if not key_name and place == "env":
        raise TokenglassError("Give the key's name too. The server's instructions have it.")
    if key_name.lower() in ("", "authorization"):
        key_name, key = "Authorization", key if " " in key else f"Bearer {key}"
    others = entry.get(place, entry.get("environment"))
    return entry | {place: (others if isinstance(others, dict) else {}) | {key_name: key}}


def _typed_entry(line: str) -> dict[str, Any]:
    if re.match("https?://", line):
        return {"url": line}
    words = shlex.shlex(re.sub(r"\s\\\r?\n", " ", line), posix=True)
    words.whitespace_split, words.escape, words.commenters = True, "", ""  # Windows has backslashes
    env: dict[str, str] = {}
    try:
        command, *arguments = words
        while re.match(r"\w+=", command):
            variable, value = command.split("=", 1)
            env[variable] = value
            command, *arguments = arguments
    except ValueError as error:
        raise TokenglassError(
            "Give a command, an address or JSON, with its quotes closed."
        ) from error
    return {"command": command, "args": arguments} | ({"env": env} if env else {})


def _named(entry: dict[str, Any]) -> dict[str, Any]:
    """Name a bare entry after its host or its package, and never after a secret."""
    arguments = entry["args"] if isinstance(entry.get("args"), list) else []
    public = json.loads(without_secrets(json.dumps([*map(str, arguments)])))
    words = [each for each in public if not re.match(r"-|run$|\$\{|[A-Z_]+(=|$)", each)]
    address = next(filter(None, map(entry.get, ADDRESS_KEYS)), "")
    host = re.match(r"https?://(?:[^/@]*@)?([^/:?]+)", str(address))
    name = host[1] if host else re.split(r"[/\\]", (words or [str(entry.get("command"))])[0])[-1]
    return {re.sub(r"^(mcp-)?server-|@.*|\.(py|js)$", "", name) or "server": entry}


def _entries(text: str, source: str) -> dict[str, Any]:
    try:
        found = json.loads(plain_json(well_formed(text)))
    except (ValueError, RecursionError) as error:
        raise TokenglassError(f"{source} is not JSON ({error}). Write it as {SHAPE}.") from error
    if isinstance(found, dict) and _is_entry(found):
        return _named(found)
    is_listed = False
    while isinstance(found, dict):
        inner = (found[key] for key in LISTS if isinstance(found.get(key), dict))
        if (servers := next((each for each in inner if not _is_entry(each)), None)) is None:
            break
        found, is_listed = servers, True
    if not (isinstance(found, dict) and (is_listed or any(map(_is_entry, found.values())))):
        raise TokenglassError(f"{source} names no servers. Write it as {SHAPE}.")
    return found


def _is_entry(value: object) -> bool:
    keys = "command", *ADDRESS_KEYS
    return isinstance(value, dict) and any(isinstance(value.get(key), str | list) for key in keys)


def _server(name: str, stated: object, source: str) -> ServerConfig:
    where = f"In {source}, the server {name}"
    try:
        given = stated.items() if isinstance(stated, dict) else ()
        fields = {key: value for key, value in given if value is not None} | {"name": name}
        if isinstance(words := fields.get("command"), list) and words:  # as opencode has it
            env = fields.get("env") or fields.get("environment", {})
            fields |= {"command": words[0], "args": words[1:], "env": env}
        if fields.get("enabled") is False:
            fields["disabled"] = True
        server = ServerConfig.model_validate(fields)
        is_address = server.url.startswith("${") or urlsplit(server.url).scheme in ("http", "https")
        is_usable = bool(server.command or is_address)
    except ValidationError as error:
        problem = error.errors()[0]
        raise TokenglassError(
            f"{where} has a wrong {problem['loc'][0]}: {problem['msg']}."
        ) from error
    except ValueError:
        is_usable = False
    if not is_usable:
        raise TokenglassError(f"{where} needs a command, or a url that begins with http.")
    return server


def search_address(typed: str) -> str:
    """Return the route of a SearXNG service, from any of its addresses."""
    if not (parts := split_address(typed)):
        raise TokenglassError("Give the search service's address, such as http://localhost:8888.")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/search')}/search"
