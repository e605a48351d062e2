"""Arithmetic on scalar int64 expressions, in a normal form that lets terms cancel."""

from __future__ import annotations

import math
from collections.abc import Iterable
from operator import attrgetter

from tegula.ir.index.nodes import Apply, Const, Expr, Sum, Terms
from tegula.ir.types import int64

# Past this, expanding a product costs more than it could reveal.
_MAX_PRODUCT_TERMS = 48
_MAX_DEGREE = 8


def terms_of(expr: Expr) -> Terms:
    if isinstance(expr, Sum):
        return expr.terms
    return {(expr,): 1} if expr.constant is None else {(): int(expr.constant)}


def from_terms(terms: Iterable[tuple[tuple[Expr, ...], int]]) -> Expr:
    total: Terms = {}
    for product, coefficient in terms:
        if product in total:
            coefficient += total.pop(product)
        if not -(2**63) <= coefficient < 2**63:
            coefficient = (coefficient + 2**63) % 2**64 - 2**63
        if coefficient:
            total[product] = coefficient
    if len(total) <= 1:
        [(product, coefficient)] = total.items() or [((), 0)]
        if not product:
            return Const(coefficient)
        if len(product) == coefficient == 1:
            return product[0]
    return Sum(total)


def add(a: Expr, b: Expr, scale: int = 1) -> Expr:
    """`a + scale * b`."""
    added = terms_of(b).items()
    return from_terms([*terms_of(a).items(), *(added if scale == 1 else [(p, c * scale) for p, c in added])])


def multiply(a: Expr, b: Expr) -> Expr:
    for scaled, factor in (a, b.constant), (b, a.constant):
        if factor is not None:
            return from_terms([(product, c * int(factor)) for product, c in terms_of(scaled).items()])
    left, right = terms_of(a), terms_of(b)
    too_big = (
        len(left) * len(right) > _MAX_PRODUCT_TERMS
        or max(map(len, left)) + max(map(len, right)) > _MAX_DEGREE
    )
    if too_big:
        return Apply("mul", [a, b], int64)
    serial = attrgetter("serial")
    return from_terms(
        (tuple(sorted(p + q, key=serial)), c * d) for p, c in left.items() for q, d in right.items()
    )


def cannot_wrap(expr: Expr) -> bool:
    return not expr.may_wrap if isinstance(expr, Sum) else expr.bounds != expr.dtype.limits


def floor_divide(dividend: Expr, divisor: int) -> Expr:
    """The quotient by a positive constant, with whole multiples taken out."""
    if isinstance(dividend, Apply) and dividend.name == "floor_divide":
        inner, first = dividend.args[0], int(dividend.args[1].constant or 0)
        if 0 < first * divisor < 2**62:
            return floor_divide(inner, first * divisor)
    terms = terms_of(dividend)
    whole = from_terms((p, c // divisor) for p, c in terms.items() if c % divisor == 0 or not p)
    rest = add(dividend, whole, -divisor)
    if not (cannot_wrap(dividend) and cannot_wrap(rest)):
        return Apply("floor_divide", [dividend, Const(divisor)], int64)
    low, high = (bound // divisor for bound in rest.bounds)
    if low == high:
        return add(whole, Const(low))
    common = math.gcd(divisor, *(c for p, c in terms_of(rest).items() if p))
    reduced = from_terms((p, c // common) for p, c in terms_of(rest).items())
    return add(whole, Apply("floor_divide", [reduced, Const(divisor // common)], int64))


def slope(expr: Expr, variable: Expr) -> Expr | None:
    """How much `expr` grows as `variable` grows by one, if it is affine in it."""
    steps = []
    for product, coefficient in terms_of(expr).items():
        varying = [factor for factor in product if variable in factor.variables]
        if varying and varying != [variable]:
            return None
        if varying:
            steps.append((tuple(factor for factor in product if factor is not variable), coefficient))
    return from_terms(steps)
