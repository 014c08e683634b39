"""Builds a grammar in llguidance's Lark syntax."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tokenglass.core.tools import Schema, as_json

ANY_TEXT = "/(?s:.*)/"
GAP = "/[ \\n]{0,2}/"
# Unlimited white space would let a model at a high temperature write it for ever.
JSON_SPACE = r"\x20|\n[\x20\t]{0,40}"
LARGEST_BOUND = 9 * 10**18


class Framing(NamedTuple):
    """The rules for what a model writes around its answer."""

    reasoning: str = ""
    unclosed: str = ""  # reasoning that a call's opener may end
    heading: str = ""  # before an answer in words
    ending: str = ""  # after one
    before_calls: str = ""  # if set, this opens a message of calls after that ending


def one_of(*choices: str) -> str:
    return f"({' | '.join(choices)})"


class Lark:
    def __init__(self, token_ids: Mapping[str, int]) -> None:
        """`token_ids` are of the markers that are tokens of their own."""
        self._token_ids = token_ids
        self._rules: list[str] = []

    def source(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._rules])

    def rule(self, body: str, options: str = "") -> str:
        name = f"rule{len(self._rules)}"
        self._rules.append(f"{name}{options}: {body}")
        return name

    def marker(self, text: str) -> str:
        if text in self._token_ids:
            return f"<[{self._token_ids[text]}]>"
        return as_json(text) if text else ""

    def text_through(self, marker: str, text: str = ANY_TEXT) -> str:
        """Match text, up to and with the first of this marker."""
        if marker in self._token_ids:
            return f"{text}? {self.marker(marker)}"
        return self.text_through_spelled(marker, text)

    def text_through_spelled(self, marker: str, text: str = ANY_TEXT) -> str:
        return self.rule(f"{text}? {as_json(marker)}", "[lazy]")

    def json(self, schema: Schema | bool, lenient: bool = False) -> str:
        """With `lenient`, keywords that can't be enforced are passed over."""
        options: dict[str, Any] = {"whitespace_pattern": JSON_SPACE}
        options |= {"lenient": lenient, "coerce_one_of": lenient}
        whole = schema if isinstance(schema, Mapping) else {"allOf": [schema]}
        return self.rule(f"%json {as_json({**_within_bounds(whole), 'x-guidance': options})}")


def _within_bounds(part: Any, key: str = "") -> Any:
    """Narrow the bounds that llguidance can't follow, such as those of a 64-bit integer."""
    if isinstance(part, Mapping) and key not in ("const", "enum"):
        return {name: _within_bounds(value, name) for name, value in part.items()}
    if isinstance(part, list):
        return [_within_bounds(each, key) for each in part]
    if isinstance(part, int | float) and key in ("minimum", "exclusiveMinimum"):
        return max(part, -LARGEST_BOUND)
    if isinstance(part, int | float) and key in ("maximum", "exclusiveMaximum"):
        return min(part, LARGEST_BOUND)
    return part
