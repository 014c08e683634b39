"""All that the decode loop knows of a model. Every runner passes tests/engine/test_contract.py."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Event as CancelFlag
from typing import Protocol

from tokenglass.arch.rope import Rope
from tokenglass.core.kv import CacheShape
from tokenglass.kernels.layout import Floats
from tokenglass.runners.cache import KVCache
from tokenglass.runners.codec import Codec
from tokenglass.runners.observing import AttentionLayer, Output, Watch

EmbedPictures = Callable[[Sequence[int]], Floats]  # gives a row for each of these tokens


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where a runner's weights are, and in what form."""

    runner: str
    device: str
    device_label: str
    weights: str
    weight_bytes: int
    step_bytes: int  # those that every token reads: not embeddings, and only its own experts
    gpu_weight_bytes: int = 0
    mask_bytes: int = 0  # of working memory, for each token of context
    notes: tuple[str, ...] = ()


class Gpu(Protocol):
    """Measures the GPU that a model runs on."""

    def __hash__(self) -> int: ...

    def free_memory(self) -> int | None: ...

    def peak_memory(self) -> int: ...

    def sweeper(self, size: int, passes: int) -> Callable[[], object]:
        """Return a function that reads `size` bytes of its memory so many times, and waits."""


class Rows(Protocol):
    """Continuations of one cache, side by side. They begin as one row, and never change it."""

    @property
    def held_bytes(self) -> int:
        """The bytes of the rows and of the cache they grow from. Shared ones count once."""

    def select_rows(self, indices: Sequence[int]) -> None:
        """Keep these rows, in this order. A row that is named twice is copied."""

    def forward(self, token_ids: Sequence[int], cancel: CancelFlag) -> Floats:
        """Add a token to each row; return float32 logits [rows, vocabulary]."""


@dataclass(frozen=True)
class Span:
    """The tokens that one sequence adds to its cache in a step."""

    token_ids: Sequence[int]
    cache: KVCache
    logit_rows: int = 1  # how many of the last tokens need their logits: one or more
    states: Floats | None = None  # for a draft head: the model's state before each token
    wants_states: bool = False  # for a draft head to read; only the fast runners have one


class Runner(Protocol):
    placement: Placement
    prefill_chunk: int
    longest_draft: int  # tokens that it can check at little more than the cost of one
    shares_steps: bool  # several spans of one token take one pass, with the logits of each alone
    embed_pictures: EmbedPictures  # the engine sets it if the model has a vision encoder

    @property
    def reads_pictures_whole(self) -> bool:
        """Whether a span that ends inside a picture leaves its tokens to be read again."""

    @property
    def cache_shape(self) -> CacheShape: ...

    @property
    def ropes(self) -> Sequence[Rope | None]:
        """Each layer's RoPE, where that is known."""

    @property
    def attention_layers(self) -> Sequence[AttentionLayer]: ...

    @property
    def gpu(self) -> Gpu | None: ...

    def new_cache(self, codec: Codec | None = None) -> KVCache: ...

    def take_back(self, cache: KVCache, count: int, output: Output) -> None:
        """Drop the last tokens of the pass that gave this output. More may go with them."""

    def fork(self, cache: KVCache) -> Rows: ...

    def forward(
        self, spans: Sequence[Span], cancel: CancelFlag, watch: Watch | None = None
    ) -> Output:
        """Add each span to its cache. Return the logits in the spans' order, and what is watched.

        A watched pass has one span, of at most MOST_OBSERVED tokens, and a plain cache.
        On `cancel` it may raise Cancelled, leaving each cache sound but perhaps shorter.
        """
