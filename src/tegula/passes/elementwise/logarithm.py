"""Logarithms, from x = 2^e (1 + f) and log(1 + f) = 2 atanh(f / (2 + f))."""

from __future__ import annotations

import math

from tegula.passes.elementwise import coefficients
from tegula.passes.elementwise.exponential import LOG2_E
from tegula.passes.elementwise.floats import (
    bits_of,
    divide_moderate,
    exponent_bias,
    fraction_bits,
    from_bits,
    polynomial,
    wide_product,
    wide_sum,
)
from tegula.passes.elementwise.lanes import Lanes
from tegula.passes.elementwise.table import Replaceable, expands

_LOG2_E_MINUS_ONE = 0.4426950408889634
_TWO_THIRDS_ERROR = 2.0**-53 / 3


@Replaceable
def decompose(x: Lanes) -> tuple[Lanes, Lanes]:
    """e and f, with 1 + f between sqrt(1/2) and sqrt(2). Where log(x) is not finite, e + f equals it."""
    places, bias = fraction_bits(x), exponent_bias(x)
    subnormal, unit = x < 2.0 ** (1 - bias), 2.0**places
    least = bits_of(x.like(math.sqrt(0.5)))
    # This carries into the exponent from sqrt(2) on.
    shifted = bits_of(x * subnormal.select(x.like(unit), 1)) + (bits_of(x.like(1)) - least)
    offset = subnormal.select(x.like(unit + bias + places), unit + bias)
    e = from_bits(shifted >> places | bits_of(x.like(unit))) - offset
    special = (x < 0).select(math.nan, x.eq(0).select(-math.inf, x))
    f = from_bits((shifted & (1 << places) - 1) + least) - 1
    return ((x > 0) & (x < math.inf)).select(e, special), f


def _shortfall(f: Lanes) -> Lanes:
    """f - log(1 + f). It is small beside f, and so are its rounding errors."""
    s = divide_moderate(f, f + 2)
    square = s * s
    return s * (-square).multiply_add(polynomial(square, coefficients.ATANH[f.dtype.bits][1:]), f)


@expands("log", 11)
def log(x: Lanes) -> Lanes:
    e, f = decompose(x)
    upper, lower = coefficients.LN2[x.dtype.bits]
    return e.multiply_add(upper, f + e.multiply_add(lower, -_shortfall(f)))


@expands("log2", 11)
def log2(x: Lanes) -> Lanes:
    e, f = decompose(x)
    return e + (f + f.multiply_add(_LOG2_E_MINUS_ONE, _shortfall(f) * -LOG2_E))


@expands("log10", 22)
def log10(x: Lanes) -> Lanes:
    """The terms are added from the least up, which makes powers of ten exact."""
    e, f = decompose(x)
    two, two_low = coefficients.LOG10_2[x.dtype.bits]
    factor, factor_low = coefficients.LOG10_E[x.dtype.bits]
    small = e.multiply_add(two_low, f.multiply_add(factor_low, _shortfall(f) * -factor))
    return e.multiply_add(two, f.multiply_add(factor, small))


@expands("log1p", 25)
def log1p(x: Lanes) -> Lanes:
    total = x + 1
    lost = (x - (total - 1)) / total
    # The correction is NaN where the result is infinite.
    return (log(total) + (abs(lost) < 1).select(lost, 0)).copy_sign(x)


def wide_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """The logarithm of a float64 that is not negative, to about 64 bits, as a sum of two."""
    e, f = decompose(x)
    divisor, divisor_low = wide_sum(f.like(2), f)
    s = f / divisor
    product, product_low = wide_product(s, divisor)
    s_low = (f - product - product_low - s * divisor_low) / divisor

    square, square_low = wide_product(s, s)
    cube, cube_low = wide_product(s, square)
    term, term_low = wide_product(cube, cube.like(2 / 3))
    term_low += s.multiply_add(square_low, cube_low) * (2 / 3) + cube * _TWO_THIRDS_ERROR
    tail = cube * square * polynomial(square, coefficients.ATANH_TAIL[64])

    upper, lower = coefficients.LN2[64]
    series, series_low = wide_sum(s * 2, term)
    total, total_low = wide_sum(e * upper, series)
    slope = polynomial(square, [2, 2, 2])
    low = s_low.multiply_add(slope, e.multiply_add(lower, total_low + series_low + term_low)) + tail
    return wide_sum(total, (abs(e) < math.inf).select(low, 0))
