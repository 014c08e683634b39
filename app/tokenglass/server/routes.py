"""The API's routes."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from threading import Event as CancelFlag

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.requests import Request as Call
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from tokenglass.backends.host import ModelHost
from tokenglass.backends.pool import Model
from tokenglass.core.errors import Cancelled, ContextError, PromptError, first_line
from tokenglass.core.events import ModelInfo, PrefillProgress
from tokenglass.core.units import format_bytes
from tokenglass.documents.embedding_models import API_MODEL, EmbeddingModel
from tokenglass.server.anthropic_messages import Messages
from tokenglass.server.bodies import ChatBody, CompletionBody
from tokenglass.server.errors import ApiError, too_long
from tokenglass.server.openai_chat import Completion
from tokenglass.server.openai_embeddings import embeddings
from tokenglass.server.openai_responses import Conversations, Responses
from tokenglass.server.parts import Exchange, Json, Reply
from tokenglass.server.request_queue import RequestQueue
from tokenglass.text.prompt import refuse_oversized, with_instructions

MOST_BODY_BYTES = 32 * 2**20
KEEP_ALIVE_S = 10
NO_MODEL = "No local model is loaded in Tokenglass. A server's, or llama.cpp's, is not served."


class Routes:
    def __init__(self, host: ModelHost, queue: RequestQueue) -> None:
        self._host = host
        self._embedding_model = EmbeddingModel(API_MODEL)
        self._queue = queue
        self._started = int(time.time())
        self._embedding = asyncio.Lock()
        posts: dict[str, Callable[[Call], Awaitable[Response]]] = {
            "chat/completions": partial(self._answer, partial(Completion, ChatBody)),
            "completions": partial(self._answer, partial(Completion, CompletionBody)),
            "responses": partial(self._answer, partial(Responses, Conversations())),
            "messages": partial(self._answer, Messages),
            "messages/count_tokens": self._count,
            "embeddings": self._embed,
        }
        self.app = Starlette(
            routes=[
                Route("/v1/models", self._list),
                Route("/v1/models/{name:path}", self._describe),
                *(Route(f"/v1/{path}", answer, methods=["POST"]) for path, answer in posts.items()),
            ],
            exception_handlers=dict.fromkeys(
                [ApiError, HTTPException, ClientDisconnect, Cancelled, Exception], _refuse
            ),
        )

    async def _list(self, call: Call) -> Response:
        cards = [self._card(model.info) for model in self._served()]
        return JSONResponse({"object": "list", "data": cards})

    async def _describe(self, call: Call) -> Response:
        return JSONResponse(self._card(self._model(call.path_params["name"]).info))

    async def _answer(self, read: Callable[[bytes], Exchange], call: Call) -> Response:
        exchange, model = await self._read(read, call)
        events = self._queue.join(model, exchange.request, partial(_leaving, call))
        # Until prefill begins, a refusal can still have its own status. Any prefix is skipped.
        while not isinstance(begun := await anext(events), PrefillProgress):
            pass
        reply = Reply(model.info.id, events, begun.stats)
        if not exchange.streams:
            return JSONResponse(await exchange.whole(reply))
        return StreamingResponse(
            _kept_alive(exchange.chunks(reply)),
            headers={"Cache-Control": "no-store"},
            media_type="text/event-stream",
        )

    async def _count(self, call: Call) -> Response:
        exchange, model = await self._read(Messages, call)
        request = exchange.request
        prompt = with_instructions(request), request.decoding.thinking, request.offer.tools
        begun = request.prefix_text[0]
        if not (backend := model.backend):
            raise Cancelled
        try:
            tokens = await asyncio.to_thread(
                lambda: backend.count_prompt(*prompt) + backend.count_tokens(begun)
            )
        except PromptError as error:
            raise ApiError(400, str(error), "invalid_value") from error
        return JSONResponse({"input_tokens": tokens})

    async def _embed(self, call: Call) -> Response:
        content = await _content(call)
        cancel = CancelFlag()
        watch = asyncio.ensure_future(_leaving(call))
        watch.add_done_callback(lambda _: cancel.set())
        try:
            async with self._embedding:
                return JSONResponse(
                    await asyncio.to_thread(embeddings, self._embedding_model, content, cancel)
                )
        finally:
            watch.cancel()

    async def _read(self, read: Callable[[bytes], Exchange], call: Call) -> tuple[Exchange, Model]:
        content = await _content(call)
        # Decoding pictures would hold up other calls' streams.
        exchange = await asyncio.to_thread(read, content)
        model = self._model(exchange.model)
        context = model.info.context
        try:
            refuse_oversized(exchange.request, context)  # now, and not once its turn comes
        except ContextError as error:
            raise too_long(context, str(error)) from error
        return exchange, model

    def _served(self) -> list[Model]:
        return [model for model in self._host.loaded if not model.info.is_server]

    def _model(self, name: str) -> Model:
        """Find a loaded model by any of its names. With no name, it is the first of them."""
        if not (served := self._served()):
            raise ApiError(503, NO_MODEL, "no_model")
        for model in served:
            if name in ("", model.info.id, model.info.name, model.info.source):
                return model
        loaded = " or ".join(model.info.id for model in served)
        message = f"The loaded model is {loaded}, not {name[:200]}."
        raise ApiError(404, message, "model_not_found", "model")

    def _card(self, model: ModelInfo) -> Json:
        return {
            "id": model.id,
            "object": "model",
            "created": self._started,
            "owned_by": "tokenglass",
            "max_model_len": model.context,
        }


async def _content(call: Call) -> bytes:
    excess = ApiError(413, f"The body is over {format_bytes(MOST_BODY_BYTES)}.", "body_too_large")
    if int(call.headers.get("content-length", 0)) > MOST_BODY_BYTES:
        raise excess
    content = bytearray()
    async for part in call.stream():
        content += part
        if len(content) > MOST_BODY_BYTES:
            raise excess
    return bytes(content)


async def _kept_alive(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
    """Send comments during a long prefill or tool call, or a client may give up."""
    upcoming = asyncio.ensure_future(anext(chunks, ""))
    try:
        while True:
            await asyncio.wait([upcoming], timeout=KEEP_ALIVE_S)
            if not upcoming.done():
                yield ": working\n\n"
            elif chunk := upcoming.result():
                yield chunk
                upcoming = asyncio.ensure_future(anext(chunks, ""))
            else:
                return
    finally:
        upcoming.cancel()


async def _leaving(call: Call) -> None:
    while (await call.receive())["type"] != "http.disconnect":
        pass


async def _refuse(call: Call, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(
            error.status_code,
            f"There is no {call.method} {call.url.path}. There are GET /v1/models, and POST "
            "/v1/chat/completions, /v1/completions, /v1/responses, /v1/messages "
            "and /v1/embeddings.",
            "unknown_url",
        )
    elif isinstance(error, Cancelled):
        error = ApiError(503, "The model was closed, or the call was dropped.", "interrupted")
    elif not isinstance(error, ApiError):
        error = ApiError(500, f"Something failed: {first_line(error)}.")
    return error.response(call.url.path)
