import numpy as np
from numba import float32, prange, uint32, uint64

from benchmarks.everyday.numba_tools import PARTS, THREADS, helper, kernel, share

from .problems import DROPPED, SEED, VOCABULARY

_RUN = 256


@kernel
def embedding_bag(table, ids, starts):
    out = np.empty((len(starts) - 1, table.shape[1]), np.float32)
    for bag in prange(len(out)):
        to, mine = out[bag], ids[starts[bag] : starts[bag + 1]]
        to[:] = 0
        weight = float32(1 / len(mine))
        for at in range(len(mine) // 4):
            a, b, c, d = (
                table[mine[4 * at]],
                table[mine[4 * at + 1]],
                table[mine[4 * at + 2]],
                table[mine[4 * at + 3]],
            )
            for k in range(len(to)):
                to[k] += weight * (a[k] + b[k] + c[k] + d[k])
        for token in mine[len(mine) // 4 * 4 :]:
            for k in range(len(to)):
                to[k] += weight * table[token, k]
    return out


@kernel
def _embedding_bag_backward(slopes, ids, starts, parts):
    """Each thread owns some rows of the table, and picks out their ids without branches."""
    gradient = np.empty((VOCABULARY, slopes.shape[1]), np.float32)
    for part in prange(parts):
        first, last = share(VOCABULARY, np.int64(part), parts)
        gradient[first:last].ravel()[:] = 0
        tokens, bags, count = np.empty(len(ids) + 1, np.uint32), np.empty(len(ids) + 1, np.uint32), 0
        weights = np.empty(len(slopes), np.float32)
        for bag in range(len(slopes)):
            weights[bag] = 1 / (starts[bag + 1] - starts[bag])
            for token in ids[starts[bag] : starts[bag + 1]]:
                tokens[count], bags[count] = token, bag
                count += (first <= token) & (token < last)
        for i in range(count):
            to, slope, weight = gradient[tokens[i]], slopes[bags[i]], weights[bags[i]]
            for k in range(len(to)):
                to[k] += weight * slope[k]
    return gradient


def embedding_bag_backward(slopes, ids, starts):
    return _embedding_bag_backward(slopes, ids, starts, THREADS)


@helper
def _philox(counter, seed):
    a, b, c, d, low, high = uint32(counter), uint32(0), uint32(0), uint32(0), uint32(seed), uint32(0)
    for _ in range(10):
        p, q = uint64(a) * uint64(0xD2511F53), uint64(c) * uint64(0xCD9E8D57)
        a, b = uint32(uint32(q >> uint64(32)) ^ b ^ low), uint32(q)
        c, d = uint32(uint32(p >> uint64(32)) ^ d ^ high), uint32(p)
        low, high = uint32(low + 0x9E3779B9), uint32(high + 0xBB67AE85)
    return a, b, c, d


@kernel
def _dropout(x, rate, seed):
    """Tegula's generator, Philox4x32-10, but with all four words of each counter put to use."""
    out, runs = np.empty_like(x), -(-len(x) // (4 * _RUN))
    threshold, scale = uint32(rate * 2**32), float32(1 / (1 - rate))
    for part in prange(PARTS):
        words = np.empty(4 * _RUN, np.uint32)
        for run in range(*share(runs, np.int64(part), PARTS)):
            for k in range(_RUN):
                words[k], words[k + _RUN], words[k + 2 * _RUN], words[k + 3 * _RUN] = _philox(
                    run * _RUN + k, seed
                )
            mine = slice(run * len(words), (run + 1) * len(words))
            row, to = x[mine], out[mine]
            for k in range(len(row)):
                to[k] = row[k] * (scale if words[k] >= threshold else float32(0))
    return out


def dropout(x):
    return _dropout(x, DROPPED, SEED)


@kernel
def _norm_backward(dy, x, weight, means, scales):
    dx, n = np.empty_like(x), len(weight)
    sums = np.zeros((PARTS, 2, n), np.float32)
    for part in prange(PARTS):
        dw, db = sums[part, 0], sums[part, 1]
        for i in range(*share(len(x), np.int64(part), PARTS)):
            g, row, to, mean, scale = dy[i], x[i], dx[i], means[i], scales[i]
            along = total = float32(0)
            for k in range(n):
                slope, unit = g[k], (row[k] - mean) * scale
                along, total = along + slope * weight[k] * unit, total + slope * weight[k]
                dw[k] += slope * unit
                db[k] += slope
            along, total = along * scale / float32(n), total / float32(n)
            for k in range(n):
                to[k] = (g[k] * weight[k] - (row[k] - mean) * along - total) * scale
    return dx, sums


def norm_backward(*arrays):
    dx, sums = _norm_backward(*arrays)
    return dx, *sums.sum(0)
