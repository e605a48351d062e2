"""Attention that never holds more than one tile of scores."""

from __future__ import annotations

import math
from typing import Any

import tegula as tg
from tegula.ops.arrays import Array, require, require_array, result
from tegula.ops.launch import launch, widened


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
        start = max(first - window + 1, 0)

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
    for name, array in ("q", q), ("k", k), ("v", v):
        require_array(name, array)
        require(
            array.ndim == 4, "{} must be (batch, heads, length, dim), but has shape {}", name, array.shape
        )
    (batch, heads, length, dim), keys, values = q.shape, k.shape, v.shape
    agree = (
        keys[:3] == values[:3]
        and (keys[0], keys[3]) == (batch, dim)
        and (not heads or (keys[1] and not heads % keys[1]))
    )
    require(agree, "the shapes of q {}, k {} and v {} do not fit together", q.shape, keys, values)
    require(window is None or window > 0, "window is {}; use at least 1", window)
    rows = 1 if length == 1 else 16 if length <= 16 else int(__import__("os").environ.get("QT",64))
    tile = rows, 1024 if rows == 1 else int(__import__("os").environ.get("KT",128)), dim or 1, values[3] or 1
    return launch(
        _attention,
        (tg.ceildiv(length, rows), heads, batch),
        result(out, q, (batch, heads, length, values[3])),
        *(q, k, v, (dim or 1) ** -0.5 if scale is None else float(scale), window),
        *(causal or window is not None, score_mod, tile),
        apart=(k, v),
    )
