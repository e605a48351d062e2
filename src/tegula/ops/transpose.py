"""Transposition. It is a plain copy from a permuted view: the compiler turns that into shuffles."""

from __future__ import annotations

from collections.abc import Sequence

from tegula.ops.arrays import Array, permuted, require, require_array, result
from tegula.ops.launch import copy


def transpose(x: Array, axes: Sequence[int] | None = None, *, out: Array = None) -> Array:
    """A row-major copy of `x` with its axes reversed, or in the order `axes`."""
    require_array("x", x, kinds="biuf")
    rank = x.ndim
    order = tuple(range(rank - 1, -1, -1)) if axes is None else tuple(a + rank * (a < 0) for a in axes)
    require(
        axes is None or sorted(order) == list(range(rank)),
        "axes {} do not name each of {} axes once",
        axes,
        rank,
    )
    source = permuted(x, order)
    return copy(result(out, x, source.shape), source)
