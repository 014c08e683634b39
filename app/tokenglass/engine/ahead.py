"""Reads a prompt whose question is still being typed."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from threading import Event as CancelFlag

from tokenglass.core.errors import Cancelled
from tokenglass.core.messages import Message, Text
from tokenglass.core.requests import Request
from tokenglass.core.steps import Compute, InThread, Steps, StopWhen, Until
from tokenglass.engine.cache.cached_model import reusable
from tokenglass.engine.sight import PictureSight
from tokenglass.text.chat_format import ChatFormat
from tokenglass.text.prompt import prompt_for

UNSETTLED_TOKENS = 2  # the last word may still grow, and so be split differently
# Send cancels the reading a moment before its reply asks for the same picture.
SEND_GRACE_S = 0.5


def settled_prompt(request: Request, chat: ChatFormat, context: int) -> tuple[list[int], int]:
    """Return the tokens that more typing won't change, and where the typed text begins."""
    *earlier, last = request.messages
    typed = max((at for at, part in enumerate(last.parts) if isinstance(part, Text)), default=None)
    other = Message(last.role, (*last.parts[:typed], Text("\N{SNOWMAN}")))
    whole, with_other = (
        list(prompt_for(replace(request, messages=(*earlier, each)), chat, context).token_ids)
        for each in (last, other)
    )
    start = reusable(with_other, whole)
    template_end = reusable(with_other[::-1], whole[::-1])
    return whole[: max(len(whole) - template_end - UNSETTLED_TOKENS, start)], start


def encode_ahead(
    sight: PictureSight,
    token_ids: Sequence[int],
    cancel: CancelFlag,
    is_busy: Callable[[], object],
) -> Steps[None]:
    """Encode the pictures. It yields to a reply, unless that reply waits for the same picture."""

    def should_stop(key: int) -> bool:
        if cancel.is_set() and not sight.is_awaited(key):
            time.sleep(SEND_GRACE_S)
        return bool(cancel.is_set() or is_busy()) and not sight.is_awaited(key)

    while keys := sight.unencoded(token_ids):
        yield Compute()
        try:
            yield InThread(partial(sight.encode, keys[0], StopWhen(partial(should_stop, keys[0]))))
        except Cancelled:
            if cancel.is_set():
                raise
            yield Until(lambda: not is_busy())
