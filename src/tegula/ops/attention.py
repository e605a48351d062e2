"""Attention that never holds more than one tile of scores."""

from __future__ import annotations

import math
import sys
from functools import lru_cache
from typing import Any

import tegula as tg
from tegula.ops.arrays import Array, require, require_array, require_shape, result
from tegula.ops.launch import exp_of_gap, launch, normal_exp_of_gap, product_padding, widened
from tegula.ops.options import flag, function, integer, number
from tegula.tiling.attention import (
    NARROW_WINDOW,
    attention_tiling,
    queries_of_block,
    tiles_for_repair,
)
from tegula.tiling.devices import on_gpu
from tegula.tiling.grids import Shape

_NEEDS_REPAIR = "attention met a value that is not finite"


@tg.jit
def seen_keys(q: Any, k: Any, place: Any, rows: Any, window: Any, causal: Any) -> Any:
    """For a tile of queries: its first position, its head of keys, and where those that it sees lie."""
    first = place[2] * rows + k.shape[2] - q.shape[2]
    start = 0 if window is None else max(first - window + 1, 0)
    stop = min(first + rows, k.shape[2]) if causal else k.shape[2]
    return first, place[1] // (q.shape[1] // k.shape[1]), start, stop


@tg.jit
def masked(scores: Any, head: Any, first: Any, key: Any, window: Any, causal: Any, score_mod: Any) -> Any:
    """The scores after any `score_mod`, with -inf where a query does not see a key, and their positions."""
    queries, keys = scores.shape
    _, query_index, key_index = positions = head, first + tg.arange(queries)[:, None], key + tg.arange(keys)
    if score_mod is not None:
        # Absent scores stay so, even if the function does not look at them.
        scores = tg.where(True, score_mod(scores, *positions), scores).to(scores.dtype)
    if causal and key + keys - 1 > first:
        scores = tg.where(key_index <= query_index, scores, -math.inf)
    if window is not None and key <= first + queries - 1 - window:
        scores = tg.where(key_index > query_index - window, scores, -math.inf)
    return scores, positions


@tg.jit
def _rows(array: Any, shape: Any, place: Any, stop: Any, gpu: Any) -> Any:
    """Keys or values, of which a CPU skips those past `stop`."""
    rows = tg.load(array, shape, offsets=place, pad_value=product_padding(gpu))
    return rows if gpu else rows.valid(0, stop - place[2])


@tg.jit
def is_finite(tile: Any) -> Any:
    return abs(tile) < math.inf


@tg.jit
def absorbed(peak: Any, total: Any, scores: Any, exp: Any) -> Any:
    """A step of softmax: the new maximum and sum, the new weights, and how much earlier ones shrink."""
    higher = tg.maximum(peak, scores.max(1, keep_dims=True))
    shift = tg.where(higher == -math.inf, 0, higher)
    weights, decay = exp(scores - shift), exp(peak - shift)
    return higher, total * decay + weights.sum(1, keep_dims=True), weights, decay


@tg.jit
def _part_of(values: Any, part: Any) -> Any:
    """Part 0 is the finite values. Part 1 marks where there is inf and part 2 -inf. A NaN is in both."""
    marks = tg.where(part == 1, ~(values < math.inf), ~(values > -math.inf)).to(values.dtype)
    return tg.where(part == 0, tg.where(is_finite(values), values, 0), marks)


@tg.jit
def _sweep(q: Any, k: Any, v: Any, options: Any, place: Any, tile: Any, part: Any) -> Any:
    """The weighted mean of the values, or of a `part` of them, and the log-sum-exp."""
    (batch, head, _), (scale, window, causal, score_mod) = place, options
    QUERIES, KEYS, DIM, VALUE_DIM, GPU = tile
    queries = tg.load(q, [QUERIES, DIM], tile_id=[*place, 0], pad_value=product_padding(GPU))
    # Tensor cores multiply 16-bit floats as they are, so a GPU scales the scores instead.
    queries = queries if GPU else widened(queries) * scale

    window = None if window is None else tg.clamp(window, 1, k.shape[2])
    # Several queries take one key more than needed, so that usual windows end on whole vectors.
    reach = window if window is None or QUERIES == 1 else window + 1
    first, kv_head, start, stop = seen_keys(q, k, place, QUERIES, reach, causal)

    # Tensor cores may flush subnormal weights anyway.
    exp = tg.exp if not GPU else normal_exp_of_gap if v.dtype.is_narrow_float else exp_of_gap
    peak: Any = -math.inf
    total: Any = 0.0
    acc: Any = 0.0
    for key in range(start, stop, KEYS):
        at = [batch, kv_head, key, 0]
        keys, values = _rows(k, [KEYS, DIM], at, stop, GPU), _rows(v, [KEYS, VALUE_DIM], at, stop, GPU)
        values = values if part is None else _part_of(values, part)
        scores = queries @ keys.T * scale if GPU else queries @ keys.T
        scores, (_, _, key_index) = masked(scores, head, first, key, window, causal, score_mod)
        if GPU and not causal and key + KEYS > stop:
            scores = tg.where(key_index < stop, scores, -math.inf)
        peak, total, weights, decay = absorbed(peak, total, scores, exp)
        acc = acc * decay + (weights.to(v.dtype) if GPU and q.dtype == v.dtype else weights) @ values
    return acc * tg.where(total == 0, 0, 1 / total), peak + tg.log(total)


@tg.jit
def _attention(
    out: Any,
    q: Any,
    k: tg.NoAlias,
    v: tg.NoAlias,
    log_sum_exp: Any,
    scale: float,
    window: Any,
    CAUSAL: tg.ConstExpr[bool],
    SCORE_MOD: tg.ConstExpr[Any],
    TILE: tg.ConstExpr[Any],
    REPAIRS: tg.ConstExpr[bool],
) -> None:
    place = queries_of_block()
    work = q, k, v, (scale, window, CAUSAL, SCORE_MOD)
    means, logs = _sweep(*work, place, TILE, None)
    if log_sum_exp is not None:
        tg.store(logs.squeeze(1), log_sum_exp, tile_id=place)
    # Queries that have been overwritten could not be read by a second launch.
    if not REPAIRS and out is not q:
        assert is_finite(means.sum()), _NEEDS_REPAIR
        tg.store(means, out, tile_id=[*place, 0])
    elif is_finite(means.sum()):
        tg.store(means, out, tile_id=[*place, 0])
    else:
        # A weight of 0 does not cancel an inf or a NaN, so those are weighed apart from the other values.
        small, pieces = tiles_for_repair(TILE, place[2], TILE[4])
        for piece in pieces:
            repaired: Any = 0.0
            for part in range(3):
                found = _sweep(*work, [*place[:2], piece], small, part)[0]
                infinite = tg.where(found > 0, tg.where(part == 1, math.inf, -math.inf), 0)
                repaired += tg.where(part == 0, found, infinite)
            tg.store(repaired, out, tile_id=[*place[:2], piece, 0])


@tg.host_function(mutates=("out", "log_sum_exp"), operator="tegula.torch.attention")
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
    `window` only the last so many keys up to its own. A query that sees no key gives zeros,
    and a value whose weight is 0 is left out, even a NaN.
    `score_mod(scores, head, query_index, key_index)` is a jit function of a tile of scaled scores.
    `log_sum_exp`, of shape (batch, heads, length), receives the log of each query's sum of `exp(scores)`.
    """
    dtypes = require_array("q", q), require_array("k", k), require_array("v", v)
    if window is not None:
        window = integer("window", window, 1, sys.maxsize)
    is_narrow = window is not None and window <= NARROW_WINDOW
    shape, tile, grid = _plan(q.shape, k.shape, v.shape, is_narrow, dtypes if on_gpu(q) else None)
    if log_sum_exp is not None:
        require_array("log_sum_exp", log_sum_exp)
        require_shape("log_sum_exp", log_sum_exp, shape[:3])
    scale = tile[2] ** -0.5 if scale is None else number("scale", scale)
    causal, score_mod = flag("causal", causal) or window is not None, function("score_mod", score_mod)
    out = result(out, q, shape)
    arguments = out, q, k, v, log_sum_exp, scale, window, causal, score_mod, tile
    # The repair doubles the kernel, so a CPU compiles it only once it is needed. A GPU cannot say so at once.
    try:
        return launch(_attention, grid, *arguments, tile[4])
    except tg.LaunchError as error:
        if _NEEDS_REPAIR not in error.message:
            raise
    return launch(_attention, grid, *arguments, True)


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
    tile, grid = attention_tiling(q, v, is_narrow, gpu_dtypes)
    return (batch, heads, length, v[3]), (*tile, gpu_dtypes is not None), grid
