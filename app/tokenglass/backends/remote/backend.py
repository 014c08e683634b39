"""The backend for a model on a server."""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from threading import Event as CancelFlag
from typing import Any

from tokenglass.backends.remote import faults, ollama
from tokenglass.backends.remote.chunks import ChunkReader
from tokenglass.backends.remote.connection import Connection
from tokenglass.core.backend import Channel
from tokenglass.core.errors import Cancelled, ModelError, PromptError, ServerError
from tokenglass.core.events import Event, Failed, Finished, ModelInfo, PromptTokens, Stats, Token
from tokenglass.core.messages import Message, alternating, pictures_in
from tokenglass.core.openai_messages import to_openai
from tokenglass.core.requests import Request
from tokenglass.core.settings import NO_LIMIT, ModelOptions
from tokenglass.core.steps import InThread, Steps
from tokenglass.core.tools import Tool, ToolOffer, as_json
from tokenglass.core.trace import NO_ID
from tokenglass.text.prompt import with_instructions

FIRST_TOKEN_S = 300  # a server may have a queue, or a model to load
NEXT_TOKEN_S = 30
TOP_LOGPROBS = 5  # some servers give no more
MOST_NAMED = 8
BYTES_PER_TOKEN = 3  # English has over 4, and Chinese about 3
TOKENS_PER_PICTURE = 1000  # models take from 64 to over 4,000
ASSUMED_CONTEXT = 32_768  # if documents then overflow, fewer passages are tried
SETTINGS = {
    "top_k": "top-k",
    "min_p": "min-p",
    "repetition_penalty": "repetition penalty",
    "frequency_penalty": "frequency penalty",
    "presence_penalty": "presence penalty",
    "seed": "seed",
}
# A server that objects to one of these by name is asked again without it.
OPTIONAL = (
    *SETTINGS,
    "repeat_penalty",
    "logprobs",
    "top_logprobs",
    "stream_options",
    "chat_template_kwargs",
    "reasoning_effort",
)
REASONING = "reasoning_content"  # in a message; it is optional too
OUT_OF_RANGE = re.compile(r"(must|should) be|range|between|greater|less than", re.IGNORECASE)
# Ollama objects to reasoning_effort without naming it.
ABOUT_EFFORT = re.compile(r"invalid (think|reasoning) value|does not support thinking")


class RemoteBackend:
    def __init__(self, options: ModelOptions, key: Callable[[], str], cancel: CancelFlag) -> None:
        self._connection = Connection(options.endpoint, key)
        host = self._connection.host
        models = self._connection.models(cancel)
        asked = options.model or next(iter(models))
        name = next((each for each in (asked, f"{asked}:latest") if each in models), None)
        if name is None:
            some = ", ".join([*models][:MOST_NAMED]) + (
                ", and more" if len(models) > MOST_NAMED else ""
            )
            raise ModelError(f"{host} has no model {asked}. It has: {some}.")
        self._url = options.endpoint
        self._model = name
        own_routes = ollama.Ollama(options.endpoint, key, name)
        self._ollama = own_routes if own_routes.is_there(models[name], cancel) else None
        self._left_out = set(ollama.IGNORED if self._ollama else ())
        self.prefill_tok_s: float | None = None
        self.info = ModelInfo(
            id=name,
            name=name.rstrip("/").rpartition("/")[2],
            runner="remote",
            device="remote",
            device_label=host,
            context=_context(models[name]),
            endpoint=options.endpoint,
            neighbours=tuple(models),
            lacks=self._lacks,
        )

    def reply(self, request: Request, channel: Channel) -> Steps[None]:
        def relay() -> None:
            for event in self.stream(request, channel.cancelled):
                channel.tell(event)

        yield InThread(relay)

    def stream(self, request: Request, cancel: CancelFlag) -> Iterator[Event]:
        """Yield a reply's events as the server sends them. The last is Finished or Failed."""
        stats = Stats.blank(self.info)
        reader = ChunkReader(request, stats)
        failure: Failed | None = None
        try:
            yield from self._begin(request, stats)
            if self._ollama:
                as_text = [Message.of(each.role, each.all_text) for each in request.messages]
                context, left_out = self._ollama.fit([*as_text, *_prefix(request)], cancel)
                reader.stats = replace(stats, context=context, left_out_turns=left_out)
            while not (yield from self._ask(request, reader, cancel)):
                pass
        except Cancelled:
            reader.reason = "cancelled"
        except (PromptError, ServerError) as error:
            if not reader.reason:  # or else the reply is whole, and only its figures are lost
                too_long = isinstance(error, faults.Overflow)
                failure = Failed(request.id, str(error), isinstance(error, PromptError), too_long)
        yield from reader.flush()
        is_switched_off = not (request.decoding.thinking or request.scratch)
        thinks = self.info.can_think or reader.has_reasoned or is_switched_off
        self.info = replace(self.info, can_think=thinks, lacks=self._lacks)
        yield failure or Finished(request.id, reader.reason or "stop", reader.stats)

    def count_tokens(self, text: str) -> int:
        return len(text.encode()) // BYTES_PER_TOKEN + 1

    def count_prompt(
        self, messages: Sequence[Message], thinking: bool, tools: Sequence[Tool] = ()
    ) -> int:
        texts = [each.all_text for each in messages] + [as_json(each.as_openai()) for each in tools]
        in_text = sum(self.count_tokens(text) + ollama.TEMPLATE_TOKENS_PER_TURN for text in texts)
        return in_text + TOKENS_PER_PICTURE * len(pictures_in(messages))

    def usable_context(self, cancel: CancelFlag) -> int:
        if self._ollama and not self._ollama.is_in_cloud:
            return self._ollama.context(cancel) or ollama.USUAL_CONTEXT
        return self.info.context or ASSUMED_CONTEXT

    def close(self) -> None:
        """Do nothing: no connection stays open between replies."""

    @property
    def _lacks(self) -> tuple[str, ...]:
        return tuple(name for name in SETTINGS if name in self._left_out)

    def _begin(self, request: Request, stats: Stats) -> Iterator[Event]:
        text, reasoning = request.prefix_text
        if reasoning and not text:
            raise PromptError("A server can't go on from unfinished reasoning. Regenerate instead.")
        if text:
            yield PromptTokens(request.id, (), (), ((NO_ID, text.encode()),))
            yield Token(request.id, None, text, reasoning, stats)

    def _ask(
        self, request: Request, reader: ChunkReader, cancel: CancelFlag
    ) -> Generator[Event, None, bool]:
        """Ask once. Return False if the server objected to an option that is now left out."""

        def patience_s() -> float:
            # Many servers send nothing of a call until it is whole.
            may_be_silent = reader.stats.ttft_s is None or request.offer.tools
            return FIRST_TOKEN_S if may_be_silent else NEXT_TOKEN_S

        body = self._body(request)
        host = self._connection.host
        unsent = ", ".join(SETTINGS[name] for name in self._lacks)
        reader.stats = replace(reader.stats, seed=body.get("seed"), unsent=unsent)
        try:
            with closing(
                self._connection.call("chat/completions", body, cancel, patience_s)
            ) as chunks:
                for chunk in chunks:
                    yield from reader.read(chunk)
        except faults.Objection as objection:
            named = body.keys() & OPTIONAL & set(re.findall(r"\w+", objection.said))
            if ABOUT_EFFORT.search(objection.said):
                named |= body.keys() & {"reasoning_effort"}
            if REASONING in objection.said and any(REASONING in each for each in body["messages"]):
                named.add(REASONING)
            has_begun = reader.stats.ttft_s is not None
            if (
                has_begun
                or not named
                or (named & SETTINGS.keys() and OUT_OF_RANGE.search(objection.said))
            ):
                raise
            self._left_out |= named | ({"top_logprobs"} if "logprobs" in named else set())
            return False
        except (TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
            raise faults.foreign(self._url) from error
        if not reader.reason:
            raise faults.cut(host)
        return True

    def _body(self, request: Request) -> dict[str, Any]:
        decoding = request.decoding
        prefix = _prefix(request)
        effort = decoding.reasoning_effort if decoding.thinking else "none"  # Ollama's only switch
        messages = [*alternating(with_instructions(request)), *prefix]
        body: dict[str, Any] = {
            "model": self._model,
            "messages": to_openai(messages, with_reasoning=REASONING not in self._left_out),
            "stream": True,
            "stream_options": {"include_usage": True},
            "max_tokens": decoding.max_tokens if decoding.max_tokens < NO_LIMIT else None,
            "temperature": 0 if decoding.is_greedy else decoding.temperature,
            "top_p": max(decoding.top_p, 1e-6),  # vLLM refuses 0
            "top_k": decoding.top_k or -1,  # the "off" that all servers know
            "min_p": decoding.min_p,
            "repetition_penalty": decoding.repetition_penalty,
            "repeat_penalty": decoding.repetition_penalty,  # llama.cpp's name for it
            "frequency_penalty": decoding.frequency_penalty or None,  # some models refuse even 0
            "presence_penalty": decoding.presence_penalty or None,
            "reasoning_effort": effort or None,
            "seed": decoding.seed,
            "stop": list(decoding.stop) or None,
        }
        if request.offer.tools:
            body |= _tool_options(request.offer)
        if request.schema is not None:
            described = {"name": "reply", "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
        if request.traced and not request.offer.tools:  # llama.cpp refuses the two in one stream
            body |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
        if self.info.can_think or not decoding.thinking:
            body["chat_template_kwargs"] = {"enable_thinking": decoding.thinking}
        if prefix:
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        return {k: v for k, v in body.items() if v is not None and k not in self._left_out}


def _tool_options(offer: ToolOffer) -> dict[str, Any]:
    """Not every server takes a tool's name as the choice, so only that tool is offered."""
    tools = [tool.as_openai() for tool in offer.callable]
    for entry, tool in zip(tools, offer.callable, strict=True):
        entry["function"] |= {"strict": True} if tool.strict else {}
    return {
        "tools": tools,
        "tool_choice": "required" if offer.required else None,
        "parallel_tool_calls": None if offer.parallel else False,
    }


def _prefix(request: Request) -> list[Message]:
    """Return the message that the reply goes on from, if there is one."""
    text, _ = request.prefix_text
    return [Message.of("assistant", text)] if text else []


def _context(entry: dict[str, Any]) -> int:
    """Read it as vLLM and SGLang, OpenRouter or llama.cpp give it. 0 if it isn't told."""
    meta = entry.get("meta")
    told = (
        entry.get("max_model_len"),
        entry.get("context_length"),
        meta.get("n_ctx") if isinstance(meta, dict) else None,
    )
    return next((each for each in told if isinstance(each, int) and 0 < each < 2**31), 0)
