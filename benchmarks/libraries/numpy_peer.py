"""NumPy, in place wherever it can be."""

from functools import partial

import numpy as np

from benchmarks.cases import EPSILON, dequantize
from benchmarks.timing import Unsupported

_QUERY_BLOCK = 256


def bias_gelu(x, bias, out):
    y = x + bias
    np.multiply(y, y, out=out)
    out *= 0.044715 * (2 / np.pi) ** 0.5
    out += (2 / np.pi) ** 0.5
    out *= y
    np.tanh(out, out=out)
    out += 1
    out *= y
    out *= 0.5


def swiglu(gate, up, out):
    np.exp(np.negative(gate, out=out), out=out)
    out += 1
    np.divide(gate, out, out=out)
    out *= up


def softmax(x, out):
    np.exp(np.subtract(x, x.max(-1, keepdims=True), out=out), out=out)
    out *= 1 / out.sum(-1, keepdims=True)
    return out


def _normalise(rows, weight):
    rows *= 1 / np.sqrt(np.vecdot(rows, rows)[:, None] / rows.shape[1] + EPSILON)
    rows *= weight


def layer_norm(x, weight, bias, out):
    _normalise(np.subtract(x, x.mean(-1, keepdims=True), out=out), weight)
    out += bias


def rms_norm(x, residual, weight, out):
    _normalise(np.add(x, residual, out=out), weight)


def cross_entropy(logits, labels, out):
    shifted = logits - logits.max(-1, keepdims=True)
    labelled = shifted[np.arange(len(labels)), labels]
    np.subtract(np.log(np.exp(shifted, out=shifted).sum(-1)), labelled, out=out)


def attention(q, k, v, out):
    """A block of queries at a time, which skips most of the hidden keys."""
    length, dim = q.shape[2:]
    mask = np.triu(np.full((_QUERY_BLOCK, _QUERY_BLOCK), -np.inf, q.dtype), 1)
    for start in range(0, length, _QUERY_BLOCK):
        end = min(start + _QUERY_BLOCK, length)
        scores = (q[:, :, start:end] * dim**-0.5) @ k[:, :, :end].mT
        scores[..., start:] += mask[: end - start, : end - start]
        np.matmul(softmax(scores, scores), v[:, :, :end], out=out[:, :, start:end])


def _bind(function):
    def build(*arrays):
        # NumPy has no BLAS for 16-bit floats, and sums them without widening.
        if arrays[0].dtype != np.float32 and function is not transpose:
            raise Unsupported
        return partial(function, *arrays)

    return build


def transpose(x, out):
    np.copyto(out, x.T)


def _matmul_int4(x, codes, scales, out):
    return partial(np.matmul, x, dequantize(codes, scales), out)


_FUNCTIONS = {
    **{each.__name__: each for each in (bias_gelu, swiglu, softmax, layer_norm, rms_norm, cross_entropy)},
    **{each.__name__: each for each in (transpose, attention, np.add, np.exp, np.tanh, np.sin, np.log)},
    "matmul_gelu": lambda a, b, bias, out: bias_gelu(np.matmul(a, b, out), bias, out),
    "row_sum": lambda x, out: x.sum(1, out=out),
    "column_sum": lambda x, out: x.sum(0, out=out),
}

VARIANTS = {workload: {"in place": _bind(function)} for workload, function in _FUNCTIONS.items()}
VARIANTS["matmul"] = {"OpenBLAS": _bind(np.matmul)}
VARIANTS["matmul_int4"] = {"float32 weights": _matmul_int4}
VARIANTS["row_sum"]["OpenBLAS"] = lambda x, out: partial(np.matmul, x, np.ones(x.shape[1], x.dtype), out)
VARIANTS["column_sum"]["OpenBLAS"] = lambda x, out: partial(np.matmul, np.ones(len(x), x.dtype), x, out)


def blas_core():
    from threadpoolctl import threadpool_info

    return next((pool.get("architecture") for pool in threadpool_info() if "numpy" in pool["filepath"]), None)
