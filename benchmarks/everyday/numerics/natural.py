import numpy as np

import tegula as tg

from .problems import ITERATIONS


@tg.jit
def csr_product_kernel(y, starts, columns, values, x):
    row, total = tg.block_idx(), 0.0
    for at in range(starts[row], starts[row + 1]):
        total += values[at] * x[columns[at]]
    y[row] = total


def csr_product(starts, columns, values, x):
    y = np.empty(len(starts) - 1, x.dtype)
    csr_product_kernel[len(y)](y, starts, columns, values, x)
    return y


@tg.jit
def tridiagonal_kernel(x, ratios, lower, diagonal, upper, right):
    s, n = tg.block_idx(), x.shape[1]
    ratios[s, 0] = upper[s, 0] / diagonal[s, 0]
    x[s, 0] = right[s, 0] / diagonal[s, 0]
    for i in range(1, n):
        pivot = diagonal[s, i] - lower[s, i] * ratios[s, i - 1]
        ratios[s, i] = upper[s, i] / pivot
        x[s, i] = (right[s, i] - lower[s, i] * x[s, i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        x[s, i] -= ratios[s, i] * x[s, i + 1]


def tridiagonal(lower, diagonal, upper, right):
    x = np.empty_like(right)
    tridiagonal_kernel[len(x)](x, np.empty_like(x), lower, diagonal, upper, right)
    return x


@tg.jit
def mandelbrot_kernel(out, xs, ys, H: tg.ConstExpr, W: tg.ConstExpr):
    cx = tg.load(xs, [W], tile_id=[tg.block_idx(0)])[None, :]
    cy = tg.load(ys, [H], tile_id=[tg.block_idx(1)])[:, None]
    x, y, steps = tg.zeros([H, W]), tg.zeros([H, W]), tg.zeros([H, W], dtype=tg.int32)
    for _ in range(ITERATIONS):
        is_inside = x * x + y * y <= 4
        if not is_inside.any():
            break
        steps += is_inside
        x, y = x * x - y * y + cx, 2 * x * y + cy
    tg.store(steps, out, tile_id=[tg.block_idx(1), tg.block_idx(0)])


def mandelbrot(xs, ys, kernel=mandelbrot_kernel, rows=16, columns=16):
    out = np.empty((len(ys), len(xs)), np.int32)
    kernel[tg.ceildiv(len(xs), columns), tg.ceildiv(len(ys), rows)](out, xs, ys, rows, columns)
    return out
