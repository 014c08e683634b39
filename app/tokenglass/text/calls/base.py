"""What a format of tool calls must be able to do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tokenglass.core.errors import PromptError
from tokenglass.core.tools import Schema, Tool, as_json
from tokenglass.text.lark import GAP, Lark, one_of

NOTES = {"description", "title", "default", "examples", "deprecated", "$comment", "$schema"}
DEFINITIONS = ("$defs", "definitions")
OBJECT_KEYWORDS = {"type", "properties", "required", "additionalProperties", *DEFINITIONS}


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]


class CallFormat(ABC):
    opener: str
    closer = ""
    other_markers: tuple[str, ...] = ()  # that may be tokens of their own
    other_openers: tuple[str, ...] = ()  # that its models also write
    bare_opening = ""  # the start of a body, which shows a call even without the opener
    endings: tuple[str, ...] = ("}", "]")  # a body may be whole after any of these
    may_be_bare = False  # a reply that is one JSON call needs no opener

    @abstractmethod
    def read(self, body: str, tools: Mapping[str, Tool]) -> list[Call]:
        """Read what follows an opener. Raise ValueError unless it is whole."""

    @abstractmethod
    def write(self, calls: Sequence[Call]) -> list[str]:
        """Write calls as the model would. Every second piece, from the first on, is a marker."""

    @abstractmethod
    def call_rule(self, lark: Lark, tool: Tool) -> str:
        """Match one call of this tool."""

    def bare_rule(self, lark: Lark, tool: Tool) -> str:
        """Match what follows `bare_opening` in a call of this tool."""
        raise NotImplementedError

    def body_rule(self, lark: Lark, tools: Sequence[Tool], parallel: bool) -> str:
        """Match all that follows the first opener."""
        call = lark.rule(f"{self.any_call(lark, tools)} {lark.marker(self.closer)}")
        return f"{call} ({GAP} {lark.marker(self.opener)} {call})*" if parallel else call

    def any_call(self, lark: Lark, tools: Sequence[Tool]) -> str:
        return lark.rule(one_of(*(self.call_rule(lark, tool) for tool in tools)))


def arguments_rule(lark: Lark, tool: Tool) -> str:
    """Unless its schema says otherwise, a call can have only the arguments that are named."""
    schema = {"type": "object", **tool.parameters}
    named, required = schema.get("properties"), schema.get("required", [])
    is_plain = _rules(schema).keys() <= OBJECT_KEYWORDS and isinstance(required, list)
    if is_plain and isinstance(named, Mapping) and all(str(each) in named for each in required):
        schema.setdefault("additionalProperties", False)
    return lark.json(schema, lenient=not tool.strict)


def is_plain_string(schema: object) -> bool:
    return isinstance(schema, Mapping) and dict(_rules(schema)) == {"type": "string"}


def string_choices(schema: object) -> list[str]:
    """List the strings that a schema allows, if that is all it says."""
    rules = _rules(schema) if isinstance(schema, Mapping) else {}
    choices = rules.get("enum")
    is_simple = rules.keys() <= {"type", "enum"} and isinstance(choices, list)
    return choices if is_simple and choices and all(type(c) is str for c in choices) else []


def parameters_rule(
    lark: Lark, tool: Tool, separator: str, write: Callable[[str, Any, Callable[[], str]], str]
) -> str:
    """Match a tool's parameters in their order, for a format that doesn't write them as JSON.

    `write` gets a parameter's name and schema, and what gives the rule for its value as JSON.
    """
    schema = tool.parameters
    properties = schema.get("properties") or {}
    required = schema.get("required") or []
    if not (isinstance(properties, Mapping) and isinstance(required, list)):
        raise PromptError(f"The parameters of {tool.name} are not a valid JSON Schema.")
    unknown = sorted(_rules(schema).keys() - OBJECT_KEYWORDS)
    if tool.strict and (unknown or not all(str(name) in properties for name in required)):
        raise PromptError(
            f"The parameters of {tool.name} can't be enforced in this model's format of calls: "
            f"they have {', '.join(unknown) or 'a required name that is no property'}."
        )
    definitions = {key: schema[key] for key in DEFINITIONS if key in schema}
    gap = as_json(separator) if separator else ""
    first = later = ""  # match the remaining ones, before and after any has been written
    for name, own in reversed(list(properties.items())):
        whole = {**own, **definitions} if isinstance(own, Mapping) else bool(own)
        one = lark.rule(write(name, own, lambda: lark.json(whole, not tool.strict)))  # noqa: B023
        if name in required:
            first = lark.rule(f"{one} {later}")
            later = lark.rule(f"{gap} {one} {later}")
        else:
            first = lark.rule(f"{one} {later} | {first}" if first else f"{one}?")
            later = lark.rule(f"({gap} {one})? {later}")
    return first


def _rules(schema: Schema) -> Schema:
    return {key: value for key, value in schema.items() if key not in NOTES}
