"""One decoding step of attention over a paged key-value cache.

`Indexing` puts a sequence's pages in order, and `Merge` joins them into one axis of positions. The loop then
reads the cache as if it were contiguous, with tiles that need not line up with pages.
"""

import math

import numpy as np

import tegula as tg
from tegula.views import Indexing, PassThrough


@tg.jit
def in_order(cache, table, length):
    """A cache of (page, slot, dim) as the (position, dim) of the sequence whose pages `table` lists."""
    _, slots, dim = cache.shape
    stage = [Indexing(len(table), table), PassThrough(slots), PassThrough(dim)]
    return cache.transform(stage, [0, 1, 2], [0, 1, 2]).merge(0, 1)[:length]


@tg.jit
def paged_attention_kernel(out, q, key_cache, value_cache, tables, lengths, TILE: tg.ConstExpr):
    GROUP, KEYS, DIM = TILE
    sequence, head = tg.block_idx(0), tg.block_idx(1)
    length = lengths[sequence]
    keys = in_order(key_cache[:, :, head], tables[sequence], length)
    values = in_order(value_cache[:, :, head], tables[sequence], length)
    queries = tg.load(q, [GROUP, DIM], tile_id=[sequence, head, 0]) * DIM**-0.5

    peak, total, acc = -math.inf, 0.0, 0.0
    for step in range(tg.num_tiles(keys, 0, [KEYS, DIM])):
        scores = queries @ tg.load(keys, [KEYS, DIM], tile_id=[step, 0]).T
        higher = tg.maximum(peak, scores.max(1, keep_dims=True))
        weights, decay = tg.exp(scores - higher), tg.exp(peak - higher)
        total = total * decay + weights.sum(1, keep_dims=True)
        acc = acc * decay + weights @ tg.load(values, [KEYS, DIM], tile_id=[step, 0])
        peak = higher
    tg.store(tg.where(total == 0, 0, acc / total), out, tile_id=[sequence, head, 0])


def paged_attention(q, key_cache, value_cache, tables, lengths):
    """`q` is (sequence, head, dim), and each cache (page, slot, key head, dim).

    Row `s` of `tables` lists the pages of the `lengths[s]` positions of sequence `s`. The rest of the row is
    never used, and may hold anything. Consecutive query heads share a key head.
    """
    out, key_heads = np.empty_like(q), key_cache.shape[2]
    tile = q.shape[1] // key_heads, 128, q.shape[2]
    paged_attention_kernel[len(q), key_heads](out, q, key_cache, value_cache, tables, lengths, tile)
    return out


if __name__ == "__main__":
    random = np.random.default_rng(0)
    caches = random.standard_normal((2, 5, 16, 2, 4), np.float32)
    queries = random.standard_normal((2, 4, 4), np.float32)
    print(paged_attention(queries, *caches, np.array([[3, 0, 4], [1, -1, -1]]), np.array([40, 7])))
