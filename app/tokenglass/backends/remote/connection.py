"""HTTP calls to a server that can be cancelled at any moment, and that give up on silence."""

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import closing
from queue import Empty, SimpleQueue
from threading import Event as CancelFlag
from time import monotonic
from typing import Any

import httpx2

from tokenglass.backends.remote import faults
from tokenglass.core.endpoints import host_of, may_use_proxy, respell_proxies
from tokenglass.core.errors import Cancelled, ServerError

CONNECT_S = 10
LISTING_S = 15
LOOK_EVERY_S = 0.05
MOST_BYTES = 8 * 2**20  # of an answer that is not a stream
END = object()


class Connection:
    def __init__(self, url: str, key: Callable[[], str]) -> None:
        """`key` is called for each request, since the user may change it."""
        respell_proxies()
        self.host = host_of(url)
        self._url = url
        self._key = key
        self._tls = url.startswith("https") and httpx2.create_ssl_context()

    def models(self, cancel: CancelFlag) -> dict[str, dict[str, Any]]:
        """Return the server's entry for each of its models, by id."""
        with closing(self.call("models", None, cancel, lambda: LISTING_S)) as answers:
            listing = next(answers, None)
        entries = listing.get("data", END) if isinstance(listing, dict) else listing
        if not isinstance(entries, list | None):
            raise faults.foreign(self._url)
        named = (each for each in entries or () if isinstance(each, dict))
        found = {each["id"]: each for each in named if _is_name(each.get("id"))}
        if not found:
            raise ServerError(f"{self.host} has no models. Load one there, and try again.")
        return found

    def call(
        self, route: str, body: object, cancel: CancelFlag, patience_s: Callable[[], float]
    ) -> Generator[Any, None, None]:
        """Yield the JSON of each event, or of the whole answer. Another thread does the waiting."""
        arrived: SimpleQueue[Any] = SimpleQueue()
        left = CancelFlag()
        receiving = _relay(self._receive(route, body, self._key()), arrived.put, left)
        threading.Thread(target=asyncio.run, args=[receiving], daemon=True).start()
        try:
            heard = monotonic()
            while not cancel.is_set():
                try:
                    item = arrived.get(timeout=LOOK_EVERY_S)
                except Empty:
                    if monotonic() - heard > patience_s():
                        raise faults.stalled(self.host, patience_s()) from None
                    continue
                if item is END:
                    return
                if isinstance(item, Exception):
                    raise faults.explained(item, self._url) from item
                yield item
                heard = monotonic()
            raise Cancelled
        finally:
            left.set()

    async def _receive(self, route: str, body: object, key: str) -> AsyncIterator[Any]:
        client = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            verify=self._tls,  # only https needs certificates, which are slow to load
            timeout=httpx2.Timeout(None, connect=CONNECT_S),
            trust_env=may_use_proxy(self._url),
        )
        method = "GET" if body is None else "POST"
        url = f"{self._url}/{route}"
        async with client, client.stream(method, url, json=body) as response:
            if response.is_success and "event-stream" in response.headers.get("content-type", ""):
                async for event in httpx2.EventSource(response):
                    if event.data.strip() == "[DONE]":
                        return
                    if event.data.strip():
                        yield faults.checked(event.json(), self.host, key)
                return
            content = bytearray()
            async for part in response.aiter_bytes():
                content += part
                if len(content) > MOST_BYTES:
                    raise faults.foreign(self._url)
            if not response.is_success:
                raise faults.refusal(response, bytes(content), self._url, key)
            yield faults.checked(json.loads(content), self.host, key)


async def _relay(items: AsyncIterator[Any], put: Callable[[Any], None], left: CancelFlag) -> None:
    async def pump() -> None:
        try:
            async for item in items:
                put(item)
            put(END)
        except Exception as error:
            put(error)

    task = asyncio.create_task(pump())
    while not (task.done() or left.is_set()):
        await asyncio.wait([task], timeout=LOOK_EVERY_S)
    task.cancel()  # closes the connection, which tells the server to stop


def _is_name(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and bool(name.strip())
