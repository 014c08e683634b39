"""Calls wait in a queue, and go to their models a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from tokenglass.backends.host import ModelHost
from tokenglass.core.backend import Backend, Channel
from tokenglass.core.errors import PromptError
from tokenglass.core.events import Event, Finished
from tokenglass.core.messages import noting_pictures, showing_pictures
from tokenglass.core.requests import Request
from tokenglass.core.steps import Priority, Steps
from tokenglass.server.calls import CallRecord
from tokenglass.server.errors import ApiError, interrupted
from tokenglass.server.parts import Exchange, Reply
from tokenglass.server.served import Served

MAX_REQUESTS = 32  # that wait, or are being answered


class RequestQueue:
    def __init__(self, host: ModelHost, parallel: int) -> None:
        self._host = host
        self._turn = asyncio.Semaphore(parallel)
        self._calls: set[asyncio.Task[None]] = set()
        self.is_closed = False

    def join(
        self,
        model: Served,
        exchange: Exchange,
        keep_alive_s: float,
        record: CallRecord,
        leaving: Callable[[], Awaitable[None]],
    ) -> Reply:
        """Queue a call. `leaving` returns when the client has gone. A slow reader delays no one."""
        if self.is_closed:
            raise interrupted()
        if len(self._calls) >= MAX_REQUESTS:
            raise ApiError(429, f"{MAX_REQUESTS} calls are waiting already.", "queue_full")
        reply = Reply(model.id, record)
        call = asyncio.create_task(self._take_turn(model, exchange, keep_alive_s, reply))
        watch = asyncio.ensure_future(leaving())

        def end(_: object) -> None:
            watch.cancel()
            self._calls.discard(call)
            reply.hear(Finished("", "cancelled", None))  # unread, if it had ended

        self._calls.add(call)
        watch.add_done_callback(lambda _: call.cancel())
        call.add_done_callback(end)
        return reply

    def close(self) -> None:
        self.is_closed = True
        for call in self._calls:
            call.cancel()

    async def _take_turn(
        self, model: Served, exchange: Exchange, keep_alive_s: float, reply: Reply
    ) -> None:
        loop = asyncio.get_running_loop()

        def tell(event: Event) -> None:
            with suppress(RuntimeError):  # the server has stopped
                loop.call_soon_threadsafe(reply.hear, event)

        def write(backend: Backend, channel: Channel) -> Steps[None]:
            reply.begin(backend.info.context)
            return backend.reply(request_for(backend, exchange), channel)

        async with self._turn:
            job = self._host.call(model.options, keep_alive_s, write, tell)
            try:
                with suppress(Exception):  # its final event says what went wrong
                    await asyncio.wrap_future(job.future)
            finally:
                job.cancel()


def request_for(backend: Backend, exchange: Exchange) -> Request:
    """Suit a call's request to the model, now that it is known what that can do."""
    request, info = exchange.request, backend.info
    if info.is_server and (request.raw_prompt is not None or request.logit_bias):
        raise PromptError(f"{info.name} runs in llama.cpp, so it takes only a plain chat.")
    messages = (noting_pictures if info.why_blind else showing_pictures)(request.messages)
    # A client that counts on more context than there is must hear of it, and not lose messages.
    may_cut = request.allow_truncation and exchange.least_context <= info.context
    return replace(request, messages=messages, allow_truncation=may_cut, priority=Priority.API)
