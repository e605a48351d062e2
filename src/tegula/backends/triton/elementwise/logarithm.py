"""Logarithms and powers, from x = 2^e m and log(m) = 2 atanh((m - 1) / (m + 1))."""

from __future__ import annotations

import math
from fractions import Fraction

from tegula.backends import coefficients
from tegula.backends.triton.elementwise.exponential import LOG2_E, OUT_OF_RANGE, exp, exp2
from tegula.backends.triton.elementwise.floats import (
    bits_of,
    clamp,
    copy_sign,
    divide_moderate,
    exact_sum,
    exponent_bias,
    fraction_bits,
    from_bits,
    is_whole,
    magnitude,
    multiply_add,
    polynomial,
    wide_product,
)
from tegula.backends.triton.source import GpuVal, where
from tegula.ir.types import float32, float64, int32


def _split(x: GpuVal) -> tuple[GpuVal, GpuVal]:
    """e, and m - 1 for an m between sqrt(1/2) and sqrt(2). They mean nothing unless 0 < x < infinity."""
    places = fraction_bits(x)
    subnormal = x < 2.0 ** (1 - exponent_bias(x))
    bits = bits_of(where(subnormal, x * 2.0**places, x))
    e = bits - bits_of(x.like(math.sqrt(0.5))) >> places
    return (e.to(int32) - subnormal.to(int32) * places).to(x.dtype), from_bits(bits - (e << places)) - 1


def _with_edges(x: GpuVal, logarithm: GpuVal) -> GpuVal:
    edge = where(x.eq(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), logarithm, edge)


def _beyond_linear(f: GpuVal) -> GpuVal:
    """log(1 + f) - f, which uses 2 s = f - f s."""
    s = divide_moderate(f, 2 + f)
    return s * multiply_add(s * s, polynomial(s * s, coefficients.ATANH[f.dtype.bits][1:]), -f)


def log(x: GpuVal) -> GpuVal:
    (e, f), (upper, lower) = _split(x), coefficients.LN2[x.dtype.bits]
    return _with_edges(x, multiply_add(e, upper, multiply_add(e, lower, _beyond_linear(f)) + f))


def log2(x: GpuVal) -> GpuVal:
    e, f = _split(x)
    # f itself is added last and exactly, which leaves only smaller terms to round.
    small = multiply_add(f, 0.4426950408889634, _beyond_linear(f) * LOG2_E)
    return _with_edges(x, (small + f) + e)


def log1p(x: GpuVal) -> GpuVal:
    total, error = exact_sum(x.like(1), x)
    return copy_sign(log(total) + where((total > 0) & (total < math.inf), error / total, 0), x)


def _wide_log(x: GpuVal) -> tuple[GpuVal, GpuVal]:
    """The logarithm of a float64 as a sum of two, with some 10 bits to spare."""
    (e, f), (upper, lower) = _split(x), coefficients.LN2[64]
    below, below_error = exact_sum(f.like(2), f)
    s = f / below
    back, back_error = wide_product(s, below)
    s_error = ((f - back) - back_error - s * below_error) / below

    # The series is 2 s + s^3 (2/3 + s^2 P(s^2)). Only P is left in plain precision.
    square, square_error = wide_product(s, s)
    cube, cube_error = wide_product(square, s)
    factor, factor_error = exact_sum(s.like(2 / 3), square * polynomial(square, coefficients.ATANH_TAIL[64]))
    factor_error += float(Fraction(2, 3) - Fraction(2 / 3))
    rest, errors = wide_product(cube, factor)
    errors += cube * factor_error + (cube_error + square_error * s) * factor + s_error * 2 / (1 - square)

    total = e * upper
    for term in s * 2, rest:
        total, error = exact_sum(total, term)
        errors += error
    total, error = exact_sum(total, multiply_add(e, lower, errors))
    return _with_edges(x, total), error


def power(base: GpuVal, exponent: GpuVal) -> GpuVal:
    size, whole = magnitude(base), is_whole(exponent)
    # A finite exponent has the same effect, and times the logarithm of 1 it is not NaN.
    finite = clamp(exponent, -(2.0**80), 2.0**80)
    if base.dtype is float32:
        result = exp2(finite.to(float64) * log2(size.to(float64))).to(float32)
    else:
        logarithm, error = _wide_log(size)
        product, product_error = wide_product(logarithm, finite)
        result = exp(product, where(magnitude(product) < OUT_OF_RANGE, product_error + error * finite, 0))
    odd = whole & ~is_whole(exponent * 0.5)
    imaginary = ~whole & (base < 0) & (size < math.inf)
    result = where(odd, copy_sign(result, base), where(imaginary, math.nan, result))
    return where(exponent.eq(0) | base.eq(1), 1, result)
