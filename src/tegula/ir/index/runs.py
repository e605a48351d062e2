"""Finds divisions that stay the same over runs of a loop, so that only a run's first element pays for them."""

from __future__ import annotations

from collections.abc import Iterable

from tegula.ir.index.algebra import apply, substitute, where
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
            if steady and step is not None and step.constant == 1:
                found.append(node)
    return found


def run_from(quotients: Iterable[Apply], axis: Var, start: Expr, stop: Expr) -> tuple[dict[Expr, Expr], Expr]:
    """Each quotient's value at `start`, and where, at `stop` or sooner, the first of them changes."""
    steady: dict[Expr, Expr] = {}
    longest = axis.bounds[1] + 1
    for quotient in quotients:
        steady[quotient] = value = substitute(quotient, {axis: start})
        dividend, divisor = substitute(quotient.args[0], {axis: start}), quotient.args[1]
        left = apply("minimum", divisor - (dividend - value * divisor), longest)
        if not cannot_wrap(quotient.args[0]):
            top = int64.limits[1]
            left = apply("minimum", left, top - apply("maximum", dividend, top - longest) + 1)
        stop = where(divisor > 0, apply("minimum", stop, start + left), stop)
    return steady, stop
