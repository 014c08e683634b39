"""OpenAI's Responses API."""

import time
from collections.abc import AsyncIterator, Iterator
from typing import Any, ClassVar

from tokenglass.core.messages import ToolCall
from tokenglass.core.requests import new_id
from tokenglass.server.bodies import translated_request
from tokenglass.server.errors import ApiError
from tokenglass.server.parts import Exchange, Json, Reply, named_event
from tokenglass.server.responses_tools import FlatTools, function_of
from tokenglass.server.shapes import OPENAI_LABELS, CallBody, Loose, Text, objects_in, unsupported

MOST_KEPT = 64
MOST_KEPT_BYTES = 64 * 2**20
TEXT_PARTS = {"message": "output_text", "reasoning": "reasoning_text"}
SUMMARY = {"type": "summary_text", "text": ""}
OWN_NAMES = {
    "messages": "input",
    "max_tokens": "max_output_tokens",
    "tools": "tools",
    "reasoning_effort": "reasoning.effort",
    "response_format": "text.format",
}


class Reasoning(Loose):
    effort: Any = None


class TextOptions(Loose):
    format: dict[str, Any] | None = None


class ResponsesBody(CallBody):
    ignored = OPENAI_LABELS | {"include", "stream_options", "client_metadata", "max_tool_calls"}
    idle: ClassVar = {"background": [False], "top_logprobs": [0]}

    model: Text = ""
    input: Any
    instructions: Text = ""
    previous_response_id: Text = ""
    store: bool = True
    stream: bool = False
    max_output_tokens: Any = None
    truncation: Any = None
    temperature: Any = None
    top_p: Any = None
    tools: list[dict[str, Any]] = []  # noqa: RUF012
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    reasoning: Reasoning = Reasoning()
    text: TextOptions = TextOptions()

    def as_openai(self, items: list[Json], tools: FlatTools) -> Json:
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        choice = self.tool_choice
        wanted = self.text.format
        return self.model_dump(
            include={"temperature", "top_p", "parallel_tool_calls", "truncation"}
        ) | {
            "messages": [*system, *_entries(items)],
            "max_tokens": self.max_output_tokens,
            "tools": tools.as_functions(),
            "tool_choice": {"function": function_of(choice)}
            if isinstance(choice, dict)
            else choice,
            "reasoning_effort": self.reasoning.effort,
            "response_format": wanted
            and {"type": wanted.get("type"), "json_schema": wanted if "schema" in wanted else None},
        }


class Conversations:
    """The latest responses' items, for later calls to refer to. They never reach the disk."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[list[Json], int]] = {}  # with their size

    def find(self, response_id: str) -> tuple[list[Json], int]:
        if not (found := self._kept.get(response_id)):
            message = f"The response {response_id[:100]} is no longer kept. Send the whole input."
            raise ApiError(404, message, "previous_response_not_found", "previous_response_id")
        return found

    def resolved(self, items: list[Json]) -> list[Json]:
        """Put the item itself in the place of each reference to one."""
        known: dict[str, Json] = {}
        if any(map(_is_reference, items)):
            kept = (item for each, _ in [*self._kept.values()] for item in each)
            known = {str(item.get("id")): item for item in kept}
        try:
            return [known[str(each.get("id"))] if _is_reference(each) else each for each in items]
        except KeyError as error:
            message = f"The item {str(error)[:100]} is no longer kept. Send it whole."
            raise ApiError(404, message, "item_not_found", "input") from None

    def keep(self, response_id: str, items: list[Json], size: int) -> None:
        kept = self._kept
        kept[response_id] = items, size
        while len(kept) > MOST_KEPT or sum(each for _, each in kept.values()) > MOST_KEPT_BYTES:
            del kept[next(iter(kept))]


class Responses(Exchange):
    def __init__(self, conversations: Conversations, content: bytes) -> None:
        body = self._body = ResponsesBody.parse(content)
        self._conversations = conversations
        previous = body.previous_response_id
        earlier, size = conversations.find(previous) if previous else ([], 0)
        given = [{"role": "user", "content": body.input}] if type(body.input) is str else body.input
        self._input = [*earlier, *conversations.resolved(objects_in(given, "input", ""))]
        self._size = size + len(content)
        self._tools = FlatTools(body.tools)
        self.request = translated_request(body.as_openai(self._input, self._tools), OWN_NAMES)
        self.model = body.model
        self.streams = body.stream
        self._id = f"resp_{self.request.id}"
        self._created = int(time.time())
        self._output: list[Json] = []
        self._open: Json | None = None  # the item whose text is being written
        self._status = "in_progress"

    async def whole(self, reply: Reply) -> Json:
        async for _ in self._events(reply):
            pass
        return self._response(reply)

    async def chunks(self, reply: Reply) -> AsyncIterator[str]:
        number = 0
        try:
            async for event in self._events(reply):
                yield named_event(event | {"sequence_number": number})
                number += 1
        except ApiError as error:
            self._status = "failed"
            is_too_long = error.body["error"]["code"] == "context_length_exceeded"
            code = "context_length_exceeded" if is_too_long else "server_error"  # Codex acts on it
            cause = {"code": code, "message": str(error)}
            failure = {"response": self._response(reply) | {"error": cause}} | error.body
            yield named_event({"type": "response.failed", "sequence_number": number} | failure)

    async def _events(self, reply: Reply) -> AsyncIterator[Json]:
        for kind in ("created", "in_progress"):
            yield {"type": f"response.{kind}", "response": self._response(reply)}
        async for part in reply.parts():
            events = [*self._write("reasoning", part.reasoning), *self._write("message", part.text)]
            if part.is_empty:
                events.append({"type": "response.in_progress", "response": self._response(reply)})
            for call in part.calls:
                events += self._call(call)
            if part.reason:
                self._status = "incomplete" if part.reason == "length" else "completed"
                events += self._close(self._status)
            for event in events:
                yield event
        if self._body.store:
            self._conversations.keep(self._id, [*self._input, *self._output], self._size)
        yield {"type": f"response.{self._status}", "response": self._response(reply)}

    def _write(self, kind: str, text: str) -> Iterator[Json]:
        if not text:
            return
        part: Json = {"type": TEXT_PARTS[kind], "text": ""} | (
            {"annotations": []} if kind == "message" else {}
        )
        if not self._open or self._open["type"] != kind:
            yield from self._close()
            own: Json = {"role": "assistant"} if kind == "message" else {"summary": []}
            item = own | {"type": kind, "id": new_id(), "status": "in_progress", "content": []}
            yield self._add(item)
            self._open = self._output[-1]
            self._open["content"] = [dict(part)]
            yield self._about_item("content_part.added", content_index=0, part=part)
            yield from self._about_summary("part.added", part=SUMMARY)
        self._open["content"][0]["text"] += text
        yield self._about_item(f"{part['type']}.delta", content_index=0, delta=text, logprobs=[])
        yield from self._about_summary("text.delta", delta=text)

    def _about_summary(self, kind: str, **fields: object) -> Iterator[Json]:
        """Give the reasoning as its own summary too, since many clients show nothing else."""
        if self._output[-1]["type"] == "reasoning":
            yield self._about_item(f"reasoning_summary_{kind}", summary_index=0, **fields)

    def _close(self, status: str = "completed") -> Iterator[Json]:
        if item := self._open:
            self._open = None
            item["status"] = status
            (part,) = item["content"]
            yield self._about_item(
                f"{part['type']}.done", content_index=0, text=part["text"], logprobs=[]
            )
            yield self._about_item("content_part.done", content_index=0, part=part)
            if item["type"] == "reasoning":
                item["summary"] = [SUMMARY | {"text": part["text"]}]
                yield from self._about_summary("text.done", text=part["text"])
                yield from self._about_summary("part.done", part=item["summary"][0])
            yield self._about_item("output_item.done", item=item)

    def _call(self, call: ToolCall) -> Iterator[Json]:
        yield from self._close()
        item = self._tools.item_for(call) | {"id": new_id(), "status": "completed"}
        key = "arguments" if "arguments" in item else "input"
        yield self._add(item | {key: "", "status": "in_progress"})
        self._output[-1] = item
        yield self._about_item(f"{item['type']}_{key}.delta", delta=item[key])
        yield self._about_item(f"{item['type']}_{key}.done", name=item["name"], **{key: item[key]})
        yield self._about_item("output_item.done", item=self._output[-1])

    def _add(self, item: Json) -> Json:
        self._output.append(dict(item))
        return self._about_item("output_item.added", item=item)

    def _about_item(self, kind: str, **fields: object) -> Json:
        place = {"output_index": len(self._output) - 1, "item_id": self._output[-1]["id"]}
        return {"type": f"response.{kind}", **place, **fields}

    def _response(self, reply: Reply) -> Json:
        stats = reply.stats
        usage = {
            "input_tokens": stats.prompt_tokens,
            "input_tokens_details": {"cached_tokens": stats.reused_tokens, "cache_write_tokens": 0},
            "output_tokens": stats.reply_tokens,
            "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
            "total_tokens": stats.prompt_tokens + stats.reply_tokens,
        }
        is_cut = self._status == "incomplete"
        return {
            "id": self._id,
            "object": "response",
            "created_at": self._created,
            "model": reply.model,
            "status": self._status,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": self._output,
            "tools": [
                tool.as_openai()["function"] | {"type": "function", "strict": tool.strict}
                for tool in self.request.offer.tools
            ],
            "tool_choice": self._body.tool_choice,
            "parallel_tool_calls": self._body.parallel_tool_calls,
            "usage": None if self._status == "in_progress" else usage,
        }


def _entries(items: list[Json]) -> list[Json]:
    """A turn's reasoning, text and calls are items of their own, and make one message."""
    entries: list[Json] = []

    def assistant() -> Json:
        if not entries or entries[-1]["role"] != "assistant":
            empty = {"content": [], "tool_calls": [], "reasoning_content": ""}
            entries.append({"role": "assistant", **empty})
        return entries[-1]

    for item in items:
        match item.get("type") or "message":
            case "message" if item.get("role") == "assistant":
                assistant()["content"] += _parts(item.get("content"))
            case "message":
                entries.append({"role": item.get("role"), "content": _parts(item.get("content"))})
            case "reasoning":
                texts = (
                    str(part.get("text", ""))
                    for part in _parts(item.get("content") or item.get("summary") or [])
                )
                assistant()["reasoning_content"] += "".join(texts)
            case "function_call" | "custom_tool_call":
                call = {"id": item.get("call_id"), "function": function_of(item)}
                assistant()["tool_calls"].append(call)
            case "function_call_output" | "custom_tool_call_output":
                content = _parts(item.get("output"))
                entries.append(
                    {"role": "tool", "tool_call_id": item.get("call_id"), "content": content}
                )
            case other:
                raise unsupported(f"input of the type {other}")
    return entries


def _is_reference(item: Json) -> bool:
    return item.get("type") == "item_reference" or item.keys() == {"id"}


def _parts(content: object) -> list[Json]:
    return [
        part | {"type": "image_url"} if part.get("type") == "input_image" else part
        for part in objects_in(content, "content", "text")
    ]
