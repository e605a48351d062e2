"""Solves conditions for the range of a loop."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from tegula.backends.cpu.costs import SMALL_TILE
from tegula.backends.cpu.loops import Nest, Read, extent
from tegula.ir.index import TRUE, Apply, Const, Expr, Var, apply, conjuncts, every, slope, substitute, walk
from tegula.ir.index.polynomials import cannot_wrap
from tegula.ir.types import bool_, int64


class ValueRange(NamedTuple):
    start: Expr
    stop: Expr

    def intersect(self, other: ValueRange) -> ValueRange:
        return ValueRange(apply("maximum", self.start, other.start), apply("minimum", self.stop, other.stop))

    def hull(self, other: ValueRange) -> ValueRange:
        return ValueRange(apply("minimum", self.start, other.start), apply("maximum", self.stop, other.stop))


def whole(axis: Var) -> ValueRange:
    return ValueRange(Const(0), Const(extent(axis)))


def solve(condition: Expr, axis: Var) -> ValueRange | None:
    """The positions at which a condition holds, if it is a bound on the axis."""
    if not (isinstance(condition, Apply) and condition.name == "nonnegative"):
        return None
    step = slope(condition.args[0], axis)
    if step is None or not step.constant:
        return None
    rest = condition.args[0] - step * axis
    if step.constant > 0:
        return whole(axis)._replace(start=-(rest // step))
    return whole(axis)._replace(stop=rest // -step + 1)


def narrowed(within: ValueRange, conditions: Iterable[Expr], axis: Var) -> tuple[ValueRange, list[Expr]]:
    """The part of a range where the conditions that bound the axis hold, and those conditions."""
    solved = {condition: found for condition in conditions if (found := solve(condition, axis))}
    return reduce(ValueRange.intersect, solved.values(), within), list(solved)


def all_along(condition: Expr, axis: Var, span: ValueRange) -> Expr | None:
    """Whether a condition holds over a whole range, if its two ends tell."""
    if axis not in condition.variables:
        return condition
    if not isinstance(condition, Apply) or condition.name not in ("less", "less_equal", "nonnegative"):
        return None
    ends = [{axis: position} for position in (span.start, span.stop - 1)]
    tests = [substitute(condition, end) for end in ends]
    for side in condition.args:
        step = slope(side, axis) if side.dtype is int64 and not side.memories else None
        if step is None or step.constant not in (0, 1):
            return None
        if step.constant and not cannot_wrap(side):
            tests.append(Apply("less_equal", [substitute(side, end) for end in ends], bool_))
    return every(tests)


def shared_conditions(nest: Nest) -> list[Expr]:
    """What every effect's mask asks for."""
    first, *rest = (conjuncts(effect.mask) for effect in nest.effects)
    return [condition for condition in first if all(condition in other for other in rest)]


def likely_conditions(nest: Nest) -> list[Expr]:
    """The conditions that hold away from edges: those of masks, and of selects on a valid region."""
    masks = [effect.mask for effect in nest.effects]
    is_large = math.prod(map(extent, nest.axes)) > SMALL_TILE
    for node in walk(nest.inputs):
        if isinstance(node, Read):
            masks.append(node.mask)
        elif isinstance(node, Apply) and node.name == "where" and is_large:
            parts = conjuncts(node.args[0])
            if any(isinstance(part, Apply) and part.attributes.get("likely") for part in parts):
                masks.append(node.args[0])
    return list(dict.fromkeys(condition for mask in masks for condition in conjuncts(mask)))


def rewritten(nest: Nest, replacements: dict[Expr, Expr]) -> Nest:
    memo: dict[Expr, Expr] = {}
    return nest.mapped(lambda expr: substitute(expr, replacements, memo))


def assuming(nest: Nest, facts: Iterable[Expr]) -> Nest:
    return rewritten(nest, dict.fromkeys(facts, TRUE))


def own_range(nest: Nest, axis: Var, unbound: Iterable[Var]) -> tuple[ValueRange, list[Expr]]:
    """The positions at which some effect may happen, and the conditions that hold there.

    Conditions on the `unbound` axes, whose loops lie further in, are not used.
    """
    inner = set(unbound)

    def solved(conditions: Iterable[Expr]) -> tuple[ValueRange, list[Expr]]:
        return narrowed(whole(axis), (c for c in conditions if c.variables.isdisjoint(inner)), axis)

    span = reduce(ValueRange.hull, (solved(conjuncts(effect.mask))[0] for effect in nest.effects))
    return span, solved(shared_conditions(nest))[1]
