"""The API's routes."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from threading import Event as CancelFlag

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.requests import Request as Call
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from tokenglass.backends.pool import Work
from tokenglass.core.backend import Backend, Channel
from tokenglass.core.errors import (
    Cancelled,
    ContextError,
    PromptError,
    TokenglassError,
    first_line,
)
from tokenglass.core.steps import Result, Steps, at_once, in_thread
from tokenglass.core.units import format_bytes
from tokenglass.documents.embedding_models import API_MODEL, EmbeddingModel
from tokenglass.server.anthropic_messages import Messages
from tokenglass.server.bodies import ChatBody, CompletionBody
from tokenglass.server.calls import CallLog, CallRecord
from tokenglass.server.embeddings import ollama_embeddings, openai_embeddings
from tokenglass.server.errors import ApiError, interrupted, too_long
from tokenglass.server.listings import OLLAMA_VERSION, Listing
from tokenglass.server.ollama import GenerateBody, Ollama, OllamaChatBody
from tokenglass.server.openai_chat import Completion
from tokenglass.server.openai_responses import Conversations, Responses
from tokenglass.server.parts import Exchange, Json
from tokenglass.server.request_queue import RequestQueue, request_for
from tokenglass.server.served import Served, ServedModels
from tokenglass.server.shapes import CallBody, Text
from tokenglass.text.prompt import refuse_oversized, with_instructions

MOST_BODY_BYTES = 32 * 2**20
Handler = Callable[[Call], Awaitable[Response]]
Embed = Callable[[EmbeddingModel, bytes, CancelFlag], Json]


class ShowBody(CallBody):
    ignored = frozenset({"verbose", "options", "system", "template"})

    model: Text = ""
    name: Text = ""  # the same, in older clients


class Routes:
    def __init__(self, models: ServedModels, queue: RequestQueue, log: CallLog) -> None:
        self._models = models
        self._queue = queue
        self._log = log
        self._embedding_model = EmbeddingModel(API_MODEL)
        self._embedding = asyncio.Lock()
        gets: dict[str, Callable[[Call], Response]] = {  # Starlette runs these on threads
            "/": lambda _: PlainTextResponse("Tokenglass is running"),
            "/health": lambda _: JSONResponse({"status": "ok"}),
            "/v1/models": self._list,
            "/v1/models/{name:path}": self._describe,
            "/api/tags": self._list_for_ollama,
            "/api/ps": self._list_loaded,
            "/api/version": lambda _: JSONResponse({"version": OLLAMA_VERSION}),
        }
        posts: dict[str, Handler] = {
            "/v1/chat/completions": partial(self._answer, partial(Completion, ChatBody)),
            "/v1/completions": partial(self._answer, partial(Completion, CompletionBody)),
            "/v1/responses": partial(self._answer, partial(Responses, Conversations())),
            "/v1/messages": partial(self._answer, Messages),
            "/v1/messages/count_tokens": self._count,
            "/v1/embeddings": partial(self._embed, openai_embeddings),
            "/api/chat": partial(self._answer, partial(Ollama, OllamaChatBody)),
            "/api/generate": partial(self._answer, partial(Ollama, GenerateBody)),
            "/api/embed": partial(self._embed, ollama_embeddings),
            "/api/embeddings": partial(self._embed, ollama_embeddings),
            "/api/show": self._show,
        }
        self._paths = [*gets, *posts]
        self.app = Starlette(
            routes=[
                *(Route(path, answer) for path, answer in gets.items()),
                *(Route(path, answer, methods=["POST"]) for path, answer in posts.items()),
            ],
            exception_handlers=dict.fromkeys(
                [ApiError, HTTPException, ClientDisconnect, TokenglassError, Cancelled, Exception],
                self._refuse,
            ),
        )

    def _list(self, call: Call) -> Response:
        cards = [Listing.of(model).as_openai() for model in self._models.all()]
        return JSONResponse({"object": "list", "data": cards})

    def _describe(self, call: Call) -> Response:
        return JSONResponse(Listing.of(self._models.find(call.path_params["name"])).as_openai())

    def _list_for_ollama(self, call: Call) -> Response:
        return JSONResponse({"models": [Listing.of(each).as_tag() for each in self._models.all()]})

    def _list_loaded(self, call: Call) -> Response:
        loaded = (each for each in self._models.at_hand() if each.loaded)
        return JSONResponse({"models": [Listing.of(each).as_running() for each in loaded]})

    async def _show(self, call: Call) -> Response:
        body = ShowBody.parse(await _content(call))
        model = await asyncio.to_thread(self._models.find, body.model or body.name)
        return JSONResponse((await asyncio.to_thread(Listing.of, model)).as_shown())

    async def _answer(self, read: Callable[[bytes], Exchange], call: Call) -> Response:
        record = self._record(call)
        exchange, model = await self._read(read, call)
        record.model = model.id
        keep_alive_s = self._keep_alive_s(exchange)
        if isinstance(exchange, Ollama) and exchange.only_loads:
            if model.loaded or keep_alive_s:
                record.doing = "Loading"
                await self._with_model(model, keep_alive_s, lambda *_: at_once(bool))
            record.doing = ""
            return JSONResponse(exchange.about_load(model.id))
        reply = self._queue.join(model, exchange, keep_alive_s, record, partial(_leaving, call))
        if not exchange.streams:
            return JSONResponse(await exchange.whole(reply))
        await reply.wait_for_prefill()
        return StreamingResponse(
            exchange.chunks(reply),
            headers={"Cache-Control": "no-store"},
            media_type=exchange.media_type,
        )

    async def _count(self, call: Call) -> Response:
        exchange, model = await self._read(Messages, call)

        def count(backend: Backend) -> int:
            request = request_for(backend, exchange)
            prompt = with_instructions(request), request.decoding.thinking, request.offer.tools
            return backend.count_prompt(*prompt) + backend.count_tokens(request.prefix_text[0])

        def count_on_a_thread(backend: Backend, _: Channel) -> Steps[int]:
            return in_thread(partial(count, backend))

        if backend := model.loaded and model.loaded.backend:  # then it waits for no forward pass
            tokens = await asyncio.to_thread(count, backend)
        else:
            tokens = await self._with_model(model, self._keep_alive_s(exchange), count_on_a_thread)
        return JSONResponse({"input_tokens": tokens})

    async def _embed(self, embed: Embed, call: Call) -> Response:
        record = self._record(call)
        record.model = API_MODEL
        content = await _content(call)
        cancel = CancelFlag()
        watch = asyncio.ensure_future(_leaving(call))
        watch.add_done_callback(lambda _: cancel.set())
        try:
            async with self._embedding:
                record.doing = "Embedding"
                vectors = await asyncio.to_thread(embed, self._embedding_model, content, cancel)
                return JSONResponse(vectors)
        finally:
            record.doing = ""
            watch.cancel()

    async def _read(self, read: Callable[[bytes], Exchange], call: Call) -> tuple[Exchange, Served]:
        content = await _content(call)

        def understand() -> tuple[Exchange, Served]:
            exchange = read(content)
            return exchange, self._models.find(exchange.model)

        # Decoding pictures, or looking on the disk, would hold up other calls' streams.
        exchange, model = await asyncio.to_thread(understand)
        if model.loaded and not exchange.only_loads:
            context = model.loaded.info.context
            try:
                refuse_oversized(exchange.request, context)  # now, and not once its turn comes
            except ContextError as error:
                raise too_long(context, str(error)) from error
        return exchange, model

    async def _with_model(self, model: Served, keep_alive_s: float, work: Work[Result]) -> Result:
        job = self._models.host.call(model.options, keep_alive_s, work)
        try:
            return await asyncio.wrap_future(job.future)
        finally:
            job.cancel()

    def _keep_alive_s(self, exchange: Exchange) -> float:
        asked = exchange.keep_alive_s
        return self._models.keep_alive_s if asked is None else asked

    def _record(self, call: Call) -> CallRecord:
        if "record" not in call.scope:
            call.scope["record"] = self._log.begin(
                call.headers.get("user-agent", ""), call.url.path
            )
        record: CallRecord = call.scope["record"]
        return record

    async def _refuse(self, call: Call, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            known = ", ".join(path for path in self._paths[1:] if "{" not in path)
            message = f"There is no {call.method} {call.url.path}. The routes are {known}."
            error = ApiError(error.status_code, message, "unknown_url")
        elif isinstance(error, Cancelled | ClientDisconnect):
            error = interrupted()
        elif isinstance(error, PromptError):
            error = ApiError(400, str(error), "invalid_value")
        elif isinstance(error, TokenglassError):
            error = ApiError(500, str(error))
        elif not isinstance(error, ApiError):
            error = ApiError(500, f"Something failed: {first_line(error)}.")
        record = self._record(call)
        record.doing, record.error = "", str(error)
        return error.response(call.url.path)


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


async def _leaving(call: Call) -> None:
    while (await call.receive())["type"] != "http.disconnect":
        pass
