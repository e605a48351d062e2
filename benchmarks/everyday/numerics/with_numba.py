import numpy as np
from numba import float32, int32, prange, uint32

from benchmarks.everyday.numba_tools import PARTS, kernel, share

from .problems import ITERATIONS

_SYSTEMS, _POINTS = 4, 64


@kernel
def csr_product(starts, columns, values, x):
    y = np.empty(len(starts) - 1, x.dtype)
    for row in prange(len(y)):
        total = float32(0)
        for at in range(uint32(starts[row]), uint32(starts[row + 1])):
            total += values[at] * x[uint32(columns[at])]
        y[row] = total
    return y


@kernel
def tridiagonal(lower, diagonal, upper, right):
    """Several systems advance together, to hide the latency of division."""
    x, (count, n) = np.empty_like(right), right.shape
    for part in prange(PARTS):
        ratios, (start, stop) = np.empty((_SYSTEMS, n)), share(count, np.int64(part), PARTS)
        for first in range(start, stop, _SYSTEMS):
            mine = slice(first, min(first + _SYSTEMS, stop))
            a, b, c, d, to = lower[mine], diagonal[mine], upper[mine], right[mine], x[mine]
            for s in range(len(to)):
                ratios[s, 0], to[s, 0] = c[s, 0] / b[s, 0], d[s, 0] / b[s, 0]
            for i in range(n - 1):
                for s in range(len(to)):
                    inverse = 1 / (b[s, i + 1] - a[s, i + 1] * ratios[s, i])
                    ratios[s, i + 1] = c[s, i + 1] * inverse
                    to[s, i + 1] = (d[s, i + 1] - a[s, i + 1] * to[s, i]) * inverse
            for i in range(n - 2, -1, -1):
                for s in range(len(to)):
                    to[s, uint32(i)] -= ratios[s, uint32(i)] * to[s, uint32(i + 1)]
    return x


@kernel
def mandelbrot(xs, ys):
    """Runs of points advance together, in vectors, until all have escaped."""
    out = np.empty((len(ys), len(xs)), np.int32)
    for part in prange(PARTS):
        re, im = np.empty(_POINTS, np.float32), np.empty(_POINTS, np.float32)
        for row in range(part, len(ys), PARTS):
            for start in range(0, len(xs), _POINTS):
                cx, cy, steps = xs[start : start + _POINTS], ys[row], out[row, start : start + _POINTS]
                re[:], im[:], steps[:] = 0, 0, 0
                for _ in range(ITERATIONS // 4):
                    is_any_inside = False
                    for k in range(len(cx)):
                        x, y, count = re[k], im[k], steps[k]
                        for _ in range(4):
                            is_inside = x * x + y * y <= float32(4)
                            count = int32(count + is_inside)
                            x, y = x * x - y * y + cx[k], (x + x) * y + cy
                        # Fast math must not meet an infinity.
                        re[k], im[k] = (x, y) if is_inside else (float32(3), float32(0))
                        steps[k] = count
                        is_any_inside |= is_inside
                    if not is_any_inside:
                        break
    return out
