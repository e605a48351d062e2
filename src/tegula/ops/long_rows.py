"""Rows that do not fit in a GPU's registers. A block goes along them a tile at a time, more than once."""

from __future__ import annotations

import math
from typing import Any

import tegula as tg
from tegula.ops.launch import exp_of_gap, widened
from tegula.ops.variance import corrected, gain_and_mean, without_overflow
from tegula.tiling.grids import moved, tile_of_block


@tg.jit
def step_sum(tile: Any, axis: Any) -> Any:
    """One step's part of a row's sum. Thousands of them may be added up, so it is a float64."""
    return tile.sum(axis, keep_dims=True).to(tg.float64)


@tg.jit
def peak_and_total(x: Any, place: Any, tile: Any, axis: Any) -> Any:
    """Each row's maximum, or 0 if that is -inf, and the sum of `exp(x - peak)`. Both keep the axis."""
    peak: Any = -math.inf
    total: Any = 0.0
    for step in range(tg.num_tiles(x, axis, tile)):
        rows = widened(tg.load(x, tile, tile_id=moved(place, axis, step), pad_value=-math.inf))
        higher = tg.maximum(peak, rows.max(axis, keep_dims=True))
        shift = tg.where(higher == -math.inf, 0, higher)
        total = total * exp_of_gap(peak - shift) + step_sum(exp_of_gap(rows - shift), axis)
        peak = higher
    return tg.where(peak == -math.inf, 0, peak), total.to(peak.dtype)


@tg.jit
def softmax_in_steps(out: Any, x: Any, TILE: tg.ConstExpr[Any], AXIS: tg.ConstExpr[int]) -> None:
    first = tile_of_block(x, TILE)
    peak, total = peak_and_total(x, first, TILE, AXIS)
    scale = tg.where(total == 0, 0, 1 / total)
    for step in range(tg.num_tiles(x, AXIS, TILE)):
        place = moved(first, AXIS, step)
        tg.store(exp_of_gap(widened(tg.load(x, TILE, tile_id=place)) - peak) * scale, out, tile_id=place)


@tg.jit
def summed(x: Any, residual: Any, tile: Any, place: Any, shrink: Any = None) -> Any:
    """A tile of `x`, plus that of any `residual`, times any `shrink`."""
    rows = widened(tg.load(x, tile, tile_id=place))
    rows = rows if residual is None else rows + tg.load(residual, tile, tile_id=place)
    return rows if shrink is None else rows * shrink


@tg.jit
def scaled_and_shifted(rows: Any, weight: Any, bias: Any, column: Any) -> Any:
    """Applies the parts from `column` on of `weight` and `bias`, either of which may be None."""
    if weight is not None:
        rows *= tg.load(weight, rows.shape[-1], offsets=column)
    if bias is not None:
        rows += tg.load(bias, rows.shape[-1], offsets=column)
    return rows


@tg.jit
def _moments(
    shrink: Any, x: Any, residual: Any, eps: Any, lead: Any, steps: Any, tile: Any, centre: Any
) -> Any:
    """1 / deviation and the mean of each row. Without `centre`, the mean counts as 0."""
    dtype, length = summed(x, residual, tile, [*lead, 0]).dtype, x.shape[-1]
    mean: Any = 0.0
    if centre:
        total: Any = 0.0
        for step in steps:
            total += step_sum(summed(x, residual, tile, [*lead, step], shrink), -1)
        mean = total.to(dtype) / length
    squares: Any = 0.0
    excess: Any = 0.0
    for step in steps:
        rows = summed(x, residual, tile, [*lead, step], shrink) - mean
        squares += step_sum(rows * rows, -1)
        excess += step_sum(rows, -1)
    squares = squares.to(dtype)
    if centre:
        mean, squares = corrected(mean, squares, excess.to(dtype), length)
    return gain_and_mean(mean if centre else tg.zeros_like(squares), squares / length, eps, shrink)


@tg.jit
def normalise_in_steps(
    out: Any,
    x: Any,
    residual: Any,
    weight: Any,
    bias: Any,
    eps: float,
    TILE: tg.ConstExpr[Any],
    CENTRE: tg.ConstExpr[bool],
) -> None:
    lead, steps = tile_of_block(x, TILE)[:-1], range(tg.num_tiles(x, -1, TILE))
    work = x, residual, eps, lead, steps, TILE, CENTRE
    gain, mean = without_overflow(_moments(None, *work), _moments, *work)
    for step in steps:
        rows = summed(x, residual, TILE, [*lead, step])
        rows = (rows - mean if CENTRE else rows) * gain
        tg.store(scaled_and_shifted(rows, weight, bias, step * TILE[-1]), out, tile_id=[*lead, step])
