"""Draws several continuations from one point of a reply, to show how far they spread."""

from collections.abc import Callable
from dataclasses import replace

from tokenglass.backends.side_requests import tokens_for
from tokenglass.core.backend import Backend, Channel
from tokenglass.core.messages import Message
from tokenglass.core.requests import Prompt, Request
from tokenglass.core.settings import Decoding
from tokenglass.core.steps import Steps
from tokenglass.core.trace import Trace
from tokenglass.store.records import Chat, ChatMessage

SAMPLES = 8
SAMPLE_TOKENS = 10


def request_at(
    chat: Chat, reply: ChatMessage, trace: Trace, place: int, decoding: Decoding
) -> Request:
    """Ask for what follows the reply's tokens before `place`. It uses the chat's own cache."""
    return Request(
        tuple(Message(each.role, each.parts) for each in chat.path_to(reply.parent_id)),
        replace(decoding, seed=None, beams=1, cache=True, stop=(), max_tokens=SAMPLE_TOKENS),
        chat_id=chat.cache_id,
        traced=True,
        schema=reply.generation.schema if reply.generation else None,
        prompt=Prompt(trace.prompt_ids),
        prefix_tokens=trace.reply_ids()[: len(trace.prefix) + place],
    )


def draw_samples(
    request: Request, tell: Callable[[bytes], None], backend: Backend, channel: Channel
) -> Steps[None]:
    for _ in range(SAMPLES):
        tokens = yield from tokens_for(request, backend, channel)
        written = (each.record for each in tokens if each.record and each.token_id is not None)
        tell(b"".join(record.chosen.piece for record in written))
