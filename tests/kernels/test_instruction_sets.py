"""Every instruction set: run where this CPU can, and compiled for its target where it can't."""

import ctypes
import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir

from tests.support.tiny import save_fast
from tokenglass.kernels import reference
from tokenglass.kernels.cpu.compiling import F32, I8, I16, I64
from tokenglass.kernels.cpu.constants import QUANTISED_BYTES
from tokenglass.kernels.cpu.isa import ARM, X86, host_instructions, target_features
from tokenglass.kernels.cpu.products import emit_page_product, emit_tile_product, row_counts
from tokenglass.kernels.layout import BLOCK_BYTES, CODE_BYTES, Matrix

INSTRUCTIONS = {"vnni": "vpdpbusd", "pairs": "vpmaddubsw", "sdot": "sdot", "widening": "smull"}
ON_X86 = platform.machine().lower() in ("x86_64", "amd64")
each_set = pytest.mark.parametrize("isa", X86 + ARM, ids=lambda isa: isa.name)
each_width = pytest.mark.parametrize("bits", list(BLOCK_BYTES))
x86_only = pytest.mark.skipif(not ON_X86, reason="narrows an x86 CPU")
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()


def module_of(emit, *arguments):
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), arguments), "product")
    builder = ir.IRBuilder(function.append_basic_block())
    emit(builder, *function.args)
    builder.ret_void()
    return llvm.parse_assembly(str(module))


def tile_module(isa, bits):
    pointers = F32.as_pointer(), I8.as_pointer(), I8.as_pointer()
    return module_of(lambda *given: emit_tile_product(isa, bits, *given), *pointers, I64, I64)


def machine_for(isa, triple=None):
    triple = triple or ("aarch64" if isa in ARM else "x86_64") + "-unknown-linux-gnu"
    features = ",".join(f"+{feature}" for feature in isa.needs)
    return llvm.Target.from_triple(triple).create_target_machine(features=features)


@each_set
@each_width
def test_the_products_compile_to_the_intended_instructions(isa, bits):
    assembly = machine_for(isa).emit_assembly(tile_module(isa, bits))
    assert INSTRUCTIONS[isa.dot] in assembly
    assert ("zmm" in assembly) == (isa.lanes == 16)
    floats, halves = F32.as_pointer(), I16.as_pointer()
    arguments = floats, I64, floats, I64, halves, I64, I64, I64, halves
    page = module_of(lambda *given: emit_page_product(isa.lanes // 4, *given), *arguments)
    assert ("fmla" if isa in ARM else "vfmadd") in machine_for(isa).emit_assembly(page)


@each_set
@each_width
def test_the_tile_product_is_right_on_each_set_that_runs_here(isa, bits):
    portable = isa.dot == "widening"  # it names no instruction, so any CPU runs it
    if not portable and ((isa in X86) != ON_X86 or not isa.needs <= target_features()):
        pytest.skip(f"this CPU lacks {isa.name}")
    machine = machine_for(host_instructions() if portable else isa, llvm.get_process_triple())
    engine = llvm.create_mcjit_compiler(tile_module(isa, bits), machine)
    engine.finalize_object()
    product = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)(engine.get_function_address("product"))

    random, blocks, code_bytes = np.random.default_rng(0), 3, CODE_BYTES[bits]
    tile = random.integers(-127, 128, (blocks, BLOCK_BYTES[bits]), np.int8).view(np.uint8)
    if bits == 7:
        tile &= 127
    scales = random.random((blocks, 32 if bits == 6 else 16)).astype(np.float16).view(np.uint8)
    tile[:, code_bytes : code_bytes + scales.shape[1]] = scales
    codes = random.integers(-127, 128, (8, blocks, 32), np.int8)
    rounded = np.zeros(
        (8, blocks),
        [("codes", "i1", 32), ("scale", "f4"), ("sum", "f4"), ("bias", "i4"), ("half sum", "f4")],
    )
    rounded["codes"], rounded["scale"] = codes, 0.5
    rounded["sum"], rounded["bias"] = 0.5 * codes.sum(-1), -128 * codes.sum(-1)
    rounded["half sum"] = 0.5 * codes[..., :16].sum(-1)
    assert rounded.itemsize == QUANTISED_BYTES
    weights = reference.unpack(Matrix(bits, 16, 32 * blocks, tile.ravel())).numpy()
    for rows in row_counts(bits):
        out = np.zeros((rows, 16), np.float32)
        product(out.ctypes.data, tile.ctypes.data, rounded.ctypes.data, blocks, rows)
        np.testing.assert_allclose(out, 0.5 * codes[:rows].reshape(rows, -1) @ weights.T, atol=0.05)


def on_a_narrower_cpu(features, *arguments):
    narrowed = os.environ | {"NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, env=narrowed, capture_output=True, text=True)


@x86_only
@pytest.mark.skipif(host_instructions() == X86[-1], reason="the other tests do that here")
def test_all_kernels_pass_with_only_avx2():
    kernels = Path(__file__).parent.glob("test_cpu*.py")
    done = on_a_narrower_cpu("+avx,+avx2,+fma,+f16c", "pytest", "-q", *kernels)
    assert done.returncode == 0, done.stdout


@x86_only
def test_a_cpu_without_f16c_goes_to_transformers_and_says_why(tmp_path):
    save_fast(tmp_path, "llama")
    ask = (
        "tokenglass",
        "ask",
        "Hi",
        "--json",
        "--max-tokens",
        2,
        "--device",
        "cpu",
        "--model",
        tmp_path,
    )
    done = on_a_narrower_cpu("+avx,+avx2,+fma", *ask)
    assert json.loads(done.stdout)["runner"] == "transformers" and "F16C" in done.stderr
