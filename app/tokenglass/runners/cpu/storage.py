"""Where the CPU runner keeps a sequence's state.

Beams, checkpoints and snapshots share its buffers until one is written to.
"""

import json
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from tokenglass.arch.spec import STATE_VALUE_BYTES, ModelSpec
from tokenglass.core.kv import Packing
from tokenglass.kernels.layout import PAGE, Bytes, Floats, round_up
from tokenglass.runners.cache import Snapshot
from tokenglass.runners.cpu.buffers import FixedSlot, SlotBuffers, on_cache_line
from tokenglass.runners.cpu.paged_layer import PagedLayer


class Contents(NamedTuple):
    """All that a storage holds at one length."""

    exact_from: int
    buffers: Sequence[Sequence[Bytes]]  # by table


def table_numbers(spec: ModelSpec) -> dict[tuple[int, str], int]:
    """Number the slots by layer and name. The table of a layer's keys holds its values too."""
    slots = ((n, slot) for n, layer in enumerate(spec.layers) for slot in layer.state())
    places = ((index, slot.name) for index, slot in slots if slot.name != "values")
    return {place: number for number, place in enumerate(places)}


class PagedStorage:
    def __init__(self, spec: ModelSpec, packing: Packing | None) -> None:
        self.rewinds_anywhere = spec.keeps_every_token
        self._spec = spec
        self._packing = packing
        self._numbers = table_numbers(spec)
        self.tables = np.zeros(len(self._numbers), np.int64)  # addresses, set by `reserve`
        self.clear()

    def clear(self) -> None:
        self._slots = [self._new_slot(*place) for place in self._numbers]
        self.exact_from = 0  # the rings hold the tokens from here on
        self._written_until = self._writable_until = 0
        self._is_shared = False
        self._was_cut = False  # so its free places may hold old tokens
        self._reserved_bytes: int | None = None

    def layer_bytes(self, length: int) -> tuple[int, ...]:
        sizes = [0] * len(self._spec.layers)
        for (layer, _), slot in zip(self._numbers, self._slots, strict=True):
            sizes[layer] += slot.used_bytes(length)
        return tuple(sizes)

    def reserved_bytes(self, checkpoints: Iterable[Contents]) -> int:
        if self._reserved_bytes is None:
            self._reserved_bytes = distinct_bytes([self.contents(), *checkpoints])
        return self._reserved_bytes

    def reserve(self, length: int, end: int) -> None:
        """Get ready for the tokens from `length` up to `end`."""
        self._written_until = end
        if self._packing:
            self.exact_from = max(self.exact_from, end - self._packing.ring)
        if end <= self._writable_until and not self._is_shared:
            return
        for number, slot in enumerate(self._slots):
            if self._is_shared:
                slot.unshare(length)
            slot.prepare(length, end)
            self.tables[number] = slot.table.ctypes.data
        self._writable_until = round_up(end, PAGE)
        self._is_shared = False
        self._reserved_bytes = None

    def reaches(self, length: int) -> bool:
        return all(slot.reaches(length) for slot in self._slots)

    def cut(self, length: int) -> None:
        self.exact_from = min(self.exact_from, length)
        if length // PAGE < self._written_until // PAGE:  # a full page may be another's too
            self._is_shared = True
        self._written_until = length
        if round_up(length, PAGE) != self._writable_until:
            self._writable_until = 0
            for slot in self._slots:
                slot.cut(length)
        self._was_cut = True
        self._reserved_bytes = None

    def cut_with_states(self, length: int, saved: Contents) -> None:
        self.cut(length)
        for slot, buffers in zip(self._slots, saved.buffers, strict=True):
            if isinstance(slot, FixedSlot):
                slot.take(buffers)
        self._is_shared = True

    def contents(self) -> Contents:
        return Contents(self.exact_from, [list(slot.buffers) for slot in self._slots])

    def save(self, length: int) -> Contents:
        """Return contents that nothing will write to."""
        if self._was_cut:  # what was cut may be another chat's text, which must not be saved
            for slot in self._slots:
                slot.clear_free_slots(length, self.exact_from)
            self._was_cut = False
        self._is_shared = True
        self._reserved_bytes = None
        return self.contents()

    def go_back(self, saved: Contents, length: int) -> None:
        for slot, buffers in zip(self._slots, saved.buffers, strict=True):
            slot.take(buffers)
        self.exact_from = saved.exact_from
        self._is_shared = True
        self._was_cut = False
        self._written_until = length
        self._writable_until = 0
        self._reserved_bytes = None

    def keys(self, layer: int, positions: range, kv_heads: slice) -> Floats | None:
        number = self._numbers.get((layer, "keys"))
        found = None if number is None else self._slots[number]
        return found.keys(positions, kv_heads) if isinstance(found, PagedLayer) else None

    def copy_from(self, other: Self, length: int) -> None:
        self.go_back(other.contents(), length)
        self._was_cut = other._was_cut
        for slot in self._slots:  # now, since the other doesn't know that it shares them
            slot.unshare(length)
        self._is_shared = False

    def export(self, length: int, checkpoints: dict[int, Contents]) -> tuple[list[Bytes], bytes]:
        """The details name each buffer by its number, so a shared one is saved once."""
        states = {**checkpoints, -1: self.save(length)}
        buffers = _distinct(states.values())
        numbers = {key: number for number, key in enumerate(buffers)}
        described = [
            (at, each.exact_from, [[numbers[id(b)] for b in slot] for slot in each.buffers])
            for at, each in states.items()
        ]
        return list(buffers.values()), json.dumps(described).encode()

    def load(self, snapshot: Snapshot) -> dict[int, Contents]:
        buffers = [on_cache_line(buffer) for buffer in snapshot.buffers]
        length = len(snapshot.token_ids)
        states = {}
        for at, exact_from, numbers in json.loads(snapshot.details):
            held = [[buffers[number] for number in slot] for slot in numbers]
            pairs = zip(self._slots, held, strict=True)
            if not all(slot.fits(own, length if at < 0 else at) for slot, own in pairs):
                raise ValueError("This snapshot is from another kind of cache.")
            states[at] = Contents(exact_from, held)
        self.go_back(states.pop(-1), length)
        return states

    def _new_slot(self, index: int, name: str) -> SlotBuffers:
        layer = self._spec.layers[index]
        slot = next(each for each in layer.state() if each.name == name)
        if slot.per_token and layer.attention:
            return PagedLayer(layer.attention, self._packing)
        return FixedSlot(STATE_VALUE_BYTES * math.prod(slot.shape))


def _distinct(states: Iterable[Contents]) -> dict[int, Bytes]:
    return {id(buffer): buffer for each in states for slot in each.buffers for buffer in slot}


def distinct_bytes(states: Iterable[Contents]) -> int:
    return sum([buffer.nbytes for buffer in _distinct(states).values()])
