"""The records that tell each kernel what to do. A program's table has one in each row.

An address is given as an array, or as None for 0. A stride counts the floats from row to row.
"""

import struct
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Address = NDArray[Any] | None


class Activation(IntEnum):
    SILU = 1
    GELU = 2
    CLAMPED = 3
    SIGMOID = 4
    CAPPED = 5
    TANH = 6


class Header(NamedTuple):
    """Every row begins with this."""

    kind: int
    first_task: int
    tasks: int
    after: int  # the number of tasks that must have ended before its own begin


class Embed(NamedTuple):
    token_ids: Address
    weights: Address
    target: Address
    rows: int
    stride: int
    bits: int
    block_bytes: int
    scale: float


class Normalise(NamedTuple):
    source: Address
    weights: Address
    target: Address
    rows: int
    stride: int
    width: int
    epsilon: float
    adds: bool  # to the target, in place of replacing it


class LayerNorm(NamedTuple):
    source: Address
    weights: Address
    bias: Address
    target: Address
    rows: int
    stride: int
    width: int
    epsilon: float


class Clip(NamedTuple):
    weights: Address
    target: Address
    rows: int
    stride: int
    width: int
    run: int
    longest: float


class AttendDepth(NamedTuple):
    sources: Address  # their addresses
    query: Address
    target: Address
    source_count: int
    rows: int
    stride: int
    width: int


class Quantise(NamedTuple):
    source: Address
    target: Address
    rows: int
    stride: int
    terms: int


class Add(NamedTuple):
    source: Address
    target: Address
    vectors: int
    scale: float


class CopyColumns(NamedTuple):
    source: Address
    target: Address
    rows: int
    stride: int
    target_stride: int


class Rescale(NamedTuple):
    target: Address
    vectors: int
    scale: float
    limit: float


class Gate(NamedTuple):
    gates: Address
    ups: Address
    target: Address
    rows: int
    stride: int
    up_stride: int
    activation: Activation
    slope: float
    limit: float
    up_limit: float


class GateHeads(NamedTuple):
    scores: Address
    target: Address
    rows: int
    stride: int
    score_stride: int
    heads: int
    head_size: int


class Multiply(NamedTuple):
    source: Address  # quantised rows
    weights: Address
    bias: Address
    groups: Address  # which rows are which expert's
    target: Address
    rows: int
    terms: int
    stride: int
    tiles: int
    blocks: int
    bits: int
    block_bytes: int
    adds: bool
    scale: float


class MultiplyFloats(NamedTuple):
    source: Address
    weights: Address
    bias: Address
    target: Address
    rows: int
    stride: int
    width: int
    outputs: int


class Attend(NamedTuple):
    """It serves all stages of a layer's attention."""

    context: Address
    table: int  # the number of the layer's table of pages
    batched: bool
    rows: int
    first_row: int  # of the step's rows, if it skips some
    projected: Address  # the queries as they come
    keys: Address
    values: Address
    queries: Address  # rotated and scaled
    partials: Address
    target: Address
    stride: int
    key_stride: int
    heads: int
    kv_heads: int
    head_size: int
    splits: int
    window: int
    rotary_dim: int
    page_bytes: int
    scale: float
    epsilon: float
    query_weights: Address
    key_weights: Address
    value_weights: Address
    sinks: Address
    keys_as_values: bool
    bidirectional: bool  # within a picture
    position_factors: Address = None
    positions_per_factor: int = 0
    last_factor: int = 0
    # For a relative bias:
    sink_stride: int = 0
    relative: Address = None
    relative_stride: int = 0
    relative_size: int = 0
    biases: Address = None  # as `by_nearness` arranges them
    extent: int = 0
    # For a compressed cache:
    bits: int = 0
    latest: int = 0
    levels: Address = None
    means: Address = None
    rotation: Address = None
    expanded: Address = None


class Convolve(NamedTuple):
    context: Address
    table: int
    batched: bool
    weights: Address
    bias: Address
    before: Address
    after_gates: Address
    target: Address
    rows: int
    stride: int
    channels: int
    taps: int
    silu: bool
    own_taps: Address = None
    own_stride: int = 0
    parts: int = 0  # of the channels, which each have their own taps


class DeltaRule(NamedTuple):
    context: Address
    table: int
    batched: bool
    qkv: Address
    gates: Address
    betas: Address  # before their sigmoid
    steps: Address  # before their offset and softplus
    step_offsets: Address
    rates: Address
    norm_weights: Address
    target: Address
    rows: int
    stride: int
    qkv_stride: int
    head_stride: int  # of the betas and the steps
    value_heads: int
    key_heads: int
    key_size: int
    value_size: int
    epsilon: float


class ChooseExperts(NamedTuple):
    scores: Address
    choice_bias: Address
    expert_scales: Address
    routes: Address
    weights: Address
    rows: int
    stride: int
    experts: int
    active: int
    sigmoid: bool
    normalises: bool
    scale: float


class GroupRows(NamedTuple):
    routes: Address
    groups: Address
    counts: Address
    rows: int
    experts: int
    active: int


class CopyToSlots(NamedTuple):
    source: Address
    routes: Address
    target: Address
    rows: int
    row_bytes: int
    active: int


class MixExperts(NamedTuple):
    source: Address
    routes: Address
    weights: Address
    target: Address
    rows: int
    stride: int
    active: int
    adds: bool
    scale: float


class Pack(NamedTuple):
    source: Address
    importance: Address
    order: Address
    feedback: Address
    grids: Address
    errors: Address
    target: Address
    grid_count: int
    tiles: int
    blocks: int
    bits: int
    block_bytes: int


class ReadThrough(NamedTuple):
    source: Address
    target: Address
    rows: int
    width: int
    ahead: int  # the floats by which it prefetches


ROW_BYTES = 8 * (len(Header._fields) + len(Attend._fields))  # the longest record's


@cache
def layout(record: type) -> np.dtype[Any]:
    """Return the type of a row that holds this record. Each field takes 8 bytes."""
    fields = Header.__annotations__ | record.__annotations__
    formats = [np.float32 if kind is float else np.int64 for kind in fields.values()]
    offsets = list(range(0, 8 * len(fields), 8))
    return np.dtype(
        {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": ROW_BYTES}
    )


@cache
def _packer(record: type) -> struct.Struct:
    kinds = (Header.__annotations__ | record.__annotations__).values()
    return struct.Struct("=" + "".join("f4x" if kind is float else "q" for kind in kinds))


def as_row(header: Header, record: tuple[Any, ...]) -> bytes:
    values = (each.ctypes.data if isinstance(each, np.ndarray) else each or 0 for each in record)
    return _packer(type(record)).pack(*header, *values).ljust(ROW_BYTES, b"\0")
