"""Padded loads in place of checked ones, several systems to a block, and tiles that fit registers."""

from functools import partial

import numpy as np

import tegula as tg

from . import natural
from .problems import ITERATIONS


@tg.jit
def _csr_product_kernel(y, starts, columns, values, x, W: tg.ConstExpr):
    for row in range(tg.block_idx() * 256, min(tg.block_idx() * 256 + 256, y.shape[0])):
        stop, total = starts[row + 1], tg.zeros([W])
        for at in range(starts[row], stop, W):
            v, c = [tg.load(each, [W], offsets=[at], pad_value=0) for each in (values, columns)]
            total += tg.where(tg.arange(W) < stop - at, v, 0) * tg.gather(x, [c], pad_value=0)
        y[row] = total.sum()


def _padded_csr_product(width, starts, columns, values, x):
    y = np.empty(len(starts) - 1, x.dtype)
    _csr_product_kernel[tg.ceildiv(len(y), 256)](y, starts, columns, values, x, width)
    return y


@tg.jit
def _tridiagonal_kernel(out, lower, diagonal, upper, right, S: tg.ConstExpr, N: tg.ConstExpr):
    tile = [tg.block_idx(), 0]
    a, b, c, d = [
        tg.load(each, [S, N], tile_id=tile, pad_value=1).transpose()
        for each in (lower, diagonal, upper, right)
    ]
    ratio, x = tg.zeros([S], dtype=tg.float64), tg.zeros([S], dtype=tg.float64)
    for i in range(N):
        inverse = 1 / (b[i] - a[i] * ratio)
        ratio, x = c[i] * inverse, (d[i] - a[i] * x) * inverse
        c, d = c.at[i].set(ratio), d.at[i].set(x)
    for i in range(N - 2, -1, -1):
        x = d[i] - c[i] * x
        d = d.at[i].set(x)
    tg.store(d.transpose(), out, tile_id=tile)


def _transposed_tridiagonal(*arrays):
    x = np.empty_like(arrays[0])
    _tridiagonal_kernel[tg.ceildiv(len(x), 8)](x, *arrays, 8, x.shape[1])
    return x


@tg.jit
def _mandelbrot_kernel(out, xs, ys, H: tg.ConstExpr, W: tg.ConstExpr):
    cx = tg.load(xs, [W], tile_id=[tg.block_idx(0)], pad_value=3)[None, :]
    cy = tg.load(ys, [H], tile_id=[tg.block_idx(1)], pad_value=3)[:, None]
    x, y, steps = tg.zeros([H, W]), tg.zeros([H, W]), tg.zeros([H, W], dtype=tg.int32)
    for _ in range(ITERATIONS // 5):
        for _ in tg.static_range(5):
            steps += x * x + y * y <= 4
            x, y = x * x - y * y + cx, 2 * x * y + cy
        if not (x * x + y * y <= 4).any():
            break
    tg.store(steps, out, tile_id=[tg.block_idx(1), tg.block_idx(0)])


csr_product = {f"padded tiles of {width}": partial(_padded_csr_product, width) for width in (1, 8)}
tridiagonal = {"eight systems, transposed": _transposed_tridiagonal}
mandelbrot = {
    f"padded, unrolled, {h}x{w}": partial(natural.mandelbrot, kernel=_mandelbrot_kernel, rows=h, columns=w)
    for h, w in ((1, 32), (4, 16))
}
