"""The formats that give each parameter a tag: those of Qwen3.5, Seed-OSS and GLM."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tokenglass.core.tools import TOOL_NAME, Tool, as_json, parse_json
from tokenglass.text.calls.base import (
    Call,
    CallFormat,
    is_plain_string,
    parameters_rule,
    string_choices,
)
from tokenglass.text.calls.json_formats import Hermes
from tokenglass.text.calls.references import without_references
from tokenglass.text.lark import Lark, one_of

FUNCTION = re.compile(rf"\s*<function=({TOOL_NAME})>\s*")
PARAMETER = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>\s*", re.DOTALL)
KEY, END_OF_KEY, VALUE, END_OF_VALUE = "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"
GLM_PARAMETER = re.compile(rf"{KEY}([^<]+){END_OF_KEY}\s*{VALUE}(.*?){END_OF_VALUE}\s*", re.DOTALL)
GLM_NAME = re.compile(rf"\s*({TOOL_NAME})\s*")
PYTHON_WORDS = {"True": True, "False": False, "None": None}  # as the template writes them
JSON_TYPES: dict[type, tuple[str, ...]] = {
    type(None): ("null",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    str: ("string",),
    list: ("array",),
    dict: ("object",),
}


class QwenXml(CallFormat):
    """<tool_call><function=name><parameter=key>value</parameter></function></tool_call>"""

    opener = "<tool_call>"
    closer = "</tool_call>"
    bare_opening = "<function="
    endings = ("</function>", "}")
    around_value = "\n"

    def read(self, body: str, tools: Mapping[str, Tool]) -> list[Call]:
        if body.lstrip().startswith("{"):  # as its forerunners wrote it
            return Hermes().read(body, tools)
        return [_read_tags(body, tools, FUNCTION, PARAMETER, self.endings[0])]

    def write(self, calls: Sequence[Call]) -> list[str]:
        pieces, gap = [], self.around_value
        for name, arguments in calls:
            parameters = "".join(
                f"<parameter={key}>{gap}{_spelled(value)}{gap}</parameter>\n"
                for key, value in arguments.items()
            )
            pieces += [self.opener, f"\n<function={name}>\n{parameters}</function>\n"]
            pieces += [self.closer, "\n"]
        return pieces[:-1]

    def call_rule(self, lark: Lark, tool: Tool) -> str:
        return f'"\\n{self.bare_opening}" {self.bare_rule(lark, tool)}'

    def bare_rule(self, lark: Lark, tool: Tool) -> str:
        def parameter(name: str, schema: Any, json_rule: Callable[[], str]) -> str:
            start = as_json(f"<parameter={name}>{self.around_value}")
            if is_plain_string(schema):
                return f'{start} {lark.text_through("</parameter>")} "\\n"'
            end = as_json(f"{self.around_value}</parameter>\n")
            return f"{start} {_choice_rule(schema) or json_rule()} {end}"

        start = as_json(f"{tool.name}>\n")
        return f'{start} {parameters_rule(lark, tool, "", parameter)} "</function>\\n"'


class Seed(QwenXml):
    opener = "<seed:tool_call>"
    closer = "</seed:tool_call>"
    around_value = ""


class Glm(CallFormat):
    """<tool_call>name<arg_key>key</arg_key><arg_value>value</arg_value></tool_call>"""

    opener = QwenXml.opener
    closer = QwenXml.closer
    other_markers = (KEY, END_OF_KEY, VALUE, END_OF_VALUE)
    endings = (closer,)

    def read(self, body: str, tools: Mapping[str, Tool]) -> list[Call]:
        return [_read_tags(body, tools, GLM_NAME, GLM_PARAMETER, self.closer)]

    def write(self, calls: Sequence[Call]) -> list[str]:
        pieces = []
        for name, arguments in calls:
            pieces += [self.opener, name]
            for key, value in arguments.items():
                pieces += [KEY, key, END_OF_KEY, "", VALUE, _spelled(value), END_OF_VALUE, ""]
            pieces += [self.closer, ""]
        return pieces

    def call_rule(self, lark: Lark, tool: Tool) -> str:
        def parameter(name: str, schema: Any, json_rule: Callable[[], str]) -> str:
            key = f"{lark.marker(KEY)} {as_json(name)} {lark.marker(END_OF_KEY)}"
            if is_plain_string(schema):
                value = lark.text_through(END_OF_VALUE)
            else:
                value = f"{_choice_rule(schema) or json_rule()} {lark.marker(END_OF_VALUE)}"
            return f'{key} "\\n"? {lark.marker(VALUE)} {value} "\\n"?'

        return f'{as_json(tool.name)} "\\n"? {parameters_rule(lark, tool, "", parameter)}'


def _read_tags(
    body: str, tools: Mapping[str, Tool], heading: re.Pattern[str], pair: re.Pattern[str], end: str
) -> Call:
    if not (named := heading.match(body)):
        raise ValueError("it names no tool")
    written, at = {}, named.end()
    while parameter := pair.match(body, at):
        written[parameter[1]] = parameter[2]
        at = parameter.end()
    if body[at:].strip() != end:
        raise ValueError("a parameter is left open")
    tool = tools.get(named[1])
    properties = without_references(tool.parameters).get("properties") if tool else None
    schemas = properties if isinstance(properties, Mapping) else {}
    return Call(named[1], {key: _value(text, schemas.get(key)) for key, text in written.items()})


def _choice_rule(schema: object) -> str:
    choices = string_choices(schema)
    return one_of(*map(as_json, choices)) if choices else ""


def _value(text: str, schema: object) -> object:
    """Strings have no quotes, so only the schema tells 12 from "12"."""
    if is_plain_string(schema) or string_choices(schema):
        return text
    try:
        value = PYTHON_WORDS[text] if text in PYTHON_WORDS else parse_json(text)
    except ValueError:
        return text
    allowed = _types(schema)
    is_allowed = allowed & set(JSON_TYPES[type(value)])
    return text if "string" in allowed and not is_allowed else value


def _types(schema: object) -> set[str]:
    """List the types that a schema names, itself or in its alternatives."""
    if not isinstance(schema, Mapping):
        return set()
    named = schema.get("type")
    options = schema.get("anyOf") or schema.get("oneOf")
    own = {str(each) for each in (named if isinstance(named, list) else [named])}
    return own.union(*map(_types, options if isinstance(options, list) else ()))


def _spelled(value: object) -> str:
    return value if isinstance(value, str) else as_json(value)
