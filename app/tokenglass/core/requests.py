"""What a backend is asked."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tokenglass.core.messages import Message
from tokenglass.core.settings import Decoding
from tokenglass.core.sources import Given
from tokenglass.core.steps import Priority
from tokenglass.core.tools import Schema, ToolOffer


def new_id() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True)
class Prompt:
    token_ids: Sequence[int]
    left_out_turns: int = 0  # the oldest, which did not fit the context
    left_out_tokens: int = 0


@dataclass(frozen=True)
class Request:
    messages: tuple[Message, ...]
    decoding: Decoding = field(default_factory=Decoding)  # Channel.adjust changes it in mid-reply
    id: str = field(default_factory=new_id)
    chat_id: str = ""  # under which its KV cache is kept
    priority: Priority = Priority.USER  # an API call shares no cache with the user's chats
    scratch: bool = False  # it runs in a cache that is thrown away, so no chat loses its own
    temporary: bool = False  # nothing of it may reach the disk; it has no chat_id
    traced: bool = False  # report the prompt's tokens, and a record of each choice
    # Report each token's log probability, with those of this many of the likeliest.
    top_logprobs: int | None = None
    logit_bias: Mapping[int, float] = field(default_factory=dict)  # added to logits, by token id
    penalty_window: int | None = None  # the latest tokens that the repetition penalty counts
    offer: ToolOffer = field(default_factory=ToolOffer)
    schema: Schema | None = None  # the answer is JSON that fits it
    grammar: str = ""  # Lark rules, of which the answer fits `answer`; a server doesn't get them
    # What earlier replies were given of the chat's documents, by their places among the messages.
    given: Mapping[int, Given] = field(default_factory=dict)
    may_leave_out_pictures: bool = False  # if the model can't see
    read_all: bool = False  # the model reads the documents whole, however long that takes
    allow_truncation: bool = True  # leave out the oldest messages of a chat that doesn't fit
    raw_prompt: str | Sequence[int] | None = None  # in place of messages; it gets no template

    # To take up an earlier reply: its prompt, in place of the messages, and how it is to begin.
    prompt: Prompt | None = None
    prefix_tokens: Sequence[int] = ()
    next_token: int | None = None
    prefix_text: tuple[str, str] = ("", "")  # text and reasoning, where the tokens are not known

    def followed_by(self, message: Message, given: Given | None) -> "Request":
        """Return the request for the reply after `message`, which was this one's."""
        afresh = replace(self, prompt=None, prefix_tokens=(), next_token=None, prefix_text=("", ""))
        latest = {len(self.messages): given} if given else {}
        return replace(afresh, messages=(*self.messages, message), given={**self.given, **latest})


def reply_budget(context: int, reply_limit: int) -> int:
    """Return the tokens that a prompt may take, to leave room for the reply."""
    return context - min(reply_limit, context // 4)
