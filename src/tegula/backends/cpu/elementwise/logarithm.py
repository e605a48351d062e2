"""Logarithms, from x = 2^e (1 + f) and log(1 + f) = 2 atanh(f / (2 + f)), or from tables."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tegula.backends import coefficients
from tegula.backends.cpu.elementwise import avx512
from tegula.backends.cpu.elementwise.exponential import LOG2_E
from tegula.backends.cpu.elementwise.floats import (
    EXPONENT_BIAS,
    FRACTION_BITS,
    bits_of,
    copy_sign,
    from_bits,
    magnitude,
    multiply_add,
    polynomial,
    wide_product,
    wide_sum,
)
from tegula.backends.cpu.llvm.builder import Val

_LOG2_E_MINUS_ONE = 0.4426950408889634
_TWO_THIRDS_ERROR = 2.0**-53 / 3


def _decompose(x: Val) -> tuple[Val, Val]:
    """e and f, with 1 + f between sqrt(1/2) and sqrt(2). Where log(x) is not finite, e equals it."""
    builder = x.builder
    if builder.target.has_avx512:
        mantissa, e = avx512.mantissa(x), avx512.exponent(x)
        large = mantissa > math.sqrt(2)
        return builder.select(large, e + 1, e), builder.select(large, mantissa * 0.5, mantissa) - 1
    fraction_bits, bias = FRACTION_BITS[x.type.bits], EXPONENT_BIAS[x.type.bits]
    subnormal, unit = x < 2.0 ** (1 - bias), 2.0**fraction_bits
    least = bits_of(x.like(math.sqrt(0.5)))
    # This carries into the exponent from sqrt(2) on.
    shifted = bits_of(x * builder.select(subnormal, x.like(unit), 1)) + (bits_of(x.like(1)) - least)
    offset = builder.select(subnormal, x.like(unit + bias + fraction_bits), unit + bias)
    e = from_bits(shifted >> fraction_bits | bits_of(x.like(unit))) - offset
    special = builder.select(x < 0, math.nan, builder.select(x.eq(0), -math.inf, x))
    f = from_bits((shifted & (1 << fraction_bits) - 1) + least) - 1
    return builder.select((x > 0) & (x < math.inf), e, special), f


def _shortfall(f: Val) -> Val:
    """f - log(1 + f). It is small beside f, and so are its rounding errors."""
    s = f / (f + 2)
    square = s * s
    return s * multiply_add(-square, polynomial(square, coefficients.ATANH[f.type.bits][1:]), f)


def _from_tables(
    x: Val, tables: Sequence[Sequence[float]], series: Sequence[float], log_of_two: float
) -> Val:
    mantissa = avx512.mantissa(x)
    index = bits_of(mantissa) >> 18
    inverse, logarithm = (avx512.lookup(table, index) for table in tables)
    r = multiply_add(mantissa, inverse, -1)
    return multiply_add(r, polynomial(r, series), multiply_add(avx512.exponent(x), log_of_two, logarithm))


def log(x: Val) -> Val:
    if avx512.has_float32_tables(x):
        return _from_tables(x, coefficients.LOG_TABLES, coefficients.SHORT_LOG, math.log(2))
    e, f = _decompose(x)
    upper, lower = coefficients.LN2[x.type.bits]
    return multiply_add(e, upper, f + multiply_add(e, lower, -_shortfall(f)))


def log2(x: Val) -> Val:
    if avx512.has_float32_tables(x):
        return _from_tables(x, coefficients.LOG2_TABLES, coefficients.SHORT_LOG2, 1)
    e, f = _decompose(x)
    return e + (f + multiply_add(f, _LOG2_E_MINUS_ONE, _shortfall(f) * -LOG2_E))


def log1p(x: Val) -> Val:
    total = x + 1
    lost = (x - (total - 1)) / total
    # The correction is NaN where the result is infinite.
    return copy_sign(log(total) + x.builder.select(magnitude(lost) < 1, lost, 0), x)


def wide_log(x: Val) -> tuple[Val, Val]:
    """The logarithm of a float64 that is not negative, to about 64 bits, as a sum of two."""
    e, f = _decompose(x)
    divisor, divisor_low = wide_sum(f.like(2), f)
    s = f / divisor
    product, product_low = wide_product(s, divisor)
    s_low = (f - product - product_low - s * divisor_low) / divisor

    square, square_low = wide_product(s, s)
    cube, cube_low = wide_product(s, square)
    term, term_low = wide_product(cube, cube.like(2 / 3))
    term_low += multiply_add(s, square_low, cube_low) * (2 / 3) + cube * _TWO_THIRDS_ERROR
    tail = cube * square * polynomial(square, coefficients.ATANH_TAIL[64])

    upper, lower = coefficients.LN2[64]
    series, series_low = wide_sum(s * 2, term)
    total, total_low = wide_sum(e * upper, series)
    slope = polynomial(square, [2, 2, 2])
    low = multiply_add(s_low, slope, multiply_add(e, lower, total_low + series_low + term_low)) + tail
    return wide_sum(total, x.builder.select(magnitude(e) < math.inf, low, 0))
