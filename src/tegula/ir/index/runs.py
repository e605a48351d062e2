"""Finds divisions that stay the same over runs of a loop, so that each run pays for them once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tegula.ir.index.algebra import apply, every, substitute, where
from tegula.ir.index.nodes import TRUE, Apply, Expr, Sum, Var, walk
from tegula.ir.index.polynomials import cannot_wrap, from_terms, slope
from tegula.ir.types import int64

# Runs shorter than this fill too little of a vector to beat a gather.
_SHORTEST_RUN = 3


def run_quotients(roots: Iterable[Expr], axis: Var) -> list[Apply]:
    """Each `(axis + a) // b` where `a` and `b` do not depend on the axis."""
    found = []
    for node in walk(roots, lambda node: axis in node.variables):
        if isinstance(node, Apply) and node.name == "floor_divide" and node.dtype is int64:
            dividend, divisor = node.args
            step = slope(dividend, axis)
            steady = axis not in divisor.variables and divisor.bounds[1] >= _SHORTEST_RUN
            if steady and step is not None and step.constant == 1:
                found.append(node)
    return found


def _is_quotient(node: Expr, axis: Var) -> bool:
    return isinstance(node, Apply) and node.name == "floor_divide" and axis in node.variables


def carries_matter(roots: Sequence[Expr], axis: Var) -> Expr:
    """Whether any quotient of the axis can change the expressions.

    Merging the rows of an array gives `u + (u // length) * (stride - length)`. Where they lie end to end the
    factor is 0, which only the running kernel can know, and then one run covers them all.
    """
    factors: dict[tuple[Expr, Expr], Expr] = {}
    if any(_is_quotient(root, axis) for root in roots):
        return TRUE
    for node in walk(roots, lambda node: axis in node.variables and not _is_quotient(node, axis)):
        if _is_quotient(node, axis) or not any(_is_quotient(arg, axis) for arg in node.args):
            continue
        if not isinstance(node, Sum):
            return TRUE
        for product, coefficient in node.terms.items():
            varying = [factor for factor in product if axis in factor.variables]
            if any(_is_quotient(factor, axis) for factor in varying):
                if len(varying) > 1:
                    return TRUE
                rest = from_terms([(tuple(each for each in product if each is not varying[0]), coefficient)])
                factors[node, varying[0]] = rest + factors.get((node, varying[0]), 0)
    return apply("bitwise_not", every(apply("equal", factor, 0) for factor in factors.values()))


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
        left = where(divisor > 0, left, where(divisor < 0, 1, longest))
        stop = apply("minimum", stop, start + left)
    return steady, stop
