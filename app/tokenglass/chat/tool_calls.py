"""The rules for tool calls: which tools are offered, and which calls can be run at all."""

import json
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from tokenglass.core.events import Finished
from tokenglass.core.messages import HasParts, ToolCall, ToolResult
from tokenglass.core.tools import ToolOffer, parse_json

if TYPE_CHECKING:
    from tokenglass.tools.toolbox import Entry

MOST_ROUNDS = 10  # of calls, for one question
MOST_CALLS = 16  # in one round
MOST_RESULT_CHARACTERS = 32_000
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
    """After the last round no tool is offered, so the model answers with what it has."""
    rounds = sum(1 for _ in takewhile(lambda message: message.tool_calls, reversed(messages)))
    return ToolOffer(tuple(each.tool for each in entries.values()) if rounds < MOST_ROUNDS else ())


def awaits_results(message: HasParts, offer: ToolOffer, ending: object) -> bool:
    """Tell whether a reply that ended with this event has calls that are now to be run."""
    has_stopped = isinstance(ending, Finished) and ending.reason == "stop"
    return bool(has_stopped and offer.tools and message.tool_calls)


def result_limit(context: int) -> int:
    """Return the most characters of a result. They fill about a quarter of the context."""
    return min(context or MOST_RESULT_CHARACTERS, MOST_RESULT_CHARACTERS)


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
    """Write the arguments as they would be run. Characters that could hide any are spelled out."""
    try:
        text = json.dumps(parse_json(call.arguments), ensure_ascii=False, indent=indent)
    except ValueError:
        text = call.arguments
    lines = (
        line
        if line.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
        for line in text.split("\n")
    )
    return "\n".join(lines)
