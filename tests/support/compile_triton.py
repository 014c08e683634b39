"""Compiles the kernels of a step in Llama-3.1-8B's shape to machine code, with no GPU."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tokenglass.kernels.cuda.fused import TritonOps
from tokenglass.kernels.cuda.plain import Packed, Placing
from tokenglass.kernels.layout import BLOCK_BYTES

TYPES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
TYPES |= {torch.int8: "i8", torch.int32: "i32", torch.int64: "i64", int: "i32", float: "fp32"}


class CompilingOps(TritonOps):
    def launch(self, kernel, grid, *arguments, num_warps=4, **constants):
        kinds = [f"*{TYPES[a.dtype]}" if torch.is_tensor(a) else TYPES[type(a)] for a in arguments]
        signature = dict(zip(kernel.arg_names, kinds + ["constexpr"] * len(constants), strict=True))
        for target in (80, 90):
            source, gpu = ASTSource(kernel, signature, constants), GPUTarget("cuda", target, 32)
            assert triton.compile(source, gpu, {"num_warps": num_warps}).asm["cubin"]
            print(f"{kernel.__name__}:sm_{target}")


def launch_everything(ops, dtype, plain):
    x, residual = torch.empty(2, 4096, dtype=dtype), torch.empty(2, 4096)
    for bits, size in BLOCK_BYTES.items():
        weight = Packed(bits, 4096, 4096, torch.empty(256, 128, size, dtype=torch.uint8))
        ops.linear(x[:1], weight)
        ops.linear(x, weight)
    ops.add_and_normalise(residual, None if plain else x, residual[0], 1e-5, dtype)
    ops.gated(torch.empty(1, 2 * 14336, dtype=dtype), gelu=not plain)
    extras = (None, None) if plain else (torch.empty(1024, 128), torch.empty(2, 128))
    to = Placing(
        torch.zeros(1, dtype=torch.long), *torch.empty(2, 8, 1024, 128, dtype=dtype), *extras, 1e-5
    )
    ops.attend_one(ops.place(torch.empty(1, 6144, dtype=dtype), to), to, 0.1, 2**30, 0)


if __name__ == "__main__":
    with torch.device("meta"):
        launch_everything(CompilingOps(), torch.bfloat16, plain=False)
        launch_everything(CompilingOps(), torch.float16, plain=True)
