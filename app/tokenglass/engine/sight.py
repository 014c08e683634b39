"""Gives pictures their token ids, and those tokens their embeddings."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from threading import Event as CancelFlag
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from tokenglass.core.errors import ModelError, PromptError
from tokenglass.core.messages import Picture
from tokenglass.core.picture_tokens import GRID, picture_key, picture_token, place_of
from tokenglass.kernels.layout import Floats

if TYPE_CHECKING:
    from tokenglass.runners.transformers.vision import Layout, Vision

MOST_KNOWN = 256  # pictures
MOST_ENCODED_BYTES = 256 * 2**20


class PictureSight:
    """The processor and the encoder are loaded when first needed, since they need torch.

    Any thread may use it. A picture that is known and encoded never waits for another.
    """

    def __init__(self, open_vision: Callable[[], "Vision"], needs_plain_cache: bool) -> None:
        self._open_vision = open_vision
        self.needs_plain_cache = needs_plain_cache
        # Both are by the picture's key.
        self._known: OrderedDict[int, tuple[Picture, Layout]] = OrderedDict()
        self._encoded: dict[int, Floats] = {}
        self._awaited: Counter[int] = Counter()  # by replies, likewise
        self._laying_out, self._encoding = Lock(), Lock()

    @property
    def placeholder(self) -> str:
        return self._vision.placeholder

    @property
    def token_id(self) -> int:
        return self._vision.token_id

    def expansion(self, picture: Picture) -> str:
        return self._layout(picture).expansion

    def token_ids(self, picture: Picture) -> list[int]:
        _, count, columns = self._layout(picture)
        key = picture_key(picture)
        return [picture_token(key, *divmod(place, columns)) for place in range(count)]

    def know(self, pictures: Iterable[Picture]) -> None:
        """Get ready for tokens that an earlier prompt gave these pictures."""
        for picture in pictures:
            self._layout(picture)

    @contextmanager
    def awaiting(self, pictures: Iterable[Picture]) -> Iterator[None]:
        keys = Counter(map(picture_key, pictures))
        self._awaited += keys
        try:
            yield
        finally:
            self._awaited -= keys

    def is_awaited(self, key: int) -> bool:
        return key in self._awaited

    def unencoded(self, token_ids: Sequence[int]) -> list[int]:
        """List the keys of the pictures among these tokens that the encoder has yet to see."""
        keys = dict.fromkeys(place_of(token_id)[0] for token_id in token_ids if token_id < 0)
        return [key for key in keys if key not in self._encoded]

    def encode(self, key: int, cancel: CancelFlag) -> Floats:
        if (rows := self._encoded.get(key)) is not None:
            return rows
        with self._encoding:
            if (rows := self._encoded.get(key)) is not None:  # another reply had the same picture
                return rows
            if key not in self._known:
                raise ModelError("A picture of this reply's prompt is missing. Regenerate it.")
            picture, layout = self._known[key]
            rows = self._vision.encode(picture, cancel)
            if len(rows) != layout.tokens:
                raise ModelError("The model's processor and its vision encoder don't fit together.")
            while sum(each.nbytes for each in self._encoded.values()) > MOST_ENCODED_BYTES:
                del self._encoded[next(iter(self._encoded))]
            self._encoded[key] = rows
        return rows

    def embed(self, token_ids: Sequence[int]) -> Floats:
        found = []
        for key, places in groupby(map(place_of, token_ids), lambda place: place[0]):
            rows = self.encode(key, CancelFlag())
            columns = self._known[key][1].columns
            found.append(rows[[row * columns + column for _, row, column in places]])
        return np.concatenate(found)

    @cached_property
    def _vision(self) -> "Vision":
        return self._open_vision()

    def _layout(self, picture: Picture) -> "Layout":
        key = picture_key(picture)
        if key not in self._known:
            with self._laying_out:
                layout = self._vision.layout(picture)
            if layout.columns > GRID or layout.tokens > GRID * layout.columns:
                raise PromptError(f"{picture.name} would take {layout.tokens:,} tokens. Shrink it.")
            self._known[key] = picture, layout
            if len(self._known) > MOST_KNOWN:
                self._known.popitem(last=False)
        self._known.move_to_end(key)
        return self._known[key][1]
