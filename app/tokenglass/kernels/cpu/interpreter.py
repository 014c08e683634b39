"""Runs a program's tasks, outside the GIL. Any number of threads can join in at any time."""

import platform
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir

from tokenglass.kernels.cpu import tasks
from tokenglass.kernels.cpu.attention import attend, merge, place
from tokenglass.kernels.cpu.compiling import (
    I8,
    I32,
    I64,
    OPTIONS,
    Builder,
    Value,
    call,
    kernel,
    primitive,
)
from tokenglass.kernels.cpu.constants import BOARD_STRIDE, DONE, END, LANES, LATEST, TABLE, TAKEN
from tokenglass.kernels.cpu.experts import (
    choose_experts,
    copy_to_slots,
    group_rows,
    mix_experts,
    multiply_experts,
)
from tokenglass.kernels.cpu.matrices import embed, multiply
from tokenglass.kernels.cpu.packed_attention import attend_packed, merge_packed, pack_tokens
from tokenglass.kernels.cpu.packing import pack
from tokenglass.kernels.cpu.program import Kind, Operation
from tokenglass.kernels.cpu.recurrent import convolve, delta_rule
from tokenglass.kernels.cpu.rowwise import (
    add_rows,
    attend_depth,
    clip,
    copy_columns,
    gate,
    gate_heads,
    layer_norm,
    multiply_floats,
    normalise,
    quantise_rows,
    rescale,
    share,
)
from tokenglass.kernels.cpu.vectors import (
    INT,
    VOID,
    Pointer,
    addresses,
    at,
    fetch,
    floats,
    larger,
    largest,
    load,
    splat,
)

# A few milliseconds. A virtual machine's core that sleeps can take as long to come back.
SPINS_BEFORE_A_NAP = 120_000
SPINS_BETWEEN_YIELDS = 2048
NAP_MICROSECONDS = 20
SPINS_BEFORE_LEAVING = 80_000  # outlasts the Python between two steps; waking takes long


def _row_as(record: type) -> Callable[[int], Operation]:
    """Define a primitive that views the table's row at an address as this record."""
    row = ir.ArrayType(I8, tasks.ROW_BYTES).as_pointer()

    def view(b: Builder, address: Value) -> Value:
        return b.inttoptr(address, row)

    return primitive(numba.from_dtype(tasks.layout(record)), INT)(view)


as_header = _row_as(tasks.Header)
as_embed = _row_as(tasks.Embed)
as_normalise = _row_as(tasks.Normalise)
as_layer_norm = _row_as(tasks.LayerNorm)
as_clip = _row_as(tasks.Clip)
as_attend_depth = _row_as(tasks.AttendDepth)
as_quantise = _row_as(tasks.Quantise)
as_add = _row_as(tasks.Add)
as_copy_columns = _row_as(tasks.CopyColumns)
as_rescale = _row_as(tasks.Rescale)
as_gate = _row_as(tasks.Gate)
as_gate_heads = _row_as(tasks.GateHeads)
as_multiply = _row_as(tasks.Multiply)
as_multiply_floats = _row_as(tasks.MultiplyFloats)
as_attend = _row_as(tasks.Attend)
as_convolve = _row_as(tasks.Convolve)
as_delta_rule = _row_as(tasks.DeltaRule)
as_choose_experts = _row_as(tasks.ChooseExperts)
as_group_rows = _row_as(tasks.GroupRows)
as_copy_to_slots = _row_as(tasks.CopyToSlots)
as_mix_experts = _row_as(tasks.MixExperts)
as_pack = _row_as(tasks.Pack)
as_read_through = _row_as(tasks.ReadThrough)


@primitive(INT, None)
def increment(b: Builder, counter: Value) -> Value:
    return b.atomic_rmw("add", counter, I64(1), "acq_rel")


@primitive(INT, None)
def look_at(b: Builder, counter: Value) -> Value:
    return b.load_atomic(counter, "acquire", 8)


@primitive(VOID, None, INT)
def publish(b: Builder, place: Value, value: Value) -> None:
    """Every thread sees it before this one reads on."""
    b.atomic_rmw("xchg", place, value, "seq_cst")


@primitive(numba.boolean, None, INT)
def claim(b: Builder, counter: Value, ticket: Value) -> Value:
    """Move the counter on from `ticket`, unless another thread has."""
    return b.extract_value(
        b.cmpxchg(counter, ticket, b.add(ticket, I64(1)), "acq_rel", "acquire"), 1
    )


@primitive(VOID)
def pause(b: Builder) -> None:
    if platform.machine().lower() in ("arm64", "aarch64"):
        call(b, "llvm.aarch64.hint", ir.VoidType(), I32(1))
    else:
        call(b, "llvm.x86.sse2.pause", ir.VoidType())


@primitive(VOID, INT)
def nap(b: Builder, address: Value) -> None:
    b.call(b.inttoptr(address, ir.FunctionType(I32, [I32]).as_pointer()), [I32(NAP_MICROSECONDS)])


@kernel
def read_through(op: Operation, task: int) -> None:
    """Touch every cache line of some rows, to measure the memory's bandwidth."""
    for row in share(op.rows, op, task):
        x, most = at(floats(op.source), row * op.width), splat(0.0)
        for i in range(0, op.width, 2 * LANES):
            fetch(at(x, i + op.ahead))
            fetch(at(x, i + op.ahead + LANES))
            most = larger(most, larger(load(x, i), load(x, i + LANES)))
        floats(op.target)[row] = largest(most)


@kernel
def idle(spins: int, ways_to_wait: int) -> int:
    """`ways_to_wait` points at the addresses of the system's functions to yield and to sleep."""
    pause()
    if spins > SPINS_BEFORE_A_NAP:  # the thread that we wait for may need this core
        nap(addresses(ways_to_wait)[1])
    elif spins % SPINS_BETWEEN_YIELDS == SPINS_BETWEEN_YIELDS - 1:
        nap(addresses(ways_to_wait)[0])
    return spins + 1


@kernel
def take_tasks(job: Pointer, ways_to_wait: int) -> None:
    """A task is taken only once it can start, so a thread that loses its core holds nobody up."""
    row, end = job[TABLE], job[END]
    taken, done = at(job, TAKEN), at(job, DONE)
    spins = 0
    while True:
        ticket = look_at(taken)
        if ticket >= end:
            break
        op = as_header(row)
        while ticket >= op.first_task + op.tasks:
            row += tasks.ROW_BYTES
            op = as_header(row)
        if look_at(done) < op.after:
            spins = idle(spins, ways_to_wait)
            continue
        if not claim(taken, ticket):
            continue
        task, spins = ticket - op.first_task, 0
        if op.kind == Kind.MULTIPLY:
            multiply(as_multiply(row), task)
        elif op.kind == Kind.QUANTISE:
            quantise_rows(as_quantise(row), task)
        elif op.kind == Kind.NORMALISE:
            normalise(as_normalise(row), task)
        elif op.kind == Kind.GATE:
            gate(as_gate(row), task)
        elif op.kind == Kind.PLACE:
            place(as_attend(row), task)
        elif op.kind == Kind.ATTEND:
            attend(as_attend(row), task)
        elif op.kind == Kind.MERGE:
            merge(as_attend(row), task)
        elif op.kind == Kind.MULTIPLY_EXPERTS:
            multiply_experts(as_multiply(row), task)
        elif op.kind == Kind.MULTIPLY_FLOATS:
            multiply_floats(as_multiply_floats(row), task)
        elif op.kind == Kind.CHOOSE_EXPERTS:
            choose_experts(as_choose_experts(row), task)
        elif op.kind == Kind.GROUP_ROWS:
            group_rows(as_group_rows(row), task)
        elif op.kind == Kind.COPY_TO_SLOTS:
            copy_to_slots(as_copy_to_slots(row), task)
        elif op.kind == Kind.MIX_EXPERTS:
            mix_experts(as_mix_experts(row), task)
        elif op.kind == Kind.CONVOLVE:
            convolve(as_convolve(row), task)
        elif op.kind == Kind.DELTA_RULE:
            delta_rule(as_delta_rule(row), task)
        elif op.kind == Kind.GATE_HEADS:
            gate_heads(as_gate_heads(row), task)
        elif op.kind == Kind.ADD:
            add_rows(as_add(row), task)
        elif op.kind == Kind.COPY_COLUMNS:
            copy_columns(as_copy_columns(row), task)
        elif op.kind == Kind.LAYER_NORM:
            layer_norm(as_layer_norm(row), task)
        elif op.kind == Kind.CLIP:
            clip(as_clip(row), task)
        elif op.kind == Kind.ATTEND_DEPTH:
            attend_depth(as_attend_depth(row), task)
        elif op.kind == Kind.RESCALE:
            rescale(as_rescale(row), task)
        elif op.kind == Kind.PACK_TOKENS:
            pack_tokens(as_attend(row), task)
        elif op.kind == Kind.ATTEND_PACKED:
            attend_packed(as_attend(row), task)
        elif op.kind == Kind.MERGE_PACKED:
            merge_packed(as_attend(row), task)
        elif op.kind == Kind.EMBED:
            embed(as_embed(row), task)
        elif op.kind == Kind.PACK:
            pack(as_pack(row), task)
        elif op.kind == Kind.READ:
            read_through(as_read_through(row), task)
        increment(done)


def work(board: int, job: int, helper: int, ways_to_wait: int) -> None:
    """Post a job and see it through. Or, as helper number 1 or later, join the jobs that come."""
    latest, own = at(addresses(board), LATEST), at(addresses(board), helper * BOARD_STRIDE)
    publish(own, job)
    spins = 0
    if not helper:
        take_tasks(addresses(job), ways_to_wait)
        while look_at(at(addresses(job), DONE)) < addresses(job)[END]:
            spins = idle(spins, ways_to_wait)
        return
    while spins < SPINS_BEFORE_LEAVING:
        spins = idle(spins, ways_to_wait)
        if look_at(latest) != job:
            job = look_at(latest)
            publish(own, job)  # from now on the pool keeps it, unless it was already too late
            if look_at(latest) == job:
                take_tasks(addresses(job), ways_to_wait)
                spins = 0
    publish(own, 0)


def compile_work() -> Any:
    """Return Numba's result. With no wrapper for Python, its code needs nothing of Numba's."""
    signature = INT, INT, INT, INT
    return numba.njit(signature, **OPTIONS)(work).overloads[signature]
