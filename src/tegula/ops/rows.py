"""Kernels that reduce each row: softmax, the norms and cross-entropy."""

from __future__ import annotations

import math
from typing import Any

import tegula as tg
from tegula.ops.arrays import Array, require, require_array, require_shape, result, strides_of
from tegula.ops.launch import launch, tile_of_block, tiling, widened
from tegula.ops.options import integer, number


@tg.jit
def _softmax(out: Any, x: Any, TILE: tg.ConstExpr[Any], AXIS: tg.ConstExpr[int]) -> None:
    place = tile_of_block(x, TILE)
    tg.store(tg.softmax(widened(tg.load(x, TILE, tile_id=place)), AXIS), out, tile_id=place)


def softmax(x: Array, axis: int = -1, *, out: Array = None) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`. A row of nothing but -inf gives zeros."""
    require_array("x", x, 1)
    axis = integer("axis", axis, -x.ndim, x.ndim - 1)
    tile, grid = tiling(x.shape, strides_of(x), whole=axis)
    return launch(_softmax, grid, result(out, x), x, tile, axis)


@tg.jit
def _normalise(
    out: Any,
    x: Any,
    residual: Any,
    weight: Any,
    bias: Any,
    eps: float,
    TILE: tg.ConstExpr[Any],
    CENTRE: tg.ConstExpr[bool],
) -> None:
    place = tile_of_block(x, TILE)
    rows = widened(tg.load(x, TILE, tile_id=place))
    if residual is not None:
        rows += tg.load(residual, TILE, tile_id=place)
    if CENTRE:
        rows -= rows.mean(-1, keep_dims=True)
    rows *= tg.rsqrt((rows * rows).mean(-1, keep_dims=True) + eps)
    if weight is not None:
        rows *= tg.load(weight, TILE[-1], offsets=0)
    if bias is not None:
        rows += tg.load(bias, TILE[-1], offsets=0)
    tg.store(rows, out, tile_id=place)


def _norm(
    x: Array, residual: Array, weight: Array, bias: Array, eps: float, centre: bool, out: Array
) -> Array:
    require_array("x", x, 1)
    shape, eps = x.shape, number("eps", eps)
    require_shape("weight", weight, shape[-1:])
    require_shape("bias", bias, shape[-1:])
    require_shape("residual", residual, shape)
    tile, grid = tiling(shape, strides_of(x), whole=-1)
    return launch(_normalise, grid, result(out, x), x, residual, weight, bias, eps, tile, centre)


def layer_norm(x: Array, weight: Array, bias: Array, eps: float = 1e-5, *, out: Array = None) -> Array:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` along the last axis. The last two may be None."""
    return _norm(x, None, weight, bias, eps, True, out)


def rms_norm(
    x: Array, weight: Array, eps: float = 1e-5, residual: Array = None, *, out: Array = None
) -> Array:
    """`h / sqrt(mean(h * h) + eps) * weight` along the last axis, where `h` is `x` plus any `residual`."""
    return _norm(x, residual, weight, None, eps, False, out)


@tg.jit
def _cross_entropy(out: Any, logits: Any, labels: Any, TILE: tg.ConstExpr[Any]) -> None:
    place = tile_of_block(logits, TILE)
    rows = widened(tg.load(logits, TILE, tile_id=place))
    peak = rows.max(-1, keep_dims=True)
    total = tg.exp(rows - peak).sum(-1)
    # Each row's index on each leading axis, shaped to broadcast.
    lead = logits.ndim - 1
    index = [
        tg.ramp(place[a] * TILE[a], 1, TILE[a]).reshape([-1] + [1] * (lead - 1 - a)) for a in range(lead)
    ]
    chosen = tg.gather(logits, [*index, tg.load(labels, TILE[:-1], tile_id=place[:-1])])
    tg.store(tg.log(total) + (peak.squeeze(-1) - chosen), out, tile_id=place[:-1])


def cross_entropy(logits: Array, labels: Array, *, out: Array = None) -> Array:
    """`-log(softmax(logits)[label])` for each row. A label that names no class is a `LaunchError`."""
    require_array("logits", logits, 1)
    require_array("labels", labels, kinds="iu")
    shape = logits.shape
    require_shape("labels", labels, shape[:-1])
    require(shape[-1] > 0 or not math.prod(shape[:-1]), "logits of shape {} have no classes", shape)
    tile, grid = tiling(shape, strides_of(logits), whole=-1)
    return launch(_cross_entropy, grid, result(out, logits, shape[:-1]), logits, labels, tile)
