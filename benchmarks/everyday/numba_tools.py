"""What the Numba forms share. They index slices from 0, which spares Numba's tests for negative indices."""

import numba
import numpy as np
import scipy.linalg.cython_blas  # noqa: F401
from numba import float32, int32
from threadpoolctl import threadpool_limits

from benchmarks.libraries.numba_kernels import helper, kernel

__all__ = ["PARTS", "THREADS", "exp", "from_bits", "helper", "kernel", "serial", "share", "silu", "to_bits"]

# Each thread of a `prange` calls BLAS for itself.
threadpool_limits(1, "blas")

serial = numba.njit(fastmath=True, error_model="numpy", cache=True)

PARTS = 16
"""Pieces of work that each have their own buffers."""
THREADS = numba.config.NUMBA_NUM_THREADS
"""For work whose pieces are costly. Pass it as an argument, or the cache would keep its value."""


@helper
def share(size, part, parts):
    return size * part // parts, size * (part + 1) // parts


@serial
def from_bits(bits):
    return np.int32(bits).view(np.float32)


@serial
def to_bits(x):
    return np.float32(x).view(np.int32)


@serial
def exp(x):
    """A polynomial, which vectorises."""
    x = min(max(x, float32(-87)), float32(87))
    n = np.rint(x * float32(1.442695))
    r = x - n * float32(0.6931472)
    tail = float32(1 / 6) + r * (float32(1 / 24) + r * (float32(1 / 120) + r * float32(1 / 720)))
    return (float32(1) + r * (float32(1) + r * (float32(0.5) + r * tail))) * from_bits((int32(n) + 127) << 23)


@helper
def silu(x):
    return x / (float32(1) + exp(-x))
