"""Transposition. It is a plain copy from a permuted view: the compiler turns that into shuffles."""

from __future__ import annotations

from collections.abc import Sequence

import tegula as tg
from tegula.ops.arrays import Array, permuted, require, require_array, result
from tegula.ops.launch import copy
from tegula.ops.options import integer


@tg.host_function
def transpose(x: Array, axes: Sequence[int] | None = None, *, out: Array = None) -> Array:
    """A row-major copy of `x` with its axes reversed, or in the order `axes`."""
    dtype = require_array("x", x, kinds="biuf")
    source = permuted(x, tuple(range(x.ndim - 1, -1, -1)) if axes is None else _order(axes, x.ndim))
    return copy(result(out, x, source.shape, dtype), source)


def _order(axes: Sequence[int], rank: int) -> list[int]:
    problem = "axes {!r} do not name each of {} axes once"
    require(isinstance(axes, Sequence) or getattr(axes, "ndim", 0) == 1, problem, axes, rank)
    order = [integer("an entry of axes", axis, -rank, rank - 1) % rank for axis in axes]
    require(sorted(order) == list(range(rank)), problem, axes, rank)
    return order
