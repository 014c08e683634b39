"""Keeps llama-server from reading a message's text as control tokens.

The server applies the chat template, and then looks for control tokens in the whole prompt. Its
chat route has no way to mark a part as text. So an invisible character is put inside each one.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tokenglass.core.events import Token
from tokenglass.core.tools import as_json
from tokenglass.formats.gguf_vocabulary import (
    CONTROL,
    END_TOKENS,
    UNKNOWN,
    USER_DEFINED,
    Vocabulary,
)

JOINER = "\N{WORD JOINER}"
TEMPLATE_KEY = "tokenizer.chat_template"  # further templates add their names to it


class ControlTokens:
    """The tokens of one GGUF file that only its template may write."""

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        templates = "\0".join(
            str(value) for key, value in metadata.items() if key.startswith(TEMPLATE_KEY)
        )
        self._tokens = {
            token
            for token, kind in Vocabulary(metadata).kinds.items()
            if kind in (CONTROL, UNKNOWN)
            or token in END_TOKENS  # llama.cpp knows these by name, whatever the file says
            or (kind == USER_DEFINED and token in templates)
            if not token.isspace()
        }
        self._lengths = sorted({len(token) for token in self._tokens})
        # Some models have thousands, and a pattern of them all would be slow on a long file.
        starts = {f"{re.escape(token[0])}(?={re.escape(token[1:2])})" for token in self._tokens}
        self._starts = re.compile("|".join(sorted(starts)) or "(?!)")

    def escape(self, value: Any) -> Any:
        """Break up the control tokens in every string of a JSON value."""
        if isinstance(value, str):
            return self._starts.sub(self._break_up, value)
        if isinstance(value, list | tuple):
            return [self.escape(each) for each in value]
        if isinstance(value, dict):
            return {self.escape(key): self.escape(each) for key, each in value.items()}
        return value

    def escape_request(self, body: dict[str, Any]) -> dict[str, Any]:
        """Escape the parts of a chat request that the template writes into the prompt."""
        escaped = {key: self.escape(body[key]) for key in body.keys() & {"messages", "tools"}}
        for message in escaped["messages"]:
            for call in message.get("tool_calls", ()):
                call["function"]["arguments"] = self._escape_json(call["function"]["arguments"])
        return body | escaped

    def _escape_json(self, text: str) -> str:
        """The server decodes a call's arguments, in which "<" may be spelt as an escape."""
        try:
            value = json.loads(text)
            return text if (escaped := self.escape(value)) == value else as_json(escaped)
        except (ValueError, RecursionError):
            return text

    def _break_up(self, first: re.Match[str]) -> str:
        if first[0] in self._tokens:  # a single character has no inside
            return "\N{REPLACEMENT CHARACTER}"
        at = first.start()
        is_token = any(first.string[at : at + length] in self._tokens for length in self._lengths)
        return first[0] + JOINER if is_token else first[0]


def without_joiners(token: Token) -> Token:
    """Take the invisible character out of what the model wrote, since it may have copied one."""
    return replace(
        token,
        text=token.text.replace(JOINER, ""),
        reasoning=token.reasoning.replace(JOINER, ""),
        calls=tuple(
            replace(call, arguments=call.arguments.replace(JOINER, "")) for call in token.calls
        ),
    )
