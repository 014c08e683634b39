"""What each turn of a chat took from the KV cache, and why not more."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tokenglass.core.events import Stats
from tokenglass.core.units import count_of
from tokenglass.store.records import Chat, ChatMessage, GenerationInfo

ORIGINS = {"memory": "The cache came back from memory.", "disk": "The cache came back from disk."}


class TurnCost(NamedTuple):
    turn: int
    reused: int
    recomputed: int  # the model had read these before
    new: int
    left_out: int
    why: str


def turn_costs(chat: Chat, most: int) -> Iterator[TurnCost]:
    """Yield the costs of the latest turns on show, newest first."""
    replies = [message for message in chat.branch() if message.role == "assistant"]
    for index in reversed(range(len(replies))[-most:]):
        generation = replies[index].generation
        if generation and (stats := generation.stats) and stats.knows_reuse:
            stats = replace(stats, reused_tokens=stats.reused_tokens - stats.ahead_tokens)
            before = _stats(replies[index - 1]) if index else None
            known = _read_before(stats, before)
            if (first := chat.versions(replies[index])[0]) is not replies[index] and _stats(first):
                known = stats.prompt_tokens
            computed = stats.prompt_tokens - stats.reused_tokens
            again = min(max(known - stats.reused_tokens, 0), computed)
            why = " ".join(filter(None, _reasons(generation, stats, before, again)))
            counts = stats.reused_tokens, again, computed - again, stats.left_out_tokens
            yield TurnCost(index + 1, *counts, why)


def _stats(message: ChatMessage) -> Stats | None:
    return message.generation.stats if message.generation else None


def _read_before(stats: Stats, before: Stats | None) -> int:
    if not before:
        return 0
    read = before.prompt_tokens + min(before.reply_tokens, before.decode_steps)
    return read + before.left_out_tokens - stats.left_out_tokens


def _reasons(
    generation: GenerationInfo, stats: Stats, before: Stats | None, again: int
) -> Iterator[str]:
    yield ORIGINS.get(stats.cache_origin, "")
    if stats.remote:
        yield "The server counted these. It doesn't tell why."
    elif generation.settings and not generation.settings[0][1].cache:
        yield "It ran without the cache."
    elif before and stats.left_out_turns != before.left_out_turns:
        yield "Leaving out old messages moved the rest, so they were read again."
    elif stats.reuse == "first" and again:
        yield "No cache of this chat was kept for this model and format."
    elif stats.reuse == "first":
        yield "The chat began here." + (
            " It starts as the last chat did." if stats.reused_tokens > 0 else ""
        )
    elif stats.reuse == "whole":
        yield "All was cached. The last token is read again, to score the next."
    elif stats.reuse == "changed":
        yield f"The text differs from the cached text after token {stats.reused_tokens:,}."
    elif stats.reuse == "rewound":
        yield "A compressed, sliding or recurrent layer had to go back further than the change."
    elif again:
        yield "The cache lacked some of the last reply: it came from beams, or is another version."
    else:
        yield "Only the new text was read."
    if stats.ahead_tokens:
        yield f"The model read {count_of(stats.ahead_tokens, 'token')} while you typed."
    if stats.left_out_turns:
        yield f"The first {count_of(stats.left_out_turns, 'message')} didn't fit the context."
