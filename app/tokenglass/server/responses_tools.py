"""Turns the tools of OpenAI's Responses into plain functions, and their calls back."""

from collections.abc import Iterator
from typing import NamedTuple

from tokenglass.core.messages import ToolCall
from tokenglass.core.tools import arguments_of, as_json
from tokenglass.server.parts import Json
from tokenglass.server.shapes import objects_in

FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class _Offered(NamedTuple):
    namespace: object
    tool: Json


class FlatTools:
    """A call's tools, as functions. Those that OpenAI would run itself are passed over."""

    def __init__(self, tools: list[Json]) -> None:
        self._offered = list(_flattened(tools))

    def as_functions(self) -> list[Json]:
        return [{"type": "function", "function": _function(*each)} for each in self._offered]

    def item_for(self, call: ToolCall) -> Json:
        """Write a call as the client offered its tool."""
        named = (each for each in self._offered if _flat_name(*each) == call.name)
        namespace, tool = next(named, (None, {"name": call.name}))
        item = {"call_id": call.id, "name": tool["name"]}
        item |= {"namespace": namespace} if namespace else {}
        if tool.get("type") != "custom":
            return item | {"type": "function_call", "arguments": call.arguments}
        text = arguments_of(call.arguments).get("input", "")
        return item | {"type": "custom_tool_call", "input": str(text)}


def function_of(item: Json) -> Json:
    """Read an earlier call, or a tool that must be called, by the name that the model knows."""
    is_free_text = item.get("type") == "custom_tool_call"
    arguments = as_json({"input": item.get("input")}) if is_free_text else item.get("arguments")
    return {"name": _flat_name(item.get("namespace"), item), "arguments": arguments}


def _flattened(tools: list[Json]) -> Iterator[_Offered]:
    for tool in tools:
        is_group = tool.get("type") == "namespace"
        for each in objects_in(tool.get("tools"), "tools", "") if is_group else [tool]:
            if each.get("type") in ("function", "custom"):
                yield _Offered(tool.get("name") if is_group else None, each)


def _flat_name(namespace: object, tool: Json) -> object:
    name = tool.get("name")
    return f"{str(namespace).removesuffix('__')}__{name}" if namespace and name else name


def _function(namespace: object, tool: Json) -> Json:
    function = tool | {"name": _flat_name(namespace, tool)}
    if tool["type"] == "custom":
        form = tool.get("format")
        rules = form.get("definition") if isinstance(form, dict) else None
        about = [tool.get("description"), rules and f"The input must fit this grammar:\n{rules}"]
        function |= {
            "parameters": FREE_TEXT,
            "description": "\n".join(map(str, filter(None, about))),
        }
    return function
