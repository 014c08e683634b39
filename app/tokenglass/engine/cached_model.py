"""A runner with its KV cache."""

from collections.abc import Sequence
from threading import Event as CancelFlag
from typing import Any

import torch

from tokenglass.core.errors import Cancelled
from tokenglass.engine.runner import Runner


class CachedModel:
    """A runner, its KV cache, and the tokens that are in that cache."""

    def __init__(self, runner: Runner[Any]) -> None:
        self.runner = runner
        self.clear()

    def clear(self) -> None:
        self.cache = self.runner.new_cache()
        self.token_ids: list[int] = []

    def reuse(self, prompt_ids: Sequence[int]) -> int:
        """Keep the cached tokens that start the prompt. Its last is read again, for the logits."""
        shared = 0
        for cached, wanted in zip(self.token_ids, prompt_ids[:-1], strict=False):
            if cached != wanted:
                break
            shared += 1
        self.rewind(shared)
        return len(self.token_ids)

    def rewind(self, length: int) -> None:
        del self.token_ids[self.cache.rewind(length) :]

    def read(self, token_ids: Sequence[int], cancel: CancelFlag, rows: int = 1) -> torch.Tensor:
        """One forward pass; returns the logits that follow each of the last `rows` tokens."""
        if cancel.is_set():
            raise Cancelled
        self.token_ids += token_ids
        try:
            return self.runner.forward(token_ids, self.cache, cancel, rows)
        finally:
            del self.token_ids[self.cache.length :]
