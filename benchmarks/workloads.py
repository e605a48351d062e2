"""Each workload's random inputs and its result in float64."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import ml_dtypes  # noqa: F401 (teaches NumPy the name "bfloat16")
import numpy as np

from benchmarks.cases import EPSILON, INT4_GROUP, SINES, SOFT_CAP, WINDOW, alibi_slopes, dequantize


class Workload(NamedTuple):
    inputs: Callable
    """Takes a random generator and the extents of the case's shape."""
    reference: Callable
    """Takes the inputs, with floats widened to float64."""


def normal(random, *shape):
    return random.standard_normal(shape, np.float32)


def _arrays(full, per_column=0):
    return lambda random, *shape: (
        [normal(random, *shape) for _ in range(full)] + [normal(random, shape[-1]) for _ in range(per_column)]
    )


def _factors(random, m, k, n):
    return [normal(random, m, k), normal(random, k, n) / k**0.5]


def _int8_factors(random, m, k, n):
    return [random.integers(-128, 128, shape, np.int8) for shape in ((m, k), (k, n))]


def _int4_factors(random, m, k, n):
    scales = random.uniform(0.002, 0.004, (k // INT4_GROUP, n)).astype(np.float32)
    return [normal(random, m, k), random.integers(0, 16, (k, n), np.uint8), scales]


def _images_and_filters(random, batch, height, width, channels, filters):
    return [normal(random, batch, height, width, channels), normal(random, 3, 3, channels, filters)]


def _queries_keys_values(random, *shape):
    return [normal(random, 1, *shape) for _ in range(3)]


def _gelu_tanh(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x * x * x)))


def _softmax(x):
    powers = np.exp(x)
    return powers / powers.sum(-1, keepdims=True)


def _rms_norm(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON)


def _attention(q, k, v, modified=False):
    _, heads, length, dim = q.shape
    distance = np.arange(length)[:, None] - np.arange(length)
    hidden = (distance < 0) | (distance >= (WINDOW if modified else length))
    out = np.empty_like(q)
    for head, slope in enumerate(alibi_slopes(heads)):
        scores = q[0, head] @ k[0, head].T / np.sqrt(dim)
        if modified:
            scores = SOFT_CAP * np.tanh(scores / SOFT_CAP) - slope * distance
        scores[hidden] = -np.inf
        out[0, head] = _softmax(scores) @ v[0, head]
    return out


def _conv(x, weight):
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    _, height, width, _ = x.shape
    return sum(padded[:, i : i + height, j : j + width] @ weight[i, j] for i, j in np.ndindex(3, 3))


def _repeated_sine(x):
    for _ in range(SINES):
        x = np.sin(x)
    return x


WORKLOADS = {
    "bias_gelu": Workload(_arrays(1, 1), lambda x, bias: _gelu_tanh(x + bias)),
    "swiglu": Workload(_arrays(2), lambda gate, up: gate / (1 + np.exp(-gate)) * up),
    "softmax": Workload(_arrays(1), _softmax),
    "layer_norm": Workload(
        _arrays(1, 2), lambda x, weight, bias: _rms_norm(x - x.mean(-1, keepdims=True)) * weight + bias
    ),
    "rms_norm": Workload(_arrays(2, 1), lambda x, residual, weight: _rms_norm(x + residual) * weight),
    "cross_entropy": Workload(
        lambda random, rows, classes: [normal(random, rows, classes), random.integers(0, classes, rows)],
        lambda logits, labels: np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(labels)), labels],
    ),
    "transpose": Workload(_arrays(1), np.transpose),
    "attention": Workload(_queries_keys_values, _attention),
    "attention_alibi": Workload(_queries_keys_values, partial(_attention, modified=True)),
    "matmul": Workload(_factors, np.matmul),
    "matmul_int8": Workload(_int8_factors, lambda a, b: a.astype(np.float64) @ b.astype(np.float64)),
    "matmul_gelu": Workload(
        lambda random, m, k, n: [*_factors(random, m, k, n), normal(random, n)],
        lambda a, b, bias: _gelu_tanh(a @ b + bias),
    ),
    "matmul_int4": Workload(_int4_factors, lambda x, codes, scales: x @ dequantize(codes, scales)),
    "conv": Workload(_images_and_filters, _conv),
    "add": Workload(_arrays(2), np.add),
    "exp": Workload(_arrays(1), np.exp),
    "erf": Workload(_arrays(1), np.vectorize(math.erf)),
    "tanh": Workload(_arrays(1), np.tanh),
    "sin": Workload(_arrays(1), np.sin),
    "log": Workload(lambda random, size: [np.exp(normal(random, size))], np.log),
    "row_sum": Workload(_arrays(1), partial(np.sum, axis=1)),
    "column_sum": Workload(_arrays(1), partial(np.sum, axis=0)),
    "repeated_sine": Workload(_arrays(1), _repeated_sine),
}


def draw(case):
    """Random inputs for a case, and the result that they should give."""
    workload = WORKLOADS[case.workload]
    inputs = workload.inputs(np.random.default_rng(case.shape), *case.shape)
    is_float = [array.dtype.kind == "f" for array in inputs]
    inputs = [each.astype(case.dtype, copy=False) if flag else each for each, flag in zip(inputs, is_float)]
    widened = [each.astype(np.float64) if flag else each for each, flag in zip(inputs, is_float)]
    return inputs, workload.reference(*widened)
