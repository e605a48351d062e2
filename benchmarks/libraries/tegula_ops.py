"""The ready kernels of `tegula.ops`, called on NumPy arrays."""

import numpy as np

import tegula as tg
from benchmarks.cases import EPSILON, INT4_GROUP, SOFT_CAP, WINDOW, dequantize
from benchmarks.libraries import plain
from benchmarks.timing import Run
from tegula import ops


def _attention_alibi(q, k, v, out):
    heads = q.shape[1]

    @tg.jit
    def capped_alibi(scores, head, query_index, key_index):
        slope = tg.exp2((head + 1).to(tg.float32) * (-8.0 / heads))
        distance = query_index.to(tg.float32) - key_index.to(tg.float32)
        return SOFT_CAP * tg.tanh(scores * (1 / SOFT_CAP)) - slope * distance

    return lambda: ops.attention(q, k, v, causal=True, window=WINDOW, score_mod=capped_alibi, out=out)


def _matmul_int4(x, codes, scales, out):
    weight = ops.quantize_int4(dequantize(codes, scales), INT4_GROUP)
    expected = x.astype(np.float64) @ np.asarray(weight.dequantize(), np.float64)
    return Run(lambda: ops.matmul_int4(x, weight, out=out), expected=expected)


def _matmul(a, b, out):
    return lambda: ops.matmul(a, b, out=out)


_BUILDERS = {
    "bias_gelu": lambda x, bias, out: lambda: ops.gelu(x, bias, "tanh", out=out),
    "swiglu": lambda gate, up, out: lambda: ops.swiglu(gate, up, out=out),
    "softmax": lambda x, out: lambda: ops.softmax(x, out=out),
    "layer_norm": lambda x, weight, bias, out: lambda: ops.layer_norm(x, weight, bias, EPSILON, out=out),
    "rms_norm": lambda x, residual, weight, out: lambda: ops.rms_norm(x, weight, EPSILON, residual, out=out),
    "cross_entropy": lambda logits, labels, out: lambda: ops.cross_entropy(logits, labels, out=out),
    "transpose": lambda x, out: lambda: ops.transpose(x, out=out),
    "attention": lambda q, k, v, out: lambda: ops.attention(q, k, v, causal=True, out=out),
    "attention_alibi": _attention_alibi,
    "matmul": _matmul,
    "matmul_int8": _matmul,
    "matmul_gelu": lambda a, b, bias, out: lambda: ops.matmul(a, b, bias, "gelu_tanh", out=out),
    "matmul_int4": _matmul_int4,
    "conv": lambda x, weight, out: lambda: ops.conv2d(x, weight, padding=1, out=out),
}

VARIANTS = {workload: {"ops": build} for workload, build in _BUILDERS.items()} | plain.WITHOUT_AN_OP
