"""Rows that do not fit in a GPU's registers. A block goes along them a tile at a time, more than once."""

from __future__ import annotations

import math
from typing import Any

import tegula as tg
from tegula.ops.launch import exp_of_gap, normal_exp_of_gap, widened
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
        total = total * normal_exp_of_gap(peak - shift) + step_sum(normal_exp_of_gap(rows - shift), axis)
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
