"""Attention that never holds more than one tile of scores."""

from __future__ import annotations

import math
import sys
from functools import lru_cache
from typing import Any

import tegula as tg
from tegula.ops.arrays import Array, Shape, require, require_array, result
from tegula.ops.launch import launch, widened
from tegula.ops.options import flag, function, integer, number


@tg.jit
def _attention(
    out: Any,
    q: Any,
    k: Any,
    v: Any,
    scale: float,
    window: Any,
    CAUSAL: tg.ConstExpr[bool],
    SCORE_MOD: tg.ConstExpr[Any],
    TILE: tg.ConstExpr[Any],
) -> None:
    assert out is not k and out is not v
    QUERIES, KEYS, DIM, VALUE_DIM = TILE
    # The last queries see the most keys, so they go first.
    tile, head, batch = tg.block_num(0) - 1 - tg.block_idx(0), tg.block_idx(1), tg.block_idx(2)
    kv_head = head // (q.shape[1] // k.shape[1])
    queries = widened(tg.load(q, [QUERIES, DIM], tile_id=[batch, head, tile, 0])) * scale

    first = tile * QUERIES + k.shape[2] - q.shape[2]
    query_index = first + tg.arange(QUERIES)[:, None]
    stop = min(first + QUERIES, k.shape[2]) if CAUSAL else k.shape[2]
    start: Any = 0
    if window is not None:
        window = tg.clamp(window, 1, k.shape[2])
        # One key more than needed, so that usual windows end on whole vectors.
        start = max(first - window, 0)

    peak: Any = -math.inf
    total: Any = 0.0
    acc: Any = 0.0
    for key in range(start, stop, KEYS):
        place = [batch, kv_head, key, 0]
        keys = tg.load(k, [KEYS, DIM], offsets=place).valid(0, stop - key)
        values = tg.load(v, [KEYS, VALUE_DIM], offsets=place).valid(0, stop - key)
        scores = queries @ keys.T
        key_index = key + tg.arange(KEYS)
        if SCORE_MOD is not None:
            scores = SCORE_MOD(scores, head, query_index, key_index).to(scores.dtype)
        if CAUSAL and key + KEYS - 1 > first:
            scores = tg.where(key_index <= query_index, scores, -math.inf)
        if window is not None and key <= first + QUERIES - 1 - window:
            scores = tg.where(key_index > query_index - window, scores, -math.inf)
        higher = tg.maximum(peak, scores.max(1, keep_dims=True))
        shift = tg.where(higher == -math.inf, 0, higher)
        weights, decay = tg.exp(scores - shift), tg.exp(peak - shift)
        total = total * decay + weights.sum(1, keep_dims=True)
        acc = acc * decay + weights @ values
        peak = higher
    tg.store(acc * tg.where(total == 0, 0, 1 / total), out, tile_id=[batch, head, tile, 0])


def attention(
    q: Array,
    k: Array,
    v: Array,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    score_mod: Any = None,
    *,
    out: Array = None,
) -> Array:
    """`softmax(q @ k.T * scale) @ v` on arrays of shape (batch, heads, length, dim).

    `k` and `v` may have fewer heads than `q`; consecutive query heads then share one. The last query lines
    up with the last key, as a key-value cache needs. With `causal` a query sees no later key, and with
    `window` only the last so many keys up to its own. A query that sees no key gives zeros.
    `score_mod(scores, head, query_index, key_index)` is a jit function of a tile of scaled scores.
    """
    require_array("q", q)
    require_array("k", k)
    require_array("v", v)
    if window is not None:
        window = integer("window", window, 1, sys.maxsize)
    shape, tile, grid = _plan(q.shape, k.shape, v.shape, window is not None)
    scale = tile[2] ** -0.5 if scale is None else number("scale", scale)
    causal, score_mod = flag("causal", causal) or window is not None, function("score_mod", score_mod)
    return launch(_attention, grid, result(out, q, shape), q, k, v, scale, window, causal, score_mod, tile)


@lru_cache(maxsize=4096)
def _plan(q: Shape, k: Shape, v: Shape, windowed: bool) -> tuple[Shape, Shape, Shape]:
    """The result's shape, the tile and the grid."""
    for name, shape in ("q", q), ("k", k), ("v", v):
        require(len(shape) == 4, "{} must be (batch, heads, length, dim), but has shape {}", name, shape)
    batch, heads, length, dim = q
    shared_evenly = not heads or (k[1] > 0 and heads % k[1] == 0)
    agree = k[:3] == v[:3] and (k[0], k[3]) == (batch, dim) and shared_evenly
    require(agree, "the shapes of q {}, k {} and v {} do not fit together", q, k, v)
    # Small tiles waste less at the edge of a mask, and large ones repeat less work on K.
    large = (64, 128) if windowed or length <= 2048 else (128, 256)
    rows, keys = (1, 1024) if length == 1 else (16, 128) if length <= 16 else large
    tile = rows, keys, dim or 1, v[3] or 1
    return (batch, heads, length, v[3]), tile, (tg.ceildiv(length, rows), heads, batch)
