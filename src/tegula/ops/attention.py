"""Attention that never holds more than one tile of scores."""

from __future__ import annotations

import math
import sys
from functools import lru_cache
from typing import Any

import tegula as tg
from tegula.ops.arrays import Array, Shape, on_gpu, require, require_array, require_shape, result
from tegula.ops.entry import operation
from tegula.ops.launch import exp_of_gap, launch, power_of_two, product_padding, widened
from tegula.ops.options import flag, function, integer, number

# A window or a sequence of up to this many keys is mostly edge.
_NARROW = 512


@tg.jit
def masked(scores: Any, first: Any, key: Any, window: Any, causal: Any) -> Any:
    """Puts -inf where a query does not see a key. The tile starts at the positions `first` and `key`."""
    queries, keys = scores.shape
    query_index, key_index = first + tg.arange(queries)[:, None], key + tg.arange(keys)
    if causal and key + keys - 1 > first:
        scores = tg.where(key_index <= query_index, scores, -math.inf)
    if window is not None and key <= first + queries - 1 - window:
        scores = tg.where(key_index > query_index - window, scores, -math.inf)
    return scores


@tg.jit
def modified(scores: Any, function: Any, positions: Any) -> Any:
    """What a user's function makes of scores. Absent ones stay so, even if it does not look at them."""
    return tg.where(True, function(scores, *positions), scores).to(scores.dtype)


@tg.jit
def _rows(array: Any, shape: Any, place: Any, stop: Any, gpu: Any) -> Any:
    """Keys or values, of which a CPU skips those past `stop`."""
    rows = tg.load(array, shape, offsets=place, pad_value=product_padding(gpu))
    return rows if gpu else rows.valid(0, stop - place[2])


@tg.jit
def _attention(
    out: Any,
    q: Any,
    k: Any,
    v: Any,
    log_sum_exp: Any,
    scale: float,
    window: Any,
    CAUSAL: tg.ConstExpr[bool],
    SCORE_MOD: tg.ConstExpr[Any],
    TILE: tg.ConstExpr[Any],
) -> None:
    assert out is not k and out is not v
    QUERIES, KEYS, DIM, VALUE_DIM, GPU = TILE
    # The last queries see the most keys, so they go first.
    tile, head, batch = tg.block_num(0) - 1 - tg.block_idx(0), tg.block_idx(1), tg.block_idx(2)
    kv_head = head // (q.shape[1] // k.shape[1])
    queries = tg.load(q, [QUERIES, DIM], tile_id=[batch, head, tile, 0], pad_value=product_padding(GPU))
    # Tensor cores multiply 16-bit floats as they are, so a GPU scales the scores instead.
    queries = queries if GPU else widened(queries) * scale

    first = tile * QUERIES + k.shape[2] - q.shape[2]
    stop = min(first + QUERIES, k.shape[2]) if CAUSAL else k.shape[2]
    start: Any = 0
    if window is not None:
        window = tg.clamp(window, 1, k.shape[2])
        # Several queries take one key more than needed, so that usual windows end on whole vectors.
        start = max(first - window + (1 if QUERIES == 1 else 0), 0)

    exp = exp_of_gap if GPU else tg.exp
    peak: Any = -math.inf
    total: Any = 0.0
    acc: Any = 0.0
    for key in range(start, stop, KEYS):
        place = [batch, kv_head, key, 0]
        keys, values = _rows(k, [KEYS, DIM], place, stop, GPU), _rows(v, [KEYS, VALUE_DIM], place, stop, GPU)
        scores = queries @ keys.T * scale if GPU else queries @ keys.T
        key_index = key + tg.arange(KEYS)
        if SCORE_MOD is not None:
            scores = modified(scores, SCORE_MOD, (head, first + tg.arange(QUERIES)[:, None], key_index))
        scores = masked(scores, first, key, window, CAUSAL)
        if GPU and not CAUSAL and key + KEYS > stop:
            scores = tg.where(key_index < stop, scores, -math.inf)
        higher = tg.maximum(peak, scores.max(1, keep_dims=True))
        shift = tg.where(higher == -math.inf, 0, higher)
        weights, decay = exp(scores - shift), exp(peak - shift)
        total = total * decay + weights.sum(1, keep_dims=True)
        acc = acc * decay + (weights.to(v.dtype) if GPU and q.dtype == v.dtype else weights) @ values
        peak = higher
    tg.store(acc * tg.where(total == 0, 0, 1 / total), out, tile_id=[batch, head, tile, 0])
    if log_sum_exp is not None:
        tg.store((peak + tg.log(total)).squeeze(1), log_sum_exp, tile_id=[batch, head, tile])


@operation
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
    log_sum_exp: Array = None,
) -> Array:
    """`softmax(q @ k.T * scale) @ v` on arrays of shape (batch, heads, length, dim).

    `k` and `v` may have fewer heads than `q`; consecutive query heads then share one. The last query lines
    up with the last key, as a key-value cache needs. With `causal` a query sees no later key, and with
    `window` only the last so many keys up to its own. A query that sees no key gives zeros.
    `score_mod(scores, head, query_index, key_index)` is a jit function of a tile of scaled scores.
    `log_sum_exp`, of shape (batch, heads, length), receives the log of each query's sum of `exp(scores)`.
    """
    dtypes = require_array("q", q), require_array("k", k), require_array("v", v)
    if window is not None:
        window = integer("window", window, 1, sys.maxsize)
    is_narrow = window is not None and window <= _NARROW
    shape, tile, grid = _plan(q.shape, k.shape, v.shape, is_narrow, dtypes if on_gpu(q) else None)
    if tile[2] == 1 and not q.shape[3]:
        # Every score is an empty sum. A tile of no elements would make it absent instead of 0.
        q, k = q.sum(3, keepdims=True), k.sum(3, keepdims=True)
    if log_sum_exp is not None:
        require_array("log_sum_exp", log_sum_exp)
        require_shape("log_sum_exp", log_sum_exp, shape[:3])
    scale = tile[2] ** -0.5 if scale is None else number("scale", scale)
    causal, score_mod = flag("causal", causal) or window is not None, function("score_mod", score_mod)
    out = result(out, q, shape)
    return launch(_attention, grid, out, q, k, v, log_sum_exp, scale, window, causal, score_mod, tile)


@lru_cache(maxsize=4096)
def _plan(
    q: Shape, k: Shape, v: Shape, is_narrow: bool, gpu_dtypes: tuple[tg.DType, ...] | None
) -> tuple[Shape, Shape, Shape]:
    """The result's shape, the tile and the grid."""
    for name, shape in ("q", q), ("k", k), ("v", v):
        require(len(shape) == 4, "{} must be (batch, heads, length, dim), but has shape {}", name, shape)
    batch, heads, length, dim = q
    shared_evenly = not heads or (k[1] > 0 and heads % k[1] == 0)
    agree = k[:3] == v[:3] and (k[0], k[3]) == (batch, dim) and shared_evenly
    require(agree, "the shapes of q {}, k {} and v {} do not fit together", q, k, v)
    rows, keys = _gpu_tile(length, max(dim, v[3]), gpu_dtypes) if gpu_dtypes else _cpu_tile(length, is_narrow)
    tile = rows, keys, dim or 1, v[3] or 1, gpu_dtypes is not None
    return (batch, heads, length, v[3]), tile, (tg.ceildiv(length, rows), heads, batch)


def _cpu_tile(length: int, is_narrow: bool) -> tuple[int, int]:
    # Low tiles waste less at the edges of a mask, and at the end of the queries.
    rows = 16 if length <= 16 else 48 if length <= 48 else 32 if is_narrow or length <= _NARROW else 64
    return (1, 1024) if length == 1 else (rows, 128)


def _gpu_tile(length: int, dim: int, dtypes: tuple[tg.DType, ...]) -> tuple[int, int]:
    """The result and the scores stay in registers, as do the operands where tensor cores cannot be used."""
    if len(set(dtypes)) == 1 and dtypes[0].bits == 16:
        rows, keys = (128, 64) if dim <= 128 else (64, 32) if dim <= 256 else (16, 16)
    else:
        rows, keys = (32, 32) if dim <= 64 else (16, 16)
    return min(rows, max(power_of_two(length), 16)), keys
