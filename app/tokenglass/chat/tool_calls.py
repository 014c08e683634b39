"""The rules for tool calls: which tools are offered, which calls run, and what results fit."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from tokenglass.core.events import Finished
from tokenglass.core.messages import HasParts, Message, ToolCall, ToolResult
from tokenglass.core.requests import Request, reply_budget
from tokenglass.core.tools import ToolOffer, as_json, parse_json

if TYPE_CHECKING:
    from tokenglass.tools.toolbox import Entry

MOST_ROUNDS = 10  # of calls, for one question
MOST_CALLS = 16  # in one round
MOST_RESULT_CHARACTERS = 32_000
LEAST_RESULT_TOKENS = 40
TEMPLATE_TOKENS = 24  # around a message, a call or a result; generously
UNDONE = "The user has undone this change."
REFUSED = "The user refused this call."
STOPPED = "The user stopped this call before it gave a result."


class NextCall(NamedTuple):
    call: ToolCall
    entry: "Entry"

    @property
    def identity(self) -> tuple[str, str]:
        """What an approval is for: this call, of this server's tool."""
        return self.call.id, self.entry.approval_key


def offer_for(messages: Sequence[HasParts], entries: "Mapping[str, Entry]") -> ToolOffer:
    """Offer the tools, but none after the last round, so the model answers with what it has."""
    rounds = sum(1 for _ in takewhile(lambda message: message.tool_calls, reversed(messages)))
    return ToolOffer(tuple(each.tool for each in entries.values()) if rounds < MOST_ROUNDS else ())


def awaits_results(message: HasParts, offer: ToolOffer, ending: object) -> bool:
    """Tell whether a reply that ended with this event has calls that are now to be run."""
    has_stopped = isinstance(ending, Finished) and ending.reason == "stop"
    return bool(has_stopped and offer.tools and message.tool_calls)


def result_room(
    request: Request, calling: Message, context: int, count: Callable[[str], int]
) -> int:
    """Return the tokens that the next result of a message may take.

    Earlier turns can be left out of a prompt, but this one can't. So what it leaves free is shared
    among the calls that have no result yet, with one more share for later rounds.
    """
    messages = request.messages
    asked = max((at for at, each in enumerate(messages) if each.role == "user"), default=0)
    kept = [
        *(each for each in messages[:asked] if each.role == "system"),
        *messages[asked:],
        calling,
    ]
    texts = [as_json(tool.as_openai()) for tool in request.offer.tools]
    for message in kept:
        texts += [message.text + message.reasoning]
        texts += [each.name + each.arguments for each in message.tool_calls]
        texts += [each.text for each in message.tool_results]
    taken = sum(count(text) + TEMPLATE_TOKENS for text in texts)
    free = reply_budget(context, request.decoding.max_tokens) - taken
    waiting = len(calling.tool_calls) - len(calling.tool_results)
    return max(min(free // (waiting + 1), context // 4), LEAST_RESULT_TOKENS)


def fitted(result: ToolResult, room: int, count: Callable[[str], int]) -> ToolResult:
    """Cut a result's text to so many tokens, and tell the model if it is cut."""
    text = result.text[:MOST_RESULT_CHARACTERS]
    if text == result.text and count(text) <= room:
        return result
    note = f"\n[The result is cut here. It had {len(result.text):,} characters.]"
    while text and (tokens := count(text + note)) > room:
        text = text[: len(text) * room // (tokens + 1)]
    return replace(result, text=text + note)


def next_call(message: HasParts, entries: "Mapping[str, Entry]") -> NextCall | ToolResult | None:
    """Return the first call without a result, or its result if it can't be run at all."""
    for number, call in enumerate(message.tool_calls):
        if message.result_of(call):
            continue
        if number >= MOST_CALLS:
            return ToolResult(call.id, f"A reply can make {MOST_CALLS} calls at most.", "failed")
        if not (entry := entries.get(call.name)):
            known = f" There are: {', '.join(entries)}." if entries else ""
            return ToolResult(call.id, f"There is no tool named {call.name}.{known}", "failed")
        return NextCall(call, entry)
    return None


def readable_arguments(call: ToolCall, indent: int | None = None) -> str:
    """Write the arguments as they would be run."""
    try:
        text = json.dumps(parse_json(call.arguments), ensure_ascii=False, indent=indent)
    except ValueError:
        text = call.arguments
    return spelled_out(text)


def spelled_out(text: str) -> str:
    """Write characters that have no glyph, and could hide others, as escapes."""
    lines = (
        line
        if line.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
        for line in text.split("\n")
    )
    return "\n".join(lines)
