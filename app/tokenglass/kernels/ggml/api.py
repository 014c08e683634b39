"""The functions of ggml that we call, through ctypes."""

import ctypes
import logging
import os
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

from tokenglass.core.errors import GpuFailure, first_line
from tokenglass.kernels.ggml.libraries import GGML_VERSION, library_file

log = logging.getLogger(__name__)

Tensor = int  # its address
WARNING, ERROR = 3, 4  # levels in its log
WEIGHTS_USAGE = 1
FLOAT32_PRECISION = 10


class Type(IntEnum):
    """The types that we make. A GGUF file may bring any other, by the same numbers."""

    F32 = 0
    F16 = 1
    Q4_0 = 2
    Q4_1 = 3
    Q5_1 = 7
    Q8_0 = 8
    Q6_K = 14
    I32 = 26
    I64 = 27
    BF16 = 30
    MXFP4 = 39


class TensorFields(ctypes.Structure):
    """The start of struct ggml_tensor. `ne` has the sizes and `nb` the strides, innermost first."""

    _fields_ = (
        ("type", ctypes.c_int),
        ("buffer", ctypes.c_void_p),
        ("ne", ctypes.c_int64 * 4),
        ("nb", ctypes.c_size_t * 4),
        ("op", ctypes.c_int),
        ("op_params", ctypes.c_int32 * 16),
        ("flags", ctypes.c_int32),
        ("src", ctypes.c_void_p * 10),
        ("view_src", ctypes.c_void_p),
        ("view_offs", ctypes.c_size_t),
        ("data", ctypes.c_void_p),
    )


class InitParams(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("memory", ctypes.c_void_p), ("no_data", ctypes.c_bool))


fields = TensorFields.from_address
CustomOp = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_int, ctypes.c_void_p)
LogCallback = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)

C_TYPES: dict[str, Any] = {
    "p": ctypes.c_void_p,
    "s": ctypes.c_char_p,
    "b": ctypes.c_bool,
    "i": ctypes.c_int,
    "l": ctypes.c_int64,  # also for size_t
    "f": ctypes.c_float,
    "I": InitParams,
    "-": None,
}
# For each signature, the functions that have it, without "ggml_". The result's type comes first.
SIGNATURES = {
    "s": "version",
    "l": "tensor_overhead",
    "pI": "init",
    "-p": "free set_input set_output "
    "backend_free backend_buffer_free backend_sched_free backend_sched_reset",
    "pp": "set_abort_callback backend_dev_buffer_type",
    "sp": "op_desc backend_dev_description",
    "lp": "nbytes backend_buffer_get_size backend_reg_dev_count",
    "ip": "graph_n_nodes backend_view_init",
    "si": "type_name",
    "lil": "row_size",
    "llb": "graph_overhead_custom",
    "ppi": "graph_node",
    "ppl": "backend_reg_dev_get",
    "pplb": "new_graph_custom",
    "-pi": "backend_buffer_set_usage backend_buffer_clear flash_attn_ext_set_prec",
    "-pp": "log_set build_forward_expand flash_attn_ext_add_sinks backend_tensor_copy",
    "bpp": "backend_supports_op backend_sched_alloc_graph",
    "ipp": "backend_sched_graph_compute",
    "lpp": "backend_sched_get_buffer_size",
    "-ppp": "backend_dev_memory",
    "-ppll": "backend_tensor_set backend_tensor_get",
    "pppilbb": "backend_sched_new",
    "ppp": "backend_dev_init backend_alloc_ctx_tensors_from_buft "
    "cont transpose silu sigmoid tanh softplus soft_max sum_rows sqr sqrt",
    "pppf": "scale rms_norm",
    "pppff": "clamp",
    "pppi": "argsort_top_k cast",
    "pppiiii": "pad permute",
    "ppillll": "new_tensor_4d",
    "pppllll": "reshape_4d repeat_4d view_2d",
    "pppllllllll": "view_4d",
    "pppp": "add sub mul div mul_mat get_rows swiglu_split geglu_split ssm_conv",
    "ppppi": "concat",
    "ppppff": "swiglu_oai",
    "ppppp": "set_rows mul_mat_id add_id",
    "ppppppfff": "flash_attn_ext",
    "pppppppp": "gated_delta_net",
    "pppppiiiffffff": "rope_ext",
    "pppppipiiffffff": "rope_multi",
    "ppillllpipip": "custom_4d",
}


class Ggml:
    """Has each function of SIGNATURES as an attribute. Call them through guard.py."""

    def __init__(self, folder: Path) -> None:
        os.environ.setdefault("GGML_NO_BACKTRACE", "1")  # or a fault would start a debugger
        self._folder = folder
        self._base = self.library("base")
        self._base.ggml_version.restype = ctypes.c_char_p
        found = self._base.ggml_version().decode()
        if found.split(".")[:2] != GGML_VERSION.split("."):  # its signatures change between them
            raise GpuFailure(f"{folder} has ggml {found}, and Tokenglass needs {GGML_VERSION}")
        for signature, names in SIGNATURES.items():
            for name in names.split():
                function = getattr(self._base, f"ggml_{name}")
                function.restype, *function.argtypes = (C_TYPES[letter] for letter in signature)
                setattr(self, name, function)
        self.on_error: Callable[[str], None] = lambda message: None
        self._log = LogCallback(self._note)  # ggml keeps only its address
        self.log_set(self._log, None)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)

    def library(self, name: str) -> ctypes.CDLL:
        try:
            return ctypes.CDLL(str(library_file(self._folder, name)))
        except OSError as error:
            raise GpuFailure(f"ggml's {name} library doesn't load ({first_line(error)})") from None

    def _note(self, level: int, text: bytes, _: object) -> None:
        if level in (WARNING, ERROR):
            log.info("ggml: %s", message := text.decode(errors="replace").strip())
            if level == ERROR:
                self.on_error(message)


@cache
def load_ggml(folder: Path) -> Ggml:
    return Ggml(folder)
