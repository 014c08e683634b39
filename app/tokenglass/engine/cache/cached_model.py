"""A runner with its KV cache."""

from collections.abc import Sequence
from threading import Event as CancelFlag

from tokenglass.core.errors import Cancelled
from tokenglass.core.events import Origin, Reuse
from tokenglass.kernels.layout import Floats
from tokenglass.runners.base import Runner, Span
from tokenglass.runners.codec import Codec


def reusable(cached_ids: Sequence[int], prompt_ids: Sequence[int]) -> int:
    """Count the cached tokens that start the prompt. Its last is read again, for the logits."""
    shared = 0
    for cached, wanted in zip(cached_ids, prompt_ids[:-1], strict=False):
        if cached != wanted:
            break
        shared += 1
    return shared


class CachedModel:
    def __init__(self, runner: Runner, codec: Codec | None = None) -> None:
        self.runner = runner
        self.codec = codec
        self.clear()

    @property
    def token_ids(self) -> list[int]:
        return self.cache.token_ids

    def clear(self) -> None:
        self.cache = self.runner.new_cache(self.codec)
        self.unsent_from: int | None = None  # where the tokens begin that were only read ahead
        self.unsent_reuse: tuple[Reuse, Origin] = "first", ""  # as things stood before them

    def drop_unsent(self) -> None:
        """The user may never send them, so they must not be saved."""
        if self.unsent_from is not None:
            self.rewind(self.unsent_from)
            self.unsent_from = None

    def rewind(self, length: int) -> None:
        self.cache.rewind(length)

    def read(self, token_ids: Sequence[int], cancel: CancelFlag) -> Floats:
        """Run one forward pass, and return the logits after the last token, as one row."""
        if cancel.is_set():
            raise Cancelled
        return self.runner.forward([Span(token_ids, self.cache)], cancel).logits
