"""Finds divisions that stay the same over runs of a loop, so that only a run's first element pays for them."""

from __future__ import annotations

from collections.abc import Iterable

from tegula.ir.index.nodes import Apply, Expr, Var, walk
from tegula.ir.index.polynomials import cannot_wrap, slope
from tegula.ir.types import int64

# Runs shorter than this fill too little of a vector to beat a gather.
_SHORTEST_RUN = 3


def run_quotients(roots: Iterable[Expr], axis: Var) -> list[Apply]:
    """Each `(axis + a) // b` where `a` and `b` do not depend on the axis, and `b` is not negative."""
    found = []
    for node in walk(roots, lambda node: axis in node.variables):
        if isinstance(node, Apply) and node.name == "floor_divide" and node.dtype is int64:
            dividend, divisor = node.args
            step = slope(dividend, axis)
            steady = (
                axis not in divisor.variables
                and divisor.bounds[0] >= 0
                and divisor.bounds[1] >= _SHORTEST_RUN
            )
            if steady and step is not None and step.constant == 1 and cannot_wrap(dividend):
                found.append(node)
    return found
