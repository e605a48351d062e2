import numpy as np

import tegula as tg

from .problems import DROPPED, SEED, VOCABULARY


@tg.jit
def embedding_bag_kernel(out, table, ids, starts, N: tg.ConstExpr, D: tg.ConstExpr):
    bag = tg.block_idx()
    start, stop, total = starts[bag], starts[bag + 1], tg.zeros([D])
    for at in range(start, stop, N):
        total += tg.gather(table, [tg.load(ids[:stop], [N], offsets=[at])[:, None], tg.arange(D)]).sum(0)
    tg.store(total / (stop - start), out, offsets=[bag, 0])


def embedding_bag(table, ids, starts):
    out = np.empty((len(starts) - 1, table.shape[1]), np.float32)
    embedding_bag_kernel[len(out)](out, table, ids, starts, 16, table.shape[1])
    return out


@tg.jit
def embedding_bag_backward_kernel(gradient, slopes, ids, starts, D: tg.ConstExpr):
    bag = tg.block_idx()
    start, stop = starts[bag], starts[bag + 1]
    share = tg.load(slopes, [D], offsets=[bag, 0]) / (stop - start)
    for at in range(start, stop):
        tg.atomic_add(share, gradient, offsets=[ids[at], 0])


def embedding_bag_backward(slopes, ids, starts):
    gradient = np.zeros((VOCABULARY, slopes.shape[1]), np.float32)
    embedding_bag_backward_kernel[len(slopes)](gradient, slopes, ids, starts, slopes.shape[1])
    return gradient


@tg.jit
def dropout_kernel(out, x, rate, seed, N: tg.ConstExpr):
    start = tg.block_idx() * N
    is_kept = tg.rand(seed, start + tg.arange(N)) >= rate
    tg.store(tg.where(is_kept, tg.load(x, [N], offsets=[start]) / (1 - rate), 0), out, offsets=[start])


def dropout(x, kernel=dropout_kernel, size=1024):
    out = np.empty_like(x)
    kernel[tg.ceildiv(len(x), size)](out, x, DROPPED, SEED, size)
    return out


@tg.jit
def norm_backward_kernel(dx, dw, db, slopes, x, weight, means, scales, M: tg.ConstExpr, N: tg.ConstExpr):
    i = tg.block_idx()
    dy, scale = tg.load(slopes, [M, N], tile_id=[i, 0]), tg.load(scales, [M], tile_id=[i])[:, None]
    unit = (tg.load(x, [M, N], tile_id=[i, 0]) - tg.load(means, [M], tile_id=[i])[:, None]) * scale
    slope = dy * tg.load(weight, [N], offsets=[0])
    along = (slope * unit).mean(1, keepdims=True)
    tg.store((slope - unit * along - slope.mean(1, keepdims=True)) * scale, dx, tile_id=[i, 0])
    tg.atomic_add((dy * unit).sum(0), dw, offsets=[0])
    tg.atomic_add(dy.sum(0), db, offsets=[0])


def norm_backward(dy, x, weight, mean, scale, rows=4):
    outputs = np.empty_like(x), np.zeros_like(weight), np.zeros_like(weight)
    norm_backward_kernel[tg.ceildiv(len(x), rows)](*outputs, dy, x, weight, mean, scale, rows, 1024)
    return outputs
