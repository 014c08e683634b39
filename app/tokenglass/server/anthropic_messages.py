"""Anthropic's Messages API."""

import base64
from collections.abc import AsyncIterator, Iterator
from functools import lru_cache
from typing import Any, Literal

from pydantic import Field

from tokenglass.core.errors import TokenglassError
from tokenglass.core.events import Stats
from tokenglass.core.messages import Document
from tokenglass.core.tools import arguments_of, as_json
from tokenglass.documents.reading import Reader
from tokenglass.server.bodies import translated_request
from tokenglass.server.errors import ApiError
from tokenglass.server.parts import Exchange, Json, Reply, named_event
from tokenglass.server.shapes import CallBody, Loose, Text, invalid, objects_in

# Claude Code begins its system prompt with such a line, which differs in each conversation.
BILLING_LINE = "x-anthropic-billing-header:"
WITHOUT_EFFECT = """metadata cache_control context_management service_tier speed diagnostics
safeguards billing_policy inference_geo fallbacks server_timeout_minutes"""
CHOICES = {"auto": "auto", "any": "required", "none": "none"}
STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
OWN_NAMES = {
    "messages": "messages",
    "stop": "stop_sequences",
    "tools": "tools",
    "reasoning_effort": "output_config.effort",
    "response_format": "output_config.format",
}


class Turn(Loose):
    role: Literal["user", "assistant", "system"]
    content: Any


class OfferedTool(Loose):
    type: Text | None = None
    name: Any = None
    description: Any = None
    input_schema: Any = None
    strict: Any = None


class ToolChoice(Loose):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: Any = None
    disable_parallel_tool_use: bool = False


class Thinking(Loose):
    type: str = "disabled"
    budget_tokens: int | None = None


class OutputConfig(Loose):
    format: dict[str, Any] | None = None
    effort: Any = None


class MessagesBody(CallBody):
    ignored = frozenset(WITHOUT_EFFECT.split())

    model: Text = ""
    messages: list[Turn] = Field(min_length=1)
    system: Any = ""
    stream: bool = False
    max_tokens: Any = None
    temperature: Any = None
    top_p: Any = None
    top_k: Any = None
    stop_sequences: Any = None
    tools: list[OfferedTool] = []  # noqa: RUF012  (Anthropic's own, with a type, are passed over)
    tool_choice: ToolChoice = ToolChoice()
    thinking: Thinking = Thinking()
    output_config: OutputConfig = OutputConfig()

    def as_openai(self) -> Json:
        choice = self.tool_choice
        wanted = self.output_config.format
        is_off = self.thinking.type == "disabled"
        system = [*_without_billing(objects_in(self.system, "system", "text"))]
        turns = [Turn(role="system", content=system)] if system else []
        return self.model_dump(include={"max_tokens", "temperature", "top_p", "top_k"}) | {
            "messages": [entry for turn in [*turns, *self.messages] for entry in _entries(turn)],
            "continue_final_message": True,
            "stop": self.stop_sequences,
            "tools": [_function(each) for each in self.tools if each.type in (None, "custom")],
            "tool_choice": CHOICES.get(choice.type) or {"function": {"name": choice.name}},
            "parallel_tool_calls": not choice.disable_parallel_tool_use,
            "reasoning_effort": "none" if is_off else self.output_config.effort,
            "thinking_budget": self.thinking.budget_tokens,
            "response_format": wanted and {"type": wanted.get("type"), "json_schema": wanted},
        }


class Messages(Exchange):
    def __init__(self, content: bytes) -> None:
        body = MessagesBody.parse(content)
        self.request = translated_request(body.as_openai(), OWN_NAMES)
        self.model = body.model
        self.streams = body.stream
        self._blocks: list[Json] = []
        self._ending: Json = {"stop_reason": None, "stop_sequence": None}

    async def whole(self, reply: Reply) -> Json:
        async for _ in self._events(reply):
            pass
        return self._message(reply)

    async def chunks(self, reply: Reply) -> AsyncIterator[str]:
        try:
            async for event in self._events(reply):
                yield named_event(event)
        except ApiError as error:
            yield named_event(error.anthropic_body)

    async def _events(self, reply: Reply) -> AsyncIterator[Json]:
        yield {"type": "message_start", "message": self._message(reply)}
        async for part in reply.parts():
            events: list[Json] = [{"type": "ping"}] if part.is_empty else []
            if part.reasoning and self.request.decoding.thinking:  # or its client expects none
                events += self._write({"type": "thinking", "signature": ""}, part.reasoning)
            if part.text:
                events += self._write({"type": "text"}, part.text)
            for call in part.calls:
                events += self._open(
                    {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
                )
                self._blocks[-1]["input"] = arguments_of(call.arguments)
                events.append(self._delta("input_json_delta", partial_json=call.arguments))
            if part.reason:
                reason = "stop_sequence" if reply.stop_text else STOP_REASONS[part.reason]
                self._ending = {"stop_reason": reason, "stop_sequence": reply.stop_text or None}
                events += self._close()
            for event in events:
                yield event
        yield {"type": "message_delta", "delta": self._ending, "usage": _usage(reply.stats)}
        yield {"type": "message_stop"}

    def _write(self, block: Json, text: str) -> Iterator[Json]:
        kind = block["type"]
        if not self._blocks or self._blocks[-1]["type"] != kind:
            yield from self._open(block | {kind: ""})
        self._blocks[-1][kind] += text
        yield self._delta(f"{kind}_delta", **{kind: text})

    def _open(self, block: Json) -> Iterator[Json]:
        yield from self._close()
        yield {"type": "content_block_start", "index": len(self._blocks), "content_block": block}
        self._blocks.append(dict(block))

    def _delta(self, kind: str, **fields: str) -> Json:
        delta = {"type": kind, **fields}
        return {"type": "content_block_delta", "index": len(self._blocks) - 1, "delta": delta}

    def _close(self) -> Iterator[Json]:
        if self._blocks:
            yield {"type": "content_block_stop", "index": len(self._blocks) - 1}

    def _message(self, reply: Reply) -> Json:
        return self._ending | {
            "id": f"msg_{self.request.id}",
            "type": "message",
            "role": "assistant",
            "model": reply.model,
            "content": self._blocks,
            "usage": _usage(reply.stats),
        }


def _usage(stats: Stats) -> Json:
    return {
        "input_tokens": stats.prompt_tokens - stats.reused_tokens,
        "cache_read_input_tokens": stats.reused_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": stats.reply_tokens,
    }


def _function(tool: OfferedTool) -> Json:
    function = tool.model_dump(include={"name", "description", "strict"})
    return {"type": "function", "function": function | {"parameters": tool.input_schema}}


def _entries(turn: Turn) -> Iterator[Json]:
    entry: Json = {"role": turn.role, "content": [], "tool_calls": [], "reasoning_content": ""}
    blocks = objects_in(turn.content, "content", "text")
    for block in blocks:
        match block.get("type"):
            case "tool_result":
                inner = objects_in(block.get("content") or "", "content", "text")
                content = [part for each in inner for part in _parts(each)]
                yield {"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": content}
            case "tool_use":
                function = {
                    "name": block.get("name"),
                    "arguments": as_json(block.get("input") or {}),
                }
                entry["tool_calls"].append({"id": block.get("id"), "function": function})
            case "thinking" | "redacted_thinking":
                entry["reasoning_content"] += str(block.get("thinking", ""))
            case _:
                entry["content"] += _parts(block)
    if entry["content"] or turn.role == "assistant" or not blocks:
        yield entry


def _without_billing(blocks: list[Json]) -> Iterator[Json]:
    for block in blocks:
        text = block.get("text")
        if isinstance(text, str) and text.startswith(BILLING_LINE):
            text = text.partition("\n")[2]
        if text != "":
            yield block | {"text": text}


def _parts(block: Json) -> list[Json]:
    """Put a block of content into OpenAI's parts. A document becomes its text."""
    kind = block.get("type")
    if kind not in ("image", "document"):
        return [block]
    given = block.get("source")
    source = given if isinstance(given, dict) else {}
    title, data = str(block.get("title") or "document"), str(source.get("data"))
    match kind, source.get("type"):
        case "image", "base64":
            return [{"type": "image_url", "image_url": f"data:;base64,{data}"}]
        case "document", "content":
            inner = objects_in(source.get("content"), "source", "text")
            return [part for each in inner for part in _parts(each)]
        case "document", "text" | "base64":
            text = data if source["type"] == "text" else _text_of_file(data)
            texts = Document(title, text).prompt_text, block.get("context")
            return [{"type": "text", "text": each} for each in texts if each]
    raise invalid("source", f"the {kind} must come in the call, since Tokenglass fetches none")


@lru_cache(4)  # each later turn of a chat has the file again
def _text_of_file(encoded: str) -> str:
    try:
        with Reader() as reader:
            return reader.read(base64.b64decode(encoded), "The document").text
    except (TokenglassError, ValueError) as error:
        raise invalid("source", str(error).rstrip(".")) from error
