"""Kernels that reduce each row: softmax, the norms and cross-entropy."""

from __future__ import annotations

import math
from typing import Any

import tegula as tg
from tegula.ops.arrays import Array, require, require_array, require_shape, result, strides_of
from tegula.ops.launch import launch, widened
from tegula.ops.long_rows import (
    normalise_in_steps,
    peak_and_total,
    scaled_and_shifted,
    softmax_in_steps,
    summed,
)
from tegula.ops.options import integer, number
from tegula.ops.variance import gain_and_mean, shrink_for
from tegula.tiling.devices import on_gpu
from tegula.tiling.grids import tile_of_block
from tegula.tiling.layouts import row_tiling


@tg.jit
def _softmax(out: Any, x: Any, TILE: tg.ConstExpr[Any], AXIS: tg.ConstExpr[int]) -> None:
    place = tile_of_block(x, TILE)
    tg.store(tg.softmax(widened(tg.load(x, TILE, tile_id=place)), AXIS), out, tile_id=place)


@tg.host_function(operator="tegula.torch.softmax")
def softmax(x: Array, axis: int = -1, *, out: Array = None) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`. A row of nothing but -inf gives zeros."""
    require_array("x", x, 1)
    axis = integer("axis", axis, -x.ndim, x.ndim - 1)
    tile, grid, is_long = row_tiling(x.shape, strides_of(x), axis, on_gpu(x))
    return launch(softmax_in_steps if is_long else _softmax, grid, result(out, x), x, tile, axis)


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
    rows = summed(x, residual, TILE, place)
    spread = (rows * rows).mean(-1, keep_dims=True)
    mean = rows.mean(-1, keep_dims=True) if CENTRE else tg.zeros_like(spread)
    # One pass gives the variance, unless the mean is so large that subtracting its square loses digits.
    fits, variance = spread < math.inf, spread - mean * mean
    is_exact, gain = fits & (mean * mean <= variance), tg.rsqrt(variance + eps)
    if not is_exact.min():
        shrink, centre = tg.where(fits, 1, shrink_for(spread.dtype)), mean
        if CENTRE:
            if not fits.min():
                centre = tg.where(fits, mean, (rows * shrink).mean(-1, keep_dims=True))
            # The rounding of such a mean's sum can exceed the deviations, as it does in a constant row.
            centre += (rows * shrink - centre).mean(-1, keep_dims=True)
        deviations = rows * shrink - centre
        again = gain_and_mean(centre, (deviations * deviations).mean(-1, keep_dims=True), eps, shrink)
        gain, mean = tg.where(is_exact, gain, again[0]), tg.where(is_exact, mean, again[1])
    rows = (rows - mean if CENTRE else rows) * gain
    tg.store(scaled_and_shifted(rows, weight, bias, 0), out, tile_id=place)


def _norm(
    x: Array, residual: Array, weight: Array, bias: Array, eps: float, centre: bool, out: Array
) -> Array:
    require_array("x", x, 1)
    shape, eps = x.shape, number("eps", eps)
    require_shape("weight", weight, shape[-1:])
    require_shape("bias", bias, shape[-1:])
    require_shape("residual", residual, shape)
    tile, grid, is_long = row_tiling(shape, strides_of(x), -1, on_gpu(x))
    kernel = normalise_in_steps if is_long else _normalise
    return launch(kernel, grid, result(out, x), x, residual, weight, bias, eps, tile, centre)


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
