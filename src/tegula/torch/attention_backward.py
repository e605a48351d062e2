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
from tegula.ops.arrays import on_gpu
from tegula.ops.attention import masked, modified
from tegula.ops.launch import widened


@tg.jit
def _tile(tensor: Any, shape: Any, place: Any) -> Any:
    return tg.load(tensor, shape, tile_id=[*place, 0])


@tg.jit
def _expected_gains(expected: Any, grad: Any, out: Any, sum_grad: Any, TILE: tg.ConstExpr[Any]) -> None:
    """For each query, the weighted mean of the gradients of its weights, less that of its log-sum-exp."""
    place = [tg.block_idx(2), tg.block_idx(1), tg.block_idx(0)]
    products = widened(_tile(grad, TILE, place)) * _tile(out, TILE, place)
    tg.store(products.sum(1) - tg.load(sum_grad, TILE[0], tile_id=place), expected, tile_id=place)


@tg.jit
def _weights_and_changes(tiles: Any, rows: Any, place: Any, first: Any, key: Any, options: Any) -> Any:
    """A tile of weights, and the gradients of the products `q @ k.T` that they came from."""
    queries, keys, values, grads = tiles
    scale, window, causal, score_mod, derivative, gpu = options
    log_sum_exp, expected = [tg.load(each, queries.shape[0], tile_id=place)[:, None] for each in rows]
    # Scaling as the forward pass did gives the very scores that the log-sum-exp was made from.
    scores = plain = queries @ keys.T * scale if gpu else (widened(queries) * scale) @ keys.T
    positions = place[1], first + tg.arange(queries.shape[0])[:, None], key + tg.arange(keys.shape[0])
    if score_mod is not None:
        scores = modified(plain, score_mod, positions)
    shift = tg.where(log_sum_exp == -math.inf, 0, log_sum_exp)
    weights = tg.exp(masked(scores, first, key, window, causal) - shift)
    changes = weights * (grads @ values.T - expected) * scale
    if score_mod is not None:
        # The derivative need not be finite where a key is hidden.
        changes = tg.where(weights == 0, 0, changes * derivative(plain, *positions)).to(changes.dtype)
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
    log_sum_exp: Any,
    expected: Any,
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
                weights, changes = _weights_and_changes(
                    tiles, (log_sum_exp, expected), place, first, key, options
                )
                value_sum += weights.T @ grads
                key_sum += changes.T @ queries
                if dq is not None:
                    tg.store(_tile(dq, [QUERIES, DIM], place) + changes @ keys, dq, tile_id=[*place, 0])
        tg.store(key_sum, dk, tile_id=[*own, 0])
        tg.store(value_sum, dv, tile_id=[*own, 0])


@tg.jit
def _by_queries(
    dq: Any,
    grad: Any,
    q: Any,
    k: Any,
    v: Any,
    log_sum_exp: Any,
    expected: Any,
    scale: float,
    window: Any,
    OPTIONS: tg.ConstExpr[Any],
    TILE: tg.ConstExpr[Any],
) -> None:
    QUERIES, KEYS, DIM, VALUE_DIM = TILE
    # The last queries see the most keys, so they go first.
    batch, head, query_tile = place = [
        tg.block_idx(2),
        tg.block_idx(1),
        tg.block_num(0) - 1 - tg.block_idx(0),
    ]
    queries, grads = _tile(q, [QUERIES, DIM], place), _tile(grad, [QUERIES, VALUE_DIM], place)
    first, options = query_tile * QUERIES + k.shape[2] - q.shape[2], (scale, window, *OPTIONS)
    start = 0 if window is None else max(first - window + 1, 0)
    stop = min(first + QUERIES, k.shape[2]) if OPTIONS[0] else k.shape[2]
    query_sum: Any = 0.0
    for key_tile in range(start // KEYS, tg.ceildiv(stop, KEYS)):
        source = [batch, head // (q.shape[1] // k.shape[1]), key_tile]
        keys = _tile(k, [KEYS, DIM], source)
        tiles = queries, keys, _tile(v, [KEYS, VALUE_DIM], source), grads
        _, changes = _weights_and_changes(
            tiles, (log_sum_exp, expected), place, first, key_tile * KEYS, options
        )
        query_sum += changes @ keys
    tg.store(query_sum, dq, tile_id=[*place, 0])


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
    # Products of nothing are 0, but a kernel would leave them out.
    dq, dk, dv, q, k, v, out, grad = (
        each if each.shape[3] else each.new_zeros((*each.shape[:3], 1))
        for each in (dq, dk, dv, q, k, v, out, grad)
    )
    (batch, heads, length, dim), (_, kv_heads, key_count, value_dim) = q.shape, v.shape
    gpu = on_gpu(q)
    side = _gpu_side(q, v) if gpu else 16 if max(length, key_count) <= 16 else 64 if length <= 1024 else 128
    tile = side, side, dim, value_dim
    by_queries = -(-length // side), heads, batch

    expected = torch.empty_like(log_sum_exp)
    _expected_gains[by_queries](expected, grad, out, sum_grad, (side, value_dim))
    scale = dim**-0.5 if scale is None else scale
    window = None if window is None else min(window, key_count)
    options = causal or window is not None, score_mod, derivative, gpu
    shared = grad, q, k, v, log_sum_exp, expected, scale, window, options, tile
    # A product with a vector is a reduction, whose order depends on the kernel around it.
    ways_agree = q.dtype == k.dtype == v.dtype and min(dim, value_dim) > 1
    if gpu or not ways_agree or not _suits_whole_heads(batch * kv_heads):
        _by_keys[-(-key_count // side), kv_heads, batch](None, dk, dv, *shared)
        _by_queries[by_queries](dq, *shared)
    elif dq.dtype == expected.dtype:
        _by_keys[1, kv_heads, batch](dq.zero_(), dk, dv, *shared)
    else:
        wide = torch.zeros_like(dq, dtype=expected.dtype)
        _by_keys[1, kv_heads, batch](wide, dk, dv, *shared)
        dq.copy_(wide)


def _suits_whole_heads(heads: int) -> bool:
    """Whether five products, with some threads idle in the last round, beat seven."""
    threads = tg.get_num_threads()
    return 5 * -(-heads // threads) * threads <= 7 * heads


def _gpu_side(q: Tensor, v: Tensor) -> int:
    """Two accumulators and two square tiles stay in registers."""
    dim = max(q.shape[3], v.shape[3])
    return 16 if q.dtype != v.dtype or q.itemsize > 2 or dim > 128 else 64 if dim <= 64 else 32
