"""What a backend is asked."""

import uuid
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


@dataclass
class Request:
    turns: tuple[Turn, ...]
    # Read again for every token: another thread may replace it in mid-reply.
    decoding: Decoding = field(default_factory=Decoding)
    id: str = field(default_factory=new_id)
