"""Exact rewrites of common arithmetic, into forms that take fewer or narrower instructions."""

from __future__ import annotations

import math

from tegula.ir.bounds import fits
from tegula.ir.index import Apply, Const, Expr, apply, where
from tegula.ir.index.polynomials import terms_of
from tegula.ir.types import DType, int32, uint8, uint16


def cheaper_form(node: Apply) -> Expr | None:
    first, last = node.args[0], node.args[-1]
    match node.name:
        case "convert" if first.dtype.is_float and node.dtype.is_integer:
            return _clamped_as_integer(first, node.dtype, node.attributes["round_mode"])
        case "minimum" | "maximum" if node.dtype.is_float:
            return _float_limit(node.name, first, last)
        case "minimum" if last.constant in (uint8.limits[1], uint16.limits[1]):
            return _saturating_sum(first, last)
        case "maximum" if last.constant == 0 and (pair := _compared_pair(first)):
            return _as(apply("maximum", *pair) - pair[1], node.dtype)
        case "abs" if pair := _compared_pair(first):
            return _as(apply("maximum", *pair) - apply("minimum", *pair), node.dtype)
        case "right_shift" if node.dtype.bits >= 32 and last.constant == node.dtype.bits - 8:
            return _ones_counted(node)
    return None


def _as(value: Expr, dtype: DType) -> Expr:
    return apply("convert", value, dtype=dtype)


def _operands(value: Expr, sign: int) -> tuple[Expr, ...]:
    """`a` and `b`, if this is `a + sign * b` of narrower unsigned integers of one dtype."""
    if isinstance(value, Apply):
        parts = value.args if value.name == ("add" if sign > 0 else "sub") else ()
    else:
        terms = sorted(terms_of(value).items(), key=lambda term: -term[1])
        is_pair = [(len(product), factor) for product, factor in terms] == [(1, 1), (1, sign)]
        parts = tuple(product[0] for product, _ in terms) if is_pair else ()
    match parts:
        case (Apply(name="convert", args=(a,)), Apply(name="convert", args=(b,))):
            if a.dtype is b.dtype and a.dtype.kind == "u" and a.dtype.bits < value.dtype.bits:
                return a, b
    return ()


def _compared_pair(difference: Expr) -> tuple[Expr, ...]:
    return _operands(difference, -1) if difference.dtype.kind == "i" else ()


def _saturating_sum(total: Expr, limit: Expr) -> Expr | None:
    pair = _operands(total, 1)
    if not pair or limit.constant != pair[0].dtype.limits[1]:
        return None
    return _as(apply("minimum", pair[0], apply("bitwise_not", pair[1])) + pair[1], total.dtype)


def _float_limit(name: str, value: Expr, limit: Expr) -> Expr | None:
    """Against a number, one comparison also lets NaN through."""
    if limit.constant is None or math.isnan(limit.constant) or value.dtype.is_narrow_float:
        return None
    low, high = (value, limit) if name == "maximum" else (limit, value)
    return where(low < high if limit.constant else low <= high, limit, value)


def _clamped_as_integer(value: Expr, dtype: DType, round_mode: str | None) -> Expr | None:
    """A conversion keeps order and saturates, so limits can follow it. They must leave the 0 of a NaN."""
    (low, high), inner = dtype.limits, value
    while isinstance(inner, Apply) and inner.name in ("minimum", "maximum"):
        if inner.args[1].constant is None or math.isnan(inner.args[1].constant):
            break
        limit = apply("convert", inner.args[1], dtype=dtype, round_mode=round_mode).bounds[0]
        if limit < 0 if inner.name == "minimum" else limit > 0:
            break
        low, high = (low, min(high, limit)) if inner.name == "minimum" else (max(low, limit), high)
        inner = inner.args[0]
    if inner is value:
        return None
    through = int32 if dtype.bits > 32 and fits((low, high), int32) else dtype
    whole = apply("convert", inner, dtype=through, round_mode=round_mode)
    return _as(apply("minimum", apply("maximum", whole, low), high), dtype)


def _ones_counted(node: Apply) -> Expr | None:
    """The textbook count of bits, by sums of pairs, nibbles and bytes."""
    ones, start = node.dtype.limits[1], node
    # Its operand lies at the end of its longest chain.
    for _ in range(11):
        start = max(start.args, key=lambda arg: arg.depth, default=start)  # type: ignore[assignment]
    if node.dtype.kind != "u" or start.dtype is not node.dtype or start.constant is not None:
        return None

    def shifted(value: Expr, count: int) -> Expr:
        return apply("right_shift", value, count)

    pairs = start - (shifted(start, 1) & ones // 3)
    nibbles = (pairs & ones // 5) + (shifted(pairs, 2) & ones // 5)
    total = ((nibbles + shifted(nibbles, 4)) & ones // 17) * Const(ones // 255, node.dtype)
    return apply("bitwise_count", start) if total is node.args[0] else None
