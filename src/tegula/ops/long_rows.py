"""Rows that do not fit in a GPU's registers. A block goes along them a tile at a time, more than once."""

from __future__ import annotations

import math
from typing import Any

import tegula as tg
from tegula.ops.launch import exp_of_gap, moved, tile_of_block, widened


@tg.jit
def peak_and_total(x: Any, place: Any, tile: Any, axis: Any) -> Any:
    """Each row's maximum, or 0 if that is -inf, and the sum of `exp(x - peak)`. Both keep the axis."""
    peak: Any = -math.inf
    total: Any = 0.0
    for step in range(tg.num_tiles(x, axis, tile)):
        rows = widened(tg.load(x, tile, tile_id=moved(place, axis, step), pad_value=-math.inf))
        higher = tg.maximum(peak, rows.max(axis, keep_dims=True))
        shift = tg.where(higher == -math.inf, 0, higher)
        total = total * exp_of_gap(peak - shift) + exp_of_gap(rows - shift).sum(axis, keep_dims=True)
        peak = higher
    return tg.where(peak == -math.inf, 0, peak), total


@tg.jit
def softmax_in_steps(out: Any, x: Any, TILE: tg.ConstExpr[Any], AXIS: tg.ConstExpr[int]) -> None:
    first = tile_of_block(x, TILE)
    peak, total = peak_and_total(x, first, TILE, AXIS)
    scale = tg.where(total == 0, 0, 1 / total)
    for step in range(tg.num_tiles(x, AXIS, TILE)):
        place = moved(first, AXIS, step)
        tg.store(exp_of_gap(widened(tg.load(x, TILE, tile_id=place)) - peak) * scale, out, tile_id=place)


@tg.jit
def summed(x: Any, residual: Any, tile: Any, place: Any) -> Any:
    """A tile of `x`, plus that of any `residual`."""
    rows = widened(tg.load(x, tile, tile_id=place))
    return rows if residual is None else rows + tg.load(residual, tile, tile_id=place)


@tg.jit
def scaled_and_shifted(rows: Any, weight: Any, bias: Any, column: Any) -> Any:
    """Applies the parts from `column` on of `weight` and `bias`, either of which may be None."""
    if weight is not None:
        rows *= tg.load(weight, rows.shape[-1], offsets=column)
    if bias is not None:
        rows += tg.load(bias, rows.shape[-1], offsets=column)
    return rows


@tg.jit
def corrected(mean: Any, squares: Any, excess: Any, length: Any) -> Any:
    """Takes rounding out of a mean and its squared deviations. `excess` is the deviations' sum."""
    error = excess / length
    return mean + error, tg.where(squares < math.inf, tg.maximum(squares - error * excess, 0), squares)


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
    lead, steps, length = tile_of_block(x, TILE)[:-1], tg.num_tiles(x, -1, TILE), x.shape[-1]
    mean: Any = 0.0
    if CENTRE:
        total: Any = 0.0
        for step in range(steps):
            total += summed(x, residual, TILE, [*lead, step]).fill(0)
        mean = total.sum(-1, keep_dims=True) / length
    squares: Any = 0.0
    excess: Any = 0.0
    for step in range(steps):
        rows = (summed(x, residual, TILE, [*lead, step]) - mean).fill(0)
        squares += rows * rows
        excess += rows
    spread = squares.sum(-1, keep_dims=True)
    if CENTRE:
        mean, spread = corrected(mean, spread, excess.sum(-1, keep_dims=True), length)
    scale = tg.rsqrt(spread / length + eps)
    for step in range(steps):
        rows = (summed(x, residual, TILE, [*lead, step]) - mean) * scale
        tg.store(scaled_and_shifted(rows, weight, bias, step * TILE[-1]), out, tile_id=[*lead, step])
