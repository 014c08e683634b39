"""Reads where the tools are: MCP servers in the usual JSON, and the search service."""

import hashlib
import json
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from tokenglass.core.errors import TokenglassError
from tokenglass.core.textfiles import decode_text, well_formed

MAX_FILE_BYTES = 2**20
MOST_SERVERS = 32
SHAPE = '{"mcpServers": {"name": {"command": "program", "args": []}}}'


class ServerConfig(BaseModel):
    """Other apps' keys are passed over. So their lists of approved tools approve nothing here."""

    model_config = ConfigDict(frozen=True, defer_build=True, coerce_numbers_to_str=True)

    name: str
    type: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str = Field("", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, str] = {}
    disabled: bool = False

    @property
    def identity(self) -> str:
        """It changes when the name comes to mean another program, which ends its approvals."""
        whole = json.dumps([self.name, self.command, self.args, self.cwd, self.url])
        return hashlib.sha256(whole.encode()).hexdigest()[:16]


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
    try:
        whole = json.loads(well_formed(text))
    except (ValueError, RecursionError) as error:
        raise TokenglassError(f"{source} is not JSON ({error}). Write it as {SHAPE}.") from error
    servers = whole.get("mcpServers", whole.get("servers")) if isinstance(whole, dict) else None
    if not isinstance(servers, dict):
        raise TokenglassError(f"{source} names no servers. Write it as {SHAPE}.")
    if len(servers) > MOST_SERVERS:
        raise TokenglassError(f"{source} has over {MOST_SERVERS} servers.")
    return [_server(well_formed(name), stated, source) for name, stated in servers.items()]


def _server(name: str, stated: object, source: str) -> ServerConfig:
    where = f"In {source}, the server {name}"
    try:
        given = stated.items() if isinstance(stated, dict) else ()
        server = ServerConfig.model_validate(
            {key: value for key, value in given if value is not None} | {"name": name}
        )
        scheme = urlsplit(server.url).scheme
    except ValidationError as error:
        problem = error.errors()[0]
        raise TokenglassError(
            f"{where} has a wrong {problem['loc'][0]}: {problem['msg']}."
        ) from error
    except ValueError:
        scheme = ""
    if not (server.command or scheme in ("http", "https")):
        raise TokenglassError(f"{where} needs a command, or a url that begins with http.")
    return server


def search_address(typed: str) -> str:
    """Return the route of a SearXNG service, from any of its addresses."""
    text = typed.strip()
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable or " " in text or not text.isprintable():
        raise TokenglassError("Give the search service's address, such as http://localhost:8888.")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/search')}/search"
