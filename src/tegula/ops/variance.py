"""A norm's statistics, which stay right when sums round or squares overflow."""

from __future__ import annotations

import math
from typing import Any

import tegula as tg
from tegula.ops.launch import widened
from tegula.ops.long_rows import step_sum


@tg.jit
def norm_operands(inputs: Any, place: Any, tile: Any) -> Any:
    """Tiles of what is normalised, of any gradient of the result, and of that gradient before the weight."""
    grad, x, residual, weight = inputs
    rows = widened(tg.load(x, tile, tile_id=place))
    rows = rows if residual is None else rows + tg.load(residual, tile, tile_id=place)
    outer = tg.zeros_like(rows) if grad is None else widened(tg.load(grad, tile, tile_id=place))
    return rows, outer, outer if weight is None else outer * tg.load(weight, tile[-1], tile_id=place[-1])


@tg.jit
def _shrink_for(dtype: Any) -> Any:
    """A factor after which no row's squares overflow, and those that did before do not underflow."""
    return tg.full([], 2.0**-530 if dtype is tg.float64 else 2.0**-80, dtype)


@tg.jit
def _gain_and_mean(mean: Any, variance: Any, eps: Any, shrink: Any) -> Any:
    """1 / deviation and the mean of rows, given those of the rows times any `shrink`."""
    if shrink is None:
        return tg.rsqrt(variance + eps), mean
    # The shrunken `eps` may underflow, which matters only in a constant row.
    factor = tg.where(variance == 0, 1, shrink)
    return tg.rsqrt(variance + eps * factor * factor) * factor, mean / shrink


@tg.jit
def one_pass_statistics(rows: Any, eps: Any, centre: Any) -> Any:
    """1 / deviation and the mean of whole rows. Without `centre`, the mean counts as 0."""
    spread = (rows * rows).mean(-1, keep_dims=True)
    mean = rows.mean(-1, keep_dims=True) if centre else tg.zeros_like(spread)
    # One pass gives the variance, unless the mean is so large that subtracting its square loses digits.
    fits, variance = spread < math.inf, spread - mean * mean
    is_exact, gain = fits & (mean * mean <= variance), tg.rsqrt(variance + eps)
    if not is_exact.min():
        shrink, middle = tg.where(fits, 1, _shrink_for(spread.dtype)), mean
        if centre:
            if not fits.min():
                middle = tg.where(fits, mean, (rows * shrink).mean(-1, keep_dims=True))
            # The rounding of such a mean's sum can exceed the deviations, as it does in a constant row.
            middle += (rows * shrink - middle).mean(-1, keep_dims=True)
        deviations = rows * shrink - middle
        again = _gain_and_mean(middle, (deviations * deviations).mean(-1, keep_dims=True), eps, shrink)
        gain, mean = tg.where(is_exact, gain, again[0]), tg.where(is_exact, mean, again[1])
    return gain, mean


@tg.jit
def _shrunken_statistics(
    shrink: Any, inputs: Any, eps: Any, lead: Any, steps: Any, tile: Any, centre: Any
) -> Any:
    rows, _, inner = norm_operands(inputs, [*lead, 0], tile)
    dtype, length = (rows * inner).dtype, inputs[1].shape[-1]
    share = 1 / max(length, 1.0)
    mean: Any = 0.0
    drift: Any = 0.0
    if centre:
        total: Any = 0.0
        for step in steps:
            rows, _, inner = norm_operands(inputs, [*lead, step], tile)
            total += step_sum(rows if shrink is None else rows * shrink, -1)
            drift += step_sum(inner, -1)
        mean, drift = total.to(rows.dtype) / length, drift.to(dtype) * share
    squares: Any = 0.0
    products: Any = 0.0
    excess: Any = 0.0
    for step in steps:
        rows, _, inner = norm_operands(inputs, [*lead, step], tile)
        deviations = (rows if shrink is None else rows * shrink) - mean
        squares += step_sum(deviations * deviations, -1)
        products += step_sum(deviations * inner, -1)
        excess += step_sum(deviations, -1)
    squares, products, excess = squares.to(rows.dtype), products.to(dtype), excess.to(rows.dtype)
    if centre:
        # The deviations would sum to 0 but for the rounding of the mean, which this takes out.
        error = excess / length
        squares = tg.where(squares < math.inf, tg.maximum(squares - error * excess, 0), squares)
        mean, products = mean + error, products - excess * drift
    else:
        mean = drift = tg.zeros_like(squares)
    gain, mean = _gain_and_mean(mean, squares * share, eps, shrink)
    return gain, mean, drift, products * share * (gain if shrink is None else gain / shrink)


@tg.jit
def two_pass_statistics(*work: Any) -> Any:
    """Of each row: 1 / deviation, the mean, and the two parts of a gradient that normalising takes out."""
    found = _shrunken_statistics(None, *work)
    is_fine = found[0] > 0
    if not is_fine.min():
        again = _shrunken_statistics(_shrink_for(found[0].dtype), *work)
        found = tuple([tg.where(is_fine, old, new) for old, new in zip(found, again)])
    return found
