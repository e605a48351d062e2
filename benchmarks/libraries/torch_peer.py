"""Eager torch, and the oneDNN that it ships, with weights packed beforehand."""

from functools import partial

import ml_dtypes
import numpy as np
import torch
from torch.nn import functional

from benchmarks.cases import EPSILON, INT4_GROUP, SOFT_CAP, WINDOW, alibi_slopes
from benchmarks.timing import Run, Unsupported

torch.set_grad_enabled(False)
aten, mkldnn, onednn = torch.ops.aten, torch.ops.mkldnn, torch.ops.onednn


def to_tensor(array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_array(tensor):
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def on_tensors(build):
    """Adapts a builder that takes tensors, and whose call returns one."""
    return lambda *arrays: Run(build(*map(to_tensor, arrays)), to_array)


def channels_last(x, weight):
    """NHWC images and HWIO filters, as torch's convolution takes them."""
    return x.permute(0, 3, 1, 2), weight.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)


def _gelu(x):
    return functional.gelu(x, approximate="tanh")


EXPRESSIONS = {
    "bias_gelu": lambda x, bias: _gelu(x + bias),
    "swiglu": lambda gate, up: functional.silu(gate) * up,
    "softmax": lambda x: torch.softmax(x, -1),
    "layer_norm": lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias, EPSILON),
    "rms_norm": lambda x, residual, weight: functional.rms_norm(x + residual, weight.shape, weight, EPSILON),
    "cross_entropy": lambda logits, labels: functional.cross_entropy(logits, labels, reduction="none"),
    "transpose": lambda x: x.T.contiguous(),
    "attention": lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
    "add": torch.add,
    **{name: getattr(torch, name) for name in ("exp", "erf", "tanh", "sin", "log")},
    "row_sum": lambda x: x.sum(1),
    "column_sum": lambda x: x.sum(0),
}
"""Each workload as a torch user writes it."""


def _attention_alibi(q, k, v, out):
    """The fused attention has no soft cap. A block of queries at a time skips most hidden keys."""
    _, heads, length, dim = q.shape
    distance = torch.arange(WINDOW, 2 * WINDOW)[:, None] - torch.arange(2 * WINDOW)
    bias = -torch.tensor(alibi_slopes(heads), dtype=q.dtype)[:, None, None] * distance
    bias.masked_fill_((distance < 0) | (distance >= WINDOW), -torch.inf)

    def call():
        for start in range(0, length, WINDOW):
            first, end = max(start - WINDOW, 0), min(start + WINDOW, length)
            scores = (q[:, :, start:end] * (dim**-0.5 / SOFT_CAP)) @ k[:, :, first:end].mT
            visible_bias = bias[:, : end - start, first - start + WINDOW : end - start + WINDOW]
            weights = torch.add(visible_bias, scores.tanh_(), alpha=SOFT_CAP, out=scores).softmax(-1)
            out[:, :, start:end] = weights @ v[:, :, first:end]
        return out

    return call


def _packed_linear(a, b, bias=None, activation=("none", [], "")):
    has_type = {
        torch.bfloat16: mkldnn._is_mkldnn_bf16_supported,
        torch.float16: mkldnn._is_mkldnn_fp16_supported,
    }
    if a.dtype in has_type and not has_type[a.dtype]():
        raise Unsupported
    weight = mkldnn._reorder_linear_weight(b.T.contiguous(), len(a))
    return partial(mkldnn._linear_pointwise.default, a, weight, bias, *activation)


def _packed_int8(a, b, out):
    weight = onednn.qlinear_prepack(b.T.contiguous(), list(a.shape))
    scales, zeros = torch.ones(b.shape[1]), torch.zeros(b.shape[1], dtype=torch.int64)
    output = (1.0, 0, torch.float32, "none", [], "")
    return partial(onednn.qlinear_pointwise.default, a, 1.0, 0, weight, scales, zeros, None, *output)


def _packed_int4(x, codes, scales, out):
    weight = aten._convert_weight_to_int4pack_for_cpu(codes.T.contiguous().int(), 1)
    scales_and_zeros = torch.stack([scales, torch.zeros_like(scales)], -1)
    return partial(aten._weight_int4pack_mm_for_cpu.default, x, weight, INT4_GROUP, scales_and_zeros)


def _conv(x, weight, out):
    x, weight = channels_last(x, weight)
    return lambda: functional.conv2d(x, weight, padding=1).permute(0, 2, 3, 1)


def _packed_conv(x, weight, out):
    x, weight = channels_last(x, weight)
    geometry = ([1, 1], [1, 1], [1, 1], 1)  # padding, stride, dilation and groups
    weight = mkldnn._reorder_convolution_weight(weight, *geometry, list(x.shape))
    convolve = mkldnn._convolution_pointwise.default
    return lambda: convolve(x, weight, None, *geometry, "none", [], "").permute(0, 2, 3, 1)


def _eager(expression):
    return lambda *tensors: partial(expression, *tensors[:-1])


def _with_out(function):
    return lambda *tensors: partial(function, *tensors[:-1], out=tensors[-1])


def _gelu_in_place(x):
    return aten.gelu_.default(x, approximate="tanh")


_PREALLOCATED = {
    **{name: EXPRESSIONS[name] for name in ("add", "exp", "erf", "tanh", "sin", "log")},
    "bias_gelu": lambda x, bias, out: _gelu_in_place(torch.add(x, bias, out=out)),
    "swiglu": lambda gate, up, out: aten.silu.out(gate, out=out).mul_(up),
    "softmax": partial(torch.softmax, dim=-1),
    "transpose": lambda x, out: out.copy_(x.T),
    "matmul": torch.mm,
    "matmul_int8": torch._int_mm,
    "matmul_gelu": lambda a, b, bias, out: _gelu_in_place(torch.addmm(bias, a, b, out=out)),
}

_WAYS = {
    # The contiguous transpose of a transposed array is no copy at all.
    "eager": {name: _eager(each) for name, each in EXPRESSIONS.items() if name != "transpose"}
    | {"attention_alibi": _attention_alibi, "conv": _conv},
    "out=": {name: _with_out(function) for name, function in _PREALLOCATED.items()},
    "oneDNN, prepacked": {
        "matmul": lambda a, b, out: _packed_linear(a, b),
        "matmul_gelu": lambda a, b, bias, out: _packed_linear(a, b, bias, ("gelu", [], "tanh")),
        "matmul_int8": _packed_int8,
        "conv": _packed_conv,
    },
    "int4pack": {"matmul_int4": _packed_int4},
}

VARIANTS = {}
for label, builders in _WAYS.items():
    for workload, build in builders.items():
        VARIANTS.setdefault(workload, {})[label] = on_tensors(build)
