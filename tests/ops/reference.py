"""Inputs of several layouts, and the operations in NumPy's float64."""

import math

import ml_dtypes
import numpy as np

TOLERANCE = {np.float32: 2e-5, np.float16: 2e-3, ml_dtypes.bfloat16: 1.6e-2}
FLOATS = list(TOLERANCE)
LAYOUTS = {
    "packed": lambda x: x,
    "column-major": np.asfortranarray,
    "stepped": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
}


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def exact(*arrays):
    return [np.asarray(array).astype(np.float64) for array in arrays]


def assert_close(found, expected, dtype=np.float32):
    assert (found.dtype, found.shape) == (dtype, expected.shape)
    scale = np.abs(expected).max(initial=1)
    np.testing.assert_allclose(*exact(found), expected, rtol=0, atol=TOLERANCE[dtype] * scale)


def softmax(x, axis=-1):
    peak = x.max(axis, keepdims=True, initial=-1e300)
    weights = np.exp(x - peak)
    return weights / np.maximum(weights.sum(axis, keepdims=True), 1e-300)


def gelu(x):
    return x * (1 + np.vectorize(math.erf, otypes=[float])(x / math.sqrt(2))) / 2


def gelu_tanh(x):
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def rms(x, eps=1e-5):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def attention(q, k, v, causal=False, window=None, scale=None, modify=None):
    q, k, v = exact(q, k, v)
    k, v = (np.repeat(array, q.shape[1] // k.shape[1], 1) for array in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5)
    distance = np.arange(k.shape[2] - q.shape[2], k.shape[2])[:, None] - np.arange(k.shape[2])
    if modify:
        scores = modify(scores, np.arange(q.shape[1])[:, None, None], distance)
    if causal or window:
        scores = np.where((distance >= 0) & (distance < (window or np.inf)), scores, -np.inf)
    return softmax(scores) @ v
