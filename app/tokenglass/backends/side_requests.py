"""Short texts that the app asks of the model for itself. They are no part of any chat."""

from collections.abc import Sequence

from tokenglass.core.backend import Backend, Channel
from tokenglass.core.errors import Cancelled, TokenglassError
from tokenglass.core.events import Event, Failed, Token, written
from tokenglass.core.messages import Message
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding
from tokenglass.core.steps import Steps


class Overflow(TokenglassError):
    """A prompt turned out too long for the model."""


def tokens_for(request: Request, backend: Backend, channel: Channel) -> Steps[list[Token]]:
    """Run a request to its end. Raise Cancelled, or TokenglassError if it fails."""
    events: list[Event] = []
    yield from backend.reply(request, Channel(events.append, channel.cancelled))
    if isinstance(ending := events[-1], Failed):
        raise (Overflow if ending.too_long else TokenglassError)(ending.message)
    if channel.cancelled.is_set():
        raise Cancelled
    return [event for event in events if isinstance(event, Token)]


def write_exactly(
    messages: Sequence[Message], limit: int, grammar: str, backend: Backend, channel: Channel
) -> Steps[str]:
    """Have the model write something formal, such as a query."""
    decoding = Decoding(greedy=True, max_tokens=limit, thinking=False)
    request = Request(tuple(messages), decoding, scratch=True, grammar=grammar)
    return written((yield from tokens_for(request, backend, channel)))[0]


def write_note(
    question: Message, limit: int, backend: Backend, channel: Channel, opening: str = ""
) -> Steps[str]:
    decoding = Decoding(greedy=True, frequency_penalty=0.1, max_tokens=limit, thinking=False)
    request = Request((question,), decoding, scratch=True, prefix_text=(opening, ""))
    text, reasoning = written((yield from tokens_for(request, backend, channel)))
    return text.strip() or reasoning.strip()  # some models can't stop reasoning
