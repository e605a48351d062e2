"""Kernels that reduce each row: softmax, the norms and cross-entropy."""

from __future__ import annotations

import math
from typing import Any

import tegula as tg
from tegula.ops.activations import finish
from tegula.ops.arrays import Array, require, require_array, require_shape, result, strides_of
from tegula.ops.launch import launch, widened
from tegula.ops.long_rows import peak_and_total, softmax_in_steps
from tegula.ops.options import integer, number
from tegula.ops.variance import norm_operands, one_pass_statistics, two_pass_statistics
from tegula.tiling.devices import on_gpu
from tegula.tiling.grids import steps_along, tile_of_block
from tegula.tiling.layouts import row_tiling


@tg.jit
def _softmax(
    out: Any, x: Any, TILE: tg.ConstExpr[Any], AXIS: tg.ConstExpr[int], GPU: tg.ConstExpr[bool]
) -> None:
    place = tile_of_block(x, TILE)
    # A CPU skips absent elements, but a GPU would mask them in each reduction.
    rows = widened(tg.load(x, TILE, tile_id=place, pad_value=-math.inf if GPU else None))
    tg.store(tg.softmax(rows, AXIS), out, tile_id=place)


@tg.host_function(operator="tegula.torch.softmax")
def softmax(x: Array, axis: int = -1, *, out: Array = None) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`. A row of nothing but -inf gives zeros."""
    require_array("x", x, 1)
    axis = integer("axis", axis, -x.ndim, x.ndim - 1)
    gpu = on_gpu(x)
    tile, grid, is_long = row_tiling(x.shape, strides_of(x), axis, gpu)
    if is_long:
        return launch(softmax_in_steps, grid, result(out, x), x, tile, axis)
    return launch(_softmax, grid, result(out, x), x, tile, axis, gpu)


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
    LONG: tg.ConstExpr[bool],
) -> None:
    inputs = None, x, residual, None
    lead, steps = tile_of_block(x, TILE)[:-1], steps_along(x, -1, TILE, LONG)
    if LONG:
        gain, mean, _, _ = two_pass_statistics(inputs, eps, lead, steps, TILE, CENTRE)
    for step in steps:
        rows = norm_operands(inputs, [*lead, step], TILE)[0]
        if not LONG:
            gain, mean = one_pass_statistics(rows, eps, CENTRE)
        rows = (rows - mean if CENTRE else rows) * gain
        if weight is not None:
            rows *= tg.load(weight, TILE[-1], tile_id=step)
        tg.store(finish(rows, bias, step, None), out, tile_id=[*lead, step])


def _norm(
    x: Array, residual: Array, weight: Array, bias: Array, eps: float, centre: bool, out: Array
) -> Array:
    require_array("x", x, 1)
    shape, eps = x.shape, number("eps", eps)
    require_shape("weight", weight, shape[-1:])
    require_shape("bias", bias, shape[-1:])
    require_shape("residual", residual, shape)
    tile, grid, is_long = row_tiling(shape, strides_of(x), -1, on_gpu(x))
    return launch(_normalise, grid, result(out, x), x, residual, weight, bias, eps, tile, centre, is_long)


@tg.host_function(operator="tegula.torch.layer_norm")
def layer_norm(x: Array, weight: Array, bias: Array, eps: float = 1e-5, *, out: Array = None) -> Array:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` along the last axis. The last two may be None."""
    return _norm(x, None, weight, bias, eps, True, out)


@tg.host_function(operator="tegula.torch.rms_norm")
def rms_norm(
    x: Array, weight: Array, eps: float = 1e-5, residual: Array = None, *, out: Array = None
) -> Array:
    """`h / sqrt(mean(h * h) + eps) * weight` along the last axis, where `h` is `x` plus any `residual`."""
    return _norm(x, residual, weight, None, eps, False, out)


@tg.jit
def _cross_entropy(
    out: Any, logits: Any, labels: Any, TILE: tg.ConstExpr[Any], LONG: tg.ConstExpr[bool]
) -> None:
    place = tile_of_block(logits, TILE)
    # Each row's index on each leading axis, shaped to broadcast.
    lead = logits.ndim - 1
    index = [
        tg.ramp(place[a] * TILE[a], 1, TILE[a]).reshape([-1] + [1] * (lead - 1 - a)) for a in range(lead)
    ]
    label = tg.load(labels, TILE[:-1], tile_id=place[:-1]).to(tg.int64)
    extreme = tg.where(label.min() < 0, label.min(), label.max())
    assert 0 <= extreme < logits.shape[-1], f"the label {extreme} names no class; there is no ignore_index"
    chosen = widened(tg.gather(logits, [*index, label], pad_value=0)).expand_dims(-1)
    if LONG:
        peak, total = peak_and_total(logits, place, TILE, -1)
        loss = tg.log(total) + (peak - chosen)
    else:
        # Shifted by its label's logit, a row needs no pass for its maximum unless the loss is huge.
        rows = widened(tg.load(logits, TILE, tile_id=place))
        loss = tg.log(tg.exp(rows - chosen).sum(-1, keep_dims=True))
        if not loss.max() < math.inf:
            peak = rows.max(-1, keep_dims=True)
            stable = tg.log(tg.exp(rows - peak).sum(-1, keep_dims=True)) + (peak - chosen)
            loss = tg.where(loss < math.inf, loss, stable)
    tg.store(loss.squeeze(-1), out, tile_id=place[:-1])


@tg.host_function(operator="tegula.torch.cross_entropy")
def cross_entropy(logits: Array, labels: Array, *, out: Array = None) -> Array:
    """`-log(softmax(logits)[label])` for each row. A label that names no class is a `LaunchError`."""
    require_array("logits", logits, 1)
    require_array("labels", labels, kinds="iu")
    shape = logits.shape
    require_shape("labels", labels, shape[:-1])
    require(shape[-1] > 0 or not math.prod(shape[:-1]), "logits of shape {} have no classes", shape)
    tile, grid, is_long = row_tiling(shape, strides_of(logits), -1, on_gpu(logits))
    return launch(_cross_entropy, grid, result(out, logits, shape[:-1]), logits, labels, tile, is_long)
