"""What keeps a norm's mean and variance right when sums round or squares overflow."""

from __future__ import annotations

import math
from typing import Any

import tegula as tg


@tg.jit
def corrected(mean: Any, squares: Any, excess: Any, length: Any) -> Any:
    """Takes rounding out of a mean and its squared deviations. `excess` is the deviations' sum."""
    error = excess / length
    return mean + error, tg.where(squares < math.inf, tg.maximum(squares - error * excess, 0), squares)


@tg.jit
def shrink_for(dtype: Any) -> Any:
    """A factor after which no row's squares overflow, and those that did before do not underflow."""
    return tg.full([], 2.0**-530 if dtype is tg.float64 else 2.0**-80, dtype)


@tg.jit
def gain_and_mean(mean: Any, variance: Any, eps: Any, shrink: Any) -> Any:
    """1 / deviation and the mean of rows, given those of the rows times any `shrink`."""
    if shrink is None:
        return tg.rsqrt(variance + eps), mean
    # The shrunken `eps` may underflow, which matters only in a constant row.
    factor = tg.where(variance == 0, 1, shrink)
    return tg.rsqrt(variance + eps * factor * factor) * factor, mean / shrink


@tg.jit
def without_overflow(found: Any, statistics: Any, *arguments: Any) -> Any:
    """Rows' statistics, from 1 / deviation on. `statistics(shrink, *arguments)` replaces lost ones."""
    is_fine = (found[0] > 0).fill(True)
    if not is_fine.min():
        again = statistics(shrink_for(found[0].dtype), *arguments)
        found = tuple([tg.where(is_fine, old, new) for old, new in zip(found, again)])
    return found
