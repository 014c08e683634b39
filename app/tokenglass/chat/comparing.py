"""Finds where two versions of a reply part."""

from bisect import bisect_right
from itertools import accumulate, takewhile
from operator import eq
from typing import NamedTuple

from tokenglass.core.trace import TokenRecord, Trace
from tokenglass.store.records import ChatMessage


class Piece(NamedTuple):
    """A token, or a word of a reply that has no record of its tokens."""

    text: bytes
    probability: float | None


def written_records(reply: ChatMessage, trace: Trace) -> list[TokenRecord]:
    """List a reply's records, without that of its stop token."""
    generation = reply.generation
    if generation and generation.stats and generation.status == "stop" and trace.vocabulary:
        return trace.tokens[: (generation.taken_tokens or 0) + generation.stats.reply_tokens]
    return trace.tokens


def pieces_of(message: ChatMessage, trace: Trace | None) -> list[Piece]:
    """List a message's tokens without the stop token, or its words if it has no trace."""
    if not (trace and trace.tokens):
        words = (message.reasoning + message.text).split(" ")
        spaced = [words[0], *(f" {word}" for word in words[1:])]
        return [Piece(word.encode(), None) for word in spaced if word]
    records = written_records(message, trace)
    written = [Piece(record.chosen.piece, record.probability) for record in records]
    return [*(Piece(text, None) for _, text in trace.prefix), *written]


def parting(one: list[Piece], other: list[Piece]) -> tuple[int, int] | None:
    """Return the place in each of the first piece that differs; None if the texts are the same.

    It compares text, so the two may come from different tokenizers. A place past the last piece
    means that the reply ends there.
    """
    texts = [b"".join(piece.text for piece in pieces) for pieces in (one, other)]
    if texts[0] == texts[1]:
        return None
    shared = sum(1 for _ in takewhile(bool, map(eq, *texts)))
    ends = [list(accumulate(len(piece.text) for piece in pieces)) for pieces in (one, other)]
    # "The" against "These" parts at those tokens, and not at the one after "The".
    common_ends = {0, *ends[0]} & {0, *ends[1]}
    start = max(end for end in common_ends if end <= shared)
    return bisect_right(ends[0], start), bisect_right(ends[1], start)
