"""Ready kernels for the arrays of NumPy, torch and DLPack. Each is a short program in the public language.

Every function returns its result in a new array of its first argument's library, or in `out=`.
"""

from tegula.ops.activations import gelu, swiglu
from tegula.ops.attention import attention
from tegula.ops.conv import conv2d
from tegula.ops.int4 import Int4Weight, matmul_int4, quantize_int4
from tegula.ops.matmul import matmul
from tegula.ops.rope import rope
from tegula.ops.rows import cross_entropy, layer_norm, rms_norm, softmax
from tegula.ops.transpose import transpose

__all__ = [
    "Int4Weight",
    "attention",
    "conv2d",
    "cross_entropy",
    "gelu",
    "layer_norm",
    "matmul",
    "matmul_int4",
    "quantize_int4",
    "rms_norm",
    "rope",
    "softmax",
    "swiglu",
    "transpose",
]
