"""The formats whose arguments are JSON."""

import re
from collections.abc import Mapping, Sequence

from tokenglass.core.tools import TOOL_NAME, Tool, as_json, parse_json
from tokenglass.text.calls.base import Call, CallFormat, arguments_rule
from tokenglass.text.lark import GAP, Lark
from tokenglass.text.splitters import CHANNEL, END_MESSAGE, INVOKE, MESSAGE, MODEL, RECIPIENT

CONSTRAIN = "<|constrain|>"
ARGUMENTS_KEYS = "arguments", "parameters", "args"


class Hermes(CallFormat):
    """<tool_call>{"name": …, "arguments": …}</tool_call>: Qwen3, SmolLM3, Granite 4 and more."""

    opener = "<tool_call>"
    closer = "</tool_call>"
    arguments_key = "arguments"

    def read(self, body: str, tools: Mapping[str, Tool]) -> list[Call]:
        found = parse_json(body)
        return [*map(_call_from, found if isinstance(found, list) and found else [found])]

    def write(self, calls: Sequence[Call]) -> list[str]:
        each = ([self.opener, f"\n{self._as_json(call)}\n", self.closer, "\n"] for call in calls)
        return [piece for pieces in each for piece in pieces][:-1]

    def call_rule(self, lark: Lark, tool: Tool) -> str:
        start = f'{{"name": {as_json(tool.name)}, "{self.arguments_key}": '
        return f'{GAP} {as_json(start)} {arguments_rule(lark, tool)} "}}" {GAP}'

    def _as_json(self, call: Call) -> str:
        return as_json({"name": call.name, self.arguments_key: call.arguments})


class Llama(Hermes):
    """The whole reply is {"name": …, "parameters": …}."""

    opener = ""
    closer = ""
    other_openers = ("<|python_tag|>",)
    may_be_bare = True
    arguments_key = "parameters"

    def write(self, calls: Sequence[Call]) -> list[str]:
        return ["", "\n".join(map(self._as_json, calls))]

    def body_rule(self, lark: Lark, tools: Sequence[Tool], parallel: bool) -> str:
        return self.any_call(lark, tools)


class JsonList(Hermes):
    """A marker, and then a list of calls."""

    closer = ""

    def write(self, calls: Sequence[Call]) -> list[str]:
        return [self.opener, f"[{', '.join(map(self._as_json, calls))}]"]

    def body_rule(self, lark: Lark, tools: Sequence[Tool], parallel: bool) -> str:
        call = self.any_call(lark, tools)
        return f'{GAP} "[" {call} ' + (f'("," {call})* "]"' if parallel else '"]"')


class Granite3(JsonList):
    opener = "<|tool_call|>"
    other_openers = (Hermes.opener,)
    may_be_bare = True


class OlderMistral(JsonList):
    opener = "[TOOL_CALLS]"


class Mistral(CallFormat):
    """[TOOL_CALLS]name[ARGS]{…}"""

    opener = OlderMistral.opener
    other_markers: tuple[str, ...] = ("[ARGS]", "[CALL_ID]")
    heading = re.compile(rf"\s*({TOOL_NAME})(?:\[CALL_ID\]\w*)?\[ARGS\]")

    def read(self, body: str, tools: Mapping[str, Tool]) -> list[Call]:
        if not (heading := self.heading.match(body)):
            raise ValueError("it names no tool")
        return [_call_from({"name": heading[1], "arguments": parse_json(body[heading.end() :])})]

    def write(self, calls: Sequence[Call]) -> list[str]:
        each = ([self.opener, name, "[ARGS]", as_json(arguments)] for name, arguments in calls)
        return [piece for pieces in each for piece in pieces]

    def call_rule(self, lark: Lark, tool: Tool) -> str:
        return f"{as_json(tool.name)} {lark.marker('[ARGS]')} {arguments_rule(lark, tool)}"


class HarmonyCalls(Mistral):
    """gpt-oss addresses a message to the tool. HarmonySplitter passes its header on."""

    opener = CHANNEL
    other_markers = (CONSTRAIN, MESSAGE)
    heading = re.compile(rf".*?{RECIPIENT}(?:functions\.)?({TOOL_NAME}).*?{re.escape(MESSAGE)}")

    def write(self, calls: Sequence[Call]) -> list[str]:
        header = f"commentary {RECIPIENT}functions."
        each = ([CHANNEL, header + name, MESSAGE, as_json(arguments)] for name, arguments in calls)
        return [piece for pieces in each for piece in pieces]

    def call_rule(self, lark: Lark, tool: Tool) -> str:
        header = as_json(f"commentary {RECIPIENT}functions.{tool.name} ")
        kind = f'{lark.marker(CONSTRAIN)}? "json" {lark.marker(MESSAGE)}'
        return f"{header} {kind} {arguments_rule(lark, tool)}"

    def body_rule(self, lark: Lark, tools: Sequence[Tool], parallel: bool) -> str:
        return self.any_call(lark, tools)


class InklingCalls(Hermes):
    """A message for each call: the tool's name, a marker, and {"name":…,"args":…}.

    InklingSplitter drops the first name, so the marker is the opener for all but the grammar.
    """

    opener = ""
    closer = ""
    other_openers = (INVOKE,)
    arguments_key = "args"

    def write(self, calls: Sequence[Call]) -> list[str]:
        each = ([MODEL, call.name, INVOKE, self._as_json(call), END_MESSAGE, ""] for call in calls)
        return ["", *[piece for pieces in each for piece in pieces][1:]]

    def call_rule(self, lark: Lark, tool: Tool) -> str:
        start = as_json(f'{{"name":{as_json(tool.name)},"args":')
        call = f'{start} {arguments_rule(lark, tool)} "}}"'
        return f"{as_json(tool.name)} {lark.marker(INVOKE)} {call} {lark.marker(END_MESSAGE)}"

    def body_rule(self, lark: Lark, tools: Sequence[Tool], parallel: bool) -> str:
        call = self.any_call(lark, tools)
        return f"{call} ({lark.marker(MODEL)} {call})*" if parallel else call


def _call_from(found: object) -> Call:
    fields = found.get("function", found) if isinstance(found, dict) else None
    if not (isinstance(fields, dict) and re.fullmatch(TOOL_NAME, str(fields.get("name") or ""))):
        raise ValueError("it names no tool")
    arguments = next((fields[key] for key in ARGUMENTS_KEYS if key in fields), None) or {}
    if isinstance(arguments, str):
        arguments = parse_json(arguments)
    if not isinstance(arguments, dict):
        raise ValueError("its arguments are no object")
    return Call(str(fields["name"]), arguments)
