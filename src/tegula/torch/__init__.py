"""Kernels in PyTorch: `op` makes an operator of your own, and the rest are differentiable `tegula.ops`."""

from tegula.torch.activations import gelu, swiglu
from tegula.torch.attention import attention
from tegula.torch.matmul import linear, matmul
from tegula.torch.norms import layer_norm, rms_norm
from tegula.torch.operators import Operator, op
from tegula.torch.rows import cross_entropy, softmax
from tegula.torch.shapes import launcher

__all__ = [
    "Operator",
    "attention",
    "cross_entropy",
    "gelu",
    "launcher",
    "layer_norm",
    "linear",
    "matmul",
    "op",
    "rms_norm",
    "softmax",
    "swiglu",
]
