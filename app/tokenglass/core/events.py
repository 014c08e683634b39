"""What a backend reports. Events hold no tensors, so they can cross threads."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from tokenglass.core.errors import ContextError, PromptError
from tokenglass.core.kv import CacheShape
from tokenglass.core.messages import Document, ToolCall
from tokenglass.core.settings import Decoding
from tokenglass.core.sources import Given
from tokenglass.core.trace import BeamEnding, BeamNode, TokenRecord
from tokenglass.core.units import count_of, format_bytes, format_wait

SHORTEST_REMOTE_S = 0.05  # chunks that arrive in one burst say nothing of the model's speed

FinishReason = Literal["stop", "length", "cancelled"]
Origin = Literal["", "at hand", "memory", "disk"]  # of a chat's cache; empty if it had none
# Why a reply reused as much of it as it did.
# A server gives no reason, and perhaps no count.
Reuse = Literal["first", "continued", "whole", "changed", "rewound", "server", "unknown"]


@dataclass(frozen=True)
class LoadProgress:
    step: str
    done: int = 0
    total: int = 0  # 0 when the length of the step is unknown
    in_bytes: bool = False
    bytes_s: float = 0
    remark: str = ""  # to show in place of the amount

    def __str__(self) -> str:
        return f"{self.step}… {self.amount}".strip()

    @property
    def amount(self) -> str:
        if self.remark:
            return self.remark
        if self.in_bytes:
            parts = [f"{format_bytes(self.done)} of {format_bytes(self.total)}"]
            if self.bytes_s:
                left = format_wait((self.total - self.done) / self.bytes_s)
                parts += [f"{format_bytes(self.bytes_s)}/s", f"about {left} left"]
            return " · ".join(parts)
        return f"{self.done / self.total:.0%}" if self.total else ""


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    id: str  # as other programs name it
    name: str
    source: str = ""  # as the user gave it
    runner: str
    device: str  # cpu, vulkan, cuda, mps or remote; or gpu, for any that llama.cpp uses
    device_label: str
    weights: str = ""
    weight_bytes: int = 0
    gpu_weight_bytes: int = 0
    context: int  # 0 if a server doesn't tell
    longest_context: int = 0  # that it could be loaded with; 0 if that is not up to us
    can_think: bool = False  # reasoning can be switched off
    knows_tools: bool = True  # its template offers them; a server's is assumed to
    why_blind: str = ""  # why it can't take pictures; empty if it can, or a server doesn't tell
    vocabulary: str = ""  # a fingerprint
    cache_shape: CacheShape | None = None
    drafter: str = ""  # the name of what drafts for it
    suggested: dict[str, float] = field(default_factory=dict)  # the model's own decoding settings
    notes: tuple[str, ...] = ()
    endpoint: str = ""  # of the server that it runs on
    neighbours: tuple[str, ...] = ()  # all of that server's models
    lacks: tuple[str, ...] = ()  # decoding settings that the server doesn't take

    @property
    def is_server(self) -> bool:
        """Whether another program runs it, so that its insides can't be seen."""
        return bool(self.endpoint) or self.runner == "llama.cpp"

    @property
    def estimates_tokens(self) -> bool:
        """Whether counts of tokens, and perhaps the context, are only estimates."""
        return self.is_server


@dataclass(frozen=True, kw_only=True)
class Stats:
    """A reply's figures so far. None means not known yet."""

    context: int
    prompt_tokens: int
    reused_tokens: int  # of the prompt, already in the cache
    ahead_tokens: int = 0  # of those, read while the question was being typed
    prefilled_tokens: int = 0  # of the prompt, computed for this reply
    reply_tokens: int = 0
    left_out_turns: int = 0  # the oldest turns, which did not fit the context
    left_out_tokens: int = 0
    reuse: Reuse = "first"
    cache_origin: Origin = ""
    prefill_s: float = 0.0
    decode_s: float = 0.0
    decode_steps: int = 0  # tokens chosen after the first, which prefill pays for
    drafter: str = ""  # the model that made any of the guesses; the rest came from earlier text
    drafted_tokens: int = 0
    accepted_tokens: int = 0  # of those, the ones that the model chose too
    ttft_s: float | None = None
    kv_tokens: int = 0
    kv_bytes: int = 0
    kv_reserved_bytes: int = 0
    kv_layer_bytes: tuple[int, ...] = ()
    kv_format: str = "auto"
    step_bytes: int = 0  # of weights, read in each pass
    bandwidth_bytes_s: float | None = None
    gpu_free_bytes: int | None = None
    seed: int | None = None
    reasoning_cut_at: int | None = None  # the token at which its reasoning was closed for it
    loop_at: int | None = None  # the first token of the loop that ended it
    remote: bool = False  # then the cache is unknown, and so is any count or time that is 0
    estimated: bool = False  # the reply's tokens were counted by the chunks that a server sent
    unsent: str = ""  # the settings that it doesn't take

    @classmethod
    def blank(cls, model: ModelInfo | None = None) -> "Stats":
        """Return the figures of a reply that has not begun."""
        stats = cls(context=model.context if model else 0, prompt_tokens=0, reused_tokens=0)
        is_remote = model and model.is_server
        return replace(stats, remote=True, estimated=True, reuse="unknown") if is_remote else stats

    @property
    def knows_reuse(self) -> bool:
        return self.reuse != "unknown"

    @property
    def drafts_in_words(self) -> str:
        source = f"by {self.drafter}" if self.drafter else "from earlier text"
        drafted = count_of(self.drafted_tokens, "token")
        return f"Drafted {source}: {drafted}, of which {self.accepted_tokens:,} kept"

    @property
    def is_context_full(self) -> bool:
        return 0 < self.context <= self.prompt_tokens + self.reply_tokens

    @property
    def prefill_tok_s(self) -> float | None:
        return (self.prefilled_tokens / self.prefill_s or None) if self.prefill_s else None

    @property
    def decode_tok_s(self) -> float | None:
        is_timed = self.decode_s > SHORTEST_REMOTE_S * self.remote
        return self.decode_steps / self.decode_s if is_timed else None

    @property
    def bandwidth_share(self) -> float | None:
        """Each pass reads the weights and the cache once; an accepted draft needs no pass.

        Unknown for beams and without the cache, where the cache doesn't grow with the reply.
        """
        if not (self.decode_s and self.bandwidth_bytes_s and self.kv_tokens > self.prompt_tokens):
            return None
        cache = self.kv_bytes * (self.prompt_tokens + self.kv_tokens) / (2 * self.kv_tokens)
        read = (self.decode_steps - self.accepted_tokens) * (self.step_bytes + cache)
        return read / self.decode_s / self.bandwidth_bytes_s


@dataclass(frozen=True, kw_only=True)
class Speeds:
    """What a benchmark found."""

    prefill_tok_s: float
    ttft_s: float
    decode_tok_s: float
    bytes_a_token: int  # of weights and cache, read in each decode step
    bandwidth_bytes_s: float
    kv_bytes: int
    peak_memory_bytes: int
    peak_gpu_bytes: int | None

    @property
    def bandwidth_share(self) -> float:
        return self.decode_tok_s * self.bytes_a_token / self.bandwidth_bytes_s


@dataclass(frozen=True, kw_only=True)
class Compression:
    """What one KV format saved and cost on some tokens."""

    kv: str
    tokens: int
    compared: int  # predictions, at the end of the tokens
    plain_bytes: int
    packed_bytes: int
    mean_kl: float  # in nats, from the predictions with a plain cache
    same_best: float  # the share of predictions whose likeliest token stayed


@dataclass(frozen=True)
class Progress:
    """How far a job is with anything but tokens: loading, documents, pictures or sources."""

    request_id: str
    progress: LoadProgress


def on_progress(report: Callable[[LoadProgress], object]) -> "Callable[[Event], object]":
    """Make a listener that hears only of progress."""
    return lambda event: isinstance(event, Progress) and report(event.progress)


@dataclass(frozen=True)
class DocumentsGiven:
    request_id: str
    given: Given
    kept: tuple[Document, ...] = ()  # linked files that it names, which the reply keeps


@dataclass(frozen=True)
class PromptTokens:
    request_id: str
    token_ids: tuple[int, ...]
    pieces: tuple[bytes, ...]
    prefix: tuple[tuple[int, bytes], ...]  # the tokens that the reply begins with, and their bytes


@dataclass(frozen=True)
class PromptChanged:
    """A call's prompt leaves the earlier call that is most like it, so the rest is read anew."""

    request_id: str
    at: int  # in tokens
    before: str  # the end of what they share
    was: str
    now: str


@dataclass(frozen=True)
class PrefillProgress:
    request_id: str
    stats: Stats


class Logprob(NamedTuple):
    piece: bytes
    value: float  # before any setting


@dataclass(frozen=True)
class Token:
    """One token, and the text it releases: none while a character or stop text is unfinished."""

    request_id: str
    token_id: int | None  # None for a stop token, a server's, and text that no new token brings
    text: str
    reasoning: str
    stats: Stats
    record: TokenRecord | None = None
    logprobs: tuple[Logprob, ...] = ()  # its own, and then the request's top_logprobs
    calls: tuple[ToolCall, ...] = ()  # those that it completes
    is_calling: bool = False  # a call is being written


def joined(text: str, reasoning: str, token: Token) -> tuple[str, str]:
    """Add a token to a reply's text and reasoning."""
    added = token.text
    if token.stats.remote:
        # A server's text can turn out to have been reasoning. It then comes again as such.
        if token.reasoning and not reasoning and token.reasoning.startswith(text):
            text = ""
        if (reasoning or token.reasoning) and not text:
            added = added.lstrip()
    return text + added, reasoning + token.reasoning


def written(tokens: Iterable[Token]) -> tuple[str, str]:
    """Return the text and the reasoning of a reply."""
    text = reasoning = ""
    for token in tokens:
        text, reasoning = joined(text, reasoning, token)
    return text, reasoning


@dataclass(frozen=True)
class BeamStep:
    """A step of beam search. The text is all of the leading beam's beyond the tokens sent."""

    request_id: str
    nodes: tuple[BeamNode, ...]  # the new ones, best first
    endings: tuple[BeamEnding, ...]
    text: str
    reasoning: str
    stats: Stats


@dataclass(frozen=True)
class Adjusted:
    """The tokens after this event are chosen with these settings."""

    request_id: str
    decoding: Decoding


@dataclass(frozen=True)
class Finished:
    request_id: str
    reason: FinishReason
    stats: Stats | None  # None if cancelled before it began
    stop_text: str = ""  # if that is what ended it


@dataclass(frozen=True)
class Failed:
    request_id: str
    message: str
    refused: bool = False  # the prompt itself is the problem
    too_long: bool = False  # for the context

    @classmethod
    def refusal(cls, request_id: str, error: PromptError) -> "Failed":
        return cls(request_id, str(error), refused=True, too_long=isinstance(error, ContextError))


Event = (
    Progress
    | DocumentsGiven
    | PromptTokens
    | PromptChanged
    | PrefillProgress
    | Token
    | BeamStep
    | Adjusted
    | Finished
    | Failed
)
