"""Translates between our messages and OpenAI's, for the command line, the API and servers.

The API's other protocols are first put into OpenAI's form, so that there is one translation.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tokenglass.core.errors import PromptError, TokenglassError
from tokenglass.core.messages import (
    Message,
    Part,
    Picture,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from tokenglass.core.pictures import from_base64
from tokenglass.core.textfiles import well_formed
from tokenglass.core.tools import as_json

ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")  # servers and templates differ
NOT_RUN = "This call was not run."
MOST_PICTURES = 50  # in all of the messages


class MessageError(TokenglassError):
    """A message can't be translated. Its text completes "Message 3 …"."""

    def __init__(self, index: int, key: str, problem: str, unsupported: str = "") -> None:
        super().__init__(problem)
        self.index = index
        self.key = key  # of the message; empty if it is not an object
        self.unsupported = unsupported  # the feature that we lack, if the message is valid


def from_openai(entries: Sequence[object]) -> list[Message]:
    """Translate OpenAI's messages. A tool's result joins the message that has its call."""
    found: list[tuple[str, list[Part]]] = []
    callers: dict[str, list[Part]] = {}  # by call id
    contents = _Contents()
    for index, entry in enumerate(entries):
        role = entry.get("role") if isinstance(entry, dict) else None
        needs_role = f"needs a role: {', '.join(ROLES)}, tool"
        if not isinstance(entry, dict):
            raise MessageError(index, "", needs_role)
        if role == "function" or entry.get("function_call"):
            raise MessageError(index, "role", "has a function call", unsupported="function_call")
        if role != "tool" and not (isinstance(role, str) and role in ROLES):
            raise MessageError(index, "role", needs_role)
        parts = contents.read(index, entry.get("content"), role in ("user", "tool"))
        if role == "tool":
            call_id = well_formed(str(entry.get("tool_call_id")))
            if call_id not in callers:
                raise MessageError(index, "tool_call_id", "answers no earlier tool call")
            said = Message("user", tuple(parts))
            callers.pop(call_id).append(ToolResult(call_id, said.text, pictures=(*said.pictures,)))
            continue
        if role == "assistant":
            calls = _calls(index, entry.get("tool_calls") or [])
            parts = [*_reasoning(entry), *parts, *calls]
            callers |= {call.id: parts for call in calls}
        found.append((ROLES[str(role)], parts))
    return [Message(role, tuple(parts)) for role, parts in found]


def to_openai(messages: Iterable[Message], with_reasoning: bool = False) -> list[dict[str, Any]]:
    """`with_reasoning` keeps the reasoning that led to a call, which some models need again."""
    return [entry for message in messages for entry in _entries(message, with_reasoning)]


def results_for_calls(message: Message) -> Iterator[tuple[ToolCall, str]]:
    """Templates and servers expect a result for every call."""
    results = {result.call_id: result.prompt_text for result in message.tool_results}
    return ((call, results.get(call.id, NOT_RUN)) for call in message.tool_calls)


def call_as_openai(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _entries(message: Message, with_reasoning: bool) -> Iterator[dict[str, Any]]:
    entry: dict[str, Any] = {"role": message.role, "content": message.prompt_text}
    if message.pictures:
        entry["content"] = [
            {"type": "image_url", "image_url": {"url": block.data_url}}
            if isinstance(block, Picture)
            else {"type": "text", "text": block}
            for block in message.blocks
        ]
    if message.tool_calls:
        entry["tool_calls"] = [call_as_openai(call) for call in message.tool_calls]
        if with_reasoning and message.reasoning:
            entry[REASONING_KEYS[0]] = message.reasoning
    yield entry
    for call, result in results_for_calls(message):
        yield {"role": "tool", "tool_call_id": call.id, "content": result}


class _Contents:
    def __init__(self) -> None:
        self._pictures = 0

    def read(self, index: int, content: object, takes_pictures: bool) -> list[Part]:
        if content is None:
            return []
        parts = content if isinstance(content, list) else [{"text": content}]
        return [self._part(index, part, takes_pictures) for part in parts]

    def _part(self, index: int, part: object, takes_pictures: bool) -> Part:
        fields = part if isinstance(part, dict) else {}
        if isinstance(fields.get("text"), str):
            return Text(well_formed(fields["text"]))
        kind = str(fields.get("type", "text"))
        if kind == "image_url" and takes_pictures:
            return self._picture(index, fields.get(kind))
        unsupported = "" if kind in ("text", "image_url") else kind
        raise MessageError(index, "content", "needs text as its content", unsupported)

    def _picture(self, index: int, given: object) -> Picture:
        url = given.get("url") if isinstance(given, dict) else given
        if not (isinstance(url, str) and url.startswith("data:")):
            problem = "needs its image_url as a data: URL, since Tokenglass fetches no pictures"
            raise MessageError(index, "content", problem)
        self._pictures += 1
        if self._pictures > MOST_PICTURES:
            raise MessageError(index, "content", f"goes over the limit of {MOST_PICTURES} pictures")
        try:
            return from_base64(url, "The picture")
        except PromptError as error:
            problem = f"has an image_url that can't be read. {str(error).rstrip('.')}"
            raise MessageError(index, "content", problem) from error


def _reasoning(entry: dict[str, Any]) -> list[Reasoning]:
    given = (entry.get(key) for key in REASONING_KEYS)
    return [Reasoning(well_formed(each)) for each in given if each and isinstance(each, str)][:1]


def _calls(index: int, given: Any) -> list[ToolCall]:
    calls = []
    try:
        for each in given:
            arguments = each["function"].get("arguments") or "{}"
            written = arguments if isinstance(arguments, str) else as_json(arguments)
            name = each["function"]["name"]
            calls.append(ToolCall(well_formed(each["id"]), well_formed(name), well_formed(written)))
    except (TypeError, LookupError, AttributeError) as error:
        problem = "needs an id and a function's name in each of its tool_calls"
        raise MessageError(index, "tool_calls", problem) from error
    return calls
