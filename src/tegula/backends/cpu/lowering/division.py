"""Divides integers by multiplying, where all lanes have one divisor. Work on that alone leaves the loop."""

from __future__ import annotations

from tegula.ir.bounds import Bounds
from tegula.ir.index import Const, Expr, apply, where
from tegula.ir.types import integer_type


def divided(a: Expr, divisor: Expr, known: Bounds) -> tuple[Expr, Expr]:
    """The floored quotient and the remainder, in either signedness. `a` lies within `known`."""
    dtype, unsigned = a.dtype, integer_type("u", a.dtype.bits)
    if (number := int(divisor.constant or 0)) > 0 and number.bit_count() == 1:
        return apply("right_shift", a, number.bit_length() - 1), a & number - 1

    def bits(value: Expr) -> Expr:
        return apply("convert", value, dtype=unsigned)

    def ones(condition: Expr) -> Expr:
        return where(condition, Const(unsigned.limits[1], unsigned), 0)

    # A negative number is complemented, and so is its quotient. `a // -d` is `~((a - 1) // d)`.
    is_negative = divisor < 0
    turn, size = ones(is_negative), bits(apply("abs", divisor) if divisor.bounds[0] < 0 else divisor)
    is_natural = known[0] >= 0 and divisor.bounds[0] >= 0
    flip = Const(0, unsigned) if is_natural else ones(a < apply("convert", is_negative, dtype=dtype))
    quotient, rest = _of_naturals((bits(a) + turn) ^ flip, size, max(known[1], -known[0]))
    results = quotient ^ flip ^ turn, (rest ^ flip) + (size & flip) + ((1 - size) & turn)
    if divisor.bounds[0] <= 0 <= divisor.bounds[1]:
        wanted = ones(apply("not_equal", divisor, 0))
        results = results[0] & wanted, results[1] & wanted
    return results


def _of_naturals(a: Expr, divisor: Expr, largest: int) -> tuple[Expr, Expr]:
    if divisor.constant and (quotient := _by_constant(a, int(divisor.constant), largest)) is not None:
        return quotient, a - quotient * divisor
    # With the reciprocal rounded down, the estimate is right or one too small.
    estimate = apply("multiply_high", a, apply("floor_divide", a.dtype.limits[1], divisor))
    rest = a - estimate * divisor
    is_short = apply("convert", divisor <= rest, dtype=a.dtype)
    return estimate + is_short, apply("minimum", rest, rest - divisor)


def _by_constant(a: Expr, divisor: int, largest: int) -> Expr | None:
    """A product and a shift, if some reciprocal that fits the lanes is exact up to `largest`."""
    bits, shift = a.dtype.bits, 0
    while -(1 << shift) % divisor * largest >= 1 << shift:
        shift += 1
    factor = -(-(1 << shift) // divisor)
    if factor == 1 or (bits > 16 and factor * largest < 1 << bits):
        return apply("right_shift", a * factor, shift)
    shift = max(shift, bits)
    factor = -(-(1 << shift) // divisor)
    return (
        apply("right_shift", apply("multiply_high", a, factor), shift - bits) if factor < 1 << bits else None
    )
