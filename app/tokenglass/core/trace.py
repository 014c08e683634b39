"""The record of a reply, token by token. It can be read without the model."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

SINGLE_RANKS = 128
SORTED_RANKS = 2048
MIN_LOGPROB = -9999.0  # JSON has no infinity, and OpenAI writes this
NO_ID = -1  # not every server tells


class Candidate(NamedTuple):
    token_id: int
    piece: bytes  # UTF-8, though perhaps only part of a character
    score: float  # the logit
    seen: bool  # in the text before it, so the repetition penalty applies


class Ranking(NamedTuple):
    """The scores of many tokens, best first: the mean of each of `rank_groups`, as float32."""

    tokens: int
    means: bytes


NO_RANKING = Ranking(0, b"")


@lru_cache(8)
def rank_groups(tokens: int) -> tuple[int, ...]:
    """Return the rank at which each group begins. Groups grow, since low scores change slowly."""
    starts = []
    rank = 0
    while rank < tokens:
        starts.append(rank)
        rank += 1 if rank < SINGLE_RANKS else rank // 8 if rank < SORTED_RANKS else rank
    return tuple(starts)


class Removed(NamedTuple):
    """What a grammar took out of one choice."""

    kept_probability: float  # that the model gave to the tokens which remain
    tokens: int
    likeliest: tuple[tuple[bytes, float], ...]  # each with its probability


class TokenRecord(NamedTuple):
    """One choice of a token. The two rankings together cover the tokens that were allowed.

    A server's record has no rankings, and its scores are log probabilities.
    """

    candidates: tuple[Candidate, ...]  # best first
    choice: int  # among them
    probability: float  # of the chosen token among the best few dozen, before any setting
    seconds: float
    seen: Ranking
    unseen: Ranking
    removed: Removed | None = None

    @property
    def chosen(self) -> Candidate:
        return self.candidates[self.choice]

    @property
    def is_ranked(self) -> bool:
        return bool(self.seen.tokens or self.unseen.tokens)


class BeamNode(NamedTuple):
    """A token of a beam. A node's number is its place in the trace."""

    parent: int | None
    step: int
    piece: bytes
    logprob: float  # the sum over the beam's tokens up to here
    ends: bool
    record: TokenRecord | None


class BeamEnding(NamedTuple):
    node: int
    score: float  # after the length penalty
    reason: Literal["stop", "length"]
    text: str
    reasoning: str


@dataclass(kw_only=True)
class Trace:
    vocabulary: str  # token ids mean the same only to a model with this one; a server has none
    prompt_ids: tuple[int, ...] = ()
    prompt_pieces: tuple[bytes, ...] = ()
    prefix: tuple[tuple[int, bytes], ...] = ()  # tokens that the reply was given to begin with
    tokens: list[TokenRecord] = field(default_factory=list)  # a stop token too
    # The places of the tokens that needed no pass of their own, since a draft was right.
    drafted: list[int] = field(default_factory=list)
    beams: list[BeamNode] = field(default_factory=list)
    endings: tuple[BeamEnding, ...] = ()  # best first

    def reply_ids(self) -> list[int]:
        return [given for given, _ in self.prefix] + [
            record.chosen.token_id for record in self.tokens
        ]

    def path_to(self, node: int | None) -> list[int]:
        path = []
        while node is not None:
            path.append(node)
            node = self.beams[node].parent
        return path[::-1]
