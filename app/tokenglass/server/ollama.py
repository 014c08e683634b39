"""Ollama's chat and generate."""

import json
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from time import monotonic
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator

from tokenglass.core.tools import arguments_of
from tokenglass.server.bodies import CompletionBody, translated_request
from tokenglass.server.errors import ApiError
from tokenglass.server.openai_chat import token_logprobs
from tokenglass.server.parts import Exchange, Json, Part, Reply
from tokenglass.server.shapes import CallBody, KeepAlive, Loose, Text, invalid, unsupported

# These say how Ollama is to load a model, or tune a sampler that is refused when it is on.
WITHOUT_EFFECT = """num_keep num_batch num_gpu main_gpu num_thread numa low_vram f16_kv logits_all
vocab_only use_mmap use_mlock embedding_only draft_num_predict mirostat_tau mirostat_eta
penalize_newline"""
OWN_NAMES = {
    "max_tokens": "options.num_predict",
    "repetition_penalty": "options.repeat_penalty",
    "response_format": "format",
    "reasoning_effort": "think",
}
# Go reads 40.0 as a whole number, and clients count on that.
Whole = Annotated[
    int, BeforeValidator(lambda n: int(n) if type(n) is float and n.is_integer() else n)
]


class Options(CallBody):
    """A call's `options`, with Ollama's defaults."""

    ignored = frozenset(WITHOUT_EFFECT.split())
    idle: ClassVar = {"typical_p": [1], "tfs_z": [1], "mirostat": [0], "seed": [-1]}

    num_ctx: Whole = 0
    num_predict: Whole = -1
    seed: Whole | None = None
    temperature: Any = 0.8
    top_k: Whole = 40
    top_p: Any = 0.9
    min_p: Any = None
    repeat_penalty: Any = None
    repeat_last_n: Whole | None = None
    presence_penalty: Any = None
    frequency_penalty: Any = None
    stop: Any = None


class Turn(Loose):
    role: Text
    content: Text | None = None
    thinking: Text | None = None
    images: list[str] | None = None
    tool_calls: list[dict[str, Any]] | None = None
    tool_name: Text | None = None
    tool_call_id: Text | None = None


class OllamaBody(CallBody):
    ignored = frozenset({"shift", "runner"})
    idle: ClassVar = {"suffix": [""], "template": [""], "context": [[]], "format": [""]}

    model: Text = ""
    stream: bool = True
    format: Literal["json"] | dict[str, Any] | None = None
    keep_alive: KeepAlive | None = None
    options: dict[str, Any] = {}  # noqa: RUF012
    think: bool | Text = True
    truncate: bool = True
    logprobs: bool = False
    top_logprobs: Any = None

    def settings(self, options: Options) -> Json:
        """Return the sampling settings, under OpenAI's names."""
        same = options.model_dump(exclude={"num_ctx", "num_predict"})
        return same | {"max_tokens": options.num_predict if options.num_predict > 0 else -1}

    def as_openai(self, options: Options, turns: list[Turn]) -> Json:
        wanted: Json | None = {"type": "json_object"} if self.format else None
        if isinstance(self.format, dict):
            wanted = {"type": "json_schema", "json_schema": {"schema": self.format}}
        return self.settings(options) | {
            "messages": [*_entries(turns)],
            "continue_final_message": True,
            "response_format": wanted,
            "reasoning_effort": None if self.think is True else self.think or "none",
            "truncation": "auto" if self.truncate else None,
            "logprobs": self.logprobs,
            "top_logprobs": self.top_logprobs,
        }


class OllamaChatBody(OllamaBody):
    messages: list[Turn] = []  # noqa: RUF012
    tools: list[dict[str, Any]] = []  # noqa: RUF012


class GenerateBody(OllamaBody):
    prompt: Text = ""
    system: Text = ""
    images: list[str] = []  # noqa: RUF012
    raw: bool = False


class Ollama(Exchange):
    media_type = "application/x-ndjson"

    def __init__(self, shape: type[OllamaChatBody | GenerateBody], content: bytes) -> None:
        body = shape.parse(content)
        options = Options.of(body.options)
        self.model, self.streams, self.keep_alive_s = body.model, body.stream, body.keep_alive
        self.least_context = options.num_ctx
        self._is_chat = isinstance(body, OllamaChatBody)
        self._calls_sent = 0
        if isinstance(body, OllamaChatBody):
            self.only_loads = not body.messages
            tools = [{"type": "function"} | tool for tool in body.tools]
            given = body.as_openai(options, body.messages) | {"tools": tools}
        else:
            self.only_loads = not (body.prompt or body.images)
            system = [Turn(role="system", content=body.system)] if body.system else []
            question = Turn(role="user", content=body.prompt, images=body.images)
            given = body.as_openai(options, [*system, question])
        if self.only_loads:
            return
        self.request = translated_request(given, OWN_NAMES)
        if isinstance(body, GenerateBody) and body.raw:
            if body.system or body.images:
                raise unsupported("system or images with raw")
            raw = CompletionBody.of({"prompt": body.prompt}).request().raw_prompt
            self.request = replace(self.request, messages=(), raw_prompt=raw)

    def about_load(self, model: str) -> Json:
        reason = "unload" if self.keep_alive_s == 0 else "load"
        return self._line(model, Part()) | {"done": True, "done_reason": reason}

    async def whole(self, reply: Reply) -> Json:
        part = await reply.joined()
        return self._line(reply.model, part) | _ending(reply, part)

    async def chunks(self, reply: Reply) -> AsyncIterator[str]:
        try:
            async for part in reply.parts():
                ending = _ending(reply, part) if part.reason else {}
                yield json.dumps(self._line(reply.model, part) | ending) + "\n"
        except ApiError as error:
            yield json.dumps(error.ollama_body) + "\n"

    def _line(self, model: str, part: Part) -> Json:
        line: Json = {"model": model, "created_at": datetime.now(UTC).isoformat(), "done": False}
        if part.logprobs:
            line["logprobs"] = token_logprobs(part.logprobs)
        said: Json = {"thinking": part.reasoning} if part.reasoning else {}
        if not self._is_chat:
            return line | said | {"response": part.text}
        for call in part.calls:
            function = {"name": call.name, "arguments": arguments_of(call.arguments)}
            said.setdefault("tool_calls", []).append(
                {"id": call.id, "function": function | {"index": self._calls_sent}}
            )
            self._calls_sent += 1
        return line | {"message": {"role": "assistant", "content": part.text} | said}


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)


def _ending(reply: Reply, last: Part) -> Json:
    stats = reply.stats
    return {
        "done": True,
        "done_reason": "length" if last.reason == "length" else "stop",
        "total_duration": nanoseconds(monotonic() - reply.made_at),
        "load_duration": nanoseconds(reply.model_ready_at - reply.made_at),
        "prompt_eval_count": stats.prompt_tokens,
        "prompt_eval_cached_count": stats.reused_tokens,
        "prompt_eval_duration": nanoseconds(stats.prefill_s),
        "eval_count": stats.reply_tokens,
        "eval_duration": max(nanoseconds(stats.decode_s), 1),  # clients divide by it
    }


def _entries(turns: list[Turn]) -> Iterator[Json]:
    """A call may have no id. A result then answers the first open call of its tool."""
    open_calls: list[Json] = []
    for number, turn in enumerate(turns):
        pictures = [
            {"type": "image_url", "image_url": data if data[:5] == "data:" else f"data:,{data}"}
            for data in turn.images or ()
        ]
        content = [*pictures, {"type": "text", "text": turn.content or ""}]
        entry: Json = {"role": turn.role.lower(), "content": content, "thinking": turn.thinking}
        if turn.tool_calls:
            entry["tool_calls"] = [
                call | {"id": call.get("id") or f"call_{number}_{place}"}
                for place, call in enumerate(turn.tool_calls)
            ]
            open_calls = [*entry["tool_calls"]]
        elif entry["role"] == "tool":
            if not open_calls:
                raise invalid(f"messages.{number}", "it answers no earlier tool call")
            call = max(open_calls, key=lambda each: _is_answered_by(each, turn))
            open_calls.remove(call)
            entry["tool_call_id"] = call["id"]
        yield entry


def _is_answered_by(call: Json, result: Turn) -> tuple[bool, bool]:
    function = call.get("function")
    name = function.get("name") if isinstance(function, dict) else None
    return call["id"] == result.tool_call_id, name == result.tool_name
