"""Finds where a prompt parts from earlier ones, and where later ones are likely to."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from tokenglass.core.errors import PromptError
from tokenglass.core.events import PromptChanged
from tokenglass.core.messages import Message
from tokenglass.core.picture_tokens import text_tokens
from tokenglass.core.requests import Request
from tokenglass.engine.cache.cached_model import reusable
from tokenglass.engine.cache.pool import WORTH_KEEPING
from tokenglass.text.chat_format import ChatFormat
from tokenglass.text.prompt import prompt_for

QUOTED_TOKENS = 16


def opening_length(
    request: Request, token_ids: Sequence[int], chat: ChatFormat, context: int
) -> int:
    """Count the tokens that another conversation with the same system turn and tools shares."""
    system = [*takewhile(lambda message: message.role == "system", request.messages)]
    if not (system or request.offer.tools):
        return 0
    other = replace(request, messages=(*system, Message.of("user", "\N{SNOWMAN}")))
    try:
        return reusable(prompt_for(other, chat, context).token_ids, token_ids)
    except PromptError:
        return 0


def change_from(
    earlier: Sequence[int], token_ids: Sequence[int], chat: ChatFormat, request_id: str
) -> PromptChanged | None:
    """Quote the place at which a prompt leaves an earlier one, if much follows it in both."""
    at = reusable(earlier, token_ids)
    if min(len(earlier), len(token_ids)) - at < WORTH_KEEPING:
        return None
    quoted = (
        token_ids[max(at - QUOTED_TOKENS, 0) : at],
        earlier[at : at + QUOTED_TOKENS],
        token_ids[at : at + QUOTED_TOKENS],
    )
    before, was, now = (b"".join(map(chat.piece, text_tokens(each))) for each in quoted)
    return PromptChanged(request_id, at, *(t.decode(errors="ignore") for t in (before, was, now)))
