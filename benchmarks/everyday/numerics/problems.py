"""Sparse, sequential and iterative work."""

import numpy as np

from benchmarks.everyday.checks import mostly_agree

ITERATIONS = 100
CHECKS = {"mandelbrot": mostly_agree}


def csr_product(random, shrink=1):
    """A banded float32 matrix, with 1 to 40 entries in a row, times a vector."""
    n = 90_001 // shrink
    rows = np.repeat(np.arange(n), random.integers(1, 41, n))
    rows, columns = np.divmod(np.unique(rows * n + (rows + random.integers(-3000, 3000, len(rows))) % n), n)
    values, x = random.standard_normal(len(rows), np.float32), random.random(n, np.float32)
    starts = np.searchsorted(rows, np.arange(n + 1)).astype(np.int32)
    return [starts, columns.astype(np.int32), values, x], np.bincount(rows, values * x[columns])


def tridiagonal(random, shrink=1):
    """Thomas's algorithm on a batch of float64 systems, one to a row."""
    lower, upper, x = random.uniform(-1, 1, (3, 1999 // shrink, 203))
    diagonal = random.uniform(2.5, 3.5, x.shape)
    lower[:, 0] = upper[:, -1] = 0
    return [lower, diagonal, upper, lower * np.roll(x, 1, 1) + diagonal * x + upper * np.roll(x, -1, 1)], x


def mandelbrot(random, shrink=1):
    """The steps that each float32 point takes to escape."""
    xs = np.linspace(-2.1, 0.7, 701 // shrink, dtype=np.float32)
    ys = np.linspace(-1.2, 1.2, 523 // shrink, dtype=np.float32)
    c = xs + 1j * ys[:, None]
    z, steps = np.zeros_like(c), np.zeros(c.shape, np.int32)
    for _ in range(ITERATIONS):
        is_inside = np.abs(z) <= 2
        steps += is_inside
        z = np.where(is_inside, z * z + c, z)
    return [xs, ys], steps
