"""Asks the model for a chat's title."""

import re

from tokenglass.backends.side_requests import tokens_for
from tokenglass.core.backend import Backend, Channel
from tokenglass.core.messages import Message
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding
from tokenglass.core.steps import Steps
from tokenglass.store.records import TITLE_LENGTH

QUESTION_CHARACTERS = 500
INSTRUCTION = "Write a title of 2 to 5 words for this message, in its language.\n\nMessage: {}"
# Without examples, a small model answers the message instead.
EXAMPLES = (
    ("my sourdough never rises, what am i doing wrong?", "Sourdough that won't rise"),
    ("Wie sortiere ich in Java eine Liste nach Datum?", "Java-Liste nach Datum sortieren"),
    ("Plan three days in Lisbon for me, on a small budget.", "Cheap Lisbon trip"),
)
OPENING = "Title:"
DECODING = Decoding(greedy=True, max_tokens=20, stop=("\n",), thinking=False)
MOST_WORDS = 9
WRAPPING = "\"'`*#“”„«»「」. "


def write_title(question: str, backend: Backend, channel: Channel) -> Steps[str]:
    """Return an empty title if the model wrote none that will do."""
    messages = []
    for asked, title in EXAMPLES:
        messages.append(Message.of("user", INSTRUCTION.format(asked)))
        messages.append(Message.of("assistant", f"{OPENING} {title}"))
    messages.append(Message.of("user", INSTRUCTION.format(question[:QUESTION_CHARACTERS])))
    request = Request(tuple(messages), DECODING, scratch=True, prefix_text=(OPENING, ""))
    tokens = yield from tokens_for(request, backend, channel)
    if not tokens or tokens[-1].stats.reply_tokens >= DECODING.max_tokens:
        return ""
    return tidy_title("".join(token.text for token in tokens).removeprefix(OPENING), question)


def tidy_title(written: str, question: str) -> str:
    title = " ".join(written.split()).strip(WRAPPING)
    is_short = len(title) <= TITLE_LENGTH and len(title.split()) <= MOST_WORDS
    return title if is_short and title.isprintable() and _is_about(title, question) else ""


def _is_about(title: str, question: str) -> bool:
    """Tell whether they share the start of a word. A weak model copies an example instead."""
    asked = question.casefold()
    words = re.findall(r"[a-z]{3,}|[^\W\d_a-z]{2}", title.casefold())
    return any(word[:5] in asked for word in words if word not in ("the", "and", "for", "that"))
