"""Calls wait in a queue, and go to the model a few at a time."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from tokenglass.backends.host import ModelHost
from tokenglass.backends.pool import Model
from tokenglass.core.events import Event, Failed, Finished
from tokenglass.core.requests import Request
from tokenglass.core.steps import Priority
from tokenglass.server.errors import ApiError, too_long

MAX_REQUESTS = 32  # that wait, or are being answered


class RequestQueue:
    def __init__(self, host: ModelHost, parallel: int) -> None:
        self._host = host
        self._turn = asyncio.Semaphore(parallel)
        self._calls: set[asyncio.Task[None]] = set()
        self.is_closed = False

    def join(
        self, model: Model, request: Request, leaving: Callable[[], Awaitable[None]]
    ) -> AsyncIterator[Event]:
        """`leaving` returns when the client has gone. A slow reader holds nobody up."""
        if self.is_closed:
            raise _interrupted()
        if len(self._calls) >= MAX_REQUESTS:
            raise ApiError(429, f"{MAX_REQUESTS} calls are waiting already.", "queue_full")
        events: asyncio.Queue[Event] = asyncio.Queue()
        call = asyncio.create_task(self._take_turn(model, request, events))
        watch = asyncio.ensure_future(leaving())

        def end(_: object) -> None:
            watch.cancel()
            self._calls.discard(call)
            events.put_nowait(Finished(request.id, "cancelled", None))  # unread, if it had ended

        self._calls.add(call)
        watch.add_done_callback(lambda _: call.cancel())
        call.add_done_callback(end)
        return _until_closed(events, model.info.context)

    def close(self) -> None:
        self.is_closed = True
        for call in self._calls:
            call.cancel()

    async def _take_turn(
        self, model: Model, request: Request, events: asyncio.Queue[Event]
    ) -> None:
        loop = asyncio.get_running_loop()

        def tell(event: Event) -> None:
            with suppress(RuntimeError):  # the server has stopped
                loop.call_soon_threadsafe(events.put_nowait, event)

        async with self._turn:
            job = self._host.reply(model, replace(request, priority=Priority.API), tell)
            try:
                with suppress(Exception):  # its final event says what went wrong
                    await asyncio.wrap_future(job.future)
            finally:
                job.cancel()


async def _until_closed(events: asyncio.Queue[Event], context: int) -> AsyncIterator[Event]:
    while True:
        event = await events.get()
        if isinstance(event, Failed):
            if event.too_long:
                raise too_long(context, event.message)
            if event.refused:
                raise ApiError(400, event.message, "invalid_value")
            raise ApiError(500, event.message)
        if isinstance(event, Finished) and event.reason == "cancelled":
            raise _interrupted()
        yield event
        if isinstance(event, Finished):
            return


def _interrupted() -> ApiError:
    return ApiError(503, "The model was closed, or the server stopped.", "interrupted")
