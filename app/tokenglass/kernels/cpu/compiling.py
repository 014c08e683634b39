"""The two kinds of function that kernels are made of."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, config
from numba.core.types.misc import unliteral
from numba.extending import intrinsic

from tokenglass.kernels.cpu.constants import CACHE_LINE
from tokenglass.kernels.cpu.isa import InstructionSet, host_instructions

Function = TypeVar("Function", bound=Callable[..., Any])
Builder = Any  # llvmlite's, which has no types
Value = Any

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F16, F32 = ir.HalfType(), ir.FloatType()
OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}

# The code is for an instruction set, not for one CPU, so that an installer can carry it. Numba
# reads these when it first compiles, and every kernel's module imports this one before that.
if _found := host_instructions():
    config.CPU_NAME = _found.cpu
    config.CPU_FEATURES = ",".join(f"+{feature}" for feature in sorted(_found.needs))


def kernel(function: Function) -> Function:
    """Mark a function for Numba to compile. Only other kernels can call it."""
    compiled = numba.njit(**OPTIONS)(function)
    # Numba would compile it again for each constant that it is called with.
    typed = compiled.get_call_template
    compiled.get_call_template = lambda given, named: typed([*map(unliteral, given)], named)
    return cast(Function, compiled)


def primitive(returns: Any, *takes: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Define an operation that Python lacks, by a function that writes LLVM code.

    Arguments are converted to the types in `takes`; None, there or as `returns`, stands for the
    type that the caller gave, or gave first.
    """

    def wrap(emit: Callable[..., Any]) -> Callable[..., Any]:
        def write(context: Any, builder: Builder, _: Any, values: Any) -> Value:
            result = emit(builder, *values)
            return context.get_dummy_value() if result is None else result

        def choose_types(_context: Any, *given: Any) -> Any:
            wanted = [kind or actual for kind, actual in zip(takes, given, strict=True)]
            return (returns or given[0])(*wanted), write

        choose_types.__signature__ = inspect.signature(emit)  # type: ignore[attr-defined]
        choose_types.__name__ = getattr(emit, "func", emit).__name__
        return cast(Callable[..., Any], intrinsic(choose_types))

    return wrap


def instructions() -> InstructionSet:
    found = host_instructions()
    assert found, "the runner checks the CPU before it compiles"
    return found


def call(b: Builder, name: str, returns: Any, *arguments: Value) -> Value:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return b.call(cgutils.get_or_insert_function(b.module, kind, name), arguments)


def vector(element: Any, lanes: int) -> Any:
    return ir.VectorType(element, lanes)


def filled(element: Any, lanes: int, number: float) -> Value:
    return ir.Constant(vector(element, lanes), [number] * lanes)


def shuffle(b: Builder, value: Value, order: list[int]) -> Value:
    return b.shuffle_vector(value, value, ir.Constant(vector(I32, len(order)), order))


def broadcast(b: Builder, scalar: Value, lanes: int) -> Value:
    single = b.insert_element(ir.Constant(vector(scalar.type, 1), None), scalar, I32(0))
    return shuffle(b, single, [0] * lanes)


def offset(b: Builder, pointer: Value, count: Value | int) -> Value:
    return b.gep(pointer, [I64(count) if isinstance(count, int) else count])


def read(b: Builder, kind: Any, pointer: Value, index: Value | int = 0) -> Value:
    return b.load(b.bitcast(offset(b, pointer, index), kind.as_pointer()), align=1)


def write(b: Builder, value: Value, pointer: Value, index: Value | int = 0) -> None:
    b.store(value, b.bitcast(offset(b, pointer, index), value.type.as_pointer()), align=1)


def multiply_add(b: Builder, x: Value, y: Value, z: Value) -> Value:
    return call(b, f"llvm.fma.v{x.type.count}f32", x.type, x, y, z)


def in_order(b: Builder, value: Value) -> Value:
    """Have an x86 vector ready here. LLVM would put all of a block's products before their sums."""
    return b.asm(ir.FunctionType(value.type, [value.type]), "", "=v,0", [value], side_effect=True)


def align_stack(b: Builder) -> None:
    """Start this function's frame on a cache line, so that no spilled vector lies across two."""
    anchor = cgutils.alloca_once(b, I8)
    anchor.align = CACHE_LINE
    b.asm(ir.FunctionType(ir.VoidType(), [anchor.type]), "", "r", [anchor], side_effect=True)


def prefetch(b: Builder, pointer: Value) -> None:
    """Into the second-level cache, which can have more requests under way than the first."""
    address = b.bitcast(pointer, I8.as_pointer())
    call(b, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))


def for_each_count(
    b: Builder, count: Value, cases: Iterable[int], emit: Callable[[int], None]
) -> None:
    """Write `emit`'s code once for each of the counts in `cases`, and jump to the right one."""
    done = b.append_basic_block()
    switch = b.switch(count, done)
    for case in cases:
        block = b.append_basic_block()
        switch.add_case(I64(case), block)
        b.position_at_end(block)
        emit(case)
        b.branch(done)
    b.position_at_end(done)
