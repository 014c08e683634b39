"""Web search through the user's SearXNG. The pages that it reads become documents."""

import asyncio
import json
from typing import Any
from urllib.parse import urlsplit

import httpx2

from tokenglass.core.endpoints import is_loopback, respell_proxies
from tokenglass.core.errors import TokenglassError, first_line
from tokenglass.core.messages import Document
from tokenglass.core.textfiles import well_formed
from tokenglass.core.tools import Tool
from tokenglass.documents.readers.kinds import HTML, PDF, TEXT
from tokenglass.documents.reading import Reader
from tokenglass.tools.config import search_address
from tokenglass.tools.fetching import HEADERS, PAGE_S, fetch_public, limited_content
from tokenglass.tools.source import Output, State, ToolError

RESULTS_LISTED = 6
PAGES_READ = 3
LONGEST_SNIPPET = 300
LONGEST_PAGE = 60_000  # characters
KINDS = dict.fromkeys(("text/html", "application/xhtml+xml", ""), HTML)
KINDS |= {"application/pdf": PDF, "application/json": TEXT}


def _tool(name: str, description: str, parameter: str) -> Tool:
    properties = {parameter: {"type": "string"}}
    return Tool(
        name, description, {"type": "object", "properties": properties, "required": [parameter]}
    )


SEARCH = _tool("web_search", "Search the web, and read the best pages.", "query")
READ = _tool("read_page", "Read the web page at an address.", "url")


class WebSearch:
    def __init__(self, address: str) -> None:
        self.address = search_address(address)
        self.name = "Web search"
        self.identity = f"search {self.address.rpartition('@')[2]}"
        self.state: State = "ready"
        self.problem = ""
        self.tools = [SEARCH, READ]
        respell_proxies()

    async def start(self) -> None:
        """Do nothing: no connection stays open."""

    async def stop(self) -> None:
        """Do nothing, likewise."""

    async def call(self, name: str, arguments: dict[str, Any]) -> Output:
        key = "query" if name == SEARCH.name else "url"
        if not (isinstance(given := arguments.get(key), str) and given.strip()):
            raise ToolError(f"{name} needs a {key}.")
        if name == READ.name:
            return Output("", (await _read(given.strip()),))
        results = await self._search(given)
        reading = (_read(each["url"]) for each in results[:PAGES_READ])
        pages = await asyncio.gather(*reading, return_exceptions=True)
        lines = [
            f"{number}. {_brief(each.get('title'))} ({_brief(each['url'])})\n"
            + _brief(each.get("content"))
            for number, each in enumerate(results, 1)
        ]
        lines += [f"Not read: {each}" for each in pages if isinstance(each, BaseException)]
        documents = tuple(each for each in pages if isinstance(each, Document))
        return Output(well_formed("\n".join(lines)) or "Nothing was found.", documents)

    async def _search(self, query: str) -> list[dict[str, Any]]:
        """The user chose this service, so it may have a private address."""
        host = urlsplit(self.address).hostname or ""
        service = f"The search service at {host}"
        client = httpx2.AsyncClient(
            headers=HEADERS, timeout=PAGE_S, trust_env=not is_loopback(host)
        )
        asked = {"q": query, "format": "json"}
        try:
            async with client, client.stream("GET", self.address, params=asked) as response:
                if response.status_code == 403:
                    raise ToolError(
                        f"{service} refuses JSON. Add json to search.formats in its settings.yml."
                    )
                if response.has_redirect_location:  # following it would tell another host the query
                    moved = response.headers["location"].partition("?")[0][:LONGEST_SNIPPET]
                    raise ToolError(f"{service} has moved to {moved}. Give that address instead.")
                if not response.is_success:
                    raise ToolError(f"{service} answered {response.status_code}.")
                found = json.loads(await limited_content(response, service))["results"]
            return [each for each in found if isinstance(each.get("url"), str)][:RESULTS_LISTED]
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise ToolError(f"{service} can't be reached: {first_line(error)}.") from error
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ToolError(f"{service} doesn't answer as SearXNG does.") from error


async def _read(url: str) -> Document:
    page = await fetch_public(url)
    kind = KINDS.get(page.media_type) or (TEXT if page.media_type.startswith("text/") else None)
    if kind is None:
        raise ToolError(f"{url} is of a kind ({page.media_type}) that can't be read.")
    try:
        with Reader(choose_encoding=lambda doubt: next(iter(doubt.samples))) as reader:
            whole = await asyncio.to_thread(reader.read, page.data, page.url, kind)
    except TokenglassError as error:
        raise ToolError(str(error)) from error
    if len(whole.text) <= LONGEST_PAGE:
        return whole
    starts = tuple(start for start in whole.pages if start < LONGEST_PAGE)
    text = f"{whole.text[:LONGEST_PAGE]}\n\n[The rest of this page is left out.]"
    return Document(whole.name, text, starts, whole.page_name)


def _brief(text: object) -> str:
    return " ".join(str(text or "").split())[:LONGEST_SNIPPET]
