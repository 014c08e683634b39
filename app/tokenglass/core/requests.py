"""What a backend is asked."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field

from tokenglass.core.settings import Decoding

ROLES = ("system", "user", "assistant")
MAX_MESSAGE_CHARACTERS = 1_000_000


def new_id() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True)
class Turn:
    role: str
    content: str


@dataclass(frozen=True)
class Prompt:
    token_ids: Sequence[int]
    left_out_turns: int = 0  # the oldest, which did not fit the context
    left_out_tokens: int = 0


@dataclass
class Request:
    turns: tuple[Turn, ...]
    # Read again for every token: another thread may replace it in mid-reply.
    decoding: Decoding = field(default_factory=Decoding)
    id: str = field(default_factory=new_id)
    chat_id: str = ""  # under which its KV cache is kept
    traced: bool = False  # report the prompt's tokens, and a note of each choice
    # To take up an earlier reply: its prompt, in place of the turns, and how it is to begin.
    prompt: Prompt | None = None
    begun: Sequence[int] = ()
    next_token: int | None = None
    opening: tuple[str, str] = ("", "")  # text and reasoning to go on from, for want of tokens
