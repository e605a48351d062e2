"""Powers and roots."""

from __future__ import annotations

import math

from tegula.ir.types import float32, float64
from tegula.passes.elementwise.exponential import exp2, exp_of_sum, far_out_of_range
from tegula.passes.elementwise.floats import clamp, exponent_bias, is_whole, wide_product
from tegula.passes.elementwise.lanes import Lanes
from tegula.passes.elementwise.logarithm import log2, wide_log
from tegula.passes.elementwise.table import expands

# Any larger exponent gives the same result: 0, 1 or infinity.
_HUGE_EXPONENT = 2.0**70


def _positive_power(base: Lanes, exponent: Lanes) -> Lanes:
    """exp magnifies the error of its argument, so the logarithm needs more bits than the result."""
    if base.dtype is float32:
        return exp2(log2(base.to(float64)) * exponent.to(float64)).to(float32)
    logarithm, logarithm_low = wide_log(base)
    product, product_low = wide_product(logarithm, exponent)
    correction = logarithm_low.multiply_add(exponent, product_low)
    in_range = abs(product) < far_out_of_range(product)
    return exp_of_sum(product, in_range.select(correction, 0))


@expands("pow", 100)
def power(base: Lanes, exponent: Lanes) -> Lanes:
    if not base.dtype.is_float:
        return base.power(exponent)
    result = _positive_power(abs(base), clamp(exponent, -_HUGE_EXPONENT, _HUGE_EXPONENT))
    whole = is_whole(exponent)
    result = (whole & ~is_whole(exponent * 0.5)).select(result.copy_sign(base), result)
    result = ((base < 0) & (base > -math.inf) & ~whole).select(math.nan, result)
    return (base.eq(1) | exponent.eq(0)).select(1, result)


@expands("rsqrt", 8)
def rsqrt(x: Lanes) -> Lanes:
    return 1 / x.sqrt()


@expands("hypot", 26)
def hypot(x: Lanes, y: Lanes) -> Lanes:
    """Huge and tiny operands are first scaled to where their squares are normal numbers."""
    x, y = abs(x), abs(y)
    size, reach = x + y, int(0.35 * exponent_bias(x))
    huge, tiny, step = size > 2.0**reach, size < 2.0**-reach, 4.0**reach
    factor, inverse = (huge.select(1 / by, tiny.select(by, x.like(1))) for by in (step, 1 / step))
    a, b = x * factor, y * factor
    # An infinity wins over a NaN.
    return (x.eq(math.inf) | y.eq(math.inf)).select(math.inf, a.multiply_add(a, b * b).sqrt() * inverse)
