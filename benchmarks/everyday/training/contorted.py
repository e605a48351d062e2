"""Row loads in place of gathers, and owned rows or private sums in place of atomics."""

from functools import partial

import numpy as np

import tegula as tg

from . import natural
from .problems import VOCABULARY


@tg.jit
def _bag_kernel(out, table, ids, starts, D: tg.ConstExpr):
    bag, total = tg.block_idx(), tg.zeros([D])
    for at in range(starts[bag], starts[bag + 1]):
        total += tg.load(table, [D], offsets=[ids[at], 0], pad_value=0)
    tg.store(total * (1 / (starts[bag + 1] - starts[bag])), out, offsets=[bag, 0])


def _bag_by_rows(table, ids, starts):
    out = np.empty((len(starts) - 1, table.shape[1]), np.float32)
    _bag_kernel[len(out)](out, table, ids, starts, table.shape[1])
    return out


@tg.jit
def _bag_backward_kernel(gradient, slopes, ids, starts, D: tg.ConstExpr):
    first, last = [VOCABULARY * (tg.block_idx() + k) // tg.block_num(0) for k in (0, 1)]
    for row in range(first, last):
        tg.store(tg.zeros([D]), gradient, offsets=[row, 0])
    for bag in range(slopes.shape[0]):
        share = tg.load(slopes, [D], offsets=[bag, 0], pad_value=0) * (1 / (starts[bag + 1] - starts[bag]))
        for at in range(starts[bag], starts[bag + 1]):
            row = ids[at]
            if first <= row < last:
                tg.store(
                    tg.load(gradient, [D], offsets=[row, 0], pad_value=0) + share, gradient, offsets=[row, 0]
                )


def _bag_backward_by_owners(slopes, ids, starts):
    gradient = np.empty((VOCABULARY, slopes.shape[1]), np.float32)
    _bag_backward_kernel[tg.get_num_threads()](gradient, slopes, ids, starts, slopes.shape[1])
    return gradient


@tg.jit
def _dropout_kernel(out, x, rate, seed, N: tg.ConstExpr):
    counters, scale = (
        tg.block_idx() * N // 4 + tg.arange(N // 4),
        tg.full([], 1 / (1 - rate), dtype=tg.float32),
    )
    draws = tg.rand4(seed, counters)
    for k in tg.static_range(4):
        tile = [4 * tg.block_idx() + k]
        tg.store(tg.where(draws[k] >= rate, tg.load(x, [N // 4], tile_id=tile) * scale, 0), out, tile_id=tile)


@tg.jit
def _norm_backward_kernel(dx, sums, slopes, x, weight, means, scales, N: tg.ConstExpr):
    part, dw, db = tg.block_idx(), tg.zeros([N]), tg.zeros([N])
    for i in range(x.shape[0] * part // tg.block_num(0), x.shape[0] * (part + 1) // tg.block_num(0)):
        dy = tg.load(slopes, [N], offsets=[i, 0], pad_value=0)
        unit = (tg.load(x, [N], offsets=[i, 0], pad_value=0) - means[i]) * scales[i]
        slope = dy * tg.load(weight, [N], offsets=[0], pad_value=0)
        tg.store((slope - unit * (slope * unit).mean() - slope.mean()) * scales[i], dx, offsets=[i, 0])
        dw, db = dw + dy * unit, db + dy
    tg.store(dw, sums, offsets=[part, 0, 0])
    tg.store(db, sums, offsets=[part, 1, 0])


def _private_norm_backward(dy, x, weight, mean, scale):
    dx, sums = np.empty_like(x), np.empty((16, 2, len(weight)), np.float32)
    _norm_backward_kernel[16](dx, sums, dy, x, weight, mean, scale, len(weight))
    return dx, *sums.sum(0)


embedding_bag = {"row loads": _bag_by_rows}
embedding_bag_backward = {"owned rows": _bag_backward_by_owners}
dropout = {"rand4": partial(natural.dropout, kernel=_dropout_kernel, size=4096)}
norm_backward = {"private sums": _private_norm_backward, "32 rows": partial(natural.norm_backward, rows=32)}
