"""A mixture of experts. Tokens are grouped by expert, so each chosen expert is read once a step."""

from tokenglass.kernels.cpu.compiling import kernel
from tokenglass.kernels.cpu.constants import FIRST_GROUP, GROUP_FIELDS, GROUPS, LANES
from tokenglass.kernels.cpu.matrices import multiply_tile
from tokenglass.kernels.cpu.program import Operation
from tokenglass.kernels.cpu.rowwise import share, sigmoid
from tokenglass.kernels.cpu.vectors import (
    Pointer,
    addresses,
    at,
    exp,
    floats,
    fma,
    if_less,
    integers,
    lane_numbers,
    larger,
    largest,
    load,
    scratch,
    splat,
    store,
    total,
)
from tokenglass.kernels.layout import TILE

TAKEN = -1e30  # in place of a score


@kernel
def score_experts(op: Operation, logits: Pointer, weights: Pointer, ranks: Pointer) -> None:
    """Work out each expert's weight, and the number by which it is chosen."""
    highest = splat(TAKEN)
    for i in range(0, op.experts, LANES):
        store(ranks, i, if_less(lane_numbers() + i, op.experts, load(logits, i), TAKEN))
        highest = larger(highest, load(ranks, i))
    highest = splat(largest(highest))
    sums = splat(0.0)
    for i in range(0, op.experts, LANES):
        if op.sigmoid:
            store(weights, i, sigmoid(load(ranks, i)))
        else:
            store(weights, i, exp(load(ranks, i) - highest))
            sums += load(weights, i)
    for i in range(0, op.experts, LANES):
        if not op.sigmoid:
            store(weights, i, load(weights, i) / total(sums))
        if op.choice_bias:
            store(ranks, i, load(weights, i) + load(floats(op.choice_bias), i))


@kernel
def choose_experts(op: Operation, task: int) -> None:
    """For each row, write its `active` experts to `routes`, and their weights."""
    weights = scratch()
    ranks = scratch()
    for row in share(op.rows, op, task):
        score_experts(op, at(floats(op.scores), row * op.stride), weights, ranks)
        chosen = at(integers(op.routes), row * op.active)
        out = at(floats(op.weights), row * op.active)
        chosen_weight = 1e-20
        for rank in range(op.active):
            best = 0
            for expert in range(1, op.experts):
                if ranks[expert] > ranks[best]:
                    best = expert
            ranks[best] = TAKEN
            chosen[rank] = best
            out[rank] = weights[best]
            chosen_weight += weights[best]
        for rank in range(op.active):
            factor = op.scale / chosen_weight if op.normalises else op.scale
            out[rank] *= factor * floats(op.expert_scales)[chosen[rank]]


@kernel
def group_rows(op: Operation, task: int) -> None:
    """Give each choice in `routes` a slot in its place, and describe the groups."""
    choices = integers(op.routes)
    groups = integers(op.groups)
    next_slots = integers(op.counts)
    for expert in range(op.experts):
        next_slots[expert] = 0
    for choice in range(op.rows * op.active):
        next_slots[choices[choice]] += 1
    groups[GROUPS] = slot = 0
    for expert in range(op.experts):
        count = next_slots[expert]
        if count:
            group = at(groups, FIRST_GROUP + GROUP_FIELDS * groups[GROUPS])
            group[0], group[1], group[2] = expert, slot, count
            groups[GROUPS] += 1
        next_slots[expert] = slot
        slot += count
    for choice in range(op.rows * op.active):
        expert = choices[choice]
        choices[choice] = next_slots[expert]
        next_slots[expert] += 1


@kernel
def copy_to_slots(op: Operation, task: int) -> None:
    """Copy each quantised row to its slots."""
    for row in share(op.rows, op, task):
        x = addresses(op.source + row * op.row_bytes)
        for rank in range(op.active):
            out = addresses(op.target + integers(op.routes)[row * op.active + rank] * op.row_bytes)
            for i in range(op.row_bytes // 8):
                out[i] = x[i]


@kernel
def multiply_experts(op: Operation, task: int) -> None:
    """Multiply each group's slots by its expert's matrix."""
    groups = integers(op.groups)
    sums = scratch()
    for unit in share(groups[GROUPS] * op.tiles, op, task):
        group = at(groups, FIRST_GROUP + GROUP_FIELDS * (unit // op.tiles))
        tile = unit % op.tiles
        first = int(group[1])
        multiply_tile(op, sums, group[0] * op.tiles + tile, tile * TILE, first, first + group[2])


@kernel
def mix_experts(op: Operation, task: int) -> None:
    """Add up each row's slots by their weights, in the order of choice."""
    for row in share(op.rows, op, task):
        slots = at(integers(op.routes), row * op.active)
        weights = at(floats(op.weights), row * op.active)
        out = at(floats(op.target), row * op.stride)
        for i in range(0, op.stride, LANES):
            sums = load(out, i) if op.adds else splat(0.0)
            for rank in range(op.active):
                result = load(floats(op.source), slots[rank] * op.stride + i)
                sums = fma(result, weights[rank] * op.scale, sums)
            store(out, i, sums)
