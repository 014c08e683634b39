"""The KV cache of every runner: which tokens it holds, and how it rewinds, is copied and is saved.

Sliding and recurrent layers forget their past, so they go back to a checkpoint. The keys, values
and states themselves are in a Storage, of which each runner has its own kind.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar, cast

from tokenglass.core.errors import GpuFailure
from tokenglass.kernels.layout import Bytes, Floats
from tokenglass.runners.codec import Codec

NEWEST_KEPT = 4  # checkpoints
OLDEST_KEPT = 2  # they follow the system turn, a long file, or the place where prompts part
SLIDING_SLACK = 128  # tokens that a sliding layer keeps beyond its window, for short rewinds

Saved = TypeVar("Saved")
Given = TypeVar("Given", contravariant=True)


@dataclass(frozen=True)
class Snapshot:
    """A cache's contents, in main memory. Nothing writes to its buffers."""

    token_ids: Sequence[int]
    buffers: Sequence[Bytes]
    details: bytes  # what else the cache needs; only it can read them

    @property
    def size(self) -> int:
        return sum(buffer.nbytes for buffer in self.buffers)


class Storage(Protocol[Saved]):
    """Holds the layers' state for one sequence. `length` is always a number of its tokens."""

    @property
    def rewinds_anywhere(self) -> bool: ...

    @property
    def exact_from(self) -> int:
        """The position from which a compressed cache also has its tokens uncompressed."""

    def layer_bytes(self, length: int) -> tuple[int, ...]: ...

    def reserved_bytes(self, checkpoints: Iterable[Saved]) -> int: ...

    def reaches(self, length: int) -> bool:
        """Tell whether it can be cut back to this length."""

    def cut(self, length: int) -> None: ...

    def clear(self) -> None: ...

    def save(self, length: int) -> Saved:
        """Return what `go_back` needs to return to the present length."""

    def go_back(self, saved: Saved, length: int) -> None: ...

    def keys(self, layer: int, positions: range, kv_heads: slice) -> Floats | None: ...

    def copy_from(self, other: Self, length: int) -> None: ...

    def export(self, length: int, checkpoints: dict[int, Saved]) -> tuple[list[Bytes], bytes]:
        """Return buffers and details. They hold nothing of tokens that were cut."""

    def load(self, snapshot: Snapshot) -> dict[int, Saved]:
        """Take on what `export` gave, and return its checkpoints."""


class RecurrentStorage(Protocol[Given]):
    def cut_with_states(self, length: int, saved: Given) -> None:
        """Cut the keys and values back to `length`, and the recurrent states to those saved."""


class KVCache:
    def __init__(self, storage: Storage[Any], codec: Codec | None) -> None:
        self.storage = storage
        self.codec = codec
        self.token_ids: list[int] = []
        self.long_rope = False  # its keys were rotated by LongRoPE's long frequencies
        self.is_lost = False  # the storage lacks the tokens, so the next pass reads them again
        self._checkpoints: dict[int, Any] = {}  # by length
        self._before_pass: dict[int, Any] = {}

    @property
    def length(self) -> int:
        return len(self.token_ids)

    @property
    def layer_bytes(self) -> tuple[int, ...]:
        """The bytes in use, by layer."""
        return self.storage.layer_bytes(0 if self.is_lost else self.length)

    @property
    def reserved_bytes(self) -> int:
        """The bytes in use, those of checkpoints, and those set aside for tokens to come."""
        return self.storage.reserved_bytes((self._checkpoints | self._before_pass).values())

    @property
    def rewinds_anywhere(self) -> bool:
        """False with sliding or recurrent layers, which may go back only to a checkpoint."""
        return self.storage.rewinds_anywhere

    def checkpoint(self) -> None:
        """Make the present length one that `rewind` can return to."""
        if self.length and not (self.rewinds_anywhere or self.is_lost):
            self._checkpoints[self.length] = self.storage.save(self.length)
            for old in sorted(self._checkpoints)[OLDEST_KEPT:-NEWEST_KEPT]:
                del self._checkpoints[old]

    def checkpoint_before_pass(self) -> None:
        """Keep the present state until the next such call: a pass may be a draft, or be stopped."""
        if self.length:
            self._before_pass = {self.length: self.storage.save(self.length)}

    def reach(self, length: int) -> int:
        """Return about how many tokens a copy would keep if it were rewound to `length`."""
        if length >= self.length or self.rewinds_anywhere or self.storage.reaches(length):
            return min(length, self.length)
        return max((at for at in self._checkpoints if at <= length), default=0)

    def rewind(self, length: int) -> int:
        """Keep at most `length` tokens, and return how many were kept."""
        if length < self.length:
            self.cut(length)
        return self.length

    def cut(self, length: int) -> None:
        """Drop the tokens from `length` on, or more. It also mends a broken-off pass."""
        for saved in (self._checkpoints, self._before_pass):
            for later in [at for at in saved if at > length]:
                del saved[later]
        if self.codec:
            length = self.codec.packing.rewind_to(length, self.storage.exact_from)
        usable = self._checkpoints | self._before_pass
        latest = max(usable, default=0)
        if self.is_lost:
            self.is_lost = length > 0
        elif length >= max(latest, 1) and self.storage.reaches(length):
            self.storage.cut(length)
        elif length := latest:
            self.storage.go_back(usable[latest], latest)
        else:
            self.storage.clear()
        del self.token_ids[length:]

    def cut_for_replay(self, length: int, pass_start: int) -> bool:
        """Cut within the last pass, but leave the recurrent states as they were before that pass.

        If it returns True, the caller must add the tokens from `pass_start` on to those states.
        """
        packing = self.codec.packing if self.codec else None
        loses_more = packing and packing.rewind_to(length, self.storage.exact_from) < length
        if loses_more or pass_start not in self._before_pass:
            return False
        storage = cast(RecurrentStorage[Any], self.storage)
        storage.cut_with_states(length, self._before_pass[pass_start])
        del self.token_ids[length:]
        return True

    def move_to(self, storage: Storage[Any]) -> None:
        """Go on in an empty storage, since the GPU that held the old one has failed."""
        self.storage = storage
        self.is_lost = self.length > 0
        self._checkpoints, self._before_pass = {}, {}

    def keys(
        self, layer: int, positions: range | None = None, kv_heads: slice = slice(None)
    ) -> Floats | None:
        """Return a plain cache's [KV heads, tokens, head size]; None if they can't be packed."""
        return self.storage.keys(layer, positions or range(self.length), kv_heads)

    def copy_from(self, other: "KVCache") -> None:
        """Take on the contents of another cache. Each can then go its own way."""
        self.storage.copy_from(other.storage, 0 if other.is_lost else other.length)
        self._take(other.token_ids, other.long_rope, dict(other._checkpoints))
        self.is_lost = other.is_lost

    def snapshot(self) -> Snapshot:
        """Copy the contents to main memory. If they are lost, the snapshot has no tokens."""
        try:
            if not self.is_lost:
                buffers, details = self.storage.export(self.length, self._checkpoints)
                header = json.dumps([type(self.storage).__name__, self.long_rope]).encode()
                return Snapshot(list(self.token_ids), buffers, header + b"\n" + details)
        except GpuFailure:  # the next pass meets it too, and moves to the CPU
            pass
        return Snapshot([], [], b'["", false]\n')

    def restore(self, snapshot: Snapshot) -> None:
        """Take on a snapshot. One from another kind of storage leaves the cache empty."""
        header, _, details = snapshot.details.partition(b"\n")
        kind, long_rope = json.loads(header)
        self.rewind(0)
        try:
            if kind == type(self.storage).__name__:
                own = Snapshot(snapshot.token_ids, snapshot.buffers, details)
                self._take(snapshot.token_ids, long_rope, self.storage.load(own))
        except GpuFailure:
            self.storage.clear()

    def _take(self, token_ids: Sequence[int], long_rope: bool, checkpoints: dict[int, Any]) -> None:
        self.token_ids = list(token_ids)
        self.long_rope = long_rope
        self._checkpoints, self._before_pass = checkpoints, {}
