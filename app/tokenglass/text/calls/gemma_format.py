"""Gemma 4's calls: call:name{key:<|"|>text<|"|>,count:3}."""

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
from tokenglass.text.lark import Lark, one_of

QUOTE = '<|"|>'
HEADING = re.compile(rf"\s*call:({TOOL_NAME})(?=\{{)")
# A string in Gemma's quotes, in JSON's or in Python's, or a bare key.
NOT_YET_JSON = re.compile(
    rf'{re.escape(QUOTE)}(.*?){re.escape(QUOTE)}|("(?:[^"\\]|\\.)*")'
    r"""|'((?:[^'\\]|\\.)*)'|(?<=[{,])\s*([^\s"'<:,{}\[\]][^"<:,{}\[\]]*)(?=:)""",
    re.DOTALL,
)


class Gemma(CallFormat):
    opener = "<|tool_call>"
    closer = "<tool_call|>"
    other_markers = (QUOTE,)
    endings = ("}",)

    def read(self, body: str, tools: Mapping[str, Tool]) -> list[Call]:
        if not (heading := HEADING.match(body)):
            raise ValueError("it names no tool")
        text = NOT_YET_JSON.sub(_as_json_string, body[heading.end() :])
        return [Call(heading[1], parse_json(text))]

    def write(self, calls: Sequence[Call]) -> list[str]:
        each = (
            [self.opener, f"call:{c.name}{as_json(c.arguments)}", self.closer, ""] for c in calls
        )
        return [piece for pieces in each for piece in pieces]

    def call_rule(self, lark: Lark, tool: Tool) -> str:
        def parameter(name: str, schema: Any, json_rule: Callable[[], str]) -> str:
            key = as_json(f"{name if re.fullmatch(TOOL_NAME, name) else as_json(name)}:")
            quote = lark.marker(QUOTE)
            if is_plain_string(schema):
                return f"{key} {quote} {lark.text_through(QUOTE)}"
            if choices := string_choices(schema):
                return f"{key} {quote} {one_of(*map(as_json, choices))} {quote}"
            return f"{key} {json_rule()}"

        start = as_json(f"call:{tool.name}{{")
        return f'{start} {parameters_rule(lark, tool, ",", parameter)} "}}"'


def _as_json_string(found: re.Match[str]) -> str:
    in_gemmas, in_json, in_pythons, key = found.groups()
    if in_pythons is not None:
        respelled = {"\\'": "'", '"': '\\"'}
        inside = re.sub(r'\\.|"', lambda each: respelled.get(each[0], each[0]), in_pythons)
        return f'"{inside}"'
    return in_json or as_json(key.rstrip() if key else in_gemmas)
