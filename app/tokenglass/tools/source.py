"""What the toolbox needs of anything that has tools."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

from tokenglass.core.errors import TokenglassError, first_line
from tokenglass.core.messages import Document, FileChange, Picture, ToolCall
from tokenglass.core.tools import Tool, parse_json

State = Literal["off", "starting", "ready", "failed"]
Asking = Literal["never", "unless allowed", "always"]
CHARACTERS_PER_TOKEN = 4


class ToolError(TokenglassError):
    """A call gave no result. The user and the model are both told why."""


@dataclass(frozen=True)
class Output:
    text: str
    documents: tuple[Document, ...] = ()
    pictures: tuple[Picture, ...] = ()
    change: FileChange | None = None


class ToolSource(ABC):
    name: str
    identity = ""  # approvals are given to a tool of this identity
    state: State = "ready"
    problem = ""
    tools: list[Tool]

    @abstractmethod
    async def call(self, name: str, arguments: dict[str, Any]) -> Output: ...

    def asking(self, name: str) -> Asking:
        """Say when a tool's calls wait for the user's approval."""
        return "unless allowed"

    def preview(self, name: str, arguments: dict[str, Any]) -> str:
        """Return the difference that a call would make, if that can be known. Raise ToolError."""
        return ""


def text_tool(name: str, description: str, *required: str, optional: str = "") -> Tool:
    """Describe a tool whose parameters are strings, but for one optional whole number."""
    properties = {each: {"type": "string"} for each in required}
    properties |= {optional: {"type": "integer"}} if optional else {}
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return Tool(name, description, schema | {"additionalProperties": False})


def parse_arguments(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = parse_json(call.arguments)
    except ValueError as error:
        raise ToolError(f"The arguments are not JSON: {first_line(error)}.") from error
    if not isinstance(arguments, dict):
        raise ToolError("The arguments must be a JSON object.")
    return arguments


def text_argument(arguments: dict[str, Any], key: str, may_be_empty: bool = False) -> str:
    given = arguments.get(key)
    if not (isinstance(given, str) and (may_be_empty or given.strip())):
        raise ToolError(f"The call needs a {key}.")
    return given


def estimated_tokens(tool: Tool) -> int:
    """Estimate what offering a tool adds to every prompt."""
    return len(json.dumps(tool.as_openai())) // CHARACTERS_PER_TOKEN
