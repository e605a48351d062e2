"""Tegula: a Python language and JIT compiler for tile kernels."""

from importlib import import_module
from typing import TYPE_CHECKING

from tegula import views
from tegula.errors import CheckError, CompileError, LaunchError, OverlapError, RaceError, TegulaError
from tegula.frontend import advice as _advice
from tegula.ir.types import (
    DType,
    bfloat16,
    bool_,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from tegula.language.arithmetic import (
    add,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    clamp,
    div,
    equal,
    floor_divide,
    fmod,
    greater,
    greater_equal,
    left_shift,
    less,
    less_equal,
    maximum,
    minimum,
    mul,
    not_equal,
    pow,
    prelu,
    remainder,
    right_shift,
    sub,
    true_divide,
    where,
)
from tegula.language.creation import arange, full, full_like, ramp, zeros, zeros_like
from tegula.language.indexing import take_along_axis
from tegula.language.masking import mask
from tegula.language.memory import (
    atomic_add,
    atomic_cas,
    atomic_exchange,
    atomic_max,
    atomic_min,
    gather,
    load,
    scatter,
    scatter_add,
    store,
)
from tegula.language.ordering import argsort, sort, topk
from tegula.language.product import matmul
from tegula.language.program import ConstExpr, block_idx, block_num, ceildiv, range, static_range
from tegula.language.random import rand, randn
from tegula.language.reductions import (
    argmax,
    argmin,
    cummax,
    cummin,
    cumprod,
    cumsum,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
    softmax,
)
from tegula.language.shapes import broadcast_to, concat, expand_dims, reshape, squeeze, transpose
from tegula.language.tensor import Tensor, num_tiles, tensor
from tegula.language.tile import Tile
from tegula.language.unary import (
    abs,
    bitwise_not,
    ceil,
    cos,
    cosh,
    erf,
    exp,
    exp2,
    expm1,
    floor,
    isnan,
    log,
    log1p,
    log2,
    negative,
    reciprocal,
    relu,
    round,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
)
from tegula.runtime.autotune import autotune
from tegula.runtime.compiled import CompiledKernel
from tegula.runtime.jit import Kernel, jit
from tegula.runtime.settings import backend, get_num_threads, set_num_threads
from tegula.versions import version_of

if TYPE_CHECKING:
    from tegula import ops as ops
    from tegula import pto as pto
    from tegula import testing as testing
    from tegula import torch as torch

    __version__: str

__all__ = [
    "CheckError",
    "CompileError",
    "CompiledKernel",
    "ConstExpr",
    "DType",
    "Kernel",
    "LaunchError",
    "OverlapError",
    "RaceError",
    "TegulaError",
    "Tensor",
    "Tile",
    "abs",
    "add",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "atomic_add",
    "atomic_cas",
    "atomic_exchange",
    "atomic_max",
    "atomic_min",
    "autotune",
    "backend",
    "bfloat16",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "block_idx",
    "block_num",
    "bool_",
    "broadcast_to",
    "ceil",
    "ceildiv",
    "clamp",
    "concat",
    "cos",
    "cosh",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "div",
    "equal",
    "erf",
    "exp",
    "exp2",
    "expand_dims",
    "expm1",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "fmod",
    "full",
    "full_like",
    "gather",
    "get_num_threads",
    "greater",
    "greater_equal",
    "int8",
    "int16",
    "int32",
    "int64",
    "isnan",
    "jit",
    "left_shift",
    "less",
    "less_equal",
    "load",
    "log",
    "log1p",
    "log2",
    "mask",
    "matmul",
    "maximum",
    "minimum",
    "mul",
    "negative",
    "not_equal",
    "num_tiles",
    "pow",
    "prelu",
    "ramp",
    "rand",
    "randn",
    "range",
    "reciprocal",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "relu",
    "remainder",
    "reshape",
    "right_shift",
    "round",
    "rsqrt",
    "scatter",
    "scatter_add",
    "set_num_threads",
    "sigmoid",
    "sin",
    "sinh",
    "softmax",
    "sort",
    "sqrt",
    "squeeze",
    "static_range",
    "store",
    "sub",
    "take_along_axis",
    "tan",
    "tanh",
    "tensor",
    "topk",
    "transpose",
    "true_divide",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "views",
    "where",
    "zeros",
    "zeros_like",
]
_advice.PUBLIC_NAMES.update(__all__)


def __getattr__(name: str) -> object:
    """These take time to find or to import, so that waits until they are first used."""
    if name == "__version__":
        return version_of("tegula") or "0+unknown"
    if name not in ("ops", "pto", "testing", "torch"):
        raise AttributeError(_advice.no_attribute(import_module(__name__), name))
    return import_module(f"tegula.{name}")
