"""Web search through DuckDuckGo or the user's SearXNG. The pages that it reads become documents."""

import asyncio
import json
from typing import Any
from urllib.parse import urlsplit

import httpx2

from tokenglass.core.endpoints import may_use_proxy, respell_proxies
from tokenglass.core.errors import TokenglassError, first_line
from tokenglass.core.messages import Document
from tokenglass.core.textfiles import well_formed
from tokenglass.documents.readers.kinds import HTML, PDF, TEXT
from tokenglass.documents.reading import Reader
from tokenglass.tools.config import search_address
from tokenglass.tools.fetching import HEADERS, PAGE_S, fetch_public, limited_content
from tokenglass.tools.source import Output, ToolError, ToolSource, text_argument, text_tool

RESULTS_LISTED = 6
PAGES_READ = 3
LONGEST_SNIPPET = 300
LONGEST_PAGE = 60_000  # characters
KINDS = dict.fromkeys(("text/html", "application/xhtml+xml", ""), HTML)
KINDS |= {"application/pdf": PDF, "application/json": TEXT}


SEARCH = text_tool("web_search", "Search the web, and read the best pages.", "query")
READ = text_tool("read_page", "Read the web page at an address.", "url")


class WebSearch(ToolSource):
    name = "Web search"

    def __init__(self, address: str) -> None:
        """Search through the SearXNG service at this address, or with none through DuckDuckGo."""
        self.address = address and search_address(address)
        self.identity = f"search {self.address.rpartition('@')[2] or 'DuckDuckGo'}"
        self.tools = [SEARCH, READ]
        respell_proxies()

    async def call(self, name: str, arguments: dict[str, Any]) -> Output:
        if name == READ.name:
            return Output("", (await _read(text_argument(arguments, "url").strip()),))
        query = text_argument(arguments, "query")
        if self.address:
            answers, results = await self._search(query)
        else:
            answers, results = [], await asyncio.to_thread(_search_duckduckgo, query)
        reading = (_read(each["url"]) for each in results[:PAGES_READ])
        pages = await asyncio.gather(*reading, return_exceptions=True)
        lines = [f"Answer: {each}" for each in answers]
        lines += [
            f"{number}. {_brief(each.get('title'))} ({_brief(each['url'])})\n"
            + _brief(each.get("content"))
            for number, each in enumerate(results, 1)
        ]
        lines += [f"Not read: {each}" for each in pages if isinstance(each, BaseException)]
        documents = tuple(each for each in pages if isinstance(each, Document))
        return Output(well_formed("\n".join(lines)) or "Nothing was found.", documents)

    async def _search(self, query: str) -> tuple[list[str], list[dict[str, Any]]]:
        """Return any direct answers, and the results. The user's service may be a private one."""
        service = f"The search service at {urlsplit(self.address).hostname}"
        client = httpx2.AsyncClient(
            headers=HEADERS, timeout=PAGE_S, trust_env=may_use_proxy(self.address)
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
                found = json.loads(await limited_content(response, service))
            results = [each for each in found["results"] if isinstance(each.get("url"), str)]
            direct = [*found.get("answers", ()), *found.get("infoboxes", ())][:RESULTS_LISTED]
            answers = [*filter(None, map(_direct_answer, direct))]
            if not (results or answers) and (silent := found.get("unresponsive_engines")):
                causes = _brief("; ".join(f"{engine}: {cause}" for engine, cause, *_ in silent))
                raise ToolError(f"{service} got no answer from its engines ({causes}).")
            return answers, results[:RESULTS_LISTED]
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise ToolError(f"{service} can't be reached: {first_line(error)}.") from error
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ToolError(f"{service} doesn't answer as SearXNG does.") from error


def _direct_answer(found: Any) -> str:
    """Read one of SearXNG's answers or infoboxes. Older versions give a bare string."""
    return _brief(found if isinstance(found, str) else found.get("answer") or found.get("content"))


def _search_duckduckgo(query: str) -> list[dict[str, Any]]:
    """Ask only this engine. By itself the library would also ask others, which nobody chose."""
    from ddgs.engines.duckduckgo import Duckduckgo
    from ddgs.exceptions import DDGSException

    try:
        found = Duckduckgo(timeout=PAGE_S).search(query, region="wt-wt")
    except DDGSException as error:
        raise ToolError("DuckDuckGo can't be reached. Check your network.") from error
    if found is None:
        raise ToolError("DuckDuckGo refused the search. It limits how many it takes, so try later.")
    results = [{"url": e.href, "title": e.title, "content": e.body} for e in found if e.href]
    return results[:RESULTS_LISTED]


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
