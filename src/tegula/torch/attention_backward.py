"""The gradients of attention. Each tile of weights is computed again from the saved log-sum-exp.

A block owns whatever it adds to, so there are no atomics. One kernel goes by tiles of keys and one by tiles
of queries, seven products in all. Where whole heads give every thread enough to do, the first kernel does
both jobs in five. The sums are made in the same order either way.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

import tegula as tg
from tegula.ops.attention import absorbed, is_finite, masked, seen_keys
from tegula.ops.launch import widened
from tegula.tiling.attention import (
    attention_gradient_tiling,
    queries_of_block,
    suits_whole_heads,
    tiles_for_repair,
)
from tegula.tiling.devices import on_gpu

# Below this, the rounding of a log-sum-exp changes the weights no more than that of the scores does.
_HUGE_SCORE = 64


@tg.jit
def _tile(tensor: Any, shape: Any, place: Any) -> Any:
    return tg.load(tensor, shape, tile_id=[*place, 0])


@tg.jit
def _scores(queries: Any, keys: Any, head: Any, first: Any, key: Any, options: Any) -> Any:
    """A tile of scores after any `score_mod` and mask, its positions, and the scores before those."""
    scale, window, causal, score_mod, _, gpu = options
    # Scaling as the forward pass did gives the scores that the log-sum-exp was made from.
    plain = queries @ keys.T * scale if gpu else (widened(queries) * scale) @ keys.T
    return *masked(plain, head, first, key, window, causal, score_mod), plain


@tg.jit
def _seen(q: Any, k: Any, place: Any, options: Any, tile: Any) -> Any:
    """As `seen_keys`, with the batch beside the head, and a range of tiles of keys."""
    first, kv_head, start, stop = seen_keys(q, k, place, tile[0], *options[1:3])
    return first, [place[0], kv_head], range(start // tile[1], tg.ceildiv(stop, tile[1]))


@tg.jit
def _query_statistics(
    statistics: Any,
    grad: Any,
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    log_sum_exp: Any,
    sum_grad: Any,
    scale: float,
    window: Any,
    OPTIONS: tg.ConstExpr[Any],
    TILE: tg.ConstExpr[Any],
) -> None:
    """Three numbers for each query. Its weights are `exp(scores - shift) * share`.

    The third is the weighted mean of the gradients of its weights, less the gradient of its log-sum-exp.
    """
    QUERIES, KEYS, DIM, VALUE_DIM = TILE
    place, options = [tg.block_idx(2), tg.block_idx(1), tg.block_idx(0)], (scale, window, *OPTIONS)
    grads = _tile(grad, [QUERIES, VALUE_DIM], place)
    peak = tg.load(log_sum_exp, QUERIES, tile_id=place, pad_value=0)[:, None]
    gains = (widened(grads) * _tile(out, [QUERIES, VALUE_DIM], place)).sum(1, keep_dims=True).fill(0)
    total = tg.full_like(peak, 1)
    if (is_finite(peak) & (abs(peak) >= _HUGE_SCORE)).max():
        # A huge log-sum-exp has lost the sum. And as one rounding of such a score changes its weight
        # altogether, the maximum too must come from the very products that the gradients will make.
        queries = _tile(q, [QUERIES, DIM], place)
        first, source, key_tiles = _seen(q, k, place, options, TILE)
        peak, total, gains = tg.full_like(peak, -math.inf), tg.zeros_like(total), tg.zeros_like(gains)
        for key_tile in key_tiles:
            keys = _tile(k, [KEYS, DIM], [*source, key_tile])
            scores = _scores(queries, keys, place[1], first, key_tile * KEYS, options)[0]
            peak, total, weights, decay = absorbed(peak, total, scores.fill(-math.inf), tg.exp)
            products = (grads @ _tile(v, [KEYS, VALUE_DIM], [*source, key_tile]).T).fill(0)
            gains = tg.where(decay == 0, 0, gains * decay)
            gains += tg.where(weights == 0, 0, weights * products).sum(1, keep_dims=True)
    shift, share = tg.where(peak == -math.inf, 0, peak), tg.where(total == 0, 0, 1 / total)
    expected = gains * share - tg.load(sum_grad, QUERIES, tile_id=place, pad_value=0)[:, None]
    for index, column in (0, shift), (1, share), (2, expected):
        tg.store(column.squeeze(1), statistics, tile_id=[index, *place])


@tg.jit
def _weights_and_changes(tiles: Any, statistics: Any, place: Any, first: Any, key: Any, options: Any) -> Any:
    """A tile of weights, and the gradients of the products `q @ k.T` that they came from."""
    (queries, keys, values, grads), (scale, *_, derivative, gpu) = tiles, options
    shift, share, expected = [
        tg.load(statistics, queries.shape[0], tile_id=[index, *place])[:, None] for index in range(3)
    ]
    scores, positions, plain = _scores(queries, keys, place[1], first, key, options)
    weights = tg.exp(scores - shift) * share
    changes = weights * (grads @ values.T - expected) * scale
    if derivative is not None:
        changes = (changes * derivative(plain, *positions)).to(changes.dtype)
    # Neither a hidden key's value nor the derivative there need be finite.
    changes = tg.where(weights == 0, 0, changes)
    if gpu and queries.dtype == keys.dtype == values.dtype:
        return weights.to(queries.dtype), changes.to(queries.dtype)
    return weights, changes


@tg.jit
def _by_keys(
    dq: Any,
    dk: Any,
    dv: Any,
    grad: Any,
    q: Any,
    k: Any,
    v: Any,
    statistics: Any,
    scale: float,
    window: Any,
    OPTIONS: tg.ConstExpr[Any],
    TILE: tg.ConstExpr[Any],
) -> None:
    """Fills `dk` and `dv`. Given one block for each head of `k`, it can also add to `dq`."""
    QUERIES, KEYS, DIM, VALUE_DIM = TILE
    kv_head, batch, sharing = tg.block_idx(1), tg.block_idx(2), q.shape[1] // k.shape[1]
    lead, options = k.shape[2] - q.shape[2], (scale, window, *OPTIONS)
    for key_tile in range(tg.block_idx(0), tg.num_tiles(k, 2, [KEYS, DIM]), tg.block_num(0)):
        own: Any = [batch, kv_head, key_tile]
        key = key_tile * KEYS
        keys, values = _tile(k, [KEYS, DIM], own), _tile(v, [KEYS, VALUE_DIM], own)
        start = max(key - lead, 0) if OPTIONS[0] else 0
        stop = q.shape[2] if window is None else min(key + KEYS - 1 + window - lead, q.shape[2])
        key_sum: Any = 0.0
        value_sum: Any = 0.0
        for head in range(kv_head * sharing, (kv_head + 1) * sharing):
            for query_tile in range(start // QUERIES, tg.ceildiv(stop, QUERIES)):
                place: Any = [batch, head, query_tile]
                queries, grads = _tile(q, [QUERIES, DIM], place), _tile(grad, [QUERIES, VALUE_DIM], place)
                tiles, first = (queries, keys, values, grads), query_tile * QUERIES + lead
                weights, changes = _weights_and_changes(tiles, statistics, place, first, key, options)
                value_sum += weights.T @ grads
                key_sum += changes.T @ queries
                if dq is not None:
                    tg.store(_tile(dq, [QUERIES, DIM], place) + changes @ keys, dq, tile_id=[*place, 0])
        tg.store(key_sum, dk, tile_id=[*own, 0])
        tg.store(value_sum, dv, tile_id=[*own, 0])


@tg.jit
def _query_gradient(
    grad: Any, q: Any, k: Any, v: Any, statistics: Any, options: Any, place: Any, tile: Any, careful: Any
) -> Any:
    """`careful` keeps a key that is not finite from the queries that give it no weight."""
    QUERIES, KEYS, DIM, VALUE_DIM = tile
    queries, grads = _tile(q, [QUERIES, DIM], place), _tile(grad, [QUERIES, VALUE_DIM], place)
    first, source, key_tiles = _seen(q, k, place, options, tile)
    query_sum: Any = 0.0
    for key_tile in key_tiles:
        keys = _tile(k, [KEYS, DIM], [*source, key_tile])
        tiles = queries, keys, _tile(v, [KEYS, VALUE_DIM], [*source, key_tile]), grads
        _, changes = _weights_and_changes(tiles, statistics, place, first, key_tile * KEYS, options)
        query_sum += changes @ (tg.where(is_finite(keys), keys, 0) if careful else keys)
    return query_sum


@tg.jit
def _by_queries(
    dq: Any,
    grad: Any,
    q: Any,
    k: Any,
    v: Any,
    statistics: Any,
    scale: float,
    window: Any,
    OPTIONS: tg.ConstExpr[Any],
    TILE: tg.ConstExpr[Any],
) -> None:
    place = queries_of_block()
    work = grad, q, k, v, statistics, (scale, window, *OPTIONS)
    query_sum = _query_gradient(*work, place, TILE, False)
    if is_finite(query_sum.sum()):
        tg.store(query_sum, dq, tile_id=[*place, 0])
    else:
        small, pieces = tiles_for_repair(TILE, place[2], OPTIONS[3])
        for piece in pieces:
            tg.store(
                _query_gradient(*work, [*place[:2], piece], small, True), dq, tile_id=[*place[:2], piece, 0]
            )


def attention_backward(
    gradients: tuple[Tensor, Tensor, Tensor],
    inputs: tuple[Tensor, Tensor, Tensor],
    results: tuple[Tensor, Tensor],
    result_gradients: tuple[Tensor, Tensor],
    causal: bool,
    window: int | None,
    scale: float | None,
    score_mod: tg.Kernel | None,
    derivative: tg.Kernel | None,
) -> None:
    """Fills the gradients of the inputs `q`, `k` and `v`. The results are the output and its log-sum-exp."""
    if score_mod is not None and derivative is None:
        raise tg.LaunchError(
            "the gradient of attention with `score_mod` needs `score_mod_derivative`: a jit function with "
            "the same parameters, which gives the derivative of each modified score by the score"
        )
    (dq, dk, dv), (q, k, v) = gradients, inputs
    (out, log_sum_exp), (grad, sum_grad) = results, result_gradients
    if not log_sum_exp.numel() or not k.shape[2]:
        for each in gradients:
            each.zero_()
        return
    (batch, kv_heads, key_count, _), gpu = k.shape, on_gpu(q)
    tile, by_queries, by_keys = attention_gradient_tiling(q, v, gpu)

    scale = tile[2] ** -0.5 if scale is None else scale
    window = None if window is None else min(window, key_count)
    options = causal or window is not None, score_mod, derivative, gpu
    statistics, settings = log_sum_exp.new_empty((3, *log_sum_exp.shape)), (scale, window, options, tile)
    _query_statistics[by_queries](statistics, grad, q, k, v, out, log_sum_exp, sum_grad, *settings)
    shared = grad, q, k, v, statistics, *settings
    # A product with a vector is a reduction, whose order depends on the kernel around it.
    ways_agree = q.dtype == k.dtype == v.dtype and min(tile[2:]) > 1
    # Only `_by_queries` copes with hidden keys that are not finite.
    if gpu or not (ways_agree and suits_whole_heads(batch * kv_heads) and _is_all_finite(k)):
        _by_keys[by_keys](None, dk, dv, *shared)
        _by_queries[by_queries](dq, *shared)
    elif dq.dtype == statistics.dtype:
        _by_keys[1, kv_heads, batch](dq.zero_(), dk, dv, *shared)
    else:
        wide = torch.zeros_like(dq, dtype=statistics.dtype)
        _by_keys[1, kv_heads, batch](wide, dk, dv, *shared)
        dq.copy_(wide)


def _is_all_finite(tensor: Tensor) -> bool:
    """A sum is the quickest way to tell. One that overflows only costs time."""
    return math.isfinite(tensor.sum().item())
